package order

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/format"
)

// Ends holds the ends of snapshots that some lanes have had and others have not, for a reader without a Merger.
type Ends []End

// End is one of them.
type End struct {
	Table    gateway.TableName `json:"table"`
	Position gateway.Position  `json:"position"`
	Lanes    []int             `json:"lanes"`
}

// Note sets AllLanes on an end whose lane is the last to have it.
func (ends *Ends) Note(e *decode.Event) {
	if e.Kind != format.SnapshotEnd {
		return
	}
	i := slices.IndexFunc(*ends, func(end End) bool { return end.Table == e.Table && end.Position == e.Position })
	if i < 0 {
		i, *ends = len(*ends), append(*ends, End{Table: e.Table, Position: e.Position})
	}
	end := &(*ends)[i]
	if !slices.Contains(end.Lanes, e.Lane) {
		end.Lanes = append(end.Lanes, e.Lane)
	}
	// An earlier end that is still here was cut short by a crash, or is a copy.
	if e.AllLanes = len(end.Lanes) >= e.Lanes; e.AllLanes {
		*ends = slices.DeleteFunc(*ends, func(end End) bool { return end.Table == e.Table && end.Position.Compare(e.Position) <= 0 })
	}
}
