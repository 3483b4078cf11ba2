package term

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// rankTries is how often the stream waits for the database to order keys, before the term ends.
const rankTries = 8

// errUnordered says that keys can no longer be compared with a snapshot's bounds.
var errUnordered = errors.New("the table's key is no longer the one that its splits were planned on")

// withheldFrom lists the sinks that will get a change in a snapshot's rows instead.
func (t *term) withheldFrom(tb *table, event *gateway.Change, rest []gateway.Change) ([]string, error) {
	r := &t.routing
	r.coverages, r.withheld = t.machine.Coverages(r.coverages[:0], tb.name), r.withheld[:0]
	for _, coverage := range r.coverages {
		rank, err := t.rankOf(tb, coverage, event, rest)
		if errors.Is(err, errUnordered) {
			t.restartJobs(err.Error(), func(job *ledger.Job) bool { return job == coverage.Job })
			// A restart must not find the old cuts after changes have been sent regardless of them.
			if err := t.saveAndWait(); err != nil {
				return nil, err
			}
			continue
		}
		if err != nil {
			return nil, err
		}
		if coverage.Withholds(rank, event.Position.Place) {
			r.withheld = append(r.withheld, coverage.Job.Withhold...)
		}
	}
	return r.withheld, nil
}

// rankOf places an event's key among a coverage's bounds. It ranks the rest of
// the batch at the same time, since that may take a question to the database.
func (t *term) rankOf(tb *table, coverage *machine.Coverage, event *gateway.Change, rest []gateway.Change) (int, error) {
	if !coverage.Fits(tb.keyShape) {
		return 0, errUnordered
	}
	if len(coverage.Bounds) == 0 {
		return 0, nil
	}
	r := &t.routing
	r.key = event.Table.AppendKey(r.key[:0], event.KeyRow())
	if rank, found := r.ranks[coverage][string(r.key)]; found {
		return rank, nil
	}

	var keys []gateway.Key
	ranks := map[string]int{}
	for i := range rest {
		for _, row := range []gateway.Row{rest[i].Before, rest[i].After} {
			if rest[i].Table != tb.seen || row == nil {
				continue
			}
			id := string(tb.seen.AppendKey(nil, row))
			if _, listed := ranks[id]; !listed {
				ranks[id], keys = len(keys), append(keys, tb.seen.KeyOf(row))
			}
		}
	}
	found, err := t.rank(tb.seen, coverage.Bounds, keys)
	if err != nil {
		return 0, err
	}
	for id, i := range ranks {
		ranks[id] = found[i]
	}
	if r.ranks == nil {
		r.ranks = map[*machine.Coverage]map[string]int{}
	}
	r.ranks[coverage] = ranks
	return ranks[string(r.key)], nil
}

func (t *term) rank(table *gateway.Table, bounds, keys []gateway.Key) ([]int, error) {
	for failures := 1; ; failures++ {
		ranks, err := t.Source.Rank(t.ctx, table, bounds, keys)
		switch {
		case err == nil:
			return ranks, nil
		case errors.Is(err, source.ErrColumnsChanged):
			return nil, errUnordered
		case failures == rankTries || backoff.IsProblem(err):
			return nil, fmt.Errorf("order the keys of %s: %w", table.TableName, err)
		}
		if err := backoff.Sleep(t.ctx, backoff.Delay(failures)); err != nil {
			return nil, err
		}
	}
}

// inRange keeps the changes whose keys lie in a split's range. It returns
// errUnordered if one has another shape than visible, the split's own.
func (t *term) inRange(split gateway.Split, visible *gateway.Table, changes []gateway.Change) ([]gateway.Change, error) {
	var checked *gateway.Table
	keys := make([]gateway.Key, len(changes))
	for i := range changes {
		if table := changes[i].Table; table != checked && !table.SameShape(visible) {
			return nil, errUnordered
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
	if len(bounds) == 0 {
		return changes, nil
	}
	ranks, err := t.rank(split.Table, bounds, keys)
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
