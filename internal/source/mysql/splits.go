package mysql

import (
	"context"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/mysql/snapshot"
)

// probeLag is how long HasRows waits for a replica, since a look at the catalog waits for it in turn.
const probeLag = time.Second

// AwaitReadable is AwaitVisible, and then a wait for the replica, if there is one.
func (s *Source) AwaitReadable(ctx context.Context, passed []byte) error {
	if err := s.AwaitVisible(ctx, passed); err != nil || s.replica == nil {
		return err
	}
	return s.replica.Await(ctx)
}

// Read passes a split's rows to emit.
func (s *Source) Read(ctx context.Context, split gateway.Split, emit func(gateway.Row) error) error {
	if err := s.reader.Read(ctx, split, emit); err != nil || s.replica == nil {
		return err
	}
	return s.replica.Verify(ctx)
}

// Bound returns the key of the split's nth row, or nil if no row follows that one or the table has no key.
func (s *Source) Bound(ctx context.Context, split gateway.Split, n int) (gateway.Key, error) {
	return s.reader.Bound(ctx, split, n)
}

// Last returns the greatest key in the split's range, or nil.
func (s *Source) Last(ctx context.Context, split gateway.Split) (gateway.Key, error) {
	return s.reader.Last(ctx, split)
}

// HasRows reports whether a read of the split would find a row. A replica that lags would miss some, so that is an error.
func (s *Source) HasRows(ctx context.Context, split gateway.Split) (bool, error) {
	if s.replica != nil {
		limited, cancel := context.WithTimeout(ctx, probeLag)
		defer cancel()
		if err := s.replica.Await(limited); err != nil {
			return false, err
		}
	}
	return s.reader.HasRows(ctx, split)
}

// Ask returns the one boolean that a user's query yields.
func (s *Source) Ask(ctx context.Context, query string) (bool, error) {
	return s.reader.Ask(ctx, query)
}

// Rank returns, for each key, how many of the ascending bounds are below it. It reads no row, and the
// log waits for it, so it asks the primary.
func (s *Source) Rank(ctx context.Context, table *gateway.Table, bounds, keys []gateway.Key) ([]int, error) {
	return snapshot.Rank(ctx, s.pool, table, bounds, keys)
}
