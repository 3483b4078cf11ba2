package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/runtime/pipeline"
)

func (a *app) verifyCommand() *cobra.Command {
	var request pipeline.VerifyRequest
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "verify [FILE]",
		Short: "Show that a sink's consumers hold what the tables do",
		Long: `Read a Kinesis or file sink back, and compare what a consumer would hold with the live tables, under the sink's own rules.

It exits with 1 if a key is missing, extra or different, unless --repair has mended it. Writes cause no false alarm.
It prints keys, and never another value.`,
		Example: `  sluice verify shop.hcl
  sluice verify shop.hcl --sink lake --table public.orders --repair`,
		Args:              oneFile,
		ValidArgsFunction: completeFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flag("sink").Changed && request.Sink == "" {
				return usagef("--sink is empty: give it a value, or leave it out")
			}
			return a.withPipeline(cmd.Context(), args, func(t target) error { return a.verify(cmd.Context(), t, request, asJSON) })
		},
	}
	cmd.Flags().StringVar(&request.Sink, "sink", "", "read the sink of this `NAME`; needed if several can be read")
	cmd.Flags().StringArrayVar(&request.Tables, "table", nil, "only this `TABLE` or pattern; may be repeated (default: all)")
	cmd.Flags().BoolVar(&request.Repair, "repair", false, "have the streamer send the keys that differ again, and wait for that")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the report as JSON")
	completeFlag(cmd, "sink")
	completeFlag(cmd, "table")
	return cmd
}

func (a *app) verify(ctx context.Context, t target, request pipeline.VerifyRequest, asJSON bool) error {
	steps := &steps{meter: newMeter(a, t.file, time.Now)}
	request.Progress = steps.update
	found, err := t.Verify(ctx, request)
	steps.clear()
	switch {
	case errors.Is(err, pipeline.ErrNotVerifiable):
		return usageError{err}
	case found.Tables == nil && ctx.Err() != nil:
		return err
	case found.Tables == nil:
		return t.withFix(err)
	case asJSON:
		encoder := json.NewEncoder(a.stdout)
		encoder.SetIndent("", "  ")
		if err := encoder.Encode(found); err != nil {
			return err
		}
	default:
		for _, table := range found.Tables {
			showVerified(a.stdout, table)
		}
	}
	if found.Faults() == 0 {
		return err
	}
	differs := fmt.Errorf("sink %s differs from the database in %s", found.Sink, plural(found.Faults(), "key"))
	repairable := func(sink gateway.Sink) bool { return sink.Name == found.Sink && sink.TakesOp(gateway.OpRead) }
	if !slices.ContainsFunc(t.config.Sinks, repairable) {
		differs = &gateway.Problem{Err: differs, Fix: `mend its consumers; or add "r" to its ops, which sends it a snapshot and allows a repair`}
	} else if !request.Repair {
		command := "sluice verify " + shellWord(t.file) + " --sink " + shellWord(found.Sink)
		for _, table := range request.Tables {
			command += " --table " + shellWord(table)
		}
		differs = &gateway.Problem{Err: differs, Fix: "to send only those again, run: " + command + " --repair"}
	}
	return errors.Join(err, differs)
}

func showVerified(out *console, table pipeline.VerifiedTable) {
	faults := table.Missing + table.Extra + table.Different
	style, word := green, "equal"
	switch {
	case table.Error != "":
		style, word = red, "failed"
	case faults > table.Repaired:
		style, word = red, "differs"
	case faults > 0:
		word = "repaired"
	case !table.Whole || table.Undecided > 0:
		style, word = yellow, "partly"
	}
	out.printf("%s  %s: %s", out.paint(style, fmt.Sprintf("%-8s", word)), out.paint(bold, oneLine(table.Table)), plural(table.Rows, "row"))
	if table.Repaired > 0 {
		out.printf(", %s of %s repaired", thousands(table.Repaired), plural(faults, "key"))
	}
	out.printf("\n")
	const indent = "          "
	for _, kind := range []struct {
		name  string
		count int64
	}{{"missing", table.Missing}, {"extra", table.Extra}, {"different", table.Different}, {"undecided", table.Undecided}} {
		if kind.count == 0 {
			continue
		}
		var keys []string
		for _, key := range table.Keys[kind.name] {
			keys = append(keys, oneLine(fmt.Sprintf("%.200s", key)))
		}
		if kind.count > int64(len(keys)) {
			keys = append(keys, "...")
		}
		out.printf("%s%s %s: %s\n", indent, thousands(kind.count), kind.name, strings.Join(keys, " "))
	}
	notes := slices.Clone(table.Notes)
	if len(table.Columns) > 0 {
		notes = slices.Insert(notes, 0, "values differ in "+strings.Join(table.Columns, ", "))
	}
	if table.Undecided > 0 && table.Error == "" {
		notes = append(notes, "an undecided key changed each time that it was looked at")
	}
	for _, note := range notes {
		out.printf("%s%s\n", indent, oneLine(note))
	}
}

// steps shows one step after another on a meter.
type steps struct {
	*meter
	step string
}

func (s *steps) update(progress pipeline.VerifyProgress) {
	now := s.now()
	if progress.Step != s.step || progress.Done < s.rows {
		s.step, s.samples = progress.Step, nil
	}
	s.unit, s.rows, s.total = progress.Unit, progress.Done, progress.Total
	s.sample(now)
	line := oneLine(s.step)
	if s.unit != "" {
		line += ": " + s.line()
	}
	s.show(now, line, now.Sub(s.started) >= plainInterval && now.Sub(s.printed) >= plainInterval)
}
