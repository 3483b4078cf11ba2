package buffer

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/backoff"
)

// lastSweep is how long a term's end waits for deletions. The next term finishes them.
const lastSweep = 5 * time.Second

// sweeper deletes all that sorts before the oldest segment that the state may list:
// what was delivered, and what a leader wrote and did not live to list.
type sweeper struct {
	shelf *Shelf
	guard func() error
	log   *slog.Logger
	wake  chan struct{}

	mu     sync.Mutex
	oldest string
}

func (s *sweeper) allow(oldest string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if oldest > s.oldest {
		s.oldest = oldest
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

func (s *sweeper) run(ctx context.Context) {
	var swept string
	sweep := func(ctx context.Context) (err error) {
		s.mu.Lock()
		oldest := s.oldest
		s.mu.Unlock()
		if oldest == swept {
			return nil
		}
		if err = s.shelf.Sweep(ctx, s.guard, oldest); err == nil {
			swept = oldest
		}
		return err
	}
	for failures := 0; ctx.Err() == nil; {
		if err := sweep(ctx); err != nil && ctx.Err() == nil {
			if failures++; failures == 1 {
				s.log.Warn("could not delete delivered segments; trying again", "cause", err)
			}
			_ = backoff.Sleep(ctx, backoff.Delay(failures))
			continue
		}
		failures = 0
		select {
		case <-s.wake:
		case <-ctx.Done():
		}
	}
	if s.guard() == nil {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastSweep)
		defer cancel()
		_ = sweep(ctx)
	}
}
