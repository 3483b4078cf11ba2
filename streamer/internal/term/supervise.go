package term

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
)

const (
	// claimWithin allows for a function's cold start in a VPC.
	claimWithin = time.Minute
	// overtime is how long after its deadline an attempt may take to post its outcome.
	overtime = 10 * time.Second
)

// supervise runs an attempt, and returns once it can start no further request.
// The end of abort ends it early. The state, not the invocation, says how it
// went, so an invocation that is repeated, late or lost does no harm.
func (t *term) supervise(abort context.Context, order *attempt.Order) (attempt.Outcome, error) {
	var err error
	if order.Passed, err = t.Source.Passed(abort); err != nil {
		return attempt.Outcome{Result: attempt.Postponed, Error: err.Error(), Settled: true}, nil
	}
	if err := t.lease.Offer(t.ctx, order.ID); err != nil {
		return attempt.Outcome{}, err
	}
	invoked := make(chan error, 1)
	t.group.Go(func() { invoked <- t.Invoke(abort, order) })

	outcome, err := t.awaitOutcome(abort, order, invoked)
	if err != nil {
		// The term is ending. If this fails too, the claim lapses with the lease.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(t.ctx), time.Second)
		defer cancel()
		_ = t.lease.Revoke(ctx, order.ID)
		return outcome, err
	}
	return outcome, t.lease.Forget(t.ctx, order.ID)
}

func (t *term) awaitOutcome(abort context.Context, order *attempt.Order, invoked <-chan error) (attempt.Outcome, error) {
	claimTime := attempt.ClaimTime(t.Pipeline)
	poll := time.NewTicker(max(claimTime/6, 10*time.Millisecond))
	defer poll.Stop()
	aborted, began := abort.Done(), time.Now()
	var claimed time.Time
	var finished, revoked bool
	var invokeErr error
	for {
		select {
		case invokeErr = <-invoked:
			invoked = nil
		case <-aborted:
			aborted = nil
		case <-poll.C:
		}
		found, err := t.lease.Inspect(t.ctx, order.ID)
		if err != nil || t.ctx.Err() != nil {
			return attempt.Outcome{}, errors.Join(err, t.ctx.Err())
		}
		overdue := false
		switch found.Phase {
		case state.Finished:
			// One more poll lets the invocation return, so that the next is not throttled for it.
			if invoked == nil || finished {
				return decodeOutcome(found.Outcome), nil
			}
			finished = true
			continue
		case state.Over:
			return t.lostOutcome(order, invokeErr)
		case state.Offered:
			overdue = invoked == nil || time.Since(began) > claimWithin
		case state.Running:
			if claimed.IsZero() {
				claimed = time.Now()
			}
			overdue = time.Since(claimed) > order.Timeout+overtime
		}
		if !revoked && (overdue || aborted == nil) {
			if revoked = true; t.lease.Revoke(t.ctx, order.ID) != nil {
				revoked = false // the next Inspect fails too if the lease is lost
			}
		}
	}
}

func decodeOutcome(data []byte) attempt.Outcome {
	var outcome attempt.Outcome
	if err := json.Unmarshal(data, &outcome); err != nil {
		return attempt.OutcomeOf(fmt.Errorf("the attempt's outcome cannot be read: %w", err))
	}
	return outcome
}

// lostOutcome describes an attempt that posted none.
func (t *term) lostOutcome(order *attempt.Order, invokeErr error) (attempt.Outcome, error) {
	if invokeErr == nil {
		invokeErr = errors.New("the attempt went silent before it posted an outcome")
	}
	outcome := attempt.OutcomeOf(invokeErr)
	if outcome.Result == attempt.Postponed || outcome.Fix != "" {
		if t.UntilCaughtUp && errors.Is(invokeErr, attempt.ErrMismatch) {
			outcome.Result = attempt.Failed // no rollout will replace this streamer
		}
		outcome.Settled = true // it never ran
		return outcome, nil
	}
	if len(order.Sinks) == 0 {
		return outcome, nil
	}
	// A failover may have lost the claim's last renewal, which its holder still trusts.
	return outcome, backoff.Sleep(t.ctx, attempt.ClaimTime(t.Pipeline))
}
