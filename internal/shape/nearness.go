package shape

import (
	"slices"

	"github.com/sluice/sluice/gateway"
)

// Nearness is how a sink's block knows a table. A lesser one is nearer.
type Nearness int

const (
	byName Nearness = iota
	byFormerName
	byPattern
	byFormerPattern
	asCopy
)

// Match is a block that follows a table.
type Match[B any] struct {
	Block    B
	Nearness Nearness
}

// Following returns those of a sink's blocks that follow a table, the nearest first.
func Following[B any](blocks []B, label func(B) gateway.Pattern, table gateway.TableName, past Past) (found []Match[B]) {
	for _, block := range blocks {
		pattern := label(block)
		_, exact := pattern.Exact()
		m, former := Match[B]{Block: block}, slices.ContainsFunc(past.Names, pattern.Match)
		switch {
		case exact && pattern.Match(table):
		case exact && former:
			m.Nearness = byFormerName
		case pattern.Match(table):
			m.Nearness = byPattern
		case former:
			m.Nearness = byFormerPattern
		case slices.ContainsFunc(past.Copies, pattern.Match):
			m.Nearness = asCopy
		default:
			continue
		}
		found = append(found, m)
	}
	slices.SortStableFunc(found, func(a, b Match[B]) int { return int(a.Nearness - b.Nearness) })
	// Being a copy is a guess, which a block of the table's own overrules.
	if len(found) > 0 && found[0].Nearness == byName {
		found = slices.DeleteFunc(found, func(m Match[B]) bool { return m.Nearness == asCopy })
	}
	return found
}
