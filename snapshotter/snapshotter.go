// Package snapshotter runs one attempt at one split, in a function or in the
// streamer's own process, and defines the hooks that users can add to it.
//
// An attempt does nothing unless it has claimed its work in the state, starts
// no request to a sink once that claim may have lapsed, and uses memory that
// does not grow with the split. It waits for nothing but the database while it
// reads. It knows no particular database.
package snapshotter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/wiring"
)

// finishTime is kept back from an invocation's deadline for posting the outcome.
const finishTime = 3 * time.Second

var errDeadline = errors.New("the attempt ran out of time")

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
	ctx, divert := context.WithCancelCause(ctx)
	defer divert(nil)

	r := &reading{snapshotter: s, order: order, timeout: timeout, output: &stage{claim: claim}}
	if len(order.Sinks) > 0 {
		r.output = newDirect(&s.Snapshotter, order, claim.Err, timeout, divert)
	}
	err := r.steps(ctx)
	if err != nil && ctx.Err() != nil && !backoff.IsProblem(err) {
		if cause := context.Cause(ctx); !errors.Is(err, cause) {
			err = fmt.Errorf("%w: %s", cause, err.Error())
		}
	}
	outcome := r.judge(err)
	r.output.finish(&outcome, err)
	if outcome.Result != attempt.TooLarge {
		outcome.Rows = r.read
	}
	return outcome
}
