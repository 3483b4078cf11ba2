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

// keyOrder is the order of a table's keys: that of the key's index, so that the index can serve
// a range, in the direction in which its first column ascends.
type keyOrder struct {
	parts []keyPart
	// unsorted says that the index cannot return keys in order, as a GiST cannot. They then have their types' order.
	unsorted bool
	// path finds the key types' operators. Without it a citext would be compared as text.
	path string
}

type keyPart struct {
	// name, typ and collate are SQL. typ is below any domain and has no length, so a cast to it loses nothing.
	name, typ, collate string
	// cast takes a column out of its domain, where operators need that. A cast can hide a column from its index.
	cast string
	// operators are indexed by less and the others.
	operators []string
	// forward and backward follow a term of ORDER BY.
	forward, backward string
	// bytewise says that the column's text sorts as its bytes do.
	bytewise bool
	isRange  bool
}

// The operators of a B-tree, in the order of its strategies.
const (
	less = iota
	atMost
	equal
	_
	greater
)

const orderQuery = `
SELECT coalesce(' COLLATE ' || quote_ident(cn.nspname) || '.' || quote_ident(c.collname), ''),
       ARRAY(SELECT format('OPERATOR(%I.%s)', n.nspname, p.oprname)
             FROM pg_amop a JOIN pg_operator p ON p.oid = a.amopopr JOIN pg_namespace n ON n.oid = p.oprnamespace
             WHERE a.amopfamily = o.opcfamily AND a.amoplefttype = o.opcintype AND a.amoprighttype = o.opcintype
               AND o.opcmethod = (SELECT oid FROM pg_am WHERE amname = 'btree') ORDER BY a.amopstrategy),
       (k.indoption[i] # k.indoption[0]) & 1 = 1, (k.indoption[i] >> 1 # k.indoption[0]) & 1 = 1,
       o.opcdefault, o.opcnamespace = 'pg_catalog'::regnamespace, o.opcintype = 'anyrange'::regtype,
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

func (t *openTable) loadKeyOrder(ctx context.Context, conn *pgx.Conn) (*keyOrder, error) {
	order := &keyOrder{path: connect.ValuePath}
	if len(t.shape.Key) == 0 {
		return order, nil
	}
	var row keyPart
	var reversed, nullsFirst, usual, builtinClass, binary bool
	scans := []any{&row.collate, &row.operators, &reversed, &nullsFirst, &usual, &builtinClass, &row.isRange, &binary}
	err := connect.EachRow(ctx, conn, orderQuery, []any{t.def.KeyIndex}, scans, func() {
		part, column := row, t.def.Column(t.def.Key[len(order.parts)])
		ref, base := t.types.Resolve(column.Type)
		builtin := base.Schema == "pg_catalog"
		if !builtin && base.Scalar && base.Schema != "public" {
			order.path += ", " + connect.Quote(base.Schema)
		}
		part.name, part.typ = connect.Quote(column.Name), connect.Quote(base.Schema, base.Name)
		if ref != column.Type && !base.Scalar {
			part.cast = "::" + part.typ
		}
		if len(part.operators) != greater+1 {
			part.operators, order.unsorted = []string{"<", "<=", "=", ">=", ">"}, true
		}
		directions, nulls := []string{" ASC", " DESC"}, []string{" NULLS LAST", " NULLS FIRST"}
		if !usual {
			directions = []string{" USING " + part.operators[less], " USING " + part.operators[greater]}
		}
		if reversed {
			slices.Reverse(part.operators)
			slices.Reverse(directions)
		}
		if nullsFirst { // a key has none, but the planner takes an index only if that agrees too
			slices.Reverse(nulls)
		}
		part.forward, part.backward = directions[0]+nulls[0], directions[1]+nulls[1]
		part.bytewise = builtin && builtinClass && !reversed && (base.Name == "uuid" || binary && (base.Name == "text" || base.Name == "varchar"))
		order.parts = append(order.parts, part)
	})
	if err == nil && len(order.parts) != len(t.shape.Key) {
		err = fmt.Errorf("the key index of table %s was rebuilt just now", t.def.Name)
	}
	return order, err
}

// pathSQL ends the transaction's catalog queries: from there on it sees the user's names.
func (o *keyOrder) pathSQL() string { return "SET LOCAL search_path = " + o.path }

func (o *keyOrder) each(term func(i int, part keyPart) string) []string {
	terms := make([]string, len(o.parts))
	for i, part := range o.parts {
		terms[i] = term(i, part)
	}
	return terms
}

// columns returns the key's columns as terms to compare.
func (o *keyOrder) columns(prefix string) []string {
	return o.each(func(_ int, part keyPart) string { return prefix + part.name + part.cast + part.collate })
}

// orderBy sorts a table's rows.
func (o *keyOrder) orderBy(prefix string, backward bool) string {
	return " ORDER BY " + strings.Join(o.each(func(_ int, part keyPart) string {
		if backward {
			return prefix + part.name + part.collate + part.backward
		}
		return prefix + part.name + part.collate + part.forward
	}), ", ")
}

// parameters collects a statement's parameters.
type parameters [][]byte

func (p *parameters) add(value []byte, typ string) string {
	*p = append(*p, append([]byte{}, value...)) // nil would be NULL
	return fmt.Sprintf("$%d::%s", len(*p), typ)
}

// within cuts a range into stretches, in order, and returns the conditions of each. An index finds both ends of a
// stretch. Given a comparison of rows it would scan on to the end of the first column's value, if it could serve it at all.
func (o *keyOrder) within(r gateway.Range, args *parameters) (stretches [][]string) {
	columns := o.columns("")
	// The ith way to lie beyond a key is to equal it in i columns, and differ in the next.
	side := func(key gateway.Key, operator, lastOperator int) (ways [][]string, first string) {
		if key == nil {
			return [][]string{nil}, ""
		}
		values := o.each(func(i int, part keyPart) string { return args.add(key[i], part.typ) })
		var same []string
		for i, part := range o.parts {
			if i == len(o.parts)-1 {
				operator = lastOperator
			}
			ways = append(ways, append(slices.Clone(same), columns[i]+" "+part.operators[operator]+" "+values[i]))
			same = append(same, columns[i]+" "+part.operators[equal]+" "+values[i])
		}
		return ways, values[0]
	}
	above, low := side(r.After, greater, greater)
	below, high := side(r.Through, less, atMost)
	// A GiST does not compare ranges by size, but finds those that follow from it.
	var hint []string
	if o.unsorted && o.parts[0].isRange && r.After != nil && string(r.After[0]) != "empty" {
		hint = []string{columns[0] + " &> " + low}
		if r.Through != nil {
			hint = []string{columns[0] + " && pg_catalog.range_merge(" + low + ", " + high + ")"}
		}
	}
	for _, lower := range slices.Backward(above) {
		for _, upper := range below {
			stretches = append(stretches, slices.Concat(lower, upper, hint))
		}
	}
	return stretches
}

// unnest returns a table of the keys in the parameters from keyArrays, numbered from 1 in its column n.
func (o *keyOrder) unnest(alias string) string {
	arrays := o.each(func(i int, _ keyPart) string { return fmt.Sprintf("pg_catalog.unnest($%d::pg_catalog.text[])", i+1) })
	names := o.each(func(i int, _ keyPart) string { return fmt.Sprintf("c%d", i) })
	return "ROWS FROM (" + strings.Join(arrays, ", ") + ") WITH ORDINALITY " + alias + "(" + strings.Join(names, ", ") + ", n)"
}

// unnested returns the key columns of that table as terms to compare.
func (o *keyOrder) unnested(alias string) []string {
	return o.each(func(i int, part keyPart) string { return fmt.Sprintf("%s.c%d::%s%s", alias, i, part.typ, part.collate) })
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
