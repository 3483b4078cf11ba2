package traits

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/selection"
)

func (c *comparison) compareColumns() {
	for _, now := range c.table.Def.Columns {
		if !now.Sent {
			continue
		}
		drift := source.Drift{Column: now.Name}
		i, known := slices.BinarySearchFunc(c.earlier.Columns, now.Number, func(was column, n int) int { return was.Number - n })
		if known {
			drift.Reason, drift.Deletes = c.changed(c.earlier.Columns[i], now), slices.Contains(c.table.Def.Key, now.Name)
		} else {
			drift.Reason = c.added(now)
		}
		if drift.Reason == "" {
			drift.Reason = c.respelled(now)
		}
		if drift.Reason != "" {
			drift.Reason = fmt.Sprintf("column %q %s", now.Name, drift.Reason)
			c.drifts = append(c.drifts, drift)
		}
	}
}

// added says how a column that was not sent before came to have values, or returns "".
func (c *comparison) added(now catalog.Column) string {
	filled := func(leaf *selection.Relation) bool { return leaf.Def.Column(now.Name).Filled }
	switch {
	case now.Number <= c.earlier.Last:
		return "was not in the log before"
	case slices.ContainsFunc(c.table.Leaves(), filled):
		return "was added with a default"
	case slices.ContainsFunc(c.rewrites, func(r rewrite) bool { return r.mayHaveSet(now) }):
		// Any rewrite moves a default from the catalog into the rows.
		return "was added, and the table was rewritten, as it is to give existing rows a value"
	}
	return ""
}

// changed says how a change of type altered a column's values, or returns "".
func (c *comparison) changed(was column, now catalog.Column) string {
	rewritten := slices.ContainsFunc(c.rewrites, func(r rewrite) bool { return r.altered && r.mayHaveSet(now) })
	switch {
	case was.Spelling != c.spelling(now):
		return "was given another type"
	case rewritten && was.Written != now.Written.XID && !c.onlyVacuumed(was, now):
		return "was altered, and the table was rewritten, as it is by a change of type"
	}
	return ""
}

func (r rewrite) mayHaveSet(c catalog.Column) bool {
	return r.truncate == 0 || r.truncate == c.Written.XID
}

// vacuumSwap is the command of its transaction in which VACUUM FULL or CLUSTER gives a table without
// TOAST its new file. ALTER TABLE takes more commands to get there.
const vacuumSwap = 2

// onlyVacuumed reports whether the column was written because VACUUM FULL or CLUSTER moved its default into the rows.
func (c *comparison) onlyVacuumed(was column, now catalog.Column) bool {
	table := c.table.Def
	return was.Filled && table.Written.Precedes(now.Written) && table.Written.Command == vacuumSwap && table.Reindexed == table.Written.XID
}

// respelled says how a type within the column was altered, or returns "".
func (c *comparison) respelled(now catalog.Column) string {
	for _, t := range c.userTypes(now) {
		i := slices.IndexFunc(c.earlier.Types, func(was userType) bool { return was.OID == t.OID })
		switch {
		case i < 0 || hashUpTo(t, c.earlier.Types[i].Last) == c.earlier.Types[i].Hash:
		case t.Enum:
			return "holds an enum whose label was renamed"
		default:
			return "holds a composite type that was altered"
		}
	}
	return ""
}
