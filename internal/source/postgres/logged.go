package postgres

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
)

// firstAssignedOID is above every type that is compiled into the server.
const firstAssignedOID = 10000

// loggedTable is a relation as the log announced it. The catalog may have moved on since.
type loggedTable struct {
	oid      uint32
	name     gateway.TableName
	identity byte
	columns  []loggedColumn

	// table is nil if the relation is not selected. Until it is described, table is the shape that it had before.
	table     *gateway.Table
	described bool
	// partialPartitions has the partitions that do not log whole old rows. The
	// log labels an old row by the parent's identity, whatever the partition's is.
	partialPartitions map[uint32]bool
}

type loggedColumn struct {
	name string
	typ  typeRef
	// base names a type that is not built in, after resolving domains.
	base loggedType
	key  bool
}

// loggedType has schema "" for pg_catalog.
type loggedType struct{ schema, name string }

func (d *decoder) relation(c *cursor) error {
	t := &loggedTable{oid: c.uint32(), name: gateway.TableName{Schema: c.string(), Name: c.string()}, identity: c.byte()}
	for n := c.uint16(); n > 0 && !c.short; n-- {
		column := loggedColumn{key: c.byte()&1 != 0, name: c.string(), typ: typeRef{c.uint32(), int32(c.uint32())}}
		column.base = d.typeNames[column.typ.oid]
		t.columns = append(t.columns, column)
	}
	if err := c.finish(); err != nil {
		return err
	}
	if old := d.tables[t.oid]; old != nil {
		t.table, t.partialPartitions = old.table, old.partialPartitions
		t.described = old.described && old.table != nil && t.selfEvident() &&
			t.name == old.name && t.identity == old.identity && slices.Equal(t.columns, old.columns)
	}
	d.tables[t.oid], d.recent, d.announced = t, nil, append(d.announced, t)
	return nil
}

// selfEvident reports whether the announcement alone decides the Table, so that a repeat of it needs no query.
func (t *loggedTable) selfEvident() bool {
	return t.identity != identityFull && len(t.flagged()) <= 1 &&
		!slices.ContainsFunc(t.columns, func(c loggedColumn) bool { return c.base != loggedType{} })
}

// flagged returns the columns of the replica identity, in the table's order.
func (t *loggedTable) flagged() (indexes []int) {
	for i, column := range t.columns {
		if column.key {
			indexes = append(indexes, i)
		}
	}
	return indexes
}

// notePartitions takes the relations announced just before a change to t: any other is the partition that was changed.
func (t *loggedTable) notePartitions(announced []*loggedTable) {
	for _, partition := range announced {
		switch {
		case partition.oid == t.oid:
		case partition.identity == identityFull:
			delete(t.partialPartitions, partition.oid)
		case t.partialPartitions == nil:
			t.partialPartitions = map[uint32]bool{partition.oid: true}
		default:
			t.partialPartitions[partition.oid] = true
		}
	}
}

// requireKey makes sure that the rows have every key column.
func (t *loggedTable) requireKey(before, after gateway.Row) error {
	for _, row := range [...]gateway.Row{before, after} {
		for _, i := range t.table.Key {
			switch {
			case row == nil || row[i].Presence == gateway.Present:
			case row[i].Presence == gateway.Null && t.identity == identityFull:
				// The key came from today's catalog, and this row is from before the table had it.
				keyless := *t.table
				keyless.Key = nil
				t.table = &keyless
				return nil
			default:
				return problem("give each partition the replica identity of its parent (`sluice check` says which differ), then start over with `sluice reset`",
					"the log has a change to table %s without key column %q", t.name, t.columns[i].name)
			}
		}
	}
	return nil
}

// describer completes the log's announcements from the catalog.
type describer struct {
	source   *Source
	database string
	known    map[gateway.TableName]*gateway.Table
	// builtin has the built-in types seen so far. They never change, so most tables need no query.
	builtin typeSet
}

func (d *describer) describe(ctx context.Context, t *loggedTable) (*gateway.Table, error) {
	if !d.source.config.Captures(t.name) {
		d.source.skipped.Store(t.oid, true)
		return nil, nil
	}
	types, current, gone, err := d.lookUp(ctx, t)
	if err != nil {
		return nil, fmt.Errorf("describe table %s: %w", t.name, err)
	}

	earlier := t.table
	if earlier == nil {
		earlier = d.known[t.name]
	}
	table := &gateway.Table{TableName: t.name, Engine: gateway.Postgres, Database: d.database}
	for _, column := range t.columns {
		table.Columns = append(table.Columns, column.describe(types, earlier))
	}
	table.Key = t.key(columnIndexes(table, current), columnIndexes(table, keyNames(earlier)), !gone && len(current) == 0)
	if reflect.DeepEqual(table, earlier) {
		return earlier, nil
	}
	return table, nil
}

// lookUp returns what the catalog adds to an announcement: the types and, if they are in doubt, the key's columns.
func (d *describer) lookUp(ctx context.Context, t *loggedTable) (types typeSet, key []string, gone bool, err error) {
	refs, seen := make([]typeRef, len(t.columns)), true
	for i, column := range t.columns {
		_, ok := d.builtin[column.typ]
		refs[i], seen = column.typ, seen && ok
	}
	if seen && t.selfEvident() {
		return d.builtin, nil, false, nil
	}
	err = d.source.briefly(ctx, readStable, func(ctx context.Context, conn *pgx.Conn) (err error) {
		if types, err = loadTypes(ctx, conn, refs); err != nil || t.selfEvident() {
			return err
		}
		definitions, err := d.source.loadDefinitions(ctx, conn, t.oid)
		if gone = definitions[t.oid] == nil; !gone {
			key = definitions[t.oid].key
		}
		return err
	})
	if err != nil {
		return nil, nil, false, err
	}
	if d.builtin == nil {
		d.builtin = typeSet{}
	}
	for ref, info := range types {
		if ref.oid < firstAssignedOID {
			d.builtin[ref] = info
		}
	}
	return types, key, gone, nil
}

// key chooses between the key that the table has now and the one that it had earlier. The log
// says which columns form the identity but not in what order, and under FULL nothing of the key.
func (t *loggedTable) key(current, earlier []int, keylessNow bool) []int {
	if t.identity == identityFull {
		if current != nil || keylessNow {
			return current
		}
		return earlier
	}
	flagged := t.flagged()
	for _, key := range [][]int{current, earlier} {
		if slices.Equal(slices.Compact(slices.Sorted(slices.Values(key))), flagged) {
			return key
		}
	}
	return flagged
}

// describe falls back on what the log and the earlier shape say of a type that has since been dropped.
func (c loggedColumn) describe(types typeSet, earlier *gateway.Table) gateway.Column {
	if _, exists := types[c.typ]; exists {
		return types.column(c.name, c.typ)
	}
	if earlier != nil {
		for _, column := range earlier.Columns {
			if column.Name == c.name && column.Base == c.base.name {
				return column
			}
		}
	}
	info := typeInfo{formatted: c.base.name, schema: c.base.schema, name: c.base.name}
	if info.schema == "" {
		info.schema = "pg_catalog"
	}
	return typeSet{c.typ: info}.column(c.name, c.typ)
}
