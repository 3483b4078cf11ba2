package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
)

// The catalog's letters for REPLICA IDENTITY FULL and NOTHING, which the log uses too.
const (
	identityFull    = 'f'
	identityNothing = 'n'
)

// The catalog's letters for kinds of relations and of generated columns.
const (
	kindTable       = 'r'
	kindPartitioned = 'p'
	kindForeign     = 'f'

	generatedStored = "s"
)

// definition is what the catalog says of one table or partition.
type definition struct {
	oid  uint32
	name gateway.TableName
	// sql, schemaSQL and ownerSQL are names as SQL spells them.
	sql, schemaSQL, ownerSQL string
	database                 string
	kind, identity           byte
	logged                   bool
	rows                     int64

	owned, usable, readable, rowSecurity bool

	// keyIndex is the replica identity index, or else the primary key unless that is deferrable.
	keyIndex        uint32
	key, collations []string
	deferrable      bool
	// candidate is a unique index that could be the replica identity, as SQL spells it.
	candidate string
	// narrowed says that some publication has a column list for the table.
	narrowed bool
	columns  []attribute
}

type attribute struct {
	name      string
	typ       typeRef
	generated string
	// listed is false if the publication has a column list without it.
	listed bool
	// sent says that the log carries it.
	sent bool
}

// No function here opens a table, so the query waits for nobody's lock.
const definitionsQuery = `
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

// loadDefinitions leaves out the tables that are gone.
func (s *Source) loadDefinitions(ctx context.Context, conn *pgx.Conn, oids ...uint32) (map[uint32]*definition, error) {
	version := majorVersion(conn.PgConn())
	columnList, sendsStored := "NULL::int2[]", "false"
	if version >= 15 {
		columnList = "r.prattrs::int2[]"
	}
	if version >= 18 {
		sendsStored = "coalesce(p.pubgencols = 's', true)"
	}
	var (
		d                 definition
		hasList, stored   bool
		names, generation []string
		types             []uint32
		modifiers         []int32
		listed            []bool
	)
	definitions := make(map[uint32]*definition, len(oids))
	err := eachRow(ctx, conn, fmt.Sprintf(definitionsQuery, columnList, sendsStored), []any{oids, s.config.Publication}, []any{
		&d.oid, &d.name.Schema, &d.name.Name, &d.sql, &d.schemaSQL, &d.ownerSQL, &d.database, &d.kind, &d.identity, &d.logged,
		&d.rows, &d.owned, &d.usable, &d.readable, &d.rowSecurity, &d.keyIndex, &d.key, &d.collations, &d.deferrable, &d.candidate,
		&d.narrowed, &hasList, &stored, &names, &types, &modifiers, &generation, &listed,
	}, func() {
		table := d
		for i, name := range names {
			sendable := generation[i] == "" || generation[i] == generatedStored && (stored || hasList && version >= 18)
			table.columns = append(table.columns, attribute{name, typeRef{types[i], modifiers[i]}, generation[i], listed[i], listed[i] && sendable})
		}
		definitions[d.oid] = &table
	})
	if err != nil {
		return nil, fmt.Errorf("read table definitions: %w", err)
	}
	return definitions, nil
}

func (d *definition) typeRefs() []typeRef {
	refs := make([]typeRef, len(d.columns))
	for i, column := range d.columns {
		refs[i] = column.typ
	}
	return refs
}

func (d *definition) column(name string) attribute {
	if i := slices.IndexFunc(d.columns, func(a attribute) bool { return a.name == name }); i >= 0 {
		return d.columns[i]
	}
	return attribute{}
}

// from names the table's own rows: those of its partitions, but not of its inheritance children.
func (d *definition) from() string {
	if d.kind == kindPartitioned {
		return d.sql
	}
	return "ONLY " + d.sql
}

// shape describes the table as the log does, and adds the collations of the key's index.
func (d *definition) shape(types typeSet) *gateway.Table {
	table := &gateway.Table{TableName: d.name, Engine: gateway.Postgres, Database: d.database}
	for _, column := range d.columns {
		if column.sent {
			table.Columns = append(table.Columns, types.column(column.name, column.typ))
		}
	}
	table.Key = columnIndexes(table, d.key)
	for i, column := range table.Key {
		table.Columns[column].Collation = d.collations[i]
	}
	return table
}

// columnIndexes returns nil unless the table has every one of the columns.
func columnIndexes(table *gateway.Table, names []string) []int {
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

func keyNames(table *gateway.Table) []string {
	if table == nil {
		return nil
	}
	names := make([]string, len(table.Key))
	for i, column := range table.Key {
		names[i] = table.Columns[column].Name
	}
	return names
}
