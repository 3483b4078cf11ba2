package main

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl"
	"github.com/sluice/sluice/internal/destination/destinations"
	"github.com/sluice/sluice/internal/format/formats"
)

func (a *app) tailCommand() *cobra.Command {
	var name, mode string
	var consume, noFollow bool
	modes := []string{string(gateway.LowLatency), string(gateway.DDLConsistent), string(gateway.TxnConsistent)}
	cmd := &cobra.Command{
		Use:   "tail [FILE]",
		Short: "Read a sink back, as a consumer would",
		Long: `Print a sink's events from its oldest message on, one JSON object a line, and wait for more.

Resends are dropped, each DDL is printed once, and transactions are whole and in commit order, as far as the sink's mode says.
In the format custom, each body is printed as it is, with a newline, and resends are not dropped.`,
		Example: `  sluice tail shop.hcl
  sluice tail shop.hcl --sink lake --no-follow | jq .after
  sluice tail shop.hcl --sink jobs --consume`,
		Args:              oneFile,
		ValidArgsFunction: completeFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			if mode != "" && !slices.Contains(modes, mode) {
				return usagef("--mode is one of %s, not %q", strings.Join(modes, ", "), mode)
			}
			ctx := cmd.Context()
			config, err := hcl.Load(ctx, fileOf(args))
			if err != nil {
				return markBadFile(err)
			}
			sink, err := chooseSink(config.Sinks, name)
			if err != nil {
				return err
			}
			options := consumer.Options{Mode: cmp.Or(gateway.Mode(mode), sink.Mode), StopAtEnd: noFollow, Log: a.log}
			err = tail(ctx, a.stdout, config, sink, options, consume)
			if ctx.Err() != nil && errors.Is(err, context.Canceled) && !noFollow {
				return nil // the only way for it to end
			}
			return err
		},
	}
	cmd.Flags().StringVar(&name, "sink", "", "read the sink of this `NAME`; needed if there are several")
	cmd.Flags().BoolVar(&noFollow, "no-follow", false, "stop at the end instead of waiting for more")
	cmd.Flags().BoolVar(&consume, "consume", false, "read an SQS sink, which deletes the messages that are printed")
	cmd.Flags().StringVar(&mode, "mode", "", "read in this `MODE` instead of the sink's; low_latency reads what any mode wrote")
	completeFlag(cmd, "mode", modes...)
	completeFlag(cmd, "sink")
	return cmd
}

// tail prints a sink's events. It completes the options from the sink.
func tail(ctx context.Context, w io.Writer, config *gateway.Pipeline, sink gateway.Sink, options consumer.Options, consume bool) error {
	kind, err := destinations.Table.Find(sink.Type)
	switch {
	case err != nil:
		return err
	case kind.Reading == nil:
		return usagef("sink %s writes to %s, which keeps nothing to read back; add a file sink to tail", sink.Name, kind.Location(&sink))
	case kind.Reading.Consumes() && !consume:
		return usagef("sink %s is a queue, so reading it deletes its messages and its other consumers never get them; add --consume to do that", sink.Name)
	}
	format, err := formats.Table.Find(string(sink.Format))
	if err != nil {
		return err
	}
	options.Format, options.Registry, options.SchemaDir = sink.Format, sink.Registry, kind.SchemaFolder(config, &sink)
	options.Spool = consumer.SpoolDir(filepath.Join(cmp.Or(config.State.Dir, ".sluice"), "tail", config.Name, sink.Name))
	return consumer.Read(ctx, consumer.Sink(sink), options, func(_ context.Context, batch consumer.Batch) error {
		return printEvents(w, format.PrintsAsIs || format.Bare, batch.Events)
	})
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

func printEvents(w io.Writer, asIs bool, events []consumer.Event) error {
	out := bufio.NewWriterSize(w, 64<<10)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for _, e := range events {
		if asIs {
			_, _ = out.Write(e.Line) // Flush reports a failed write
			_ = out.WriteByte('\n')
			continue
		}
		readable := formats.Readable{
			Op: e.Op.String(), Table: e.Table.String(), Key: e.Key, Group: e.Group, Before: e.Before, After: e.After,
			Statement: e.Statement, Transaction: e.Transaction, Time: e.Time, Position: e.Position, Lane: e.Lane, Replay: e.Replay,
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
