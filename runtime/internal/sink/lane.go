package sink

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/runtime/internal/sink/txn"
)

// everyLane is the lane of a barrier, which is a DDL or a TRUNCATE, and of a marker.
const everyLane = txn.Barrier

// address is where a change goes.
type address struct {
	lane int
	// key is shared by the changes that must stay in order.
	key uint64
}

// wholeLane is the address of what stays in order with all else on its lane.
func wholeLane(lane int) address { return address{lane: lane, key: uint64(lane)} }

// laneChooser gives each change its address. Nothing else chooses a lane.
type laneChooser struct {
	lanes   int
	byTable bool
	// keyOrder is set if only each key stays in order, and not each lane.
	keyOrder bool
	// snapshot is set if only snapshot rows will come.
	snapshot bool
	hasher   convention.Hasher
}

func (c *laneChooser) choose(change *gateway.Change) address {
	if change.Op == gateway.OpDDL || change.Op == gateway.OpTruncate || change.Op.IsMarker() {
		return address{lane: everyLane}
	}
	var key uint64
	if change.Group != nil {
		key = convention.HashGroup(change.Group)
	} else if c.keyOrder || c.lanes > 1 && !c.byTable {
		key = c.hasher.Hash(change.Table, change.KeyRow())
	}
	var lane int
	switch {
	case c.lanes == 1:
	case c.byTable:
		lane = convention.Lane(c.hasher.Hash(change.Table, nil), c.lanes)
	default:
		lane = convention.Lane(key, c.lanes)
	}
	if !c.keyOrder {
		return wholeLane(lane)
	}
	if c.snapshot {
		// A split's rows have no order among themselves. Those of a table without
		// a key would otherwise take a round trip each.
		key += change.Ordinal
	}
	return address{lane: lane, key: key}
}
