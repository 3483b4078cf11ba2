// Package catalog reads what Postgres says of itself: its settings, the
// publication, and the definitions of tables and types.
//
// It runs in the caller's transaction, changes nothing, and waits for no table's lock.
package catalog

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// The catalog's letters for REPLICA IDENTITY FULL and NOTHING, which the log uses too.
const (
	IdentityFull    = 'f'
	identityNothing = 'n'
)

// The catalog's letters for kinds of relations and of generated columns.
const (
	KindTable       = 'r'
	KindPartitioned = 'p'
	KindForeign     = 'f'

	generatedStored = "s"
)

// Table is what the catalog says of one table or partition.
type Table struct {
	OID  uint32
	Name gateway.TableName
	// SQL, SchemaSQL and OwnerSQL are names as SQL spells them.
	SQL, SchemaSQL, OwnerSQL string
	database                 string
	Kind, ReplicaIdentity    byte
	Permanent                bool
	EstimatedRows            int64

	Owned, SchemaUsable, Readable, RowSecurity bool

	// KeyIndex is the replica identity index, or else the primary key unless that is deferrable.
	KeyIndex        uint32
	Key, collations []string
	Deferrable      bool
	// CandidateIndex is a unique index that could be the replica identity, as SQL spells it.
	CandidateIndex string
	// HasColumnList says that some publication has a column list for the table.
	HasColumnList bool
	Columns       []Column
}

// Column is one column of a Table.
type Column struct {
	Name      string
	Type      TypeRef
	Generated string
	// Listed is false if the publication has a column list without it.
	Listed bool
	// Sent says that the log carries it.
	Sent bool
}

// No function here opens a table, so the query waits for nobody's lock.
const tablesQuery = `
SELECT c.oid, n.nspname, c.relname, format('%%I.%%I', n.nspname, c.relname), quote_ident(n.nspname),
       c.relowner::regrole::text, current_database(), c.relkind, c.relreplident, c.relpersistence = 'p',
       greatest(c.reltuples, 0)::int8, pg_has_role(c.relowner, 'USAGE'),
       coalesce(has_schema_privilege(n.oid, 'USAGE'), false), coalesce(has_table_privilege(c.oid, 'SELECT'), false),
       row_security_active(c.oid), coalesce(k.indexrelid, 0),
       ARRAY(SELECT a.attname::text FROM generate_series(0, k.indnkeyatts - 1) i
             JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = k.indkey[i] ORDER BY i),
       ARRAY(SELECT coalesce(l.collname::text, '') FROM generate_series(0, k.indnkeyatts - 1) i
             LEFT JOIN pg_collation l ON l.oid = k.indcollation[i] ORDER BY i),
       EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indisprimary AND NOT i.indimmediate),
       coalesce((SELECT min(quote_ident(x.relname)) FROM pg_index i JOIN pg_class x ON x.oid = i.indexrelid
                 WHERE k.indexrelid IS NULL AND i.indrelid = c.oid AND i.indisunique AND i.indimmediate AND i.indisvalid
                   AND i.indpred IS NULL AND i.indexprs IS NULL
                   AND NOT EXISTS (SELECT FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum = ANY (i.indkey)
                                   AND (NOT a.attnotnull OR a.attgenerated <> ''))), ''),
       EXISTS (SELECT FROM pg_publication_rel r WHERE r.prrelid = c.oid AND %[1]s IS NOT NULL),
       %[1]s IS NOT NULL, %[2]s, a.names, a.types, a.modifiers, a.generated, a.listed
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_index k ON k.indrelid = c.oid AND k.indimmediate AND k.indisvalid
      AND CASE c.relreplident WHEN 'i' THEN k.indisreplident ELSE k.indisprimary END
LEFT JOIN pg_publication p ON p.pubname = $2
LEFT JOIN pg_publication_rel r ON r.prrelid = c.oid AND r.prpubid = p.oid,
LATERAL (SELECT array_agg(attname::text ORDER BY attnum) names, array_agg(atttypid ORDER BY attnum) types,
                array_agg(atttypmod ORDER BY attnum) modifiers, array_agg(attgenerated::text ORDER BY attnum) generated,
                array_agg(coalesce(attnum = ANY (%[1]s), true) ORDER BY attnum) listed
         FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) a
WHERE c.oid = ANY ($1::oid[])`

