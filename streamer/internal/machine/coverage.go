package machine

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

// StageLimit is the most bytes that an attempt stages, and the most that a backfill adds.
const StageLimit = 32 << 20

// Coverage says which of a table's changes one snapshot's rows contain. It is
// never modified: a new pointer means new bounds.
type Coverage struct {
	Job *ledger.Job
	// Bounds cuts the keys into ranges, in ascending order.
	Bounds []gateway.Key
	// through has, for each range, the last place whose changes are withheld.
	through []uint64
}

// Withholds reports whether a change is left out for the job's Withhold sinks.
// Rank is how many of the bounds are below its key.
func (c *Coverage) Withholds(rank int, place uint64) bool { return place <= c.through[rank] }

// Coverages appends to dst the coverage of each snapshot that withholds changes of the table.
func (s *Jobs) Coverages(dst []*Coverage, table gateway.TableName) []*Coverage {
	if len(s.live) == 0 {
		return dst
	}
	for _, j := range s.tables[table] {
		if !j.withholds() {
			continue
		}
		if j.coverage == nil {
			j.coverage = cover(j.Job)
		}
		dst = append(dst, j.coverage)
	}
	return dst
}

func cover(j *ledger.Job) *Coverage {
	const none, all = 0, math.MaxUint64
	c := &Coverage{Job: j}
	// from starts a range above a key. Neighbours that are treated alike are joined.
	from := func(after gateway.Key, through uint64) {
		if len(c.through) == 0 {
			if after == nil {
				c.through = []uint64{through}
				return
			}
			c.through = []uint64{none}
		}
		if last := len(c.Bounds) - 1; last >= 0 && slices.EqualFunc(c.Bounds[last], after, slices.Equal) {
			c.Bounds, c.through = c.Bounds[:last], c.through[:last+1]
		}
		if c.through[len(c.through)-1] != through {
			c.Bounds, c.through = append(c.Bounds, after), append(c.through, through)
		}
	}
	pieces := j.Pieces
	if !j.PlannedAll {
		pieces = slices.Insert(slices.Clone(pieces), firstOfTail(j), &ledger.Piece{Range: gateway.Range{After: j.Planned, Through: j.End}})
	}
	for _, piece := range pieces {
		if piece.Cut != nil {
			from(piece.Range.After, piece.Cut.Position.Place)
		} else {
			from(piece.Range.After, all)
		}
		if piece.Range.Through != nil {
			from(piece.Range.Through, none)
		}
	}
	if len(c.through) == 0 {
		c.through = []uint64{none}
	}
	return c
}

// Fits reports whether the bounds can be compared with keys that KeyShape describes so.
func (c *Coverage) Fits(keyShape string) bool {
	return len(c.Bounds) == 0 || strings.HasPrefix(c.Job.KeyOrder, keyShape)
}

// KeyShape describes the columns of a table's key.
func KeyShape(table *gateway.Table) string {
	var shape []byte
	for _, i := range table.Key {
		shape = fmt.Appendf(shape, "%q:%d ", table.Columns[i].Name, table.Columns[i].Kind)
	}
	return string(shape) + ";"
}

// keyOrder adds what the catalog tells of their order. Ranges planned under one order mean nothing under another.
func keyOrder(table *gateway.Table) string {
	order := []byte(KeyShape(table))
	for _, i := range table.Key {
		order = fmt.Appendf(order, " %q%q", table.Columns[i].Collation, table.Columns[i].Labels)
	}
	return string(order)
}
