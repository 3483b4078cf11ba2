package replication

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/binlog"
	"github.com/sluice/sluice/internal/source/mysql/catalog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/sqltext"
)

// maxTables bounds what is kept of tables that are not selected, and of those whose end is not logged.
const maxTables = 20_000

// knownTables is what a stream knows of the tables that exist at its place.
type knownTables struct {
	client *Client
	// shapes has each table's latest shape, as far as it is known.
	shapes map[gateway.TableName]*gateway.Table
	// columns has what DDL has said of a table. Drifts go by it, since a shape
	// may have come from the catalog, which can be ahead of the stream.
	columns map[gateway.TableName]sqltext.Columns
	// leftOut has the tables that are selected and not sent.
	leftOut map[gateway.TableName]bool
	// layouts is by the name in a TABLE_MAP event.
	layouts map[string]*mappedTable
}

func newKnownTables(client *Client, shapes []*gateway.Table) *knownTables {
	k := &knownTables{
		client: client, shapes: map[gateway.TableName]*gateway.Table{}, columns: map[gateway.TableName]sqltext.Columns{},
		leftOut: map[gateway.TableName]bool{}, layouts: map[string]*mappedTable{},
	}
	for _, table := range shapes {
		k.setShape(table)
	}
	return k
}

// setShape records a table's latest shape. If that equals the known one, it returns the known Table instead.
func (k *knownTables) setShape(table *gateway.Table) *gateway.Table {
	sameLabels := func(a, b gateway.Column) bool { return slices.Equal(a.Labels, b.Labels) }
	known := k.shapes[table.TableName]
	if known != nil && known.SameShape(table) && slices.EqualFunc(known.Columns, table.Columns, sameLabels) {
		return known
	}
	if k.shapes[table.TableName] = table; len(table.Columns) == 0 {
		delete(k.shapes, table.TableName)
	}
	return table
}

// setRowShape is setShape for the shape of a row, which is never wrong.
func (k *knownTables) setRowShape(table *gateway.Table) *gateway.Table {
	if !k.columns[table.TableName].Fit(table) {
		delete(k.columns, table.TableName)
	}
	return k.setShape(table)
}

func (k *knownTables) setColumns(name gateway.TableName, columns sqltext.Columns) {
	if delete(k.columns, name); columns != nil && (len(k.columns) < maxTables || k.client.selects(name)) {
		k.columns[name] = columns
	}
}

// seed takes from Capture's description of a table what the log has not told.
func (k *knownTables) seed(listed *catalog.Table) {
	name := listed.TableName
	if k.shapes[name] == nil {
		k.shapes[name] = listed.Table
	}
	if columns := listed.Known(); columns.Fit(k.shapes[name]) {
		k.columns[name] = columns
	}
}

// columnsOf returns a copy of a table's columns, or nil.
func (k *knownTables) columnsOf(name gateway.TableName) sqltext.Columns {
	shape, columns := k.shapes[name], maps.Clone(k.columns[name])
	if columns == nil {
		return sqltext.ColumnsOf(shape)
	}
	if shape != nil {
		for lower, c := range columns {
			c.Key = slices.ContainsFunc(shape.Key, func(i int) bool { return strings.EqualFold(shape.Columns[i].Name, c.Name) })
			columns[lower] = c
		}
	}
	return columns
}

// forget drops all about a table or, if the name is empty, about its schema's.
func (k *knownTables) forget(name gateway.TableName) {
	forget(k.shapes, name)
	forget(k.columns, name)
	forget(k.leftOut, name)
	if delete(k.layouts, binlog.MappedName(name)); name.Name == "" {
		maps.DeleteFunc(k.layouts, func(_ string, m *mappedTable) bool { return m.name.Schema == name.Schema })
	}
	k.client.listed.outdate(name, true)
}

// shouldSend reports whether a selected table is sent. The binlog also has tables that the user may not
// read, and sequences, which Capture does not list and no snapshot would complete. A table that
// has been sent before stays in, and one that is left out gets a snapshot once Capture lists it.
func (k *knownTables) shouldSend(ctx context.Context, name gateway.TableName) (bool, error) {
	if known := k.shapes[name] != nil || k.client.listed.has(name); known || k.leftOut[name] {
		return known, nil
	}
	err := k.client.pool.With(ctx, func(conn *connect.Conn) error { return catalog.Probe(ctx, conn, name) })
	if err == nil || errors.Is(err, source.ErrColumnsChanged) {
		return true, nil
	}
	reason, refused := errors.AsType[*catalog.Unfit](err)
	if !refused {
		return false, err
	}
	k.leaveOut(name, (*gateway.Problem)(reason))
	return false, nil
}

func (k *knownTables) leaveOut(name gateway.TableName, reason *gateway.Problem) {
	k.leftOut[name] = true
	k.client.log.Warn("a selected table's changes are left out", "table", name.String(),
		"reason", reason.Err.Error(), "fix", reason.Fix)
}

// noteOther follows a statement about views or sequences. The catalog may no longer have a sequence when its rows are read.
func (k *knownTables) noteOther(statement *sqltext.Statement) {
	for _, name := range statement.Tables {
		if k.client.listed.has(name) {
			continue // DROP VIEW IF EXISTS leaves a table alone
		}
		if k.forget(name); statement.Class == sqltext.CreateSequence && k.client.selects(name) {
			k.leaveOut(name, catalog.NoTable(name, "sequence"))
		}
	}
}

// capturedIn returns the captured tables of a schema that exist, as far as is known.
func (k *knownTables) capturedIn(schema string) []gateway.TableName {
	names := slices.DeleteFunc(k.client.listed.in(schema), func(name gateway.TableName) bool { return k.shapes[name] != nil })
	for name := range k.shapes {
		if name.Schema == schema && k.client.selects(name) {
			names = append(names, name)
		}
	}
	return names
}

func (k *knownTables) count(schema string) int {
	names := k.client.listed.in(schema)
	names = slices.AppendSeq(slices.AppendSeq(slices.AppendSeq(names, maps.Keys(k.shapes)), maps.Keys(k.columns)), maps.Keys(k.leftOut))
	for _, m := range k.layouts {
		names = append(names, m.name)
	}
	return len(slices.DeleteFunc(names, func(name gateway.TableName) bool { return name.Schema != schema }))
}
