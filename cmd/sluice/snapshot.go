package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/runtime/pipeline"
)

func (a *app) snapshotCommand() *cobra.Command {
	var request pipeline.SnapshotRequest
	var wait bool
	cmd := &cobra.Command{
		Use:   "snapshot [FILE]",
		Short: "Send tables' rows again, while streaming goes on",
		Long:  "Ask for a snapshot. The request waits in the state if no streamer runs.",
		Example: `  sluice snapshot shop.hcl --wait
  sluice snapshot shop.hcl --table public.orders --sink lake --where "id between 100 and 200"
  sluice snapshot shop.hcl --table public.orders --pause
  sluice snapshot shop.hcl --table public.orders --cancel
  sluice snapshot shop.hcl --table public.orders --dismiss`,
		Args:              oneFile,
		ValidArgsFunction: completeFile,
		RunE: func(cmd *cobra.Command, args []string) error {
			// An unset shell variable must not widen the request.
			for _, name := range []string{"sink", "where"} {
				if flag := cmd.Flag(name); flag.Changed && strings.TrimSpace(flag.Value.String()) == "" {
					return usagef("--%s is empty: give it a value, or leave it out", name)
				}
			}
			for _, table := range request.Tables {
				if _, err := gateway.ParsePattern(table); err != nil {
					return usagef("--table: %w", err)
				}
			}
			var instead []string
			for _, name := range []string{"dismiss", "cancel", "pause", "resume"} {
				if cmd.Flag(name).Value.String() == "true" {
					instead = append(instead, "--"+name)
				}
			}
			switch {
			case len(instead) > 1:
				return usagef("%s and %s do not go together: run one after the other", instead[0], instead[1])
			case (request.Pause || request.Resume) && request.Where != "":
				return usagef("%s takes no --where: it applies to the snapshots of whole tables", instead[0])
			case request.Cancel && request.Where != "":
				return usagef("--cancel takes no --where: it ends the snapshots of whole tables")
			case request.Dismiss && request.Where != "":
				return usagef("--dismiss takes no --where: it ends the staleness of whole tables")
			case request.Dismiss && len(request.Tables) == 0:
				return usagef("--dismiss needs a --table: name the stale ones, or '*.*' for all")
			case request.Pause || request.Resume:
				return a.withPipeline(cmd.Context(), args, func(t target) error { return a.pause(cmd.Context(), t, request, wait) })
			case request.Dismiss:
				return a.withPipeline(cmd.Context(), args, func(t target) error { return a.dismiss(cmd.Context(), t, request, wait) })
			}
			return a.withPipeline(cmd.Context(), args, func(t target) error { return a.snapshot(cmd.Context(), t, request, wait) })
		},
	}
	cmd.Flags().StringArrayVar(&request.Tables, "table", nil, "only this `TABLE` or pattern; may be repeated (default: all)")
	cmd.Flags().StringVar(&request.Sink, "sink", "", "only to the sink of this `NAME` (default: all)")
	cmd.Flags().StringVar(&request.Where, "where", "", "only rows that meet this `SQL` condition")
	cmd.Flags().BoolVar(&wait, "wait", false, "show progress until it ends, and exit with 1 if it failed")
	cmd.Flags().BoolVar(&request.Cancel, "cancel", false, "end unfinished snapshots instead")
	cmd.Flags().BoolVar(&request.Pause, "pause", false, "stop unfinished snapshots instead, until --resume")
	cmd.Flags().BoolVar(&request.Resume, "resume", false, "let snapshots that --pause stopped go on instead")
	cmd.Flags().BoolVar(&request.Dismiss, "dismiss", false, "end the tables' staleness instead, and send nothing")
	for _, name := range []string{"table", "sink", "where"} {
		completeFlag(cmd, name)
	}
	return cmd
}

func (a *app) snapshot(ctx context.Context, t target, request pipeline.SnapshotRequest, wait bool) error {
	id, err := t.Snapshot(ctx, request)
	if err != nil {
		return t.withFix(err)
	}
	what := "Snapshot"
	if request.Cancel {
		what = "Cancellation"
	}
	if !wait {
		a.requested(t, what, id)
		return nil
	}
	meter := newMeter(a, t.file, time.Now)
	meter.estimates = request.Where == ""
	err = t.await(ctx, id, meter.update)
	meter.clear()
	if err == nil && request.Cancel {
		a.stdout.printf("Cancelled.\n")
	} else if err == nil {
		a.stdout.printf("Snapshot done: %s.\n", meter.summary())
	}
	return err
}

func (a *app) requested(t target, what, id string) {
	a.stdout.printf("%s requested (%s). A streamer takes it up as soon as one runs. To follow it: sluice status %s\n", what, id, shellWord(t.file))
}

// await is Wait, and says what an interruption leaves.
func (t target) await(ctx context.Context, id string, report func(pipeline.Progress)) error {
	err := t.Wait(ctx, id, report)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return fmt.Errorf("stopped waiting, but the request stands; to follow it: sluice status %s", shellWord(t.file))
	}
	return err
}
