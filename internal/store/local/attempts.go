package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/store/tenure"
)

// attempt is guarded by its lease's mu. Its claim needs no renewing: leader and claimant freeze and die together.
type attempt struct {
	status  state.Status
	outcome []byte
	claim   *claim
	// runsOut is when a running attempt that was revoked is over.
	runsOut time.Time
}

func (a *attempt) currentStatus() state.Status {
	if a.status == state.Running && !a.runsOut.IsZero() && time.Now().After(a.runsOut) {
		a.status = state.Over
	}
	return a.status
}

func (a *attempt) revoke(reason string) {
	switch {
	case a.claim == nil:
		a.status = state.Over
	case a.runsOut.IsZero():
		_ = a.claim.End(reason)
		a.runsOut = time.Now().Add(a.claim.ttl)
	}
}

// withAttempt calls change while the lease holds, with nil for an unknown attempt.
func (l *lease) withAttempt(ctx context.Context, id string, change func(*attempt)) error {
	return l.use(ctx, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		change(l.attempts[id])
		return nil
	})
}

func (l *lease) Offer(ctx context.Context, id string) error {
	return l.withAttempt(ctx, id, func(a *attempt) {
		if a == nil {
			l.attempts[id] = &attempt{status: state.Offered}
		}
	})
}

func (l *lease) Inspect(ctx context.Context, id string) (found state.Attempt, err error) {
	err = l.withAttempt(ctx, id, func(a *attempt) {
		if a != nil {
			found = state.Attempt{Status: a.currentStatus(), Outcome: bytes.Clone(a.outcome)}
		}
	})
	return found, err
}

func (l *lease) Revoke(ctx context.Context, id string) error {
	return l.withAttempt(ctx, id, func(a *attempt) {
		if a != nil {
			a.revoke("it was revoked")
		}
	})
}

func (l *lease) Forget(ctx context.Context, id string) error {
	return l.withAttempt(ctx, id, func(a *attempt) {
		if a != nil {
			a.revoke("its leader does not know it")
			delete(l.attempts, id)
		}
	})
}

func (l *lease) claim(id string, ttl time.Duration) (state.Claim, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	a := l.attempts[id]
	if a == nil || a.status != state.Offered || l.Err() != nil {
		return nil, fmt.Errorf("%w: it is not on offer", state.ErrAttemptOver)
	}
	a.status = state.Running
	a.claim = &claim{Tenure: tenure.New(state.ErrAttemptOver), lease: l, id: id, attempt: a, ttl: ttl}
	return a.claim, nil
}

type claim struct {
	*tenure.Tenure
	lease   *lease
	id      string
	attempt *attempt
	ttl     time.Duration
}

func (c *claim) Stage(ctx context.Context, index int, data []byte) error {
	if err := c.Err(); err != nil {
		return err
	}
	err := c.lease.PutChunk(ctx, c.id, index, data)
	if errors.Is(err, state.ErrLeaseLost) {
		return c.End("its leader is gone")
	}
	return err
}

func (c *claim) Finish(ctx context.Context, outcome []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.lease.mu.Lock()
	defer c.lease.mu.Unlock()
	a := c.attempt
	if c.lease.Err() != nil || c.lease.attempts[c.id] != a || a.currentStatus() == state.Over {
		return c.End("its claim ran out")
	}
	if a.status == state.Running {
		a.status, a.outcome = state.Finished, bytes.Clone(outcome)
	}
	return nil
}

func (c *claim) Close() {
	c.lease.mu.Lock()
	defer c.lease.mu.Unlock()
	_ = c.End("its claim was closed")
	if c.attempt.status == state.Running {
		c.attempt.status = state.Over
	}
}
