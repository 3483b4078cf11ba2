package sink

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/producers"
)

// life says whether a Sink may still send, and if not, why. Any stage may ask it
// or end it, from any goroutine, and so none needs the stage above.
type life struct {
	sinkName string
	guard    func() error
	// ctx ends when the Sink fails or is closed, with that as its cause.
	ctx    context.Context
	cancel context.CancelCauseFunc
	failed chan struct{}
	ending sync.Once
}

func newLife(sinkName string, guard func() error) *life {
	l := &life{sinkName: sinkName, guard: guard, failed: make(chan struct{})}
	l.ctx, l.cancel = context.WithCancelCause(context.Background())
	return l
}

// ended returns why the Sink has failed or that it is closed, or nil.
func (l *life) ended() error {
	if l.ctx.Err() == nil {
		return nil
	}
	return context.Cause(l.ctx)
}

// fail ends the Sink if err is not nil, and returns the first reason for which it ended.
func (l *life) fail(err error) error {
	if err == nil {
		return nil
	}
	l.ending.Do(func() {
		if guard, ok := errors.AsType[guardError](err); ok {
			l.cancel(guard.error)
		} else {
			l.cancel(Named(l.sinkName, err))
		}
		close(l.failed)
	})
	return context.Cause(l.ctx)
}

// close ends the Sink without a failure.
func (l *life) close() { l.ending.Do(func() { l.cancel(producers.ErrClosed) }) }

// guardError carries the Guard's error through a producer, to come out as it went in.
type guardError struct{ error }

func (l *life) checkGuard() error {
	if l.guard != nil {
		if err := l.guard(); err != nil {
			return guardError{err}
		}
	}
	return nil
}

// Named puts the sink's name in an error. In a Problem it goes inside, where those who print the fix apart will find it.
func Named(sinkName string, err error) error {
	if problem, ok := errors.AsType[*gateway.Problem](err); ok {
		return &gateway.Problem{Err: fmt.Errorf("sink %s: %w", sinkName, problem.Err), Fix: problem.Fix}
	}
	return fmt.Errorf("sink %s: %w", sinkName, err)
}
