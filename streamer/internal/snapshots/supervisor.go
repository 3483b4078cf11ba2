package snapshots

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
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

// Supervisor runs attempts through the state. The state, not the invocation, says
// how one went, so an invocation that is repeated, late or lost does no harm.
type Supervisor struct {
	Pipeline *gateway.Pipeline
	// UntilCaughtUp says that the run has an end.
	UntilCaughtUp bool
	Lease         state.Lease
	// Passed is the source's.
	Passed func(context.Context) ([]byte, error)
	Invoke func(context.Context, *attempt.Order) error
	// Go runs an invocation, which may outlast its attempt but not the term.
	Go func(work func() error)
}

// Attempt implements Attempter. It is safe for concurrent use.
func (s *Supervisor) Attempt(ctx, abort context.Context, order *attempt.Order) (attempt.Outcome, error) {
	var err error
	order.Passed, err = s.Passed(abort)
	if err != nil {
		return attempt.Outcome{Result: attempt.Postponed, Error: err.Error(), Settled: true}, nil
	}
	if err := s.Lease.Offer(ctx, order.ID); err != nil {
		return attempt.Outcome{}, err
	}
	invoked := make(chan error, 1)
	s.Go(func() error {
		invoked <- s.Invoke(abort, order)
		return nil
	})

	outcome, err := s.awaitOutcome(ctx, abort, order, invoked)
	if err != nil {
		// The term is ending. If this fails too, the claim lapses with the lease.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_ = s.Lease.Revoke(ctx, order.ID)
		return outcome, err
	}
	return outcome, s.Lease.Forget(ctx, order.ID)
}

func (s *Supervisor) awaitOutcome(ctx, abort context.Context, order *attempt.Order, invoked <-chan error) (attempt.Outcome, error) {
	claimTime := attempt.ClaimTime(s.Pipeline)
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
		found, err := s.Lease.Inspect(ctx, order.ID)
		if err != nil || ctx.Err() != nil {
			return attempt.Outcome{}, errors.Join(err, ctx.Err())
		}
		overdue := false
		switch found.Status {
		case state.Finished:
			// One more poll lets the invocation return, so that the next is not throttled for it.
			if invoked == nil || finished {
				return decodeOutcome(found.Outcome), nil
			}
			finished = true
			continue
		case state.Over:
			return s.lostOutcome(ctx, order, invokeErr)
		case state.Offered:
			overdue = invoked == nil || time.Since(began) > claimWithin
		case state.Running:
			if claimed.IsZero() {
				claimed = time.Now()
			}
			overdue = time.Since(claimed) > order.Timeout+overtime
		}
		if !revoked && (overdue || aborted == nil) {
			// If it failed because the lease is lost, so will the next Inspect.
			revoked = s.Lease.Revoke(ctx, order.ID) == nil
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
func (s *Supervisor) lostOutcome(ctx context.Context, order *attempt.Order, invokeErr error) (attempt.Outcome, error) {
	if invokeErr == nil {
		invokeErr = errors.New("the attempt went silent before it posted an outcome")
	}
	outcome := attempt.OutcomeOf(invokeErr)
	if outcome.Result == attempt.Postponed || outcome.Fix != "" {
		if s.UntilCaughtUp && errors.Is(invokeErr, attempt.ErrMismatch) {
			outcome.Result = attempt.Failed // no rollout will replace this streamer
		}
		outcome.Settled = true // it never ran
		return outcome, nil
	}
	if len(order.Sinks) == 0 {
		return outcome, nil
	}
	// A failover may have lost the claim's last renewal, which its holder still trusts.
	return outcome, backoff.Sleep(ctx, attempt.ClaimTime(s.Pipeline))
}
