package order

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/format"
)

// Ends follows the ends of snapshots over the lanes, by table, for a reader without a Merger.
// It belongs in the checkpoint: a store may forget, or be ahead of it.
type Ends map[string]*tableEnds

type tableEnds struct {
	// Whole is the last end that every lane has had, and Swept the greatest sweep of any such.
	Whole gateway.Position `json:"whole,omitzero"`
	Swept gateway.Position `json:"swept,omitzero"`
	// Partial has later ones that only some lanes have had.
	Partial []partialEnd `json:"partial,omitempty"`
}

type partialEnd struct {
	Position gateway.Position `json:"position"`
	Lanes    []int            `json:"lanes"`
}

// Follow sets AllLanes on an end whose lane is the last to have it. From then on it drops that
// end's copies and the rows below its sweep, which a lane that the sink no longer has may still bring.
func (ends Ends) Follow(events []*decode.Event) []*decode.Event {
	kept := events[:0]
	for _, e := range events {
		if e.Kind == format.SnapshotEnd && !ends.note(e) || e.Kind == format.Row && ends.swept(e) {
			continue
		}
		kept = append(kept, e)
	}
	return kept
}

func (ends Ends) swept(e *decode.Event) bool {
	if len(ends) == 0 {
		return false
	}
	t := ends[e.Table.String()]
	return t != nil && e.Position.Compare(t.Swept) < 0
}

// note reports whether an end is new.
func (ends Ends) note(e *decode.Event) bool {
	t := ends[e.Table.String()]
	if t == nil {
		t = &tableEnds{}
		ends[e.Table.String()] = t
	}
	if e.Position.Compare(t.Whole) <= 0 && e.Summary.SweepBelow.Compare(t.Swept) <= 0 {
		return false
	}
	i := slices.IndexFunc(t.Partial, func(end partialEnd) bool { return end.Position == e.Position })
	if i < 0 {
		i, t.Partial = len(t.Partial), append(t.Partial, partialEnd{Position: e.Position})
	}
	end := &t.Partial[i]
	if slices.Contains(end.Lanes, e.Lane) {
		return false
	}
	end.Lanes = append(end.Lanes, e.Lane)
	if e.AllLanes = len(end.Lanes) >= e.Lanes; e.AllLanes {
		t.Whole, t.Swept = greater(t.Whole, e.Position), greater(t.Swept, e.Summary.SweepBelow)
		// An earlier end that is still here was cut short by a crash.
		t.Partial = slices.DeleteFunc(t.Partial, func(end partialEnd) bool { return end.Position.Compare(e.Position) <= 0 })
	}
	return true
}

func greater(a, b gateway.Position) gateway.Position {
	if a.Compare(b) < 0 {
		return b
	}
	return a
}
