package sink

import (
	"cmp"
	"context"
	"time"

	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/runtime/internal/sink/buffer"
)

// openPatience is how long a term's start, and so every other sink, waits for a destination that has a buffer.
const openPatience = 2 * time.Second

// Live starts a leader's Sink. One with a buffer starts even if its destination cannot be opened.
func (t *Target) Live(ctx context.Context, opening wiring.Opening) (*Sink, error) {
	options := Options{State: opening.State, Guard: opening.Guard}
	if t.config.Buffer == "" {
		return t.NewSink(options), nil
	}
	shelf, err := buffer.OpenShelf(ctx, ledger.BufferFolder(t.pipeline.Name, &t.config), opening.Owner, t.env.AWS)
	if err != nil {
		return nil, Named(t.config.Name, err)
	}
	if record := opening.Delivery; record != nil && record.Segments != nil && record.Segments.MessageBytes > 0 && t.kind.Usual.MessageBytes > 0 {
		t.mu.Lock()
		t.known.MessageBytes = record.Segments.MessageBytes
		t.mu.Unlock()
	}
	ctx, cancel := context.WithTimeout(ctx, openPatience)
	defer cancel()
	config := buffer.Config{
		Opening: opening, Pace: cmp.Or(t.env.Pace, buffer.Usual), Sink: &t.config, Shelf: shelf,
		Limits: t.limits, Plain: t.ownFraming(), Unopened: t.connect(ctx, false), Log: t.meter.log,
		Connect: func(ctx context.Context, anew bool, options producers.Options) (producers.Producer, error) {
			if err := t.connect(ctx, anew); err != nil {
				return nil, err
			}
			return t.newProducer(options), nil
		},
	}
	s := t.newSink(options, func(options producers.Options) producers.Producer {
		config.Options = options
		return buffer.New(config)
	})
	t.buffer.Store(s.output.buffer)
	return s, nil
}

// Side starts an attempt's Sink, which never has a buffer.
func (t *Target) Side(ctx context.Context, guard func() error) (*Sink, error) {
	if err := t.connect(ctx, false); err != nil {
		return nil, Named(t.config.Name, err)
	}
	return t.NewSink(Options{Guard: guard, Snapshot: true}), nil
}

// Start implements wiring.Sink.
func (s *Sink) Start() {
	if b := s.output.buffer; b != nil {
		b.Start()
	}
}

// Backlog implements wiring.Sink.
func (s *Sink) Backlog() wiring.Backlog {
	if b := s.output.buffer; b != nil {
		return b.Backlog()
	}
	return wiring.Backlog{}
}

// Delivery implements wiring.Sink.
func (s *Sink) Delivery() (*ledger.Delivery, func()) {
	if b := s.output.buffer; b != nil {
		return b.Delivery()
	}
	if cause := s.target.meter.failure(); cause != nil {
		return &ledger.Delivery{Error: buffer.Describe(cause)}, nil
	}
	return nil, nil
}

// Empty implements wiring.Buffers.
func (e Env) Empty(ctx context.Context, folder, owner string) (bool, error) {
	shelf, err := buffer.OpenShelf(ctx, folder, owner, e.AWS)
	if err != nil {
		return false, err
	}
	defer shelf.Close()
	return shelf.Empty(ctx)
}

// Discard implements wiring.Buffers.
func (e Env) Discard(ctx context.Context, folder, owner string, guard func() error) error {
	shelf, err := buffer.OpenShelf(ctx, folder, owner, e.AWS)
	if err != nil {
		return err
	}
	defer shelf.Close()
	return shelf.Sweep(ctx, guard, buffer.Everything)
}
