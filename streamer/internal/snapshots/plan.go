package snapshots

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/streamer/internal/loop"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// askTime bounds a pause_when query.
const askTime = 10 * time.Second

func (r *Runner) plan(ctx context.Context, plan machine.Plan) {
	loop.Background(r.config.Loop, func() func() error {
		ctx, cancel := context.WithTimeout(ctx, r.config.Pipeline.Snapshot.AttemptTimeout)
		defer cancel()
		bound, last, reading, err := r.findBounds(ctx, plan)
		return func() error {
			outcome := attempt.OutcomeOf(err)
			outcome.Reading = reading
			r.noteOutcome(plan.Split, outcome)
			r.config.Machine.Planned(r.config.Loop.Now(), plan, bound, last, outcome)
			return nil
		}
	})
}

// findBounds runs beside the loop.
func (r *Runner) findBounds(ctx context.Context, plan machine.Plan) (bound, last gateway.Key, reading time.Duration, err error) {
	source := r.config.Source
	// A replica may not even have the table yet.
	if plan.Open && r.config.Pipeline.Source.SnapshotURL != "" {
		if err := r.awaitReadable(ctx); err != nil {
			return nil, nil, 0, err
		}
	}
	began := r.config.Loop.Now()
	bound, err = source.Bound(ctx, plan.Split, plan.Rows)
	reading = r.config.Loop.Now().Sub(began)
	if err != nil || !plan.Open || bound == nil && !plan.Eager {
		return bound, nil, reading, err
	}
	// Each row above the end must be one whose changes are yet to be sent.
	if err = r.awaitReadable(ctx); err == nil {
		last, err = source.Last(ctx, plan.Split)
	}
	return bound, last, reading, err
}

func (r *Runner) awaitReadable(ctx context.Context) error {
	passed, err := r.config.Source.Passed(ctx)
	if err == nil {
		err = r.config.Source.AwaitReadable(ctx, passed)
	}
	if err != nil {
		return fmt.Errorf("wait for the low watermark: %w", err)
	}
	return nil
}

// ask pauses the snapshots if pause_when is true, and also if it cannot be told.
func (r *Runner) ask(ctx context.Context) {
	loop.Background(r.config.Loop, func() func() error {
		ctx, cancel := context.WithTimeout(ctx, askTime)
		defer cancel()
		holds, err := r.config.Source.Ask(ctx, r.config.Pipeline.Snapshot.PauseWhen)
		return func() error {
			var reason string
			if err != nil {
				reason = "pause_when failed: " + err.Error()
			} else if holds {
				reason = "pause_when is true"
			}
			r.config.Machine.Asked(r.config.Loop.Now(), reason)
			return nil
		}
	})
}
