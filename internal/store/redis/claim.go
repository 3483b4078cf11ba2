package redis

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

type claim struct {
	holding
	attempt string
	// token tells this claim from a repeated invocation's.
	token  string
	ttl    time.Duration
	closed atomic.Bool
}

func (c *claim) call(script *redis.Script, args ...any) call {
	return call{script: script, args: fixed(append([]any{c.attempt, c.token}, args...)...)}
}

func (c *claim) Stage(ctx context.Context, index int, data []byte) error {
	_, err := c.run(ctx, chunkWrite(c.call(stageScript, index, data), c.attempt))
	return err
}

// Finish leaves the verdict to the server: a revoked claim has ended here, but may still post its outcome.
func (c *claim) Finish(ctx context.Context, outcome []byte) error {
	if c.closed.Load() {
		return c.Err()
	}
	bounded, cancel := context.WithTimeout(ctx, max(c.ttl, firstTimeout))
	defer cancel()
	r, err := c.store.run(bounded, c.call(finishScript, outcome))
	switch {
	case err == nil && !r.ok():
		return c.End(r.text(0))
	case err != nil && ctx.Err() == nil:
		return errors.Join(c.Err(), err)
	}
	return err
}

func (c *claim) Close() {
	c.stop("its claim was closed")
	c.closed.Store(true)
}
