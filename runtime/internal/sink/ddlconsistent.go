package sink

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

// ddlConsistent orders each lane, and makes a barrier of each DDL and TRUNCATE.
type ddlConsistent struct {
	baseEncoder
	// resolved is the greatest position known to be complete, and logged that of
	// the latest change from a transaction.
	resolved, logged gateway.Position
	// newest is the greatest position added, and announced the greatest that the lanes were told of.
	newest, announced gateway.Position
	// open is set from a change until the next Resolve.
	open bool
}

func (d *ddlConsistent) add(ctx context.Context, change *gateway.Change, to address) error {
	d.note(change)
	if to.lane == everyLane {
		return d.broadcast(ctx, change, format.Route{Barrier: true})
	}
	return d.sendChange(ctx, change, to, format.Route{})
}

func (d *ddlConsistent) note(change *gateway.Change) {
	d.open = true
	d.newest = later(d.newest, change.Position)
	// More rows may share a snapshot row's position, so only Resolve completes that.
	if change.Op != gateway.OpRead {
		d.logged = change.Position
	}
}

func later(p, q gateway.Position) gateway.Position {
	if q.Compare(p) > 0 {
		return q
	}
	return p
}

func (d *ddlConsistent) resolve(ctx context.Context, through gateway.Position) error {
	d.resolved, d.open = later(d.resolved, later(through, d.logged)), false
	return d.output.flush(ctx)
}

func (d *ddlConsistent) canAnnounce() bool {
	return !d.open && d.announced.Compare(d.newest) < 0 && d.newest.Compare(d.resolved) <= 0
}

func (d *ddlConsistent) announce(ctx context.Context) error {
	d.announced = d.resolved
	for lane := range d.lanes {
		d.buffer = d.codec.AppendControl(d.buffer[:0], format.Control{Kind: format.Resolved, Lane: lane, Lanes: d.lanes, Position: d.resolved})
		if err := d.sendBuffer(ctx, parcel{to: wholeLane(lane), alone: d.loneBarriers}); err != nil {
			return err
		}
	}
	return d.output.flush(ctx)
}
