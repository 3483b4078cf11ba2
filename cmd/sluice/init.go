package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl"
	"github.com/sluice/sluice/internal/serverurl"
	"github.com/sluice/sluice/internal/starter"
	"github.com/sluice/sluice/runtime/pipeline"
)

const (
	urlVariable     = "DATABASE_URL"
	discoverTimeout = time.Minute
	// mostListed is how many tables a starter file names before it uses patterns.
	mostListed = 500
)

func (a *app) initCommand() *cobra.Command {
	var databaseURL string
	cmd := &cobra.Command{
		Use:   "init [FILE] [DATABASE_URL]",
		Short: "Write a starter pipeline file",
		Long: `Write a starter pipeline file, which prints events and keeps local state. It never overwrites a file.

Given a database's URL (as an argument, with --url, or in $DATABASE_URL), it reads the catalog and
lists that database's tables. It changes nothing there, and keeps the password out of the file.`,
		Example: `  sluice init postgres://me@localhost/shop
  DATABASE_URL=mysql://me:secret@localhost/shop sluice init shop.hcl`,
		Args: arguments(0, 2, "at most one file and one URL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var files []string
			given := cmd.Flags().Changed("url")
			for _, arg := range args {
				switch {
				case strings.HasPrefix(arg, "s3://"):
					return usagef("init writes a file on this machine: name one, and copy it to S3 afterwards")
				case keywordLogin.MatchString(arg):
					return usagef("give the database as a URL, such as postgres://USER:PASSWORD@HOST:5432/DATABASE")
				case !strings.Contains(arg, "://"):
					files = append(files, arg)
				case given:
					return usagef("give the database's URL once")
				default:
					databaseURL, given = arg, true
				}
			}
			if len(files) > 1 {
				return usagef("give one file and, optionally, a URL that starts with postgres:// or mysql://")
			}
			if !given {
				databaseURL = os.Getenv(urlVariable)
			}
			return a.writeStarter(cmd.Context(), fileOf(files), databaseURL)
		},
	}
	cmd.Flags().StringVar(&databaseURL, "url", "", "list the tables of the database at this `URL` (default $DATABASE_URL; \"\" for none)")
	completeFlag(cmd, "url")
	return cmd
}

func (a *app) writeStarter(ctx context.Context, file, databaseURL string) error {
	exists := &gateway.Problem{Err: fmt.Errorf("%s already exists", file), Fix: "name another file, as in: sluice init other.hcl"}
	if _, err := os.Lstat(file); err == nil {
		return exists
	}
	var first starter.File
	summary := "Edit its tables, then:"
	export := urlVariable + "='postgres://USER:PASSWORD@HOST:5432/DATABASE'"
	if databaseURL != "" {
		source, err := hcl.ParseSource(databaseURL)
		if err != nil {
			return usagef(`%w (for a file without a database, pass --url "")`, err)
		}
		first, export = starterFor(source, databaseURL)
		var found int
		if first.Tables, found, err = a.discover(ctx, source, first.Name); err != nil {
			return err
		}
		summary = "It captures " + plural(found, "table") + ". Next:"
		if found == 0 {
			summary = "The database has no table that can be captured yet, so it holds a pattern. Next:"
		}
	}

	created, err := os.OpenFile(file, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if errors.Is(err, fs.ErrExist) {
		return exists
	} else if err != nil {
		return &gateway.Problem{Err: err, Fix: "name a file in a folder that exists, and that you may write to"}
	}
	_, err = created.Write(first.Bytes())
	if err = errors.Join(err, created.Close()); err != nil {
		return errors.Join(err, os.Remove(file))
	}
	a.stdout.printf("Wrote %s. %s\n\n", file, summary)
	if export != "" {
		a.stdout.printf("  export %s\n", export)
	}
	a.stdout.printf("  sluice check %[1]s\n  sluice run %[1]s\n", shellWord(file))
	return nil
}

var (
	keywordLogin  = regexp.MustCompile(`^\s*(host|hostaddr|port|dbname|user|password)\s*=`) // libpq's other form, which is no file's name
	notInSlotName = regexp.MustCompile(`[^a-z0-9]+`)
)

// databaseOf returns the database that a source's URL names, or "".
func databaseOf(source gateway.Source) string {
	parsed, err := serverurl.Parse(source.URL)
	if err != nil {
		return ""
	}
	return parsed.Database
}

// starterFor decides how the file gets its URL. Export is the variable that the user must still set, or "".
func starterFor(source gateway.Source, asGiven string) (first starter.File, export string) {
	name := strings.Trim(notInSlotName.ReplaceAllString(strings.ToLower(databaseOf(source)), "_"), "_")
	first = starter.File{Name: name[:min(len(name), 40)], SourceType: source.Type, URLVariable: urlVariable}

	shown, hasPassword := "URL", true
	if parsed, err := serverurl.Parse(source.URL); err == nil {
		shown, hasPassword = parsed.Masked("PASSWORD")
	}
	switch current := os.Getenv(urlVariable); {
	case current == asGiven:
		return first, ""
	case !hasPassword:
		first.URL = source.URL
		return first, ""
	case current != "": // it names another database, which the file must not pick up
		first.URLVariable = "SLUICE_" + urlVariable
	}
	return first, first.URLVariable + "=" + shellWord(shown) + "   # with the real password"
}

// discover returns what the file should list, and how many tables that is.
func (a *app) discover(ctx context.Context, source gateway.Source, name string) (listed []string, found int, err error) {
	ctx, cancel := context.WithTimeout(ctx, discoverTimeout)
	defer cancel()
	declared := gateway.Pipeline{Name: name, Source: source}
	declared.SetDefaults()
	tables, findings, err := pipeline.Discover(ctx, declared.Source)
	if err != nil {
		failure := gateway.Failed("", err, `check the URL and that the database is up; for a file without a database, pass --url ""`)
		return nil, 0, &gateway.Problem{Err: fmt.Errorf("read the database's catalog: %s", failure.Message), Fix: failure.Fix}
	}
	for _, finding := range onceEach(findings) {
		if a.jsonLogs {
			a.log.Warn(finding.Message, "fix", finding.Fix)
		} else {
			a.stderr.finding(finding)
		}
	}
	everythingIn := func(schema string) string {
		return strings.TrimSuffix(gateway.TableName{Schema: schema, Name: "x"}.String(), "x") + "*"
	}
	if database := databaseOf(source); source.Type == "mysql" && database != "" {
		tables = slices.DeleteFunc(tables, func(table gateway.TableName) bool { return table.Schema != database })
		if len(tables) == 0 {
			return []string{everythingIn(database)}, 0, nil
		}
	}
	for _, table := range tables {
		if len(tables) > mostListed {
			listed = append(listed, everythingIn(table.Schema))
		} else {
			listed = append(listed, table.String())
		}
	}
	slices.Sort(listed)
	return slices.Compact(listed), len(tables), nil
}

// onceEach joins the findings that have the same fix, as all the tables of one owner do.
func onceEach(findings []gateway.Finding) (joined []gateway.Finding) {
	alike := map[string]int{}
	for _, finding := range findings {
		// Only a statement is sure to be the whole remedy for them all.
		if alike[finding.Fix]++; alike[finding.Fix] == 1 || !strings.Contains(finding.Fix, "run: ") {
			joined = append(joined, finding)
		}
	}
	for i, finding := range joined {
		if more := alike[finding.Fix] - 1; more > 0 && strings.Contains(finding.Fix, "run: ") {
			joined[i].Message += " (and likewise " + plural(more, "other table") + ")"
		}
	}
	return joined
}
