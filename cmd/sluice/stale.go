package main

import (
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/runtime/pipeline"
)

// showStale prints one stale table, with the commands that end that.
func showStale(out *console, file string, sinks []gateway.Sink, stale pipeline.StaleTable) {
	out.printf("\n%s %s, for %s, since %s: %s\n", out.paint(yellow, "stale:"),
		oneLine(stale.Table), strings.Join(stale.Sinks, ", "), stale.Since.Format(time.RFC3339), oneLine(stale.Reason))
	if stale.DeletesMissing {
		out.printf("  Deletes may be missing. A snapshot removes those rows only with snapshot_markers; `sluice verify --repair` sends their deletes.\n")
	}

	// What a command without --sink would act on.
	var dismissed, snapshotted []string
	for _, sink := range sinks {
		if slices.Contains(stale.Sinks, sink.Name) || sink.TakesTable(nameOf(stale)) {
			if dismissed = append(dismissed, sink.Name); sink.TakesOp(gateway.OpRead) {
				snapshotted = append(snapshotted, sink.Name)
			}
		}
	}
	var repairable []string
	for _, name := range stale.Sinks {
		if slices.Contains(snapshotted, name) {
			repairable = append(repairable, name)
		} else {
			out.printf("  Sink %s takes no snapshot rows, so only --dismiss applies to it.\n", name)
		}
	}

	command := "sluice snapshot " + shellWord(file) + " --table " + shellWord(stale.Table)
	label := "fix:"
	for _, flag := range sinkFlags(repairable, snapshotted) {
		out.printf("  %s %s%s\n", out.paint(cyan, label), command, flag)
	}
	if len(repairable) > 0 {
		label = " or:"
	}
	for _, flag := range sinkFlags(stale.Sinks, dismissed) {
		out.printf("  %s %s%s --dismiss\n", out.paint(cyan, label), command, flag)
	}
}

// sinkFlags returns the --sink of each command that it takes to reach the wanted sinks and no others.
func sinkFlags(wanted, all []string) (flags []string) {
	if len(wanted) > 0 && !slices.ContainsFunc(all, func(name string) bool { return !slices.Contains(wanted, name) }) {
		return []string{""}
	}
	for _, name := range wanted {
		flags = append(flags, " --sink "+shellWord(name))
	}
	return flags
}

func nameOf(stale pipeline.StaleTable) gateway.TableName {
	pattern, _ := gateway.ParsePattern(stale.Table) // it is spelled as a file spells it
	name, _ := pattern.Exact()
	return name
}
