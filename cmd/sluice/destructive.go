package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/serverurl"
	"github.com/sluice/sluice/internal/store"
	"github.com/sluice/sluice/runtime/pipeline"
)

// destruction is a command that drops things, and so says which and asks first.
type destruction struct {
	plan func(ctx context.Context, t target, force bool) (string, error)
	do   func(ctx context.Context, t target, force bool) error
}

func (a *app) resetCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "reset [FILE]",
		Short: "Start one sink, or the whole pipeline, over from a new snapshot",
		Long: `With --sink, start one sink over from a snapshot of its own, and keep the slot and the other sinks.
That is how its lanes, partition_by and group change.

Without it, drop the slot and forget the position, so that all sinks start over. Do that only once the position is lost.`,
		Example: "  sluice reset shop.hcl --sink search\n  sluice reset shop.hcl --yes",
	}
	sink := cmd.Flags().String("sink", "", "start only the sink `NAME` over")
	var replaces string
	replacesFlag(cmd, &replaces)
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case cmd.Flags().Changed("sink") && *sink == "":
			return usagef("--sink is empty: name a sink, or leave the flag out to reset the whole pipeline")
		case cmd.Flags().Changed("sink") && cmd.Flags().Changed("force"):
			return usagef("--force is for the slot, which --sink leaves alone: leave it out")
		case cmd.Flags().Changed("sink") && cmd.Flags().Changed("replaces"):
			return usagef("--replaces is for the whole pipeline: leave out --sink")
		}
		return nil
	}
	return a.destructive(cmd, destruction{
		plan: func(ctx context.Context, t target, force bool) (string, error) {
			former := ""
			if err := refuseForeign(ctx, t); err != nil && replaces == "" {
				return "", err
			} else if err != nil {
				former = "  - its tie to " + replaces + ", which nothing will read any more; drop its slot yourself, if it has one\n"
			}
			if *sink != "" {
				return planSinkReset(ctx, t, *sink)
			}
			return fmt.Sprintf("Resetting pipeline %q drops:\n", t.config.Name) + slotLine(t.config, force) + former +
				"  - the position and the snapshots' progress, " + stateOf(t.config) + "\n" + bufferLines(ctx, t, "") +
				"A streamer then starts over. Deletes that it has not sent by now are recovered only by snapshot_markers or `sluice verify --repair`.", nil
		},
		do: func(ctx context.Context, t target, force bool) error {
			if *sink != "" {
				return a.resetSink(ctx, t, *sink)
			}
			if err := t.Reset(ctx, pipeline.ResetOptions{Force: force, Replaces: replaces}); err != nil {
				return err
			}
			a.stdout.printf("Pipeline %q was reset. A running streamer starts over by itself; to start one: sluice run %s\n", t.config.Name, shellWord(t.file))
			return nil
		},
	})
}

func replacesFlag(cmd *cobra.Command, replaces *string) {
	cmd.Flags().StringVar(replaces, "replaces", "", "take the state over from the database at this `ADDRESS`, whose place the file's has taken for good")
	completeFlag(cmd, "replaces")
}

// refuseForeign keeps a plan from offering to drop another database's state. Other errors wait, since a damaged state can be reset.
func refuseForeign(ctx context.Context, t target) error {
	if _, err := t.Sinks(ctx); errors.Is(err, pipeline.ErrForeignState) {
		return err
	}
	return nil
}

func planSinkReset(ctx context.Context, t target, name string) (string, error) {
	i := slices.IndexFunc(t.config.Sinks, func(s gateway.Sink) bool { return s.Name == name })
	if i < 0 {
		_, err := t.ResetSink(ctx, name) // it refuses, and lists the names
		return "", err
	}
	plan := fmt.Sprintf("Resetting sink %s of pipeline %q starts it over, with the lanes and groups of this file", name, t.config.Name)
	if buffer := bufferLines(ctx, t, name); buffer != "" {
		plan += ", and drops:\n" + buffer
	} else {
		plan += ".\n"
	}
	if t.config.Sinks[i].TakesOp(gateway.OpRead) {
		plan += "It gets a new snapshot of its tables, and no TRUNCATE. "
	}
	return plan + "Where a key changes lanes, only its position tells old events from new.\nThe slot and the other sinks are left alone.", nil
}

func (a *app) resetSink(ctx context.Context, t target, name string) error {
	reset, err := t.ResetSink(ctx, name)
	switch {
	case err != nil:
	case reset.NeedsRestart:
		a.stdout.printf("Sink %s starts over when a streamer starts with this file. Stop any that runs, and then: sluice run %s\n", name, shellWord(t.file))
	default:
		a.stdout.printf("Sink %s starts over. A running streamer does that by itself; to start one: sluice run %s\n", name, shellWord(t.file))
	}
	return err
}

