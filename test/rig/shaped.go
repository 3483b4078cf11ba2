package rig

import (
	"encoding/json"
	"fmt"
	"slices"
)

// ShapedBlock is a sink's table block for a workload. As its version counts up, a row
// leaves the filter and comes back, and moves between groups that it shares with others.
func (w *Workload) ShapedBlock() string {
	return fmt.Sprintf(`table %q {
      where = row.version %% 5 != 0
      group = row.n %% 8 + (row.version %% 4 < 2 ? 0 : 8)
    }`, w.db.Table(w.Table))
}

type shapedRow struct{ N, Version int }

func (r shapedRow) inside() bool { return r.Version%5 != 0 }

func (r shapedRow) group() string { return fmt.Sprint(r.N%8 + r.Version%4/2*8) }

// Shaped returns the rows that pass the ShapedBlock, by group and key, for CheckSwept.
func (truth *Truth) Shaped() *Truth {
	filtered := &Truth{table: truth.table, rows: map[string]int{}, changes: map[string][]step{}}
	for key, version := range truth.rows {
		if row := (shapedRow{truth.numbers[key], version}); row.inside() {
			filtered.rows[row.group()+key], filtered.changes[row.group()+key] = row.Version, truth.changes[key]
		}
	}
	return filtered
}

// CheckShaped judges a sink that has the ShapedBlock. Its consumers know a row by group and key.
// After a reset they keep only the last generation.
func (truth *Truth) CheckShaped(events []Event, promise Promise, wasReset bool) error {
	parts := truth.generations(events)
	if events = slices.DeleteFunc(slices.Clone(events), func(e Event) bool { return e.Op == "" || e.Source.Table != truth.table }); len(events) == 0 {
		return fmt.Errorf("no row of %s has come", truth.table)
	}
	lanes, last, seen := map[string]int{}, map[string]string{}, map[string]bool{}
	for i := range events {
		e, group := &events[i], string(events[i].Group)
		for _, image := range []json.RawMessage{e.Before, e.After} {
			var row *shapedRow
			if image == nil {
				continue // maxwell and dms have one image
			}
			if err := json.Unmarshal(image, &row); err != nil || row != nil && (!row.inside() || row.group() != group) {
				return fmt.Errorf("event %s of group %s has %s, which lies outside the filter or the group", e.Sluice.ID, group, image)
			}
		}
		if lane, known := lanes[group]; known && lane != e.Sluice.Lane {
			return fmt.Errorf("group %s is on lanes %d and %d", group, lane, e.Sluice.Lane)
		}
		if lanes[group] = e.Sluice.Lane; e.Op != "r" && !seen[e.Sluice.ID] && !promise.ByPosition {
			if e.Sluice.Position < last[group] {
				return fmt.Errorf("event %s was first stored after a later change of group %s", e.Sluice.ID, group)
			}
			seen[e.Sluice.ID], last[group] = true, e.Sluice.Position
		}
		e.Sluice.Key = []byte(group + string(e.Sluice.Key))
	}
	if newest := parts[len(parts)-1][0].generation(); wasReset {
		events = slices.DeleteFunc(events, func(e Event) bool { return e.generation() != newest })
	}
	filtered := truth.Shaped()
	if err := filtered.checkTables(events, promise); err != nil || promise.ByPosition || len(parts) > 1 {
		return err
	}
	return filtered.checkRepairs(events)
}
