package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl"
	"github.com/sluice/sluice/internal/destination/destinations"
	"github.com/sluice/sluice/internal/format/formats"
	"github.com/sluice/sluice/runtime/pipeline"
)

type tailFlags struct {
	sink, mode, from  string
	tables            []string
	consume, noFollow bool
}

func (a *app) tailCommand() *cobra.Command {
	var flags tailFlags
	modes := []string{string(gateway.LowLatency), string(gateway.DDLConsistent), string(gateway.TxnConsistent)}
	cmd := &cobra.Command{
		Use:   "tail [FILE]",
		Short: "Read a sink back, as a consumer would",
		Long: `Print a sink's events, one JSON object a line, and wait for more.

Resends are dropped, each DDL is printed once, and transactions are whole and in commit order, as far as the sink's mode says.
In the format custom, each body is printed as it is, with a newline, and resends are not dropped.`,
		Example: `  sluice tail shop.hcl
  sluice tail shop.hcl --sink lake --no-follow | jq .after
  sluice tail shop.hcl --table public.orders --from 15m
  sluice tail shop.hcl --sink jobs --consume`,
		Args:              oneFile,
		ValidArgsFunction: completeFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			if flags.mode != "" && !slices.Contains(modes, flags.mode) {
				return usagef("--mode is one of %s, not %q", strings.Join(modes, ", "), flags.mode)
			}
			ctx := cmd.Context()
			err := a.tail(ctx, fileOf(args), flags)
			if ctx.Err() != nil && errors.Is(err, context.Canceled) && !flags.noFollow {
				return nil // the only way for it to end
			}
			return err
		},
	}
	cmd.Flags().StringVar(&flags.sink, "sink", "", "read the sink of this `NAME`; needed if there are several")
	cmd.Flags().StringArrayVar(&flags.tables, "table", nil, "print only this `TABLE` or pattern; may be repeated (default: all)")
	cmd.Flags().StringVar(&flags.from, "from", "oldest", "begin at this `POINT`: oldest, latest, a time such as 2026-01-31T09:30:00Z, or an age such as 15m")
	cmd.Flags().BoolVar(&flags.noFollow, "no-follow", false, "stop at the end instead of waiting for more")
	cmd.Flags().BoolVar(&flags.consume, "consume", false, "read an SQS sink, which deletes the messages that are printed")
	cmd.Flags().StringVar(&flags.mode, "mode", "", "read in this `MODE` instead of the sink's; low_latency reads what any mode wrote")
	completeFlag(cmd, "mode", modes...)
	completeFlag(cmd, "from", "oldest", "latest")
	completeFlag(cmd, "sink")
	completeFlag(cmd, "table")
	return cmd
}

// tail prints a sink's events.
func (a *app) tail(ctx context.Context, file string, flags tailFlags) error {
	from, err := parseStart(flags.from, time.Now())
	if err != nil {
		return err
	}
	config, err := hcl.Load(ctx, file)
	if err != nil {
		return markBadFile(err)
	}
	sink, err := chooseSink(config.Sinks, flags.sink)
	if err != nil {
		return err
	}
	kind, err := destinations.Table.Find(sink.Type)
	if err != nil {
		return err
	}
	format, err := formats.Table.Find(string(sink.Format))
	if err != nil {
		return err
	}
	switch {
	case kind.Reading == nil:
		return usagef("sink %s writes to %s, which keeps nothing to read back; add a file sink to tail", sink.Name, kind.Location(&sink))
	case kind.Reading.Consumes() && from != (consumer.Start{}):
		return usagef("sink %s is a queue, which can be read only from its oldest message; leave out --from", sink.Name)
	case kind.Reading.Consumes() && len(flags.tables) > 0:
		return usagef("sink %s is a queue, so --table would delete the other tables' messages unseen; leave it out, and filter what is printed", sink.Name)
	case kind.Reading.Consumes() && !flags.consume:
		return usagef("sink %s is a queue, so reading it deletes its messages and its other consumers never get them; add --consume to do that", sink.Name)
	case format.Bare && len(flags.tables) > 0:
		return usagef("sink %s has the format %s, whose messages name no table; leave out --table", sink.Name, sink.Format)
	}
	tables, err := a.tailedTables(ctx, config, sink.Name, flags.tables)
	if err != nil {
		return err
	}
	asIs := format.PrintsAsIs || format.Bare
	options := consumer.Options{
		Format: sink.Format, Mode: cmp.Or(gateway.Mode(flags.mode), sink.Mode), Markers: sink.SnapshotMarkers, LinesOnly: asIs,
		Registry: sink.Registry, SchemaDir: kind.SchemaFolder(config, &sink), From: from, StopAtEnd: flags.noFollow, Log: a.log,
		Spool: consumer.SpoolDir(filepath.Join(cmp.Or(config.State.Dir, ".sluice"), "tail", config.Name, sink.Name)),
	}
	out := bufio.NewWriterSize(a.stdout, 256<<10)
	return consumer.Read(ctx, consumer.Sink(sink), options, func(_ context.Context, batch consumer.Batch) error {
		if tables != nil {
			batch.Events = slices.DeleteFunc(batch.Events, func(e consumer.Event) bool { return !tables.Match(e.Table) })
		}
		return printEvents(out, asIs, batch.Events)
	})
}

