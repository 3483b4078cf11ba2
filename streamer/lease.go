package streamer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/wiring"
)

const releaseTimeout = 2 * time.Second

func bid(config wiring.Streamer) state.Bid {
	host, _ := os.Hostname() // it only labels the lease
	return state.Bid{Holder: fmt.Sprintf("%s/%d", host, os.Getpid()), TTL: config.Pipeline.LeaseTime}
}

// awaitLease waits for the lease, and calls refused, if not nil, each time that it is held.
// With onlyIfDead it returns ErrLeaseHeld once a dead holder's lease would have run out.
func awaitLease(ctx context.Context, config wiring.Streamer, onlyIfDead bool, refused func(context.Context) error) (state.Lease, error) {
	ttl := config.Pipeline.LeaseTime
	giveUp := time.Now().Add(ttl + ttl/4 + 500*time.Millisecond)
	for first := true; ; first = false {
		lease, err := config.Store.Lead(ctx, bid(config))
		if !errors.Is(err, state.ErrLeaseHeld) || onlyIfDead && time.Now().After(giveUp) {
			return lease, err
		}
		if refused != nil {
			if err := refused(ctx); err != nil {
				return nil, err
			}
		}
		if first {
			config.Log.Info("another streamer holds the lease; waiting for it")
		}
		if err := backoff.Sleep(ctx, ttl/20); err != nil {
			return nil, err
		}
	}
}

func evict(ctx context.Context, config wiring.Streamer) (state.Lease, error) {
	eviction := bid(config)
	eviction.Evict = true
	return config.Store.Lead(ctx, eviction)
}

func release(ctx context.Context, config wiring.Streamer, lease state.Lease) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	if err := lease.Release(ctx); err != nil && !errors.Is(err, state.ErrLeaseLost) {
		config.Log.Warn("could not release the lease; it will run out", "error", err)
	}
}
