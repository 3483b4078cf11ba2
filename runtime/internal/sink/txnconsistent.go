package sink

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/runtime/internal/sink/txn"
)

// spillBytes is how much of an open transaction is held before it starts to leave in fragments.
const spillBytes = 6 << 20

// txnConsistent is ddlConsistent, with each transaction's part of a lane as one parcel.
//
// Changes wait unencoded, because a row event says whether it is its lane's last
// and whether its transaction is in fragments, and neither is known when it arrives.
type txnConsistent struct {
	ddlConsistent
	// parcelBytes is the most that goes in one parcel, unless that is a single event.
	parcelBytes int
	generator   txn.TxnGenerator
	// kept is the size that the last spill left behind.
	kept int
	// parts is by lane, and touched lists the lanes that the transaction being sent has reached.
	parts   []part
	touched []int
}

// part is one lane's share of the transaction being sent.
type part struct {
	touched, begun bool
	fragments      int
	// rows is what is to be sent next, as indexes into the transaction's events.
	rows []int32
}

func (t *txnConsistent) add(ctx context.Context, change *gateway.Change, to address) error {
	between := change.Transaction == nil || change.Replay
	if between || !t.generator.Continues(change) {
		if err := t.sendComplete(ctx); err != nil {
			return err
		}
	}
	if between {
		return t.ddlConsistent.add(ctx, change, to)
	}
	t.note(change)
	t.generator.Append(change, to.lane)
	// Counting what was kept twice stops large rows from being copied at every append.
	if t.generator.Size() < spillBytes+2*t.kept {
		return nil
	}
	err := t.send(ctx, t.generator.Spill())
	t.kept = t.generator.Size()
	return err
}

func (t *txnConsistent) resolve(ctx context.Context, through gateway.Position) error {
	if err := t.sendComplete(ctx); err != nil {
		return err
	}
	return t.ddlConsistent.resolve(ctx, through)
}

// sendComplete is called when all that the generator holds is known to be whole.
func (t *txnConsistent) sendComplete(ctx context.Context) error {
	t.kept = 0
	for _, transaction := range t.generator.Split(t.newest) {
		if err := t.send(ctx, transaction); err != nil {
			return err
		}
	}
	return nil
}

func (t *txnConsistent) send(ctx context.Context, transaction *txn.Transaction) error {
	for i := range transaction.Events {
		event := &transaction.Events[i]
		if event.Lane != everyLane {
			p := &t.parts[event.Lane]
			if !p.touched {
				p.touched, t.touched = true, append(t.touched, event.Lane)
			}
			p.rows = append(p.rows, int32(i))
			continue
		}
		if err := t.sendParts(ctx, transaction, false); err != nil {
			return err
		}
		if err := t.broadcast(ctx, &event.Change, format.Route{Barrier: true, InTransaction: transaction.Rows > 0}); err != nil {
			return err
		}
	}
	return t.sendParts(ctx, transaction, transaction.Complete)
}

// sendParts sends the rows gathered for each lane and, if final, ends the transaction.
func (t *txnConsistent) sendParts(ctx context.Context, transaction *txn.Transaction, final bool) error {
	for _, lane := range t.touched {
		p := &t.parts[lane]
		var sent bool
		var err error
		if final && !p.begun {
			sent, err = t.sendWhole(ctx, transaction, lane)
		}
		if !sent && err == nil {
			err = t.sendFragments(ctx, transaction, lane, final)
		}
		if err != nil {
			return err
		}
		p.rows = p.rows[:0]
		if final {
			*p = part{rows: p.rows}
		}
	}
	if final {
		t.touched = t.touched[:0]
	}
	return nil
}

// sendWhole sends a lane's part as one parcel, if it fits.
func (t *txnConsistent) sendWhole(ctx context.Context, transaction *txn.Transaction, lane int) (sent bool, err error) {
	t.buffer = t.buffer[:0]
	t.appendControl(format.Begin, transaction, lane)
	var event *txn.Event
	for _, i := range t.parts[lane].rows {
		event = &transaction.Events[i]
		if err := t.appendRow(ctx, transaction, event, 0); err != nil || len(t.buffer) > t.parcelBytes {
			return false, err
		}
	}
	t.appendControl(format.End, transaction, lane)
	if len(t.buffer) > t.parcelBytes {
		return false, nil
	}
	return true, t.sendBuffer(ctx, parcel{to: wholeLane(lane), change: &event.Change})
}

func (t *txnConsistent) sendFragments(ctx context.Context, transaction *txn.Transaction, lane int, final bool) error {
	p := &t.parts[lane]
	fragment := parcel{to: wholeLane(lane), alone: true}
	endFragment := func() error {
		if fragment.change != nil {
			p.fragments++
		}
		err := t.sendBuffer(ctx, fragment)
		fragment.change = nil
		return err
	}
	// fit encodes an event, and again in the next fragment if it does not fit in this one.
	fit := func(encode func() error) error {
		before := len(t.buffer)
		if err := encode(); err != nil || before == 0 || len(t.buffer) <= t.parcelBytes || len(t.buffer) == before {
			return err
		}
		t.buffer = t.buffer[:before]
		if err := endFragment(); err != nil {
			return err
		}
		return encode()
	}

	t.buffer = t.buffer[:0]
	if !p.begun {
		p.begun = true
		t.appendControl(format.Begin, transaction, lane)
	}
	for _, i := range p.rows {
		event := &transaction.Events[i]
		if err := fit(func() error { return t.appendRow(ctx, transaction, event, p.fragments+1) }); err != nil {
			return err
		}
		fragment.change = &event.Change
	}
	if final {
		if err := fit(func() error { t.appendControl(format.End, transaction, lane); return nil }); err != nil {
			return err
		}
	}
	return endFragment()
}

func (t *txnConsistent) appendRow(ctx context.Context, transaction *txn.Transaction, event *txn.Event, fragment int) (err error) {
	route := format.Route{Lane: event.Lane, Lanes: t.lanes, InTransaction: true, Order: event.Order, Fragment: fragment}
	if event.Last {
		route.Count = transaction.Rows
	}
	t.buffer, err = t.codec.AppendChange(ctx, t.buffer, &event.Change, route)
	return err
}

func (t *txnConsistent) appendControl(kind format.Kind, transaction *txn.Transaction, lane int) {
	control := format.Control{Kind: kind, Lane: lane, Lanes: t.lanes, Position: transaction.First, Transaction: transaction.Transaction}
	if kind == format.End {
		control.Position, control.Count = transaction.Last, transaction.Rows
	}
	t.buffer = t.codec.AppendControl(t.buffer, control)
}
