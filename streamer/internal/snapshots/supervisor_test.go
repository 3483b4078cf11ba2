package snapshots

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

// oneAttempt is a lease whose attempt stays as it is until it is revoked.
type oneAttempt struct {
	state.Lease
	attempt   state.Attempt
	forgotten bool
}

func (l *oneAttempt) Offer(context.Context, string) error { return nil }

func (l *oneAttempt) Inspect(context.Context, string) (state.Attempt, error) { return l.attempt, nil }

func (l *oneAttempt) Revoke(context.Context, string) error {
	l.attempt = state.Attempt{Status: state.Over}
	return nil
}

func (l *oneAttempt) Forget(context.Context, string) error {
	l.forgotten = true
	return nil
}

func TestTheStateSaysHowAnAttemptWent(t *testing.T) {
	const claimTime, silent = 3 * time.Second, "the attempt went silent before it posted an outcome"
	for name, c := range map[string]struct {
		stored    state.Attempt
		invokeErr error
		aborted   bool

		want attempt.Outcome
		// atLeast is in the test's own clock.
		atLeast time.Duration
	}{
		"it finished, and the reply was lost": {
			stored: state.Attempt{Status: state.Finished, Outcome: []byte(`{"result": "succeeded", "rows": 4}`)}, invokeErr: errors.New("reset"),
			want: attempt.Outcome{Result: attempt.Succeeded, Rows: 4},
		},
		"it was throttled": {
			stored: state.Attempt{Status: state.Offered}, invokeErr: attempt.ErrThrottled,
			want: attempt.Outcome{Result: attempt.Postponed, Error: attempt.ErrThrottled.Error(), Settled: true},
		},
		"it runs past its deadline": {
			stored: state.Attempt{Status: state.Running},
			want:   attempt.Outcome{Result: attempt.Failed, Error: silent}, atLeast: time.Minute + overtime + claimTime,
		},
		"it is aborted": {
			stored: state.Attempt{Status: state.Running}, aborted: true,
			want: attempt.Outcome{Result: attempt.Failed, Error: silent}, atLeast: claimTime,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var invocations sync.WaitGroup
				defer invocations.Wait()
				lease := &oneAttempt{attempt: c.stored}
				s := &Supervisor{
					Pipeline: &gateway.Pipeline{LeaseTime: 2 * claimTime}, Lease: lease,
					Passed: func(context.Context) ([]byte, error) { return nil, nil },
					Invoke: func(context.Context, *attempt.Order) error { return c.invokeErr },
					Go:     func(work func() error) { invocations.Go(func() { _ = work() }) },
				}
				abortable, abort := context.WithCancel(t.Context())
				defer abort()
				if c.aborted {
					abort()
				}
				began := time.Now()
				outcome, err := s.Attempt(t.Context(), abortable, &attempt.Order{Sinks: []string{"out"}, Timeout: time.Minute})
				parttest.Must(t, err)
				parttest.Equal(t, "the outcome", outcome, c.want)
				parttest.Equal(t, "forgotten", lease.forgotten, true)
				if took := time.Since(began); took < c.atLeast || took > c.atLeast+2*time.Second {
					t.Errorf("it took %s, want just over %s", took, c.atLeast)
				}
			})
		})
	}
}
