package replication

import (
	"cmp"
	"context"
	"fmt"
	"reflect"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/connect"
	"github.com/sluice/sluice/internal/source/postgres/pgoutput"
)

// firstAssignedOID is above every type that is compiled into the server.
const firstAssignedOID = 10000

// describer completes the log's announcements from the catalog.
type describer struct {
	client   *Client
	database string
	known    map[gateway.TableName]*gateway.Table
	// builtin has the built-in types seen so far. They never change, so most tables need no query.
	builtin catalog.Types
}

func (d *describer) describe(ctx context.Context, r *pgoutput.Relation) (*gateway.Table, error) {
	if !d.client.config.Captures(r.Name) {
		d.client.onSkip(r.OID)
		return nil, nil
	}
	types, current, gone, err := d.lookUp(ctx, r)
	if err != nil {
		return nil, fmt.Errorf("describe table %s: %w", r.Name, err)
	}

	earlier := r.Table
	if earlier == nil {
		earlier = d.known[r.Name]
	}
	table := &gateway.Table{TableName: r.Name, Engine: gateway.Postgres, Database: d.database}
	for _, column := range r.Columns {
		table.Columns = append(table.Columns, describeColumn(column, types, earlier))
	}
	table.Key = r.ChooseKey(catalog.ColumnIndexes(table, current),
		catalog.ColumnIndexes(table, catalog.KeyNames(earlier)), !gone && len(current) == 0)
	if reflect.DeepEqual(table, earlier) {
		return earlier, nil
	}
	return table, nil
}

// lookUp returns what the catalog adds to an announcement: the types and, if they are in doubt, the key's columns.
func (d *describer) lookUp(ctx context.Context, r *pgoutput.Relation) (types catalog.Types, key []string, gone bool, err error) {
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
		gone = definitions[r.OID] == nil
		if !gone {
			key = definitions[r.OID].Key
		}
		return err
	})
	if err != nil {
		return nil, nil, false, err
	}
	if d.builtin == nil {
		d.builtin = catalog.Types{}
	}
	for ref, info := range types {
		if ref.OID < firstAssignedOID {
			d.builtin[ref] = info
		}
	}
	return types, key, gone, nil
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
