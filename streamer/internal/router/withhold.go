package router

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/catalog"
	"github.com/sluice/sluice/streamer/internal/keyrange"
	"github.com/sluice/sluice/streamer/internal/loop"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// A change is withheld if a first snapshot's rows will contain it. That is judged only once every cut
// before it is made or given up, which is when it comes to the head of its line.

// coverages lists the snapshots that withhold changes of a table from a sink. The list is valid until the next call.
func (ls *lines) coverages(s *sink, table gateway.TableName) []*machine.Coverage {
	if catalog.IsOutbox(s.config) {
		return nil // it may have become one since the snapshot was scheduled
	}
	ls.scratch = ls.config.Machine.Jobs.Coverages(ls.scratch[:0], table)
	return slices.DeleteFunc(ls.scratch, func(c *machine.Coverage) bool { return !slices.Contains(c.Job.Withhold, s.config.Name) })
}

// judgeAtOnce decides where the key does not matter.
func judgeAtOnce(coverages []*machine.Coverage, place uint64) (withheld, decided bool) {
	for _, coverage := range coverages {
		if len(coverage.Bounds) > 0 {
			return false, false
		}
		withheld = withheld || coverage.Withholds(0, place)
	}
	return withheld, true
}

// judge decides on a line's first item, or else asks the database about it and the like ones after it.
func (ls *lines) judge(ctx context.Context, l *line) (decided bool, err error) {
	head := &l.items[0]
	coverages := slices.Clone(ls.coverages(l.sink, head.logged.TableName))
	if head.withheld, decided = judgeAtOnce(coverages, head.event.Position.Place); decided {
		return true, nil
	}
	table, keyShape := head.logged, machine.KeyShape(head.logged)
	if i := slices.IndexFunc(coverages, func(c *machine.Coverage) bool { return !c.Fits(keyShape) }); i >= 0 {
		if err := ls.restart(coverages[i].Job); err != nil {
			return false, err
		}
		return ls.judge(ctx, l)
	}

	var indexes []int
	var keys []gateway.Key
	for i := 0; i < len(l.items) && l.items[i].hold == nil; i++ {
		if next := &l.items[i]; next.logged == table {
			indexes, keys = append(indexes, i), append(keys, next.event.Table.KeyOf(next.event.KeyRow()))
		}
	}
	l.asking = true
	loop.Background(ls.config.Loop, func() func() error {
		ranks := make([][]int, len(coverages))
		for c, coverage := range coverages {
			var err error
			if ranks[c], err = keyrange.Rank(ctx, ls.config.Ranker, table, coverage.Bounds, keys); err != nil {
				return func() error {
					if l.asking = false; errors.Is(err, keyrange.ErrKeyChanged) {
						return ls.restart(coverage.Job)
					}
					return err
				}
			}
		}
		return func() error {
			l.asking = false
			for k, i := range indexes {
				next := &l.items[i]
				for c, coverage := range coverages {
					next.withheld = next.withheld || coverage.Withholds(ranks[c][k], next.event.Position.Place)
				}
				next.logged = nil
			}
			return nil
		}
	})
	return false, nil
}

// restart holds the loop, which is rare enough: the next leader must not find the old cuts after changes were sent regardless of them.
func (ls *lines) restart(job *ledger.Job) error {
	ls.config.Machine.Restart(keyrange.ErrKeyChanged.Error(), func(other *ledger.Job) bool { return other == job })
	return ls.config.Save()
}
