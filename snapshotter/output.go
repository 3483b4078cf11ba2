package snapshotter

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/rowcodec"
)

// output is where an attempt's rows go. Any call may wait, so none is made during a read.
type output interface {
	begin(ctx context.Context, table *gateway.Table) error
	write(ctx context.Context, row gateway.Row) error
	flush(ctx context.Context) error
	// finish closes the output, and adds what it knows to the outcome of an attempt that ended with err.
	finish(outcome *attempt.Outcome, err error)
}

// stage keeps rows in the state for the streamer to backfill.
type stage struct {
	claim state.Claim

	writer rowcodec.Writer
	staged rowcodec.Chunks
}

func (s *stage) begin(ctx context.Context, _ *gateway.Table) error {
	s.writer.Put = func(index int, data []byte) error { return s.claim.Stage(ctx, index, data) }
	return nil
}

func (s *stage) write(_ context.Context, row gateway.Row) error { return s.writer.Write(row) }

func (s *stage) flush(context.Context) (err error) {
	s.staged, err = s.writer.Flush()
	return err
}

func (s *stage) finish(outcome *attempt.Outcome, _ error) {
	outcome.Settled, outcome.Staged = true, s.staged
}
