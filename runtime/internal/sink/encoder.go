package sink

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

// encoder turns changes into parcels, as a mode says. It adds control events, has
// a codec spell them, and tells the output when to flush and when to wait.
//
// It starts no goroutine and reads no clock. After an error it must not be used again.
type encoder interface {
	// add takes a change, and keeps no reference to its rows.
	add(context.Context, *gateway.Change, address) error
	// resolve says that no transaction is open, and that every change up to the
	// position has been added. All that the encoder holds is flushed.
	resolve(context.Context, gateway.Position) error
	// canAnnounce reports whether there was data since the last announce, and all of it is resolved.
	canAnnounce() bool
	// announce sends resolved to every lane. It is called only if canAnnounce.
	announce(context.Context) error
}

// newEncoder returns the encoder of a mode. It joins events up to parcelBytes.
func newEncoder(mode gateway.Mode, kind *format.Type, chooser *laneChooser, parcelBytes int, codec format.Codec, output *output) encoder {
	b := baseEncoder{lanes: chooser.lanes, codec: codec, output: output, loneBarriers: codec.Framing().LoneBarriers}
	switch mode {
	case gateway.DDLConsistent:
		return &ddlConsistent{baseEncoder: b}
	case gateway.TxnConsistent:
		return &txnConsistent{ddlConsistent: ddlConsistent{baseEncoder: b}, parcelBytes: parcelBytes, parts: make([]part, b.lanes)}
	}
	if kind.AsLogged {
		return newAsLogged(b, chooser.keyOrder)
	}
	return &lowLatency{b}
}

// keptBytes is the largest buffer that is used again.
const keptBytes = 4 << 20

// baseEncoder is what all encoders share.
type baseEncoder struct {
	lanes        int
	codec        format.Codec
	loneBarriers bool
	output       *output
	buffer       []byte
}

// sendChange encodes one change as a parcel.
func (b *baseEncoder) sendChange(ctx context.Context, change *gateway.Change, to address, route format.Route) (err error) {
	route.Lane, route.Lanes = to.lane, b.lanes
	if b.buffer, err = b.codec.AppendChange(ctx, b.buffer[:0], change, route); err != nil {
		return err
	}
	return b.sendBuffer(ctx, parcel{to: to, alone: route.Barrier && b.loneBarriers, change: change})
}

// sendBuffer sends the buffer as the parcel's body, unless it is empty, and empties it.
func (b *baseEncoder) sendBuffer(ctx context.Context, p parcel) error {
	if len(b.buffer) == 0 {
		return nil
	}
	p.body, b.buffer = b.buffer, b.buffer[:0]
	if cap(b.buffer) > keptBytes {
		b.buffer = nil
	}
	return b.output.send(ctx, &p)
}

// broadcast sends a change to every lane, so that nothing on any lane crosses it.
func (b *baseEncoder) broadcast(ctx context.Context, change *gateway.Change, route format.Route) error {
	if change.Op.IsMarker() {
		return b.mark(ctx, change)
	}
	if err := b.output.drain(ctx); err != nil {
		return err
	}
	for lane := range b.lanes {
		if err := b.sendChange(ctx, change, wholeLane(lane), route); err != nil {
			return err
		}
	}
	return b.output.drain(ctx)
}

// mark sends a marker to every lane. The streamer keeps it apart from its snapshot's rows by a
// checkpoint, so it need not wait here, except in a buffer, whose segments count as stored.
func (b *baseEncoder) mark(ctx context.Context, marker *gateway.Change) error {
	control := format.Control{Kind: format.SnapshotBegin, Lanes: b.lanes, Position: marker.Position, Table: marker.Table}
	if marker.Op == gateway.OpSnapshotEnd {
		control.Kind, control.Summary = format.SnapshotEnd, *marker.Summary
	}
	fence := b.output.flush
	if b.output.buffer != nil {
		fence = b.output.drain
	}
	if err := fence(ctx); err != nil {
		return err
	}
	for control.Lane = range b.lanes {
		b.buffer = b.codec.AppendControl(b.buffer[:0], control)
		if err := b.sendBuffer(ctx, parcel{to: wholeLane(control.Lane), alone: b.loneBarriers}); err != nil {
			return err
		}
	}
	return fence(ctx)
}
