package snapshot

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// keyOrder is the order of a table's keys: ascending in each column, under the
// collations of the key's index so that the index can serve a range.
type keyOrder struct {
	parts []keyPart
	// pattern says that every column is indexed with the operators of text_pattern_ops or its kin.
	pattern bool
	// path finds the key types' operators. Without it a citext would be compared as text.
	path string
}

type keyPart struct {
	// name, typ and collate are SQL. typ is below any domain and has no length, so a cast to it loses nothing.
	name, typ, collate string
	// bytewise says that the column's text sorts as its bytes do.
	bytewise bool
}

const orderQuery = `
SELECT coalesce(' COLLATE ' || quote_ident(cn.nspname) || '.' || quote_ident(c.collname), ''),
       o.opcname LIKE '%\_pattern\_ops' AND o.opcnamespace = 'pg_catalog'::regnamespace,
       current_setting('server_encoding') = 'UTF8' AND coalesce(CASE c.collprovider
           WHEN 'd' THEN (SELECT datcollate IN ('C', 'POSIX') AND coalesce(to_jsonb(d) ->> 'datlocprovider', 'c') = 'c'
                          FROM pg_database d WHERE datname = current_database())
           ELSE c.collprovider = 'c' AND c.collcollate IN ('C', 'POSIX') END, false)
FROM pg_index k
CROSS JOIN generate_series(0, k.indnkeyatts - 1) i
JOIN pg_opclass o ON o.oid = k.indclass[i]
LEFT JOIN pg_collation c ON c.oid = k.indcollation[i]
LEFT JOIN pg_namespace cn ON cn.oid = c.collnamespace
WHERE k.indexrelid = $1 ORDER BY i`

func (t *openTable) loadKeyOrder(ctx context.Context) (*keyOrder, error) {
	order := &keyOrder{path: connect.ValuePath, pattern: true}
	if len(t.shape.Key) == 0 {
		return order, nil
	}
	var collate string
	var pattern, binary bool
	err := connect.EachRow(ctx, t.conn, orderQuery, []any{t.def.KeyIndex}, []any{&collate, &pattern, &binary}, func() {
		column := t.def.Column(t.def.Key[len(order.parts)])
		_, base := t.types.Resolve(column.Type)
		builtin := base.Schema == "pg_catalog"
		if !builtin && base.Scalar && base.Schema != "public" {
			order.path += ", " + connect.Quote(base.Schema)
		}
		order.pattern = order.pattern && pattern
		order.parts = append(order.parts, keyPart{
			name: connect.Quote(column.Name), typ: connect.Quote(base.Schema, base.Name), collate: collate,
			bytewise: builtin && (base.Name == "uuid" || binary && (base.Name == "text" || base.Name == "varchar")),
		})
	})
	if err == nil && len(order.parts) != len(t.shape.Key) {
		err = fmt.Errorf("the key index of table %s was rebuilt just now", t.def.Name)
	}
	return order, err
}

// setPath ends the transaction's catalog queries: from here on it sees the user's names.
func (o *keyOrder) setPath(ctx context.Context, conn *pgx.Conn) error {
	return conn.PgConn().Exec(ctx, "SET LOCAL search_path = "+o.path).Close()
}

func (o *keyOrder) operator(plain string) string {
	if o.pattern {
		return "~" + plain + "~"
	}
	return plain
}

func (o *keyOrder) each(term func(i int, part keyPart) string) []string {
	terms := make([]string, len(o.parts))
	for i, part := range o.parts {
		terms[i] = term(i, part)
	}
	return terms
}

// columns returns the key's columns as terms to compare.
func (o *keyOrder) columns(prefix string) []string {
	return o.each(func(_ int, part keyPart) string { return prefix + part.name + "::" + part.typ + part.collate })
}

func (o *keyOrder) sortBy(terms []string) string {
	if o.pattern {
		return strings.Join(terms, " USING ~<~, ") + " USING ~<~"
	}
	return strings.Join(terms, ", ")
}

// within returns the conditions of a range, and their parameters.
func (o *keyOrder) within(r gateway.Range) (conditions []string, args [][]byte, err error) {
	for _, bound := range []struct {
		operator string
		key      gateway.Key
	}{{">", r.After}, {"<=", r.Through}} {
		if bound.key == nil {
			continue
		}
		if len(bound.key) != len(o.parts) {
			return nil, nil, fmt.Errorf("a split's bound has %d values for a key of %d columns", len(bound.key), len(o.parts))
		}
		values := o.each(func(i int, part keyPart) string {
			args = append(args, append([]byte{}, bound.key[i]...)) // nil would be NULL
			return fmt.Sprintf("$%d::%s", len(args), part.typ)
		})
		conditions = append(conditions, fmt.Sprintf("(%s) %s (%s)", strings.Join(o.columns(""), ", "),
			o.operator(bound.operator), strings.Join(values, ", ")))
	}
	return conditions, args, nil
}

// unnest returns a table k of the keys in the parameters from keyArrays, numbered from 1 in k.n.
func (o *keyOrder) unnest() string {
	arrays := o.each(func(i int, _ keyPart) string { return fmt.Sprintf("pg_catalog.unnest($%d::pg_catalog.text[])", i+1) })
	names := o.each(func(i int, _ keyPart) string { return fmt.Sprintf("c%d", i) })
	return "ROWS FROM (" + strings.Join(arrays, ", ") + ") WITH ORDINALITY k(" + strings.Join(names, ", ") + ", n)"
}

// unnested returns the key columns of that table as terms to compare.
func (o *keyOrder) unnested() []string {
	return o.each(func(i int, part keyPart) string { return fmt.Sprintf("k.c%d::%s%s", i, part.typ, part.collate) })
}

// keyArrays returns, for each column of some keys, an array of its values.
func keyArrays(keys []gateway.Key) [][]byte {
	arrays := make([][]byte, len(keys[0]))
	for column := range arrays {
		var array []byte
		for _, key := range keys {
			array = append(array, ',', '"')
			for _, c := range key[column] {
				if c == '"' || c == '\\' {
					array = append(array, '\\')
				}
				array = append(array, c)
			}
			array = append(array, '"')
		}
		arrays[column] = slices.Concat([]byte("{"), array[1:], []byte("}"))
	}
	return arrays
}
