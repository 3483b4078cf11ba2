// Package txn rebuilds transactions from a stream of changes.
//
// Every change that is appended is handed back exactly once. Those of one lane
// keep their order, none passes a barrier, and transactions come in commit order.
package txn

import (
	"slices"
	"unsafe"

	"github.com/sluice/sluice/gateway"
)

// Barrier is the lane of a DDL or TRUNCATE, which belongs to every lane.
const Barrier = -1

// Event is a copy of a change, with its place in its transaction.
type Event struct {
	Change gateway.Change
	Lane   int
	// Order counts the transaction's row events from 1. It is 0 on a barrier.
	Order int64
	// Last marks the transaction's last row event on this lane.
	Last bool
}

// Transaction is a transaction's events, or those that no Spill has taken.
type Transaction struct {
	*gateway.Transaction
	Events []Event
	// First and Last are the positions of its first and latest change, and Rows
	// is its number of row events so far. They cover spilled events too.
	First, Last gateway.Position
	Rows        int64
	// Complete is set by Split, and not by Spill.
	Complete bool

	// values and data back the events' rows and groups. When one grows, earlier rows keep the old array.
	values []gateway.Value
	data   []byte
}

// TxnGenerator holds changes until their transaction is known to be complete.
// The zero value is ready. What it returns is valid until its next call.
type TxnGenerator struct {
	// held is oldest first. Only the last may get more changes.
	held       []*Transaction
	lent, free []*Transaction
	// seen is scratch space, by lane.
	seen []bool
}

// keptBytes is the most memory that a transaction may hold to be used again.
const keptBytes = 16 << 20

// Append copies a change, which has a Transaction and a position not below any before it.
func (g *TxnGenerator) Append(change *gateway.Change, lane int) {
	g.reclaim()
	if !g.Continues(change) {
		t := g.allocate()
		t.Transaction, t.First = change.Transaction, change.Position
		g.held = append(g.held, t)
	}
	t := g.held[len(g.held)-1]
	t.Last = change.Position
	var order int64
	if lane != Barrier {
		t.Rows++
		order = t.Rows
	}
	for lane >= len(g.seen) {
		g.seen = append(g.seen, false)
	}
	t.add(change, lane, order)
}

// Continues reports whether a change belongs to the newest transaction held.
func (g *TxnGenerator) Continues(change *gateway.Change) bool {
	if len(g.held) == 0 {
		return false
	}
	last := g.held[len(g.held)-1].Last
	return last.Place == change.Position.Place && last.Generation == change.Position.Generation
}

// Split hands back the transactions whose changes all lie at or below a
// position, up to which the caller knows every transaction to be whole.
func (g *TxnGenerator) Split(through gateway.Position) []*Transaction {
	g.reclaim()
	for _, t := range g.held {
		if t.Last.Compare(through) > 0 {
			break
		}
		t.Complete = true
		g.flagLast(t.Events)
		g.lent = append(g.lent, t)
	}
	g.held = g.held[:copy(g.held, g.held[len(g.lent):])]
	return g.lent
}

// Spill hands back as much of the oldest transaction as it can without knowing
// what follows, or nil if it holds none. It keeps each lane's latest row event,
// which may prove to be the last, unless a barrier that must leave follows it.
// It also keeps the barriers after the latest row event of all.
func (g *TxnGenerator) Spill() *Transaction {
	g.reclaim()
	if len(g.held) == 0 {
		return nil
	}
	t, kept := g.held[0], g.allocate()
	kept.reset(t)
	end := len(t.Events)
	for end > 0 && t.Events[end-1].Lane == Barrier {
		end--
	}
	start := end
	for start > 0 && t.Events[start-1].Lane != Barrier {
		start--
	}
	g.flagLast(t.Events[start:end])
	leaving := t.Events[:start]
	for i := start; i < len(t.Events); i++ {
		if e := &t.Events[i]; e.Last || i >= end {
			kept.add(&e.Change, e.Lane, e.Order)
		} else {
			leaving = append(leaving, *e)
		}
	}
	t.Events = leaving
	g.held[0], g.lent = kept, append(g.lent, t)
	return t
}

// Size returns the bytes of memory that the held changes take.
func (g *TxnGenerator) Size() (size int) {
	for _, t := range g.held {
		size += footprint(len(t.Events), len(t.values), len(t.data))
	}
	return size
}

func footprint(events, values, data int) int {
	return events*int(unsafe.Sizeof(Event{})) + values*int(unsafe.Sizeof(gateway.Value{})) + data
}

func (g *TxnGenerator) flagLast(events []Event) {
	for i := len(events) - 1; i >= 0; i-- {
		if e := &events[i]; e.Lane != Barrier && !g.seen[e.Lane] {
			e.Last, g.seen[e.Lane] = true, true
		}
	}
	clear(g.seen)
}

func (g *TxnGenerator) reclaim() {
	for i, t := range g.lent {
		g.lent[i] = nil
		if len(g.free) >= 2 || footprint(cap(t.Events), cap(t.values), cap(t.data)) > keptBytes {
			continue
		}
		if !t.Complete {
			// What Spill kept moves back into the large arrays, so that no second set grows.
			t, g.held[0] = g.held[0], t
			g.held[0].reset(t)
			for _, e := range t.Events {
				g.held[0].add(&e.Change, e.Lane, e.Order)
			}
		}
		t.reset(&Transaction{})
		g.free = append(g.free, t)
	}
	g.lent = g.lent[:0]
}

// reset empties t, and makes it go on from where like is.
func (t *Transaction) reset(like *Transaction) {
	t.Transaction, t.First, t.Last, t.Rows, t.Complete = like.Transaction, like.First, like.Last, like.Rows, false
	t.Events, t.values, t.data = t.Events[:0], t.values[:0], t.data[:0]
}

func (g *TxnGenerator) allocate() *Transaction {
	if last := len(g.free) - 1; last >= 0 {
		t := g.free[last]
		g.free = g.free[:last]
		return t
	}
	// Not nil, so that the copy of an empty row or value is not nil either.
	return &Transaction{values: []gateway.Value{}, data: []byte{}}
}

func (t *Transaction) add(change *gateway.Change, lane int, order int64) {
	t.Events = append(t.Events, Event{Change: *change, Lane: lane, Order: order})
	copied := &t.Events[len(t.Events)-1].Change
	copied.Before, copied.After = t.keep(change.Before), t.keep(change.After)
	if change.Group != nil {
		t.data = append(t.data, change.Group...)
		copied.Group = slices.Clip(t.data[len(t.data)-len(change.Group):])
	}
}

func (t *Transaction) keep(row gateway.Row) gateway.Row {
	if row == nil {
		return nil
	}
	first := len(t.values)
	t.values = append(t.values, row...)
	kept := t.values[first:len(t.values):len(t.values)]
	data := t.data
	for i := range kept {
		if kept[i].Data != nil {
			start := len(data)
			data = append(data, kept[i].Data...)
			kept[i].Data = data[start:len(data):len(data)]
		}
	}
	t.data = data
	return kept
}
