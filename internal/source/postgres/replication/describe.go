package replication

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/connect"
	"github.com/sluice/sluice/internal/source/postgres/pgoutput"
)

// describer completes the log's announcements from the catalog.
type describer struct {
	client   *Client
	database string
	known    map[gateway.TableName]*gateway.Table
	// holders has the first table that the log announced under each known name.
	holders map[gateway.TableName]uint32
	// builtin has the built-in types seen so far. They never change, so most tables need no query.
	builtin catalog.Types
	// prefixes has the tables of recent logical messages.
	prefixes map[string]*gateway.Table
}

func newDescriber(client *Client, database string, known []*gateway.Table) *describer {
	d := &describer{
		client: client, database: database, builtin: catalog.Types{},
		known: make(map[gateway.TableName]*gateway.Table, len(known)), holders: map[gateway.TableName]uint32{},
	}
	for _, table := range known {
		d.known[table.TableName] = table
	}
	return d
}

func (d *describer) describe(ctx context.Context, r *pgoutput.Relation) (*gateway.Table, error) {
	if !d.client.config.Captures(r.Name) {
		return nil, nil
	}
	types, current, keylessNow, err := d.lookUp(ctx, r)
	if err == nil && current == nil && !keylessNow && !r.SelfContained() {
		// A commit is in the log before the table that it made can be seen.
		if err = d.client.visibility.AwaitXIDs(ctx, []uint32{r.XID}); err == nil {
			types, current, keylessNow, err = d.lookUp(ctx, r)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("describe table %s: %w", r.Name, err)
	}

	earlier := cmp.Or(r.Table, d.knownShape(r))
	table := &gateway.Table{TableName: r.Name, Engine: gateway.Postgres, Database: d.database}
	for _, column := range r.Columns {
		table.Columns = append(table.Columns, describeColumn(column, types, earlier))
	}
	table.Key = r.ChooseKey(current, catalog.ColumnIndexes(table, catalog.KeyNames(earlier)), keylessNow)
	if reflect.DeepEqual(table, earlier) {
		return earlier, nil
	}
	return table, nil
}

// knownShape returns the shape that went by the relation's name when the stream began, unless that
// seems to be another table's: the log has shown another under the name, or most of its columns are missing.
func (d *describer) knownShape(r *pgoutput.Relation) *gateway.Table {
	known := d.known[r.Name]
	if known == nil || cmp.Or(d.holders[r.Name], r.OID) != r.OID {
		return nil
	}
	d.holders[r.Name] = r.OID
	kept := 0
	for _, column := range known.Columns {
		if slices.ContainsFunc(r.Columns, func(c pgoutput.Column) bool { return c.Name == column.Name }) {
			kept++
		}
	}
	if 2*kept <= len(known.Columns) && kept < len(r.Columns) {
		return nil
	}
	return known
}

// lookUp returns what the catalog adds to an announcement: the types and, if it is in doubt, the
// key that the table has now, as indexes into the announced columns.
func (d *describer) lookUp(ctx context.Context, r *pgoutput.Relation) (types catalog.Types, key []int, keyless bool, err error) {
	refs, seen := make([]catalog.TypeRef, len(r.Columns)), true
	for i, column := range r.Columns {
		_, ok := d.builtin[column.Type]
		refs[i], seen = column.Type, seen && ok
	}
	if seen && r.SelfContained() {
		return d.builtin, nil, false, nil
	}
	err = d.client.db.Transact(ctx, connect.ReadStable, func(ctx context.Context, conn *pgx.Conn) (err error) {
		types, err = catalog.LoadTypes(ctx, conn, refs)
		if err != nil || r.SelfContained() {
			return err
		}
		definitions, err := catalog.LoadTables(ctx, conn, d.client.config.Publication, r.OID)
		now := definitions[r.OID]
		if now == nil {
			return err
		}
		matched, err := now.Match(ctx, conn, d.client.config.Slot, r.Logged(), r.XID)
		if err == nil {
			key, keyless = keyIndexes(now.Key, r, matched), len(now.Key) == 0
		}
		return err
	})
	if err != nil {
		return nil, nil, false, err
	}
	for ref, info := range types {
		if ref.OID < catalog.FirstAssignedOID {
			d.builtin[ref] = info
		}
	}
	return types, key, keyless, nil
}

// keyIndexes finds the key's columns among the announced ones, or returns nil. Where identity is in doubt it goes by name.
func keyIndexes(key []string, r *pgoutput.Relation, matched []*catalog.Column) (indexes []int) {
	for _, name := range key {
		i := slices.IndexFunc(matched, func(c *catalog.Column) bool { return c != nil && c.Name == name })
		if i < 0 {
			i = slices.IndexFunc(r.Columns, func(c pgoutput.Column) bool { return c.Name == name })
			if i < 0 || matched[i] != nil {
				return nil
			}
		}
		indexes = append(indexes, i)
	}
	return indexes
}

// describeColumn falls back on what the log and the earlier shape say of a type that has since been dropped.
func describeColumn(c pgoutput.Column, types catalog.Types, earlier *gateway.Table) gateway.Column {
	if _, exists := types[c.Type]; exists {
		return types.Column(c.Name, c.Type)
	}
	if earlier != nil {
		for _, column := range earlier.Columns {
			if column.Name == c.Name && column.Base == c.Base.Name {
				return column
			}
		}
	}
	info := catalog.TypeInfo{Formatted: c.Base.Name, Schema: cmp.Or(c.Base.Schema, "pg_catalog"), Name: c.Base.Name}
	return catalog.Types{c.Type: info}.Column(c.Name, c.Type)
}
