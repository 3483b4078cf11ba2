package shaper

import (
	"slices"

	"github.com/sluice/sluice/gateway"
)

// Outline is what a sink's blocks make of a table, whatever its rows.
type Outline struct {
	// Sent is the table as the sink gets it.
	Sent *gateway.Table
	// Current lists the columns of Sent of which every change is sent: all of them, unless when_changed says otherwise.
	Current []int
	// Placed says that an update can become a create or a delete.
	Placed bool
}

// Outline takes a table as the pipeline's rules leave it. An error is a *gateway.Problem.
func (s *Shaper) Outline(table *gateway.Table) (Outline, error) {
	p := s.plan(table)
	if p.err != nil {
		return Outline{}, p.err
	}
	outline := Outline{Sent: p.sent, Placed: len(p.placing) > 0}
	for i, column := range p.view.Table.Columns { // which has the names from before a rename
		watched := func(j int) bool { return p.from.Columns[j].Name == column.Name }
		if p.whenChanged == nil || slices.Contains(p.sent.Key, i) || slices.ContainsFunc(p.whenChanged, watched) {
			outline.Current = append(outline.Current, i)
		}
	}
	return outline, nil
}
