package sink

import (
	"bytes"
	"context"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/state/rowcodec"
)

// asLogged is lowLatency for the formats that show rows as the database logged them. It holds
// one row back, to tell whether its transaction goes on, and to make one update of a change of key.
// Keys on two lanes stay a delete and a create, since no reader could keep both in order.
type asLogged struct {
	lowLatency
	// held has been sent unless its Table is set. from is the address of its old key.
	held          gateway.Change
	to, from      address
	route         format.Route
	before, after keptRow
	group         []byte
	// moves is nil where whole lanes stay in order, since an update never leaves its lane.
	moves *moves
}

func newAsLogged(base baseEncoder, keyOrder bool) *asLogged {
	a := &asLogged{lowLatency: lowLatency{base}}
	if keyOrder {
		a.moves = new(moves)
	}
	return a
}

// keptRow is storage for one copy of a row after another.
type keptRow struct {
	data []byte
	row  gateway.Row
}

func (k *keptRow) keep(row gateway.Row) gateway.Row {
	if row == nil {
		return nil
	}
	if cap(k.data) > keptBytes {
		k.data = nil
	}
	k.data = rowcodec.AppendRow(k.data[:0], row)
	k.row, _, _ = rowcodec.ReadRow(slices.Grow(k.row, 1), k.data) // it was just written
	return k.row
}

func (a *asLogged) add(ctx context.Context, change *gateway.Change, to address) error {
	// A TRUNCATE is never held back, or an attempt's rows could overtake it.
	logged := change.Transaction != nil && !change.Replay && to.lane != everyLane
	last, next := a.held.Position, change.Position
	continues := logged && last.Generation == next.Generation && last.Place == next.Place && last.Index < next.Index
	if continues && a.held.Table != nil && to.lane == a.from.lane && a.changesKey(change) {
		a.held.Op, a.held.After, a.held.Position = gateway.OpUpdate, a.after.keep(change.After), change.Position
		a.to, a.route.KeyChange = to, true
		return nil
	}
	if err := a.release(ctx, continues); err != nil {
		return err
	}
	switch {
	case to.lane == everyLane:
		return a.lowLatency.add(ctx, change, to)
	case !logged:
		return a.send(ctx, change, to, to, format.Route{})
	case !continues:
		a.route.Order = 0
	}
	a.held, a.to, a.from, a.route = *change, to, to, format.Route{Order: a.route.Order + 1}
	a.held.Before, a.held.After = a.before.keep(change.Before), a.after.keep(change.After)
	if change.Group != nil {
		a.group = append(a.group[:0], change.Group...)
		a.held.Group = a.group
	}
	return nil
}

// changesKey reports whether the held delete and this create were one update, which gives them adjacent
// positions. A row that changes its group stays two events, since each group must hear of it.
func (a *asLogged) changesKey(create *gateway.Change) bool {
	return a.held.Op == gateway.OpDelete && create.Op == gateway.OpCreate && create.Position.Index == a.held.Position.Index+1 &&
		create.Table == a.held.Table && bytes.Equal(create.Group, a.held.Group)
}

func (a *asLogged) release(ctx context.Context, more bool) error {
	if a.held.Table == nil {
		return nil
	}
	a.route.More = more
	err := a.send(ctx, &a.held, a.from, a.to, a.route)
	a.held.Table = nil
	return err
}

func (a *asLogged) send(ctx context.Context, change *gateway.Change, from, to address, route format.Route) error {
	if a.moves != nil && a.moves.mustWait(change, from.key != to.key) {
		if err := a.output.drain(ctx); err != nil {
			return err
		}
	}
	return a.sendChange(ctx, change, to, route)
}

func (a *asLogged) resolve(ctx context.Context, through gateway.Position) error {
	if err := a.release(ctx, false); err != nil {
		return err
	}
	return a.lowLatency.resolve(ctx, through)
}

// moves keeps an old key's order, although the update that ends it is queued under the new key.
// It knows keys by a few bits of their hash, so now and then it waits for no reason.
type moves struct {
	hasher convention.Hasher
	// Since the last wait, sent has the keys of all events, and left those that an update took away.
	sent, left keySet
}

type keySet [4096]uint64

func (s *keySet) add(hash uint64)      { s[hash>>6%4096] |= 1 << (hash & 63) }
func (s *keySet) has(hash uint64) bool { return s[hash>>6%4096]&(1<<(hash&63)) != 0 }

// mustWait notes a change, and reports whether all before it must be stored first. Strays says that it leaves its old key's order.
func (m *moves) mustWait(change *gateway.Change, strays bool) bool {
	key, old := m.hasher.Hash(change.Table, change.KeyRow()), uint64(0)
	if strays {
		old = m.hasher.Hash(change.Table, change.Before)
	}
	wait := m.left.has(key) || strays && (m.sent.has(old) || m.left.has(old))
	if wait {
		m.sent, m.left = keySet{}, keySet{}
	}
	if m.sent.add(key); strays {
		m.left.add(old)
	}
	return wait
}