// LoadTables returns the tables by OID, as the publication sends them. It leaves out those that are gone.
func LoadTables(ctx context.Context, conn *pgx.Conn, publication string, oids ...uint32) (map[uint32]*Table, error) {
	version := connect.MajorVersion(conn.PgConn())
	columnList, sendsStored := "NULL::int2[]", "false"
	if version >= 15 {
		columnList = "r.prattrs::int2[]"
	}
	if version >= 18 {
		sendsStored = "coalesce(p.pubgencols = 's', true)"
	}
	var (
		d                 Table
		hasList, stored   bool
		names, generation []string
		types             []uint32
		modifiers         []int32
		listed            []bool
	)
	definitions := make(map[uint32]*Table, len(oids))
	err := connect.EachRow(ctx, conn, fmt.Sprintf(tablesQuery, columnList, sendsStored), []any{oids, publication}, []any{
		&d.OID, &d.Name.Schema, &d.Name.Name, &d.SQL, &d.SchemaSQL, &d.OwnerSQL,
		&d.database, &d.Kind, &d.ReplicaIdentity, &d.Permanent,
		&d.EstimatedRows, &d.Owned, &d.SchemaUsable, &d.Readable, &d.RowSecurity, &d.KeyIndex,
		&d.Key, &d.collations, &d.Deferrable, &d.CandidateIndex,
		&d.HasColumnList, &hasList, &stored, &names, &types, &modifiers, &generation, &listed,
	}, func() {
		table := d
		for i, name := range names {
			sendable := generation[i] == "" || generation[i] == generatedStored && (stored || hasList && version >= 18)
			table.Columns = append(table.Columns,
				Column{name, TypeRef{types[i], modifiers[i]}, generation[i], listed[i], listed[i] && sendable})
		}
		definitions[d.OID] = &table
	})
	if err != nil {
		return nil, fmt.Errorf("read table definitions: %w", err)
	}
	return definitions, nil
}

// TypeRefs returns the columns' types, for LoadTypes.
func (t *Table) TypeRefs() []TypeRef {
	refs := make([]TypeRef, len(t.Columns))
	for i, column := range t.Columns {
		refs[i] = column.Type
	}
	return refs
}

// Column returns the column of that name, or the zero Column.
func (t *Table) Column(name string) Column {
	if i := slices.IndexFunc(t.Columns, func(a Column) bool { return a.Name == name }); i >= 0 {
		return t.Columns[i]
	}
	return Column{}
}

// FromSQL names the table's own rows: those of its partitions, but not of its inheritance children.
func (t *Table) FromSQL() string {
	if t.Kind == KindPartitioned {
		return t.SQL
	}
	return "ONLY " + t.SQL
}

// Shape describes the table as the log does, and adds the collations of the key's index.
func (t *Table) Shape(types Types) *gateway.Table {
	table := &gateway.Table{TableName: t.Name, Engine: gateway.Postgres, Database: t.database}
	for _, column := range t.Columns {
		if column.Sent {
			table.Columns = append(table.Columns, types.Column(column.Name, column.Type))
		}
	}
	table.Key = ColumnIndexes(table, t.Key)
	for i, column := range table.Key {
		table.Columns[column].Collation = t.collations[i]
	}
	return table
}

// ColumnIndexes returns nil unless the table has every one of the columns.
func ColumnIndexes(table *gateway.Table, names []string) []int {
	var indexes []int
	for _, name := range names {
		i := slices.IndexFunc(table.Columns, func(c gateway.Column) bool { return c.Name == name })
		if i < 0 {
			return nil
		}
		indexes = append(indexes, i)
	}
	return indexes
}

// KeyNames returns the names of the key's columns, or nil for a nil table.
func KeyNames(table *gateway.Table) []string {
	if table == nil {
		return nil
	}
	names := make([]string, len(table.Key))
	for i, column := range table.Key {
		names[i] = table.Columns[column].Name
	}
	return names
}

// HasIdentity reports whether the table has a replica identity, without which publishing it breaks UPDATE and DELETE.
func (t *Table) HasIdentity() bool {
	return t.ReplicaIdentity == IdentityFull || t.ReplicaIdentity != identityNothing && t.KeyIndex != 0
}

// Identifies reports whether the old values that t logs find a row of root.
func (t *Table) Identifies(root *Table) bool {
	lacks := func(name string) bool { return !slices.Contains(t.Key, name) }
	return t.ReplicaIdentity == IdentityFull || t.HasIdentity() && len(root.Key) > 0 && !slices.ContainsFunc(root.Key, lacks)
}
