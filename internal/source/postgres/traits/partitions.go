package traits

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/selection"
)

func (c *comparison) comparePartitions() {
	earlier := make(map[uint32]member, len(c.earlier.Members))
	for _, m := range c.earlier.Members {
		earlier[m.OID] = m
	}
	leaves := map[uint32]bool{}
	var returned, rewritten []*selection.Relation
	for _, leaf := range c.table.Leaves() {
		leaves[leaf.OID] = true
		was, known := earlier[leaf.OID]
		if attachedBy := c.attachment(leaf, earlier); attachedBy != 0 {
			c.attached = append(c.attached, strconv.FormatUint(uint64(leaf.OID), 10))
			if writer, written := c.logged.Partitions[leaf.OID]; known || written && !catalog.BeganBefore(attachedBy, writer) {
				returned = append(returned, leaf)
			}
		}
		changed := was.File != leaf.Def.File
		if !known {
			// ATTACH writes the leaf's row in pg_class, so a file that is older than that leaves no later write.
			changed = leaf.Def.File != leaf.OID && (createdInPlace(leaf) || leaf.Def.Written.XID != leaf.Attached.XID)
		}
		if changed && c.noteRewrite(leaf.Def, was.Toast).truncate == 0 {
			rewritten = append(rewritten, leaf)
		}
	}
	gone := slices.ContainsFunc(c.earlier.Members, func(m member) bool { return m.File != 0 && !leaves[m.OID] })
	for oid := range c.logged.Partitions {
		gone = gone || !leaves[oid]
	}
	if gone {
		c.lost("a partition was dropped or detached")
	}
	if returned != nil {
		c.lost("%s was detached for a time", label(returned))
	}
	if rewritten != nil {
		c.lost("%s was truncated, rewritten or unlogged for a time", label(rewritten))
	}
}

// attachment returns the last transaction since the earlier look that attached the leaf or a table above it, or 0.
func (c *comparison) attachment(leaf *selection.Relation, earlier map[uint32]member) (xid uint32) {
	for r := leaf; r != c.table; r = r.Parent() {
		was, known := earlier[r.OID]
		if known && was.Attached == r.Attached.XID || !known && createdInPlace(r) {
			continue
		}
		if xid == 0 || catalog.BeganBefore(xid, r.Attached.XID) {
			xid = r.Attached.XID
		}
	}
	return xid
}

// createdInPlace reports whether PARTITION OF made the partition, which was then empty. That writes
// its columns before it links it to its parent. ATTACH writes every column in the same command as the link.
func createdInPlace(r *selection.Relation) bool {
	return slices.ContainsFunc(r.Def.Columns, func(c catalog.Column) bool { return c.Written.Precedes(r.Attached) })
}

func label(partitions []*selection.Relation) string {
	if len(partitions) == 1 {
		return "partition " + partitions[0].Name.String()
	}
	return fmt.Sprintf("each of %d partitions, such as %s,", len(partitions), partitions[0].Name)
}
