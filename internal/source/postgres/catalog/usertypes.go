package catalog

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// UserType is an enum or a composite type. Altering one changes how stored values are spelled.
type UserType struct {
	OID  uint32
	Enum bool
	// Parts is in the order of their numbers.
	Parts []TypePart
}

// TypePart is a label's OID and the transaction that last wrote it, or else a field's number and type.
type TypePart struct{ Number, Version uint32 }

// UserTypes has, for a type that is no domain and no array, the user types within it, itself included.
type UserTypes map[uint32][]UserType

// Most are enums, which spare the recursion.
const userTypesQuery = `
WITH RECURSIVE within(root, oid) AS (
    SELECT oid, oid FROM unnest($1::oid[]) oid
  UNION
    SELECT w.root, part.oid FROM within w JOIN pg_type t ON t.oid = w.oid AND t.typtype <> 'e',
    LATERAL (SELECT t.typbasetype UNION ALL SELECT t.typelem
             UNION ALL SELECT atttypid FROM pg_attribute WHERE t.typtype = 'c' AND attrelid = t.typrelid AND attnum > 0
             UNION ALL SELECT rngsubtype FROM pg_range WHERE t.typtype IN ('r', 'm') AND t.oid IN (rngtypid, rngmultitypid)) part(oid)
    WHERE part.oid >= $2
)
SELECT enumtypid, enumtypid, true, oid, xmin FROM pg_enum WHERE enumtypid = ANY ($3::oid[])
UNION ALL
SELECT w.root, w.oid, true, e.oid, e.xmin FROM within w JOIN pg_enum e ON e.enumtypid = w.oid
UNION ALL
SELECT w.root, w.oid, false, a.attnum::oid, a.atttypid::text::xid
FROM within w JOIN pg_type t ON t.oid = w.oid AND t.typtype = 'c' JOIN pg_attribute a ON a.attrelid = t.typrelid AND a.attnum > 0`

// LoadUserTypes looks into the types, through domains, arrays, composites and ranges. Built-in types take no query.
func LoadUserTypes(ctx context.Context, conn *pgx.Conn, types Types) (UserTypes, error) {
	var enums, others []uint32
	for ref, info := range types {
		switch {
		case info.enum:
			enums = append(enums, ref.OID)
		case ref.OID >= FirstAssignedOID && !info.Scalar && info.base.OID == 0:
			others = append(others, ref.OID)
		}
	}
	if enums == nil && others == nil {
		return nil, nil
	}
	type row struct {
		root, oid uint32
		enum      bool
		part      TypePart
	}
	var rows []row
	var r row
	err := connect.EachRow(ctx, conn, userTypesQuery, []any{others, uint32(FirstAssignedOID), enums},
		[]any{&r.root, &r.oid, &r.enum, &r.part.Number, &r.part.Version}, func() { rows = append(rows, r) })
	if err != nil {
		return nil, fmt.Errorf("read enums and composite types: %w", err)
	}
	slices.SortFunc(rows, func(a, b row) int {
		return cmp.Or(cmp.Compare(a.oid, b.oid), cmp.Compare(a.part.Number, b.part.Number))
	})
	found := UserTypes{}
	for _, r := range rows {
		within := found[r.root]
		if len(within) == 0 || within[len(within)-1].OID != r.oid {
			within = append(within, UserType{OID: r.oid, Enum: r.enum})
		}
		last := &within[len(within)-1]
		last.Parts, found[r.root] = append(last.Parts, r.part), within
	}
	return found, nil
}

// Innermost looks through domains and arrays.
func (types Types) Innermost(ref TypeRef) (TypeRef, TypeInfo) {
	ref, info := types.Resolve(ref)
	if info.element != 0 {
		return types.Innermost(TypeRef{info.element, ref.Modifier})
	}
	return ref, info
}
