// Package tso gives changes the commit ts by which the readers of TiCDC order them.
package tso

import (
	"encoding/binary"

	"github.com/sluice/sluice/gateway"
)

// CounterBits is the width of the counter below a ts's milliseconds.
const CounterBits = 18

// Sequence gives each transaction a ts above the one before, even if commit times step back.
//
// Only a transaction in the log moves it. Snapshot rows, replays and resolved events
// come at other moments after a restart, and would make a resend's ts differ.
type Sequence struct {
	// last is the ts of the latest transaction, and place its position without an index.
	last  uint64
	place gateway.Position
}

// Of returns the ts of a change.
func (t *Sequence) Of(change *gateway.Change) uint64 {
	if change.Transaction == nil || change.Replay {
		return t.Boundary()
	}
	place := gateway.Position{Generation: change.Position.Generation, Place: change.Position.Place}
	if place != t.place || t.last == 0 {
		t.place, t.last = place, max(t.last+1, uint64(max(change.Transaction.CommitMicros, 0)/1000)<<CounterBits)
	}
	return t.last
}

// Boundary returns a ts above that of every transaction so far, and not above that of any to come.
func (t *Sequence) Boundary() uint64 { return t.last + 1 }

// State is what Restore needs for a resend to repeat each ts.
func (t *Sequence) State() []byte {
	order := binary.BigEndian
	return order.AppendUint64(order.AppendUint64(order.AppendUint64(nil, t.last), t.place.Generation), t.place.Place)
}

// Restore reads a state. Anything else is from a sink that had another format, and counts as a first start.
func (t *Sequence) Restore(state []byte) {
	if order := binary.BigEndian; len(state) == 24 {
		t.last, t.place.Generation, t.place.Place = order.Uint64(state), order.Uint64(state[8:]), order.Uint64(state[16:])
	}
}
