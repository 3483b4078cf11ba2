package postgres

import (
	"context"

	"github.com/sluice/sluice/gateway"
)

// AwaitReadable returns once a split's read sees every transaction in the token.
func (s *Source) AwaitReadable(ctx context.Context, passed []byte) error {
	if err := s.AwaitVisible(ctx, passed); err != nil || s.replica == nil {
		return err
	}
	position, err := s.visibility.Mark(ctx)
	if err != nil {
		return err
	}
	return s.replica.Await(ctx, position)
}

// Read passes a split's rows to emit, partition by partition, and within each in key order.
func (s *Source) Read(ctx context.Context, split gateway.Split, emit func(gateway.Row) error) error {
	return s.splits.Read(ctx, split, emit)
}

// Bound returns a bound after about n of the split's rows, or nil if no row follows those.
func (s *Source) Bound(ctx context.Context, split gateway.Split, n int) (gateway.Key, error) {
	return s.splits.Bound(ctx, split, n)
}

// Last returns the least bound that no row of the split's range lies above.
func (s *Source) Last(ctx context.Context, split gateway.Split) (gateway.Key, error) {
	return s.splits.Last(ctx, split)
}

// Ask runs a user's query, and returns its one boolean.
func (s *Source) Ask(ctx context.Context, query string) (bool, error) {
	return s.splits.Ask(ctx, query)
}

// HasRows reports whether a read of the split would find a row. It asks the primary, since the log waits for the answer.
func (s *Source) HasRows(ctx context.Context, split gateway.Split) (bool, error) {
	return s.reader.HasRows(ctx, split)
}
