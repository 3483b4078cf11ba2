package postgres

import (
	"context"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
)

const guardInterval = time.Second

// guardedStream has a guard beside it. Only the leader has a stream, and only the leader may alter the publication.
type guardedStream struct {
	source.Stream
	stop    context.CancelFunc
	running sync.WaitGroup
}

// guard unpublishes a table on which the application's writes have begun to fail, sooner than the next Capture would.
func (s *Source) guard(stream source.Stream, owner string) source.Stream {
	ctx, stop := context.WithCancel(context.Background())
	guarded := &guardedStream{Stream: stream, stop: stop}
	guarded.running.Go(func() {
		for backoff.Sleep(ctx, guardInterval) == nil {
			needed, err := s.publisher.NeedsLook(ctx)
			if needed {
				_, err = s.Capture(ctx, owner)
			}
			if err != nil && ctx.Err() == nil {
				s.log.Debug("could not guard the published tables", "error", err) // the next Capture reports what lasts
			}
		}
	})
	return guarded
}

func (g *guardedStream) Close() {
	g.stop()
	g.Stream.Close()
	g.running.Wait()
}
