package catalog

import (
	"context"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/streamer/internal/loop"
)

// pendingInterval is the longest time between looks while a table is not ready.
const pendingInterval = time.Second

// watcher looks at the database's catalog, beside the loop. Looks are numbered from 1.
type watcher struct {
	loop     loop.Loop
	log      *slog.Logger
	interval time.Duration
	capture  func(context.Context) (source.Catalog, error)
	wake     loop.Signal
	// begun counts the looks that have started.
	begun atomic.Int64
}

// request asks for a look, and returns the number of the first that starts after now.
func (w *watcher) request() int {
	look := int(w.begun.Load()) + 1
	w.wake.Send()
	return look
}

// run goes on from what the last look found, and has the loop apply each later one.
func (w *watcher) run(ctx context.Context, last source.Catalog, apply func(look int, found source.Catalog) error) error {
	for {
		interval := w.interval
		if slices.ContainsFunc(last.Tables, func(table source.Captured) bool { return table.Pending }) {
			interval = min(interval, pendingInterval)
		}
		if err := w.loop.Wait(w.wake, interval); err != nil {
			return err
		}
		look := int(w.begun.Add(1))
		var found source.Catalog
		err := backoff.Retry(ctx, w.log, "read the catalog", func() (err error) {
			found, err = w.capture(ctx)
			return err
		})
		w.loop.Post(func() error {
			if err != nil {
				return err
			}
			return apply(look, found)
		})
		last = found
	}
}
