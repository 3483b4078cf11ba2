package term

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// One change in the log may become three events, so each gets a run of indexes.
const (
	impliedDDLSlot = iota
	changeSlot
	newKeySlot
	slots = 4
)

// routing is the loop's scratch space for one change after another.
type routing struct {
	table         *table
	event         gateway.Change
	before, after shape.Buffer
	key           []byte
	coverages     []*machine.Coverage
	withheld      []string
	// ranks has the batch's keys, ranked against each coverage that was asked about.
	ranks map[*machine.Coverage]map[string]int
}

// consume sends a batch's changes on.
func (t *term) consume(batch *source.Batch) error {
	t.checkpoints.unmarked, t.routing.ranks = true, nil
	for i := range batch.Changes {
		if place := batch.Changes[i].Position.Place; t.at != nil || place != t.place {
			t.at, t.place = nil, place
			if err := t.sendCutsUpTo(place - 1); err != nil {
				return err
			}
		}
		if err := t.route(batch.Changes[i:]); err != nil {
			return err
		}
	}
	t.Monitor.Changes.Add(int64(len(batch.Changes)))
	if batch.End == nil {
		return nil
	}
	if err := t.sendCutsUpTo(batch.End.Place); err != nil {
		return err
	}
	if t.at = batch.End; !batch.Time.IsZero() {
		t.atTime = batch.Time
	}
	return t.resolve(gateway.Between(t.head.Generation, t.at.Place, 0))
}

// resolve tells the sinks that they have every change up to a position.
func (t *term) resolve(position gateway.Position) error {
	if position.Compare(t.resolved) > 0 {
		t.resolved = position
	}
	for _, s := range t.sinks {
		if err := s.Resolve(t.ctx, t.resolved); err != nil {
			return err
		}
	}
	return nil
}

// route sends the first of the batch's remaining changes.
func (t *term) route(rest []gateway.Change) error {
	change, r := &rest[0], &t.routing
	position := gateway.Position{Generation: t.head.Generation, Place: change.Position.Place, Index: change.Position.Index * slots}
	if r.table == nil || r.table.seen != change.Table || change.Op == gateway.OpDDL {
		var err error
		if r.table, err = t.tableOf(change.Table.TableName); err != nil || r.table == nil {
			return err
		}
		if change.Op == gateway.OpDDL {
			position.Index += changeSlot
			return t.announce(r.table, change, position)
		}
		position.Index += impliedDDLSlot
		if err := t.observe(r.table, change.Table, position, change.Transaction); err != nil {
			return err
		}
	}
	view, event := r.table.view, &r.event
	*event = gateway.Change{
		Op: change.Op, Table: view.Table, Transaction: change.Transaction, Statement: change.Statement, Position: position,
		Before: view.Apply(&r.before, change.Before), After: view.Apply(&r.after, change.After),
	}
	event.Position.Index = change.Position.Index*slots + changeSlot
	if change.Op == gateway.OpTruncate {
		return t.sendBarrier(r.table, event)
	}
	if change.Op == gateway.OpUpdate && keyChanged(change) {
		after := event.After
		event.Op, event.After = gateway.OpDelete, nil
		if err := t.sendRow(r.table, event, rest); err != nil {
			return err
		}
		event.Op, event.Before, event.After = gateway.OpCreate, nil, after
		event.Position.Index += newKeySlot - changeSlot
	}
	return t.sendRow(r.table, event, rest)
}

func keyChanged(update *gateway.Change) bool {
	if update.Before != nil {
		for _, i := range update.Table.Key {
			if update.Before[i].Presence == gateway.Present && !bytes.Equal(update.Before[i].Data, update.After[i].Data) {
				return true
			}
		}
	}
	return false
}

func (t *term) sendRow(tb *table, event *gateway.Change, rest []gateway.Change) error {
	if tb.log != nil {
		if err := tb.log.Append(event); err != nil {
			return err
		}
	}
	withheld, err := t.withheldFrom(tb, event, rest)
	if err != nil {
		return err
	}
	for _, s := range tb.sinks {
		if len(withheld) > 0 && slices.Contains(withheld, s.config.Name) {
			continue
		}
		if err := s.Write(t.ctx, event); err != nil {
			return err
		}
	}
	return nil
}

// sendBarrier sends a DDL or TRUNCATE, once no row from before it can land after it.
func (t *term) sendBarrier(tb *table, event *gateway.Change) error {
	t.machine.Interrupt(tb.name)
	if event.Transaction != nil {
		if err := t.await(func() bool { return !t.machine.Writing(tb.name) }); err != nil {
			return err
		}
	}
	return t.write(tb.sinks, event)
}

func (t *term) write(sinks []sink, event *gateway.Change) error {
	for _, s := range sinks {
		if err := s.Write(t.ctx, event); err != nil {
			return err
		}
	}
	return nil
}
