package main

import (
	"context"
	"strings"
	"time"

	"github.com/sluice/sluice/runtime/pipeline"
)

// pause also resumes. Neither leaves a record of its own, so a wait ends with what is paused afterwards.
func (a *app) pause(ctx context.Context, t target, request pipeline.SnapshotRequest, wait bool) error {
	id, err := t.Snapshot(ctx, request)
	if err != nil {
		return t.withFix(err)
	}
	if !wait && request.Pause {
		a.requested(t, "Pause", id)
		a.stdout.printf("It holds the snapshots that are unfinished by then, until --resume.\n")
		return nil
	} else if !wait {
		a.requested(t, "Resumption", id)
		return nil
	}
	if err := a.awaitTakeUp(ctx, t, id); err != nil {
		return err
	}
	status, err := t.Status(ctx)
	if err != nil {
		return t.withFix(err)
	}
	if !showPauses(a.stdout, status.Snapshots) {
		a.stdout.printf("No snapshot is paused.\n")
	}
	return nil
}

// awaitTakeUp waits for a request that starts no snapshot. A refusal comes as a failed one, which has no rows to count.
func (a *app) awaitTakeUp(ctx context.Context, t target, id string) error {
	meter := newMeter(a, t.file, time.Now)
	return t.await(ctx, id, func(p pipeline.Progress) { meter.update(pipeline.Progress{Leader: p.Leader}) })
}

func showPauses(out *console, snapshots []pipeline.SnapshotStatus) (shown bool) {
	for _, pause := range pauses(snapshots) {
		out.printf("%s %s\n", out.paint(yellow, "paused:"), pause)
		shown = true
	}
	return shown
}

// pauses has a line for each reason, since one may hold thousands of tables.
func pauses(snapshots []pipeline.SnapshotStatus) (lines []string) {
	held := map[string]int{}
	for _, s := range snapshots {
		held[s.Paused]++
	}
	for _, s := range snapshots {
		if s.Paused == "" || held[s.Paused] == 0 {
			continue
		}
		tables := tableOf(s)
		if others := held[s.Paused] - 1; others > 0 {
			tables += " and " + plural(others, "other snapshot")
		}
		lines, held[s.Paused] = append(lines, tables+": "+oneLine(strings.ReplaceAll(s.Paused, "\nfix: ", "; fix: "))), 0
	}
	return lines
}
