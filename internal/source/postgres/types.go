package postgres

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
)

// typeRef is all that the log says of a column's type.
type typeRef struct {
	oid      uint32
	modifier int32
}

type typeInfo struct {
	formatted, schema, name string
	// base is what a domain is over, and element what an array holds. Zero is neither.
	base      typeRef
	element   uint32
	delimiter byte
	// scalar is false for enums, composites and ranges, whatever their names.
	scalar bool
}

// typeSet holds some types and all that they are made of.
type typeSet map[typeRef]typeInfo

const typesQuery = `
WITH RECURSIVE wanted(oid, modifier) AS (
    SELECT * FROM unnest($1::oid[], $2::int4[])
  UNION
    SELECT CASE t.typtype WHEN 'd' THEN t.typbasetype ELSE t.typelem END,
           CASE t.typtype WHEN 'd' THEN t.typtypmod ELSE w.modifier END
    FROM wanted w JOIN pg_type t ON t.oid = w.oid
    WHERE t.typtype = 'd' OR t.typelem <> 0
)
SELECT w.oid, w.modifier, format_type(w.oid, w.modifier), n.nspname, t.typname, t.typbasetype, t.typtypmod,
       CASE WHEN t.typoutput = 'array_out'::regproc THEN t.typelem ELSE 0 END, t.typdelim, t.typtype = 'b'
FROM wanted w JOIN pg_type t ON t.oid = w.oid JOIN pg_namespace n ON n.oid = t.typnamespace`

func loadTypes(ctx context.Context, conn *pgx.Conn, refs []typeRef) (typeSet, error) {
	var oids []uint32
	var modifiers []int32
	seen := map[typeRef]bool{}
	for _, ref := range refs {
		if !seen[ref] {
			seen[ref] = true
			oids, modifiers = append(oids, ref.oid), append(modifiers, ref.modifier)
		}
	}
	types := typeSet{}
	var ref typeRef
	var t typeInfo
	err := eachRow(ctx, conn, typesQuery, []any{oids, modifiers},
		[]any{&ref.oid, &ref.modifier, &t.formatted, &t.schema, &t.name, &t.base.oid, &t.base.modifier, &t.element, &t.delimiter, &t.scalar},
		func() { types[ref] = t })
	return types, err
}

// resolve looks through domains.
func (types typeSet) resolve(ref typeRef) (typeRef, typeInfo) {
	for types[ref].base.oid != 0 {
		ref = types[ref].base
	}
	return ref, types[ref]
}

// column is the one way in which a column is described, from the log or from the catalog.
func (types typeSet) column(name string, ref typeRef) gateway.Column {
	base, info := types.resolve(ref)
	column := gateway.Column{Name: name, Type: types[ref].formatted, Base: info.name}
	switch {
	case info.element != 0:
		elementRef := typeRef{info.element, base.modifier}
		element := types.column("", elementRef)
		column.Kind, column.Element, column.Delimiter = gateway.KindArray, &element, types[elementRef].delimiter
	case info.schema == "pg_catalog":
		column.Kind = builtinKinds[info.name]
		column.Length, column.Scale = dimensions(info.name, int(base.modifier))
	case info.scalar:
		column.Kind = extensionKinds[info.name]
	}
	return column
}

var builtinKinds = map[string]gateway.Kind{
	"bool": gateway.KindBool,
	"int2": gateway.KindInt, "int4": gateway.KindInt, "int8": gateway.KindInt, "oid": gateway.KindInt,
	"float4": gateway.KindFloat32, "float8": gateway.KindFloat64,
	"numeric": gateway.KindDecimal, "money": gateway.KindMoney,
	"bytea": gateway.KindHexBytes, "bit": gateway.KindBitString, "varbit": gateway.KindBitString,
	"date": gateway.KindDate, "time": gateway.KindTime, "timetz": gateway.KindTimeTZ,
	"timestamp": gateway.KindTimestamp, "timestamptz": gateway.KindTimestampTZ, "interval": gateway.KindInterval,
	"json": gateway.KindJSON, "jsonb": gateway.KindJSON,
	"point": gateway.KindShape, "box": gateway.KindShape, "lseg": gateway.KindShape, "path": gateway.KindShape, "polygon": gateway.KindShape,
}

var extensionKinds = map[string]gateway.Kind{
	"hstore":   gateway.KindHstore,
	"geometry": gateway.KindHexEWKB, "geography": gateway.KindHexEWKB,
	"vector": gateway.KindVector, "halfvec": gateway.KindVector,
}

// dimensions unpacks a type modifier, which is -1 where nothing was declared.
func dimensions(base string, modifier int) (length, scale int) {
	const header, fullPrecision = 4, 6
	switch base {
	case "varchar", "bpchar":
		return max(modifier-header, 0), 0
	case "bit", "varbit":
		return max(modifier, 0), 0
	case "numeric":
		if modifier -= header; modifier >= 0 {
			return modifier >> 16, (modifier&0x7ff ^ 0x400) - 0x400 // the scale is 11 bits with a sign
		}
	case "money":
		return 0, 2
	case "time", "timetz", "timestamp", "timestamptz", "interval":
		return 0, min(modifier&0xffff, fullPrecision)
	}
	return 0, 0
}