// tailedTables returns nil for all tables, and then touches no server.
func (a *app) tailedTables(ctx context.Context, config *gateway.Pipeline, sink string, texts []string) (gateway.Patterns, error) {
	if len(texts) == 0 {
		return nil, nil
	}
	for _, text := range texts {
		if _, err := gateway.ParsePattern(text); err != nil {
			return nil, usagef("--table: %w", err)
		}
	}
	p, err := pipeline.New(config, pipeline.WithLogger(a.log))
	if err != nil {
		return nil, err
	}
	tables, err := p.SinkTables(ctx, sink, texts)
	return tables, errors.Join(err, p.Close())
}

// parseStart reads --from. A time without a zone is local.
func parseStart(text string, now time.Time) (consumer.Start, error) {
	switch strings.ToLower(text) {
	case "oldest":
		return consumer.Start{}, nil
	case "latest":
		return consumer.Latest(), nil
	}
	if age, err := time.ParseDuration(text); err == nil {
		return consumer.Since(now.Add(-age.Abs())), nil
	}
	if days, err := strconv.ParseUint(strings.TrimSuffix(text, "d"), 10, 16); err == nil && strings.HasSuffix(text, "d") {
		return consumer.Since(now.AddDate(0, 0, -int(days))), nil
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05Z07", "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		switch since, err := time.ParseInLocation(layout, strings.Replace(text, " ", "T", 1), now.Location()); {
		case err != nil:
		case since.After(now):
			return consumer.Start{}, usagef("--from %s lies in the future: it is %s now", text, now.Format(time.RFC3339))
		default:
			return consumer.Since(since), nil
		}
	}
	return consumer.Start{}, usagef("--from is oldest, latest, a time such as 2026-01-31T09:30:00Z or an age such as 15m, not %q", text)
}

// chooseSink returns the named sink or, without a name, the only one that keeps anything.
func chooseSink(sinks []gateway.Sink, name string) (gateway.Sink, error) {
	var names []string
	var readable []gateway.Sink
	for _, sink := range sinks {
		if sink.Name == name || name == "" && len(sinks) == 1 {
			return sink, nil
		}
		names = append(names, sink.Name)
		if kind, err := destinations.Table.Find(sink.Type); err == nil && kind.Reading != nil {
			readable = append(readable, sink)
		}
	}
	switch {
	case name != "":
		return gateway.Sink{}, usagef("there is no sink %q; the file has %s", name, strings.Join(names, ", "))
	case len(readable) != 1:
		return gateway.Sink{}, usagef("choose a sink with --sink: the file has %s", strings.Join(names, ", "))
	}
	return readable[0], nil
}

func printEvents(out *bufio.Writer, asIs bool, events []consumer.Event) error {
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for i := range events {
		e := &events[i]
		if asIs {
			_, _ = out.Write(e.Line) // Flush reports a failed write
			_ = out.WriteByte('\n')
			continue
		}
		readable := formats.Readable{
			Op: e.Op.String(), Table: e.Table.String(), Key: e.Key, Group: e.Group, Before: e.Before, After: e.After,
			Statement: e.Statement, Transaction: e.Transaction, Time: e.Time, Position: e.Position, Lane: e.Lane, Replay: e.Replay,
		}
		if e.Op == gateway.OpSnapshotEnd {
			readable.Rows, readable.SweepBelow = &e.Rows, e.SweepBelow
		}
		if len(e.Columns) > 0 {
			readable.Columns = e.Columns
		}
		if err := encoder.Encode(readable); err != nil {
			return err
		}
	}
	return out.Flush()
}
