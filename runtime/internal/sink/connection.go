package sink

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/producers"
)

// connection is an open destination. A buffer may replace it while attempts still write to it, so the last user closes it.
type connection struct {
	producers.Destination
	users atomic.Int32
}

func (c *connection) release() error {
	if c == nil || c.users.Add(-1) > 0 {
		return nil
	}
	return c.Close()
}

// user is a producer that holds its connection open.
type user struct {
	producers.Producer
	release func() error
}

func (u user) Close() {
	u.Producer.Close()
	_ = u.release() // what counts as stored was synced before
}

// connect opens the destination if it is not open, or anew. The old one stays if that fails.
func (t *Target) connect(ctx context.Context, anew bool) error {
	if !anew && t.current() != nil {
		return nil
	}
	opened, err := t.kind.Writing.Open(ctx, &t.config, t.env.forDestination())
	if err != nil {
		return err
	}
	spare := &connection{Destination: opened}
	spare.users.Store(1)
	if err = t.kind.CheckOrder(&t.config, opened.Limits()); err == nil {
		t.mu.Lock()
		if anew || t.connection == nil {
			t.connection, spare, t.known = spare, t.connection, opened.Limits()
		}
		t.mu.Unlock()
	}
	_ = spare.release() // it has failed, or was never written to
	return err
}

func (t *Target) current() *connection {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.connection
}

// limits returns the destination's or, until it has been opened, those that are assumed.
func (t *Target) limits() producers.Limits {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.known
}

// newProducer is called once connect has succeeded.
func (t *Target) newProducer(options producers.Options) producers.Producer {
	t.mu.Lock()
	c := t.connection
	c.users.Add(1)
	t.mu.Unlock()
	if t.config.Packing == gateway.PackKPL {
		return user{newAggregator(c, options), sync.OnceValue(c.release)}
	}
	return user{c.NewProducer(options), sync.OnceValue(c.release)}
}
