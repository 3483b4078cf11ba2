package catalog

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// FirstAssignedOID is above every type that is compiled into the server.
const FirstAssignedOID = 10000

// TypeRef is all that the log says of a column's type.
type TypeRef struct {
	OID      uint32
	Modifier int32
}

// TypeInfo is what the catalog says of one type.
type TypeInfo struct {
	Formatted, Schema, Name string
	// base is what a domain is over, and element what an array holds. Zero is neither.
	base      TypeRef
	element   uint32
	delimiter byte
	// Scalar is false for enums, composites and ranges, whatever their names.
	Scalar bool
	enum   bool
}

// Types holds some types and all that they are made of.
type Types map[TypeRef]TypeInfo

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
       CASE WHEN t.typoutput = 'array_out'::regproc THEN t.typelem ELSE 0 END, t.typdelim, t.typtype = 'b', t.typtype = 'e'
FROM wanted w JOIN pg_type t ON t.oid = w.oid JOIN pg_namespace n ON n.oid = t.typnamespace`

// LoadTypes reads some types and all that they are made of. It leaves out those that are gone.
func LoadTypes(ctx context.Context, conn *pgx.Conn, refs []TypeRef) (Types, error) {
	var oids []uint32
	var modifiers []int32
	seen := map[TypeRef]bool{}
	for _, ref := range refs {
		if !seen[ref] {
			seen[ref] = true
			oids, modifiers = append(oids, ref.OID), append(modifiers, ref.Modifier)
		}
	}
	types := Types{}
	var ref TypeRef
	var t TypeInfo
	err := connect.EachRow(ctx, conn, typesQuery, []any{oids, modifiers},
		[]any{&ref.OID, &ref.Modifier, &t.Formatted, &t.Schema, &t.Name, &t.base.OID,
			&t.base.Modifier, &t.element, &t.delimiter, &t.Scalar, &t.enum},
		func() { types[ref] = t })
	return types, err
}

// Resolve looks through domains.
func (types Types) Resolve(ref TypeRef) (TypeRef, TypeInfo) {
	for types[ref].base.OID != 0 {
		ref = types[ref].base
	}
	return ref, types[ref]
}

// Column is the one way in which a column is described, from the log or from the catalog.
func (types Types) Column(name string, ref TypeRef) gateway.Column {
	base, info := types.Resolve(ref)
	column := gateway.Column{Name: name, Type: types[ref].Formatted, Base: info.Name}
	switch {
	case info.element != 0:
		elementRef := TypeRef{info.element, base.Modifier}
		element := types.Column("", elementRef)
		column.Kind, column.Element, column.Delimiter = gateway.KindArray, &element, types[elementRef].delimiter
	case info.Schema == "pg_catalog":
		column.Kind = builtinKinds[info.Name]
		column.Length, column.Scale = dimensions(info.Name, int(base.Modifier))
	case info.Scalar:
		column.Kind = extensionKinds[info.Name]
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
	"point": gateway.KindShape, "box": gateway.KindShape, "lseg": gateway.KindShape,
	"path": gateway.KindShape, "polygon": gateway.KindShape,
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
		modifier -= header
		if modifier >= 0 {
			return modifier >> 16, (modifier&0x7ff ^ 0x400) - 0x400 // the scale is 11 bits with a sign
		}
	case "money":
		return 0, 2
	case "time", "timetz", "timestamp", "timestamptz", "interval":
		return 0, min(modifier&0xffff, fullPrecision)
	}
	return 0, 0
}
