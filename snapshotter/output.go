package snapshotter

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/rowcodec"
	"github.com/sluice/sluice/internal/wiring"
)

// output is where an attempt's rows go.
type output interface {
	begin(ctx context.Context, table *gateway.Table) error
	write(ctx context.Context, row gateway.Row) error
	flush(ctx context.Context) error
	close()
	describe(outcome *attempt.Outcome)
}

// direct sends rows straight to the sinks.
type direct struct {
	open     func(ctx context.Context, name string, guard func() error) (wiring.Sink, error)
	names    []string
	position gateway.Position
	guard    func() error

	sinks   []wiring.Sink
	change  gateway.Change
	stored  bool
	refused bool
}

func (d *direct) begin(ctx context.Context, table *gateway.Table) error {
	d.change = gateway.Change{Op: gateway.OpRead, Table: table, Position: d.position}
	for _, name := range d.names {
		sink, err := d.open(ctx, name, d.guard)
		if err != nil {
			return d.failed(err)
		}
		d.sinks = append(d.sinks, sink)
	}
	return nil
}

func (d *direct) write(ctx context.Context, row gateway.Row) error {
	d.change.After = row
	d.change.Ordinal++
	for _, sink := range d.sinks {
		if err := sink.Write(ctx, &d.change); err != nil {
			return d.failed(err)
		}
	}
	return nil
}

func (d *direct) flush(ctx context.Context) error {
	for _, sink := range d.sinks {
		if err := sink.Resolve(ctx, d.position); err != nil {
			return d.failed(err)
		}
	}
	for _, sink := range d.sinks {
		stored, _, err := sink.Seal(ctx)
		if err == nil {
			err = stored(ctx)
		}
		if err != nil {
			return d.failed(err)
		}
	}
	d.stored = true
	return nil
}

func (d *direct) failed(err error) error {
	d.refused = backoff.IsProblem(err)
	return err
}

func (d *direct) close() {
	for _, sink := range d.sinks {
		sink.Close()
	}
}

func (d *direct) describe(outcome *attempt.Outcome) {
	outcome.Settled = d.stored || d.change.Ordinal == 0
	outcome.SinkRefused = d.refused
}

// stage keeps rows in the state for the streamer to backfill.
type stage struct {
	claim state.Claim
	limit int64

	writer rowcodec.Writer
	staged rowcodec.Chunks
}

func (s *stage) begin(ctx context.Context, _ *gateway.Table) error {
	s.writer.Put = func(index int, data []byte) error { return s.claim.Stage(ctx, index, data) }
	return nil
}

func (s *stage) write(_ context.Context, row gateway.Row) error {
	// Checked first, so that one row always fits.
	if s.limit > 0 && s.writer.Bytes() > s.limit {
		return errStageFull
	}
	return s.writer.Write(row)
}

func (s *stage) flush(context.Context) (err error) {
	s.staged, err = s.writer.Flush()
	return err
}

func (s *stage) close() {}

func (s *stage) describe(outcome *attempt.Outcome) {
	outcome.Settled, outcome.Staged = true, s.staged
}
