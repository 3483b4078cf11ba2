// Package tenure keeps the time of a lease or a claim, for the state stores.
//
// A tenure that has ended never holds again, and none outlasts its deadline on
// either clock: the monotonic one stands still while a machine is suspended,
// and the wall clock can be set back.
package tenure

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Tenure implements state.Tenure. It is safe for concurrent use.
type Tenure struct {
	lost   error
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu       sync.Mutex
	deadline time.Time   // zero: none
	timer    *time.Timer // closes Done when nobody asks Err
	trouble  error
}

// New returns a tenure that has no deadline until Extend gives it one. Once it has ended, its error wraps lost.
func New(lost error) *Tenure {
	ctx, cancel := context.WithCancelCause(context.Background())
	return &Tenure{lost: lost, ctx: ctx, cancel: cancel}
}

// Extend moves the deadline forward, unless the tenure has ended.
func (t *Tenure) Extend(deadline time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lockedErr() != nil || deadline.Before(t.deadline) {
		return
	}
	t.deadline, t.trouble = deadline, nil
	if t.timer != nil {
		t.timer.Stop()
	}
	t.timer = time.AfterFunc(time.Until(deadline), func() { _ = t.Err() })
}

// Blame records what holds up the next Extend, to be named if the tenure runs out.
func (t *Tenure) Blame(trouble error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.trouble = trouble
}

// End ends the tenure and returns its error, which names the first reason given.
func (t *Tenure) End(reason string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lockedEnd(reason)
}

// Err is nil while the tenure holds.
func (t *Tenure) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.lockedErr()
}

// Done is closed when the tenure has ended.
func (t *Tenure) Done() <-chan struct{} { return t.ctx.Done() }

// Bind returns a context that also ends with the tenure.
func (t *Tenure) Bind(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(t.ctx, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (t *Tenure) lockedErr() error {
	if err := context.Cause(t.ctx); err != nil || t.deadline.IsZero() {
		return err
	}
	now := time.Now()
	if !expired(t.deadline.Sub(now), t.deadline.Round(0).Sub(now.Round(0))) {
		return nil
	}
	if t.trouble != nil {
		return t.lockedEnd("it was not renewed in time: " + t.trouble.Error())
	}
	return t.lockedEnd("it was not renewed in time")
}

func expired(monotonicLeft, wallLeft time.Duration) bool { return monotonicLeft <= 0 || wallLeft <= 0 }

func (t *Tenure) lockedEnd(reason string) error {
	if t.timer != nil {
		t.timer.Stop()
	}
	t.cancel(fmt.Errorf("%w: %s", t.lost, reason))
	return context.Cause(t.ctx)
}
