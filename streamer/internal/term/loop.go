package term

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/streamer/internal/loop"
)

// tickInterval is the longest that the loop goes without looking at what is due.
const tickInterval = 50 * time.Millisecond

// eventLoop is a loop.Loop of real goroutines and real time.
type eventLoop struct {
	// ctx ends with the term, and end ends it. It outlasts a request to stop.
	ctx    context.Context
	end    context.CancelCauseFunc
	group  sync.WaitGroup
	events chan func() error
	ticker *time.Ticker
}

func newEventLoop(parent context.Context) *eventLoop {
	l := &eventLoop{events: make(chan func() error), ticker: time.NewTicker(tickInterval)}
	l.ctx, l.end = context.WithCancelCause(parent)
	return l
}

func (l *eventLoop) Now() time.Time { return time.Now() }

func (l *eventLoop) Go(work func() error) {
	l.group.Go(func() {
		if err := work(); err != nil {
			l.end(err)
		}
	})
}

func (l *eventLoop) Post(event func() error) {
	select {
	case l.events <- event:
	case <-l.ctx.Done():
	}
}

func (l *eventLoop) Wait(signal <-chan struct{}, limit time.Duration) error {
	var timeUp <-chan time.Time
	if limit != loop.Forever {
		timeUp = time.After(limit)
	}
	select {
	case <-signal:
	case <-timeUp:
	case <-l.ctx.Done():
		return l.ctx.Err()
	}
	return nil
}

// close waits for the goroutines, after end.
func (l *eventLoop) close() {
	l.ticker.Stop()
	l.group.Wait()
}

// feed is a leader.Feed: the reader's batches, and the loop's events.
type feed struct {
	*reader
	loop *eventLoop
}

func (f feed) Next(consume func(*source.Batch) error) error {
	batches := f.batches
	if consume == nil {
		batches = nil
	}
	select {
	case batch := <-batches:
		err := consume(batch)
		f.free <- batch
		return err
	case event := <-f.loop.events:
		return event()
	case <-f.loop.ticker.C:
		return nil
	case <-f.loop.ctx.Done():
		return f.loop.ctx.Err()
	}
}
