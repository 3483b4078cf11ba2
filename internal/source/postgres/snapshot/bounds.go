package snapshot

import (
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// Bound returns the key of the split's nth row, or nil if no row follows that one. Across partitions it may count up to an eighth short.
func (r *Reader) Bound(ctx context.Context, split gateway.Split, n int) (gateway.Key, error) {
	if n < 1 {
		return nil, errors.New("a bound counts rows from 1")
	}
	s, err := r.scan(ctx, split)
	switch {
	case err != nil || len(s.parts) == 0:
		return nil, err
	case s.keyless():
		return s.placeAfter(ctx, n)
	case s.order.unsorted:
		return s.surveyed(ctx, n)
	case len(s.parts) > 1:
		return s.merged(ctx, n)
	}
	keys, err := s.keys(ctx, s.parts[0], selection{within: split.Range, offset: n - 1, limit: 2}, 1)
	if err != nil || len(keys) < 2 {
		return nil, err
	}
	return keys[0], nil
}

// Last returns the greatest key of the split's range, whatever its Where, or nil if there is none.
func (r *Reader) Last(ctx context.Context, split gateway.Split) (last gateway.Key, err error) {
	split.Where = ""
	s, err := r.scan(ctx, split)
	if err != nil {
		return nil, err
	}
	if s.keyless() {
		return s.lastPlace(ctx)
	}
	what := selection{within: split.Range, backward: true, limit: 1}
	for _, p := range s.parts {
		keys, err := s.keys(ctx, p, what, 1)
		if err != nil {
			return nil, err
		}
		if keys != nil {
			last, what.within.After = keys[0], keys[0]
		}
	}
	return last, nil
}

// cursor is how far merged has come in one part.
type cursor struct {
	part
	// taken counts its samples, of which last is the greatest.
	taken int
	last  gateway.Key
	done  bool
}

// sample is a key that stands for a stride of its part's rows.
type sample struct {
	key    gateway.Key
	cursor *cursor
	// number counts its part's samples from 1.
	number int
}

// merged finds the nth key of several parts, without holding two at once or reading n rows of each. It samples each part,
// has the database sort the samples, and reads on in the parts that may have unseen keys among the first n.
func (s *scan) merged(ctx context.Context, n int) (gateway.Key, error) {
	stride := max(1, n/(8*len(s.parts)))
	wanted := n / stride
	var samples []sample
	var behind []*cursor
	for _, p := range s.parts {
		behind = append(behind, &cursor{part: p})
	}
	for quota, width := 2, 1; len(behind) > 0; {
		within := s.split.Range
		if len(samples) > wanted {
			within.Through = samples[wanted].key
		}
		for _, c := range behind {
			what := selection{within: within, limit: (quota-1)*stride + 1}
			if c.last != nil {
				what.within.After, what.offset = c.last, stride-1
			}
			keys, err := s.keys(ctx, c.part, what, stride)
			if err != nil {
				return nil, err
			}
			for _, key := range keys {
				c.taken, c.last = c.taken+1, key
				samples = append(samples, sample{key, c, c.taken})
			}
			c.done = len(keys) < quota
		}
		var err error
		if samples, err = sortBy(ctx, s, samples, func(x sample) gateway.Key { return x.key }); err != nil {
			return nil, err
		}
		samples = samples[:min(len(samples), wanted+1)]

		// Where parts follow one another and are small, take more of them at a time.
		if width *= 2; !behind[0].done {
			width = 1
		}
		var settled int
		behind, settled = lagging(samples[:min(len(samples), wanted)], width)
		quota = (wanted-settled)/max(len(behind), 1) + 1
	}
	if len(samples) <= wanted {
		return nil, nil
	}
	return samples[wanted-1].key, nil
}

// lagging returns how many sorted samples have no unseen key among them, and the parts to read on in: those
// that are unfinished and have a sample among these, and then the next ones until there are width.
func lagging(samples []sample, width int) (behind []*cursor, settled int) {
	isFrontier := func(x sample) bool { return !x.cursor.done && x.number == x.cursor.taken }
	settled = slices.IndexFunc(samples, isFrontier) + 1
	begun := map[*cursor]bool{}
	for i, x := range samples {
		if i < settled {
			begun[x.cursor] = true
		}
		if isFrontier(x) && (begun[x.cursor] || len(behind) < width) {
			behind = append(behind, x.cursor)
		}
	}
	return behind, settled
}

// sortBy has the database sort items by their keys.
func sortBy[T any](ctx context.Context, s *scan, items []T, keyOf func(T) gateway.Key) ([]T, error) {
	if len(items) < 2 {
		return items, nil
	}
	keys := make([]gateway.Key, len(items))
	for i, item := range items {
		keys[i] = keyOf(item)
	}
	var indexes []int
	err := s.db.Transact(ctx, connect.ReadLatest, func(ctx context.Context, conn *pgx.Conn) (err error) {
		indexes, err = s.order.sort(ctx, conn, keys)
		return err
	})
	sorted := make([]T, len(indexes))
	for i, index := range indexes {
		sorted[i] = items[index]
	}
	return sorted, err
}
