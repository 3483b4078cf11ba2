// Package snapshotter runs one attempt at one split, in a function or in the
// streamer's own process, and defines the hooks that users can add to it.
//
// An attempt does nothing unless it has claimed its work in the state, starts
// no request to a sink once that claim may have lapsed, and uses memory that
// does not grow with the split. It knows no particular database.
package snapshotter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/wiring"
)

const (
	// finishTime is kept back from an invocation's deadline for posting the outcome.
	finishTime = 3 * time.Second
	// turnRows is how many rows an attempt writes before it lets live changes have the processor.
	// Go would otherwise leave it there for 10 ms.
	turnRows = 100
)

var (
	errDeadline  = errors.New("the attempt ran out of time")
	errStageFull = errors.New("the split is too large to stage")
)

type snapshotter struct {
	wiring.Snapshotter
	hooks []Hooks
}

// Run claims the attempt, runs it and posts its outcome. An attempt that is
// already claimed or over is no error: a repeated invocation does nothing. At
// each point the pipeline's declared hooks run before the given ones.
//
// Programs call it through package runtime/pipeline, which alone can supply what it takes.
func Run(ctx context.Context, parts wiring.Snapshotter, order *attempt.Order, hooks ...Hooks) error {
	s := &snapshotter{Snapshotter: parts, hooks: append(declaredHooks(parts.Pipeline), hooks...)}
	claim, err := s.Store.Claim(ctx, order.ID, attempt.ClaimTime(s.Pipeline))
	if errors.Is(err, state.ErrAttemptOver) {
		s.Log.Debug("ignoring an attempt that is over", "attempt", order.ID)
		return nil
	}
	if err != nil {
		return fmt.Errorf("claim the attempt: %w", err)
	}
	defer claim.Close()

	outcome := s.perform(ctx, order, claim)
	encoded, err := json.Marshal(outcome)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), finishTime)
	defer cancel()
	if err := claim.Finish(ctx, encoded); err != nil {
		// Not wrapped: to the streamer, a Problem means that the attempt never ran.
		return fmt.Errorf("post the attempt's outcome: %s", err.Error())
	}
	if outcome.Result == attempt.Failed {
		return errors.New(outcome.Error)
	}
	return nil
}

// perform runs the steps for as long as the claim and the deadline allow.
func (s *snapshotter) perform(ctx context.Context, order *attempt.Order, claim state.Claim) attempt.Outcome {
	timeout := order.Timeout
	if deadline, limited := ctx.Deadline(); limited {
		left := time.Until(deadline)
		timeout = min(timeout, left-min(finishTime, left/4))
	}
	ctx, stop := state.During(ctx, claim)
	defer stop()
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, errDeadline)
	defer cancel()

	r := &reading{snapshotter: s, order: order, output: &stage{claim: claim, limit: order.StageLimit}}
	if len(order.Sinks) > 0 {
		r.output = &direct{open: s.OpenSink, names: order.Sinks, position: order.Position, guard: claim.Err}
	}
	err := r.steps(ctx)
	r.output.close()
	if err != nil && ctx.Err() != nil && !backoff.IsProblem(err) {
		if cause := context.Cause(ctx); !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %s", cause, err.Error())
		}
	}

	outcome := attempt.OutcomeOf(err)
	if errors.Is(err, errStageFull) || errors.Is(err, errDeadline) && r.moving && r.rows > 0 {
		outcome.Result = attempt.TooLarge
	}
	outcome.Rows, outcome.Watermark = r.rows, r.watermark
	r.output.describe(&outcome)
	return outcome
}

// reading is one attempt under way.
type reading struct {
	*snapshotter
	order  *attempt.Order
	output output

	rows      int64
	watermark []byte
	// moving is set while time goes to the rows, so that a smaller split would help.
	moving bool
}

func (r *reading) steps(ctx context.Context) error {
	split := r.order.Split
	if err := r.runHooks(ctx, gateway.PreLowWatermark, split); err != nil {
		return err
	}
	if err := r.Reader.AwaitVisible(ctx, r.order.Passed); err != nil {
		return fmt.Errorf("wait for the low watermark: %w", err)
	}
	if err := r.runHooks(ctx, gateway.PostLowWatermark, split); err != nil {
		return err
	}
	r.moving = true
	if err := r.read(ctx); err != nil {
		return err
	}
	r.moving = false
	if err := r.runHooks(ctx, gateway.PreHighWatermark, split); err != nil {
		return err
	}
	// Rows sent straight to the sinks need no mark in the log: a change that the
	// replay misses is sent after the flush barrier anyway.
	if len(r.order.Sinks) == 0 {
		var err error
		if r.watermark, err = r.Reader.HighWatermark(ctx); err != nil {
			return fmt.Errorf("take the high watermark: %w", err)
		}
	}
	return r.runHooks(ctx, gateway.PostHighWatermark, split)
}

func (r *reading) read(ctx context.Context) error {
	view, err := shape.RulesOf(r.Pipeline).View(r.order.Split.Table, r.order.Past)
	if err != nil {
		return err
	}
	if err := r.output.begin(ctx, view.Table); err != nil {
		return err
	}
	var buffer shape.Buffer
	rate, start := r.order.RowsPerSecond, time.Now()
	stride := max(1, int64(rate/50))
	pace := func() error {
		return backoff.Sleep(ctx, time.Duration(float64(r.rows)/rate*float64(time.Second))-time.Since(start))
	}
	err = r.Reader.Read(ctx, r.order.Split, func(row gateway.Row) error {
		if r.rows++; r.rows%turnRows == 0 {
			runtime.Gosched()
		}
		if err := r.output.write(ctx, view.Apply(&buffer, row)); err != nil || rate == 0 || r.rows%stride != 0 {
			return err
		}
		return pace()
	})
	if err == nil && rate > 0 {
		err = pace()
	}
	if err != nil {
		return err
	}
	return r.output.flush(ctx)
}
