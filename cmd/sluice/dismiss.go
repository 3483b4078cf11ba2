package main

import (
	"context"
	"strings"

	"github.com/sluice/sluice/runtime/pipeline"
)

// dismiss reads what is stale before and after, since a dismissal leaves no record of its own.
func (a *app) dismiss(ctx context.Context, t target, request pipeline.SnapshotRequest, wait bool) error {
	before, err := t.staleAmong(ctx, request)
	if err != nil {
		return err
	}
	id, err := t.Snapshot(ctx, request)
	if err != nil {
		return t.withFix(err)
	}
	if !wait {
		a.requested(t, "Dismissal", id)
		if before == "" {
			a.stdout.printf("Nothing that it names is stale now.\n")
		} else {
			a.stdout.printf("Stale until then: %s.\n", before)
		}
		return nil
	}

	if err := a.awaitTakeUp(ctx, t, id); err != nil {
		return err
	}
	after, err := t.staleAmong(ctx, request)
	switch {
	case err != nil:
		return err
	case after != "":
		a.stdout.printf("Dismissed, but stale again: %s. To see why: sluice status %s\n", after, shellWord(t.file))
	case before != "":
		a.stdout.printf("Dismissed: %s. Nothing was sent, so consumers keep the rows that they have.\n", before)
	default:
		a.stdout.printf("Nothing that it names was stale when you asked, or is now.\n")
	}
	return nil
}

// staleAmong lists the request's stale tables for people, or is "".
func (t target) staleAmong(ctx context.Context, request pipeline.SnapshotRequest) (string, error) {
	names, err := t.Stale(ctx, request)
	for i, name := range names {
		names[i] = oneLine(name)
	}
	return strings.Join(names, ", "), t.withFix(err)
}
