package mode

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/convention"
)

// lowLatency orders each key, and sends no control events.
type lowLatency struct{ base }

func (l *lowLatency) Append(ctx context.Context, change *gateway.Change) error {
	switch {
	case change.Op == gateway.OpDDL:
		return nil
	case change.Op == gateway.OpTruncate:
		return l.broadcast(ctx, change, format.Route{})
	case l.LaneOrder:
		lane := l.lane(change)
		return l.emit(ctx, change, format.Route{Lane: lane}, uint64(lane))
	}
	key := l.hasher.Hash(change.Table, change.KeyRow())
	lane := convention.Lane(key, l.Lanes)
	if l.PartitionBy == gateway.ByTable {
		lane = l.lane(change)
	}
	if l.Snapshot {
		// A split's rows have no order among themselves. Those of a table without
		// a key would otherwise take a round trip each.
		key += change.Ordinal
	}
	return l.emit(ctx, change, format.Route{Lane: lane}, key)
}

func (l *lowLatency) Resolve(ctx context.Context, _ gateway.Position) error { return l.write(ctx) }

func (l *lowLatency) Owes() bool { return false }

func (l *lowLatency) Announce(context.Context) error { return nil }
