package simulation

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/gateway"
)

func (w *world) check() error {
	for _, s := range w.sinks {
		for group := range tenants {
			if err := w.checkGroup(s, group); err != nil {
				return fmt.Errorf("sink %s, group %d: %w", s.name, group, err)
			}
		}
	}
	return nil
}

func (w *world) checkGroup(s *sink, group int) error {
	elsewhere := func(e event) bool { return e.isRow() && e.group != group }
	firsts, err := firstCopies(s.stored)
	stored, want := slices.DeleteFunc(slices.Clone(s.stored), elsewhere), w.db.visible
	for key, version := range want {
		if !s.holds(group, version) {
			want[key] = 0
		}
	}
	for _, byPosition := range []bool{false, true} {
		swept := func(end event, keys []int) { err = errors.Join(err, s.checkSwept(end, group, keys)) }
		if got := consume(stored, byPosition, swept); got != want {
			err = errors.Join(err, fmt.Errorf("a consumer (by position: %t) has %v, and the table %v", byPosition, got, want))
		}
	}
	firsts = slices.DeleteFunc(firsts, func(e event) bool { return elsewhere(e) || e.op.IsMarker() || e.isRepair() })
	var last gateway.Position
	for _, e := range firsts {
		if e.op != gateway.OpTruncate && !s.holds(group, e.version) {
			err = errors.Join(err, fmt.Errorf("%v lies outside the filter or the group", e))
		} else if s.shaped && e.op != gateway.OpRead && !w.db.unlogged && !w.restarted && !s.wasReset {
			if e.position.Compare(last) < 0 {
				err = errors.Join(err, fmt.Errorf("%v was first stored after a later change of its group", e))
			}
			last = e.position
		}
	}
	if w.db.unlogged || s.wasReset {
		return err
	}
	for key := 0; key < keyCount && err == nil; key++ {
		history := slices.DeleteFunc(slices.Clone(firsts), func(e event) bool { return e.op == gateway.OpTruncate || e.key != key })
		if err = w.checkHistory(s, group, key, history); err != nil {
			err = fmt.Errorf("key %d: %w", key, err)
		}
	}
	return err
}

// firstCopies drops resends, each of which must equal its first copy.
func firstCopies(stored []event) ([]event, error) {
	type id struct {
		position gateway.Position
		ordinal  int
	}
	var firsts []event
	seen := map[id]event{}
	for _, e := range stored {
		if first, resent := seen[id{e.position, e.ordinal}]; !resent {
			seen[id{e.position, e.ordinal}], firsts = e, append(firsts, e)
		} else if first != e {
			return nil, fmt.Errorf("one id names both %v and %v", first, e)
		}
	}
	return firsts, nil
}

// consume rebuilds the table in arrival order, or from the greatest position per key.
func consume(stored []event, byPosition bool, swept func(end event, keys []int)) (table rows) {
	var positions [keyCount]gateway.Position
	var truncated gateway.Position
	for _, e := range stored {
		switch {
		case e.position.Compare(truncated) <= 0:
		case e.op == gateway.OpTruncate:
			truncated = e.position
			for key, position := range positions {
				if position.Compare(truncated) < 0 {
					table[key] = 0
				}
			}
		case e.op.IsMarker():
			if e.sweepBelow.Compare(truncated) <= 0 {
				continue
			}
			var keys []int
			truncated = e.sweepBelow
			for key, position := range positions {
				if position.Compare(truncated) < 0 && table[key] != 0 {
					table[key], keys = 0, append(keys, key)
				}
			}
			swept(e, keys)
		case !byPosition || e.position.Compare(positions[e.key]) > 0:
			table.apply(e.change)
			positions[e.key] = e.position
		}
	}
	return table
}

// checkHistory compares a key's events, as first stored, with the log.
func (w *world) checkHistory(s *sink, group, key int, history []event) error {
	var logged, sent []event
	table := w.db.initial
	for i, t := range w.db.log {
		for _, c := range t.changes {
			old := table[key]
			table.apply(c)
			was, is := s.holds(group, old), s.holds(group, table[key])
			if c.op != gateway.OpTruncate && c.key == key && uint64(i) >= s.joinedAt && (was || is) {
				if !is {
					c.op, c.version = gateway.OpDelete, old
				} else if !was {
					c.op = gateway.OpCreate
				}
				logged = append(logged, event{change: c, position: gateway.Position{Place: uint64(i + 1)}})
			}
		}
	}
	for _, e := range history {
		if e.op != gateway.OpRead {
			sent = append(sent, event{change: e.change, position: gateway.Position{Place: e.position.Place}})
		} else if want := w.db.asOf(e.position.Place)[key]; !w.direct && e.version != want {
			return fmt.Errorf("a staged row has version %d, and the table had %d at its cut", e.version, want)
		}
	}
	if w.semantics == gateway.ExactlyOnce {
		if w.restarted || len(history) == 0 {
			return nil // only the consumers' promise is left
		}
		first := history[0]
		switch first.op {
		case gateway.OpRead:
			logged = slices.DeleteFunc(logged, func(e event) bool { return e.position.Place <= first.position.Place })
		case gateway.OpCreate:
			logged = logged[max(0, slices.IndexFunc(logged, func(e event) bool { return e.change == first.change })):]
		default:
			return fmt.Errorf("the history starts with %v", first)
		}
	}
	if !slices.Equal(sent, logged) {
		return fmt.Errorf("changes were first stored as %v, and committed as %v", sent, logged)
	}
	return nil
}
