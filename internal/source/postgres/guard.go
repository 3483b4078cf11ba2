package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/backoff"
)

const guardInterval = 500 * time.Millisecond

// guard keeps the application's writes working. It runs from the first Stream until the source is closed,
// and so also while a sink or the state has stopped the streamer.
type guard struct {
	mu     sync.Mutex
	cancel context.CancelFunc
	done   sync.WaitGroup
}

func (g *guard) start(s *Source, owner string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cancel != nil {
		g.cancel() // a reset changes the owner
	}
	ctx, cancel := context.WithCancel(context.Background())
	g.cancel = cancel
	g.done.Go(func() {
		for backoff.Sleep(ctx, guardInterval) == nil {
			if err := s.publisher.Guard(ctx, owner); err != nil && ctx.Err() == nil {
				s.log.Debug("could not guard the published tables", "error", err) // the next Capture reports what lasts
			}
		}
	})
}

func (g *guard) stop() {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.cancel != nil {
		g.cancel()
	}
	g.done.Wait()
}
