package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/runtime/pipeline"
)

func (a *app) statusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status [FILE]",
		Short: "Show the leader, last error, position, lag, retained log, sinks, snapshots and stale tables",
		Example: `  sluice status shop.hcl
  sluice status shop.hcl --json | jq .lag_seconds`,
		Args:              oneFile,
		ValidArgsFunction: completeFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withPipeline(cmd.Context(), args, func(t target) error {
				status, err := t.Status(cmd.Context())
				if err != nil {
					return t.withFix(err)
				}
				if asJSON {
					encoder := json.NewEncoder(a.stdout)
					encoder.SetIndent("", "  ")
					return encoder.Encode(status)
				}
				err = showStatus(a.stdout, t.file, status)
				for _, stale := range status.Stale {
					showStale(a.stdout, t.file, t.config.Sinks, stale)
				}
				return err
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object")
	return cmd
}

func showStatus(out *console, file string, s *pipeline.Status) error {
	line := func(name, value string) { out.printf("%s %s\n", out.paint(bold, fmt.Sprintf("%-13s", name)), value) }
	start := "sluice run "
	if s.Phase == "torn_down" || s.Phase == "lost" {
		start = "sluice reset "
	}
	line("Pipeline", s.Pipeline)
	if s.Database != "" {
		line("Database", oneLine(s.Database))
	}
	phase := strings.ReplaceAll(s.Phase, "_", " ")
	if s.Phase == "streaming" && s.Leader == "" {
		phase = "stopped"
	}
	line("Phase", phase)
	line("Leader", cmp.Or(s.Leader, out.paint(yellow, "none")+" (to start: "+start+shellWord(file)+")"))
	if s.LastError != "" {
		cause, rest, _ := strings.Cut(s.LastError, "\n")
		if !s.LastErrorAt.IsZero() {
			cause = s.LastErrorAt.Format(time.RFC3339) + " " + cause
		}
		line("Last error", out.paint(red, oneLine(cause))+indented(rest, 14))
	}
	if s.Position != "" {
		line("Position", s.Position)
		lag := time.Duration(s.LagSeconds * float64(time.Second)).Round(100 * time.Millisecond).String()
		if s.LagBytes != nil {
			lag += ", " + byteSize(*s.LagBytes)
		}
		line("Lag", lag)
	}
	if s.RetainedBytes != nil {
		line("Retained log", byteSize(*s.RetainedBytes))
	}
	if s.SourceError != "" {
		line("Source", out.paint(red, s.SourceError))
	}
	for _, sink := range s.Sinks {
		line("Sink", describeSink(out, sink))
	}
	if s.PendingRequests > 0 {
		line("Waiting", plural(s.PendingRequests, "snapshot request"))
	}
	if len(s.Snapshots) == 0 {
		return nil
	}

	out.printf("\n")
	columns := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	table := &console{Writer: columns}
	table.printf("SNAPSHOT\tSINKS\tSTATE\tROWS\tSPLITS\n")
	for _, snapshot := range s.Snapshots {
		rows := thousands(snapshot.Rows)
		if snapshot.State != "done" && snapshot.EstimatedRows > snapshot.Rows {
			rows += " of about " + thousands(snapshot.EstimatedRows)
		}
		state := snapshot.State
		if snapshot.Paused != "" {
			state += " (paused)"
		}
		table.printf("%s\t%s\t%s\t%s\t%d\n", tableOf(snapshot), strings.Join(snapshot.Sinks, ", "), state, rows, snapshot.Splits)
	}
	if err := columns.Flush(); err != nil {
		return err
	}
	showPauses(out, s.Snapshots)
	for _, snapshot := range s.Snapshots {
		if snapshot.ChangesWithheld {
			out.printf("%s %s: changes are withheld for rows that its snapshot has not sent yet\n", out.paint(yellow, "note:"), tableOf(snapshot))
		}
		if snapshot.Error != "" {
			out.printf("%s %s: %s\n", out.paint(red, "error:"), tableOf(snapshot), snapshot.Error)
		}
	}
	return nil
}

func describeSink(out *console, sink pipeline.SinkStatus) string {
	text := sink.State
	switch sink.State {
	case "behind":
		text = out.paint(yellow, text)
	case "stopped":
		text = out.paint(red, text)
	}
	if sink.BufferBytes > 0 {
		text += fmt.Sprintf(", with %s in its buffer and a lag of %v", byteSize(sink.BufferBytes), time.Duration(sink.LagSeconds)*time.Second)
	}
	return sink.Name + " is " + text + indented(strings.ReplaceAll(sink.Error, "; fix: ", "\nfix: "), 16)
}

// indented starts a new line for each of the text's.
func indented(text string, spaces int) (lines string) {
	for line := range strings.Lines(text) {
		lines += fmt.Sprintf("\n%*s%s", spaces, "", oneLine(strings.TrimSpace(line)))
	}
	return lines
}

// tableOf copes with a request that matched no table.
func tableOf(snapshot pipeline.SnapshotStatus) string {
	return oneLine(cmp.Or(snapshot.Table, "(no table)"))
}
