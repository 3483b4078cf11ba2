package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl"
	"github.com/sluice/sluice/internal/version"
	"github.com/sluice/sluice/runtime/pipeline"
)

const (
	exitFailure = 1
	exitUsage   = 2
	defaultFile = "sluice.hcl"
)

// app is one execution of the program.
type app struct {
	stdin          io.Reader
	interactive    bool
	stdout, stderr *console

	log      *slog.Logger // nil until the command line has been accepted
	jsonLogs bool
}

func newApp(stdin io.Reader, stdout, stderr io.Writer) *app {
	return &app{stdin: stdin, interactive: isTerminal(stdin), stdout: newConsole(stdout), stderr: newConsole(stderr)}
}

func (a *app) root() *cobra.Command {
	var level, format string
	root := &cobra.Command{
		Use:   "sluice",
		Short: "Stream row changes from Postgres and MySQL to Kinesis and SQS",
		Long: `Sluice streams row changes from Postgres and MySQL to Kinesis and SQS.

One file declares a pipeline. FILE is a path or an s3:// URL, and ` + defaultFile + ` if it is left out.`,
		Example: `  sluice init postgres://me@localhost/shop
  sluice check
  sluice run`,
		Version:           version.String(),
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(*cobra.Command, []string) error { return a.startLogging(level, format) },
	}
	root.PersistentFlags().StringVar(&level, "log-level", "info", "log from this `LEVEL` up: debug, info, warn or error")
	root.PersistentFlags().StringVar(&format, "log-format", "text", "write logs in this `FORMAT`: text or json")
	completeFlag(root, "log-level", "debug", "info", "warn", "error")
	completeFlag(root, "log-format", "text", "json")
	root.AddCommand(
		a.initCommand(),
		a.validateCommand(),
		a.fmtCommand(),
		a.checkCommand(),
		a.previewCommand(),
		a.runCommand(),
		a.snapshotCommand(),
		a.statusCommand(),
		a.tailCommand(),
		a.verifyCommand(),
		a.adoptCommand(),
		a.resetCommand(),
		a.teardownCommand(),
		a.probeCommand(),
		a.versionCommand(),
		a.completionCommand(),
	)
	root.SetHelpCommand(helpCommand())
	root.SetIn(a.stdin)
	root.SetOut(shortVersion{a.stdout})
	root.SetErr(a.stderr)
	return root
}

func (a *app) startLogging(level, format string) error {
	var threshold slog.Level
	if threshold.UnmarshalText([]byte(strings.TrimSuffix(strings.ToLower(level), "ing"))) != nil {
		return fmt.Errorf("--log-level is debug, info, warn or error, not %q", level)
	}
	options := &slog.HandlerOptions{Level: threshold}
	switch strings.ToLower(format) {
	case "text":
		a.log = slog.New(slog.NewTextHandler(a.stderr, options))
	case "json":
		a.log, a.jsonLogs = slog.New(slog.NewJSONHandler(a.stderr, options)), true
	default:
		return fmt.Errorf("--log-format is text or json, not %q", format)
	}
	slog.SetDefault(a.log) // some drivers log there
	return nil
}

// usageError is a fault of the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// arguments accepts from least to most arguments, and otherwise says what is wanted.
func arguments(least, most int, wanted string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || len(args) > most {
			return usagef("%s takes %s, and was given %s", cmd.Name(), wanted, plural(len(args), "argument"))
		}
		return nil
	}
}

var oneFile = arguments(0, 1, "at most one file")

// execute runs a command line, reports its error and returns the exit status.
func (a *app) execute(ctx context.Context, args []string) int {
	root := a.root()
	root.SetArgs(append([]string{}, args...)) // never nil, for which cobra reads os.Args
	command, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	if _, usage := errors.AsType[usageError](err); usage || a.log == nil {
		a.report(errors.New(hideLogins(strings.TrimSpace(err.Error()))))
		a.note("See: %s --help", command.CommandPath())
		return exitUsage
	}
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted")
	}
	a.report(err)
	if _, bad := errors.AsType[badFile](err); bad {
		return exitUsage
	}
	return exitFailure
}

// badFile marks the mistakes found when a file is first read. Those that a running pipeline meets on reading its secrets again are failures.
type badFile struct{ mistakes *hcl.Error }

func (b badFile) Error() string { return b.mistakes.Error() }

func markBadFile(err error) error {
	if mistakes, ok := errors.AsType[*hcl.Error](err); ok {
		return badFile{mistakes}
	}
	return err
}

// report prints an error, with its fix if it has one.
func (a *app) report(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && err.Error() == errors.Join(joined.Unwrap()...).Error() {
		for _, each := range joined.Unwrap() {
			a.report(each)
		}
		return
	}
	message, fix := err.Error(), ""
	if problem, ok := errors.AsType[*gateway.Problem](err); ok {
		message, fix = strings.Replace(message, "\nfix: "+problem.Fix, "", 1), problem.Fix
	}
	bad, isBadFile := errors.AsType[badFile](err)
	switch {
	case a.jsonLogs && fix != "":
		a.log.Error(message, "fix", fix)
	case a.jsonLogs:
		a.log.Error(message)
	case isBadFile:
		a.stderr.printf("%s\n", bad.mistakes.Report(a.stderr.color))
	case fix != "":
		a.stderr.printf("%s %s\n%s %s\n", a.stderr.paint(red, "error:"), message, a.stderr.paint(cyan, "fix:"), fix)
	default:
		a.stderr.printf("%s %s\n", a.stderr.paint(red, "error:"), message)
	}
}

// note tells the user something on stderr, without breaking a stream of JSON logs.
func (a *app) note(format string, args ...any) {
	if a.jsonLogs {
		a.log.Info(fmt.Sprintf(format, args...))
		return
	}
	a.stderr.printf(format+"\n", args...)
}

// target is the pipeline that a command acts on.
type target struct {
	*pipeline.Pipeline
	file   string
	config *gateway.Pipeline
}

// withFix gives an error that has no fix of its own one: check, which has a fix for each server that does not answer.
func (t target) withFix(err error) error {
	if _, has := errors.AsType[*gateway.Problem](err); has || err == nil {
		return err
	}
	return &gateway.Problem{Err: err, Fix: "to find the cause and its remedy, run: sluice check " + shellWord(t.file)}
}

func fileOf(args []string) string {
	if len(args) == 0 {
		return defaultFile
	}
	return args[0]
}

// withPipeline loads the file that args names, and calls do with its pipeline.
func (a *app) withPipeline(ctx context.Context, args []string, do func(target) error) error {
	t := target{file: fileOf(args)}
	var err error
	if t.config, err = hcl.Load(ctx, t.file); err != nil {
		return markBadFile(err)
	}
	if t.Pipeline, err = pipeline.New(t.config, pipeline.WithLogger(a.log), pipeline.WithStdout(a.stdout.Writer)); err != nil {
		return err
	}
	return errors.Join(do(t), t.Close())
}
