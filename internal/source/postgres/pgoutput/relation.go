package pgoutput

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/problem"
)

// Relation is a relation as the log announced it. The catalog may have moved on since.
type Relation struct {
	OID             uint32
	Name            gateway.TableName
	replicaIdentity byte
	Columns         []Column
	// XID is the transaction in which it was announced.
	XID uint32

	// Table is nil if the relation is not selected. Until it is described, table is the shape that it had before.
	Table     *gateway.Table
	described bool
	// displaced says that another relation has been announced under its name since.
	displaced bool
	// partialPartitions has the partitions that do not log whole old rows. The
	// log labels an old row by the parent's identity, whatever the partition's is.
	partialPartitions map[uint32]bool
}

// Column is one column of a Relation.
type Column struct {
	Name string
	Type catalog.TypeRef
	// Base names a type that is not built in, after resolving domains.
	Base TypeName
	key  bool
}

// TypeName has schema "" for pg_catalog.
type TypeName struct{ Schema, Name string }

func (d *Decoder) readRelation(c *cursor) error {
	r := &Relation{OID: c.uint32(), Name: gateway.TableName{Schema: c.string(), Name: c.string()}, replicaIdentity: c.byte()}
	r.XID = d.xid
	for n := c.uint16(); n > 0 && !c.short; n-- {
		column := Column{key: c.byte()&1 != 0, Name: c.string(),
			Type: catalog.TypeRef{OID: c.uint32(), Modifier: int32(c.uint32())}}
		column.Base = d.typeNames[column.Type.OID]
		r.Columns = append(r.Columns, column)
	}
	if err := c.finish(); err != nil {
		return err
	}
	if old := d.tables[r.OID]; old != nil {
		r.Table, r.partialPartitions = old.Table, old.partialPartitions
		r.described = old.described && old.Table != nil && r.SelfContained() &&
			r.Name == old.Name && r.replicaIdentity == old.replicaIdentity && slices.Equal(r.Columns, old.Columns)
	}
	d.tables[r.OID], d.recent = r, nil
	d.announce(r)
	return nil
}

func (d *Decoder) announce(r *Relation) {
	if other := d.named[r.Name]; other != nil {
		other.displaced = true
	}
	d.named[r.Name], r.displaced, d.announced = r, false, append(d.announced, r)
}

// SelfContained reports whether the announcement alone decides the Table, so that a repeat of it needs no query.
func (r *Relation) SelfContained() bool {
	return r.replicaIdentity != catalog.IdentityFull && len(r.identityColumns()) <= 1 &&
		!slices.ContainsFunc(r.Columns, func(c Column) bool { return c.Base != TypeName{} })
}

// Logged returns the columns as catalog.Table.Match takes them.
func (r *Relation) Logged() []catalog.LoggedColumn {
	logged := make([]catalog.LoggedColumn, len(r.Columns))
	for i, column := range r.Columns {
		logged[i] = catalog.LoggedColumn{Name: column.Name, Type: column.Type.OID}
	}
	return logged
}

// identityColumns returns the columns of the replica identity, in the table's order.
func (r *Relation) identityColumns() (indexes []int) {
	for i, column := range r.Columns {
		if column.key {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// notePartitions takes the relations announced just before a change to t: any other is the partition that was changed.
func (r *Relation) notePartitions(announced []*Relation) {
	for _, partition := range announced {
		switch {
		case partition.OID == r.OID:
		case partition.replicaIdentity == catalog.IdentityFull:
			delete(r.partialPartitions, partition.OID)
		case r.partialPartitions == nil:
			r.partialPartitions = map[uint32]bool{partition.OID: true}
		default:
			r.partialPartitions[partition.OID] = true
		}
	}
}

// requireKey makes sure that the rows have every key column.
func (r *Relation) requireKey(before, after gateway.Row) error {
	for _, row := range [...]gateway.Row{before, after} {
		for _, i := range r.Table.Key {
			switch {
			case row == nil || row[i].Presence == gateway.Present:
			case row[i].Presence == gateway.Null && r.replicaIdentity == catalog.IdentityFull:
				// The key came from today's catalog, and this row is from before the table had it.
				keyless := *r.Table
				keyless.Key = nil
				r.Table = &keyless
				return nil
			default:
				return problem.New("give each partition the replica identity of its parent "+
					"(`sluice check` says which differ), and then, since that change cannot be sent, "+source.StartOver,
					"the log has a change to table %s without key column %q", r.Name, r.Columns[i].Name)
			}
		}
	}
	return nil
}

// ChooseKey chooses between the key that the table has now and the one that it had earlier. The log
// says which columns form the identity but not in what order, and under FULL nothing of the key.
func (r *Relation) ChooseKey(current, earlier []int, keylessNow bool) []int {
	if r.replicaIdentity == catalog.IdentityFull {
		if current != nil || keylessNow {
			return current
		}
		return earlier
	}
	flagged := r.identityColumns()
	for _, key := range [][]int{current, earlier} {
		if slices.Equal(slices.Compact(slices.Sorted(slices.Values(key))), flagged) {
			return key
		}
	}
	return flagged
}