func (a *app) teardownCommand() *cobra.Command {
	return a.destructive(&cobra.Command{
		Use:     "teardown [FILE]",
		Short:   "Drop the slot, the publication and the state",
		Long:    "Stop a running streamer, and drop the slot, the publication that Sluice created, and the state. Tables and sinks are left alone.",
		Example: "  sluice teardown shop.hcl\n  sluice teardown shop.hcl --yes",
	}, destruction{
		plan: func(ctx context.Context, t target, force bool) (string, error) {
			if err := refuseForeign(ctx, t); err != nil {
				return "", err
			}
			config := t.config
			plan := fmt.Sprintf("Tearing down pipeline %q stops its streamer and drops:\n", config.Name) + slotLine(config, force)
			if config.Source.Type == "postgres" {
				plan += fmt.Sprintf("  - publication %s, if Sluice created it\n", config.Source.Publication)
			}
			return plan + "  - its state, " + stateOf(config) + "\n" + bufferLines(ctx, t, "") + "Changes that it has not sent by now will not be sent.", nil
		},
		do: func(ctx context.Context, t target, force bool) error {
			if err := t.Teardown(ctx, pipeline.TeardownOptions{Force: force}); err != nil {
				return err
			}
			a.stdout.printf("Pipeline %q was torn down.\n", t.config.Name)
			return nil
		},
	})
}

func (a *app) destructive(cmd *cobra.Command, d destruction) *cobra.Command {
	var yes, force bool
	cmd.Args, cmd.ValidArgsFunction = oneFile, completeFile
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask")
	cmd.Flags().BoolVar(&force, "force", false, "also drop a slot that this state did not create, which may be another deployment's; never another database's slot or state")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withPipeline(cmd.Context(), args, func(t target) error {
			plan, err := d.plan(cmd.Context(), t, force)
			if err != nil {
				return t.withFix(err)
			}
			a.note("%s", plan)
			if !yes {
				if err := a.confirm(cmd.Context(), "dropped"); err != nil {
					return err
				}
			}
			return t.withFix(d.do(cmd.Context(), t, force))
		})
	}
	return cmd
}

// confirm asks. Done completes "nothing was".
func (a *app) confirm(ctx context.Context, done string) error {
	if !a.interactive {
		return usagef("nothing was %s, since there is no terminal to ask on: add --yes", done)
	}
	a.stderr.printf("%s ", a.stderr.paint(bold, "Go ahead? [y/N]"))
	answers := make(chan string, 1)
	// A read of a terminal cannot be interrupted. After a signal, this one ends with the process.
	go func() {
		answer, _ := bufio.NewReader(a.stdin).ReadString('\n') // no answer is a no
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}()
	select {
	case answer := <-answers:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
		a.stderr.printf("\n")
	}
	return errors.New("not confirmed, so nothing was " + done)
}

func slotLine(config *gateway.Pipeline, force bool) string {
	if config.Source.Type != "postgres" {
		return ""
	}
	line := fmt.Sprintf("  - replication slot %s on %s", config.Source.Slot, serverOf(config.Source.URL))
	if force {
		line += ", even if another deployment created it"
	}
	return line + "\n"
}

// bufferLines is about one sink or, if only is "", all.
func bufferLines(ctx context.Context, t target, only string) (lines string) {
	sinks, err := t.Sinks(ctx)
	// A state that cannot be read is one reason to reset.
	if err != nil && slices.ContainsFunc(t.config.Sinks, func(s gateway.Sink) bool { return s.Buffer != "" }) {
		return "  - whatever the sinks' buffers hold\n"
	}
	for _, sink := range sinks {
		if sink.BufferBytes > 0 && (only == "" || only == sink.Name) {
			lines += fmt.Sprintf("  - %s that sink %s has not been sent, in its buffer\n", byteSize(sink.BufferBytes), sink.Name)
		}
	}
	return lines
}

func stateOf(config *gateway.Pipeline) string {
	if kind, err := store.Table.Find(config.State.Type); err == nil && kind.Shared {
		return "in " + kind.Title + " at " + serverOf(config.State.URL)
	}
	return "in " + config.State.Dir
}

// serverOf returns the host and database of a URL that hcl has accepted.
func serverOf(url string) string {
	parsed, err := serverurl.Parse(url)
	if err != nil {
		return "the url's server"
	}
	return parsed.Server()
}
