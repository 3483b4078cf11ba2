package router

import (
	"context"
	"errors"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/keyrange"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// withholder finds the changes that a first snapshot's rows will contain.
type withholder struct {
	machine *machine.Machine
	ranker  keyrange.Ranker
	save    func() error

	// ranks has the batch's keys, ranked against each coverage that was asked about.
	ranks map[*machine.Coverage]map[string]int
	// The rest is scratch space.
	coverages []*machine.Coverage
	withheld  []string
	key       []byte
}

func (w *withholder) forgetRanks() { w.ranks = nil }

// sinks names those that will get an event in a snapshot's rows instead. The list is valid until the next call.
func (w *withholder) sinks(ctx context.Context, tb *table, event *gateway.Change, rest []gateway.Change) ([]string, error) {
	w.coverages = w.machine.Jobs.Coverages(w.coverages[:0], tb.name)
	w.withheld = w.withheld[:0]
	for _, coverage := range w.coverages {
		rank, err := w.rank(ctx, tb, coverage, event, rest)
		switch {
		case errors.Is(err, keyrange.ErrKeyChanged):
			w.machine.Restart(err.Error(), func(job *ledger.Job) bool { return job == coverage.Job })
			// A restart must not find the old cuts after changes have been sent regardless of them.
			if err := w.save(); err != nil {
				return nil, err
			}
		case err != nil:
			return nil, err
		case coverage.Withholds(rank, event.Position.Place):
			w.withheld = append(w.withheld, coverage.Job.Withhold...)
		}
	}
	return w.withheld, nil
}

// rank places an event's key among a coverage's bounds. It ranks the rest of
// the batch at the same time, since that may take a question to the database.
func (w *withholder) rank(ctx context.Context, tb *table, coverage *machine.Coverage, event *gateway.Change, rest []gateway.Change) (int, error) {
	if !coverage.Fits(tb.keyShape) {
		return 0, keyrange.ErrKeyChanged
	}
	if len(coverage.Bounds) == 0 {
		return 0, nil
	}
	w.key = event.Table.AppendKey(w.key[:0], event.KeyRow())
	if rank, found := w.ranks[coverage][string(w.key)]; found {
		return rank, nil
	}

	keys, ranks := distinctKeys(tb.seen, rest)
	found, err := keyrange.Rank(ctx, w.ranker, tb.seen, coverage.Bounds, keys)
	if err != nil {
		return 0, err
	}
	for id, i := range ranks {
		ranks[id] = found[i]
	}
	if w.ranks == nil {
		w.ranks = map[*machine.Coverage]map[string]int{}
	}
	w.ranks[coverage] = ranks
	return ranks[string(w.key)], nil
}

// distinctKeys lists the old and new keys of a table's changes, and maps the AppendKey of each to its place in that list.
func distinctKeys(table *gateway.Table, changes []gateway.Change) (keys []gateway.Key, indexes map[string]int) {
	indexes = map[string]int{}
	for i := range changes {
		for _, row := range []gateway.Row{changes[i].Before, changes[i].After} {
			if changes[i].Table != table || row == nil {
				continue
			}
			id := string(table.AppendKey(nil, row))
			if _, listed := indexes[id]; !listed {
				indexes[id] = len(keys)
				keys = append(keys, table.KeyOf(row))
			}
		}
	}
	return keys, indexes
}
