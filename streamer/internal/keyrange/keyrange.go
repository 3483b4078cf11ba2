// Package keyrange places keys among a snapshot's bounds. Only the database
// knows their order, so it asks the database, a batch at a time.
package keyrange

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
)

// rankTries is how often the database is asked to order keys, before the term ends.
const rankTries = 8

// ErrKeyChanged says that keys can no longer be compared with a snapshot's bounds.
var ErrKeyChanged = errors.New("the table's key is no longer the one that its splits were planned on")

// Ranker is the part of a source that orders keys.
type Ranker interface {
	Rank(ctx context.Context, table *gateway.Table, bounds, keys []gateway.Key) ([]int, error)
}

// Rank returns, for each key, how many of the ascending bounds are below it.
func Rank(ctx context.Context, ranker Ranker, table *gateway.Table, bounds, keys []gateway.Key) ([]int, error) {
	for failures := 1; ; failures++ {
		ranks, err := ranker.Rank(ctx, table, bounds, keys)
		switch {
		case err == nil:
			return ranks, nil
		case errors.Is(err, source.ErrColumnsChanged):
			return nil, ErrKeyChanged
		case failures == rankTries || backoff.IsProblem(err):
			return nil, fmt.Errorf("order the keys of %s: %w", table.TableName, err)
		}
		if err := backoff.Sleep(ctx, backoff.Delay(failures)); err != nil {
			return nil, err
		}
	}
}

// Within keeps, in place, the changes whose keys lie in a split's range. It
// returns ErrKeyChanged if one has another shape than visible, the split's own. Without a key it keeps all.
func Within(ctx context.Context, ranker Ranker, split gateway.Split, visible *gateway.Table, changes []gateway.Change) ([]gateway.Change, error) {
	var checked *gateway.Table
	keys := make([]gateway.Key, len(changes))
	for i := range changes {
		if table := changes[i].Table; table != checked && !table.SameShape(visible) {
			return nil, ErrKeyChanged
		}
		checked = changes[i].Table
		keys[i] = visible.KeyOf(changes[i].KeyRow())
	}
	var bounds []gateway.Key
	if split.Range.After != nil {
		bounds = append(bounds, split.Range.After)
	}
	inside := len(bounds)
	if split.Range.Through != nil {
		bounds = append(bounds, split.Range.Through)
	}
	if len(bounds) == 0 || len(visible.Key) == 0 {
		return changes, nil
	}
	ranks, err := Rank(ctx, ranker, split.Table, bounds, keys)
	if err != nil {
		return nil, err
	}
	kept := changes[:0]
	for i, rank := range ranks {
		if rank == inside {
			kept = append(kept, changes[i])
		}
	}
	return kept, nil
}
