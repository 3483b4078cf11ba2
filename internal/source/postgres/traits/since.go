package traits

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
)

// comparison is a look beside an earlier one.
type comparison struct {
	look
	earlier record
	logged  source.Logged

	// rewrites has the members that have a new file.
	rewrites []rewrite
	drifts   []source.Drift
	attached []string
}

// rewrite is a member's change of file.
type rewrite struct {
	// truncate is the logged TRUNCATE that made the file, or 0. What was done to the rows before it no longer matters.
	truncate uint32
	// altered is false if ALTER TABLE is known not to have rewritten the rows.
	altered bool
}

func (l look) Since(earlier []byte, logged source.Logged) (drifts []source.Drift, attached []string) {
	if len(earlier) == 0 {
		return nil, nil
	}
	c := comparison{look: l, logged: logged}
	if json.Unmarshal(earlier, &c.earlier) != nil || len(c.earlier.Members) == 0 {
		c.lost("what the state holds of its last look cannot be read")
		return c.drifts, nil
	}
	if c.earlier.Members[0].OID != l.table.OID {
		return nil, nil // its Identity has changed too
	}
	if c.earlier.Options != l.sel.Publication.Options {
		c.lost("publication %s was altered, and may have left changes out for a time", l.sel.Publication.SQL)
	}
	if c.earlier.Moved != l.table.Moved && c.earlier.Moved != 0 && l.table.Moved != 0 {
		c.lost("it was moved between schemas, and may have been out of publication %s for a time", l.sel.Publication.SQL)
	}
	if l.table.Def.Kind == catalog.KindPartitioned {
		c.comparePartitions()
	} else {
		c.compareFile()
	}
	c.compareColumns()
	return c.drifts, c.attached
}

// lost reports a drift in which rows may be gone.
func (c *comparison) lost(format string, args ...any) {
	c.drifts = append(c.drifts, source.Drift{Reason: fmt.Sprintf(format, args...), Deletes: true})
}

// noteRewrite records that a member has a new file, given the TOAST table that it had with the old one, or 0.
func (c *comparison) noteRewrite(now *catalog.Table, toast uint32) rewrite {
	// ALTER TABLE makes a new TOAST table. VACUUM FULL, CLUSTER and TRUNCATE keep the old one.
	r := rewrite{altered: toast == 0 || toast != now.Toast}
	// Much DDL writes the table's row in pg_class, and less its index's.
	for _, xid := range []uint32{now.Written.XID, now.Reindexed} {
		if slices.Contains(c.logged.Truncates, xid) {
			r.truncate = xid
		}
	}
	c.rewrites = append(c.rewrites, r)
	return r
}

// compareFile looks at a table without partitions. Postgres refuses to make one unlogged while a publication names it.
func (c *comparison) compareFile() {
	was, now := c.earlier.Members[0], c.table.Def
	if was.File == now.File {
		return
	}
	switch r := c.noteRewrite(now, was.Toast); {
	case r.truncate != 0:
	case !c.sel.Publication.Truncates:
		c.lost("it was truncated or rewritten, and publication %s does not publish TRUNCATE", c.sel.Publication.SQL)
	case c.table.Implied && r.altered:
		c.lost("it was rewritten, and may have been unlogged for a time")
	}
}
