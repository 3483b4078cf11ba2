package catalog

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// UserType is an enum or a composite type. Altering one changes how stored values are spelled.
type UserType struct {
	OID  uint32
	Enum bool
	// Parts has each label's OID and the transaction that last wrote it, or else each field's number and type, in pairs.
	Parts []uint32
}

// UserTypes has, for a type that is no domain and no array, the user types within it, itself included.
type UserTypes map[uint32][]UserType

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
SELECT w.root, t.oid, t.typtype = 'e', CASE t.typtype
    WHEN 'e' THEN ARRAY(SELECT ARRAY[e.oid, e.xmin::text::oid] FROM pg_enum e WHERE e.enumtypid = t.oid ORDER BY e.oid)
    ELSE ARRAY(SELECT ARRAY[attnum::oid, atttypid] FROM pg_attribute WHERE attrelid = t.typrelid AND attnum > 0 ORDER BY attnum) END
FROM within w JOIN pg_type t ON t.oid = w.oid AND t.typtype IN ('e', 'c')
ORDER BY 1, 2`

// LoadUserTypes looks into the types, through domains, arrays, composites and ranges. Built-in types take no query.
func LoadUserTypes(ctx context.Context, conn *pgx.Conn, types Types) (UserTypes, error) {
	var oids []uint32
	for ref, info := range types {
		if ref.OID >= FirstAssignedOID && !info.Scalar && info.base.OID == 0 {
			oids = append(oids, ref.OID)
		}
	}
	if oids == nil {
		return nil, nil
	}
	found := UserTypes{}
	var root uint32
	var t UserType
	err := connect.EachRow(ctx, conn, userTypesQuery, []any{oids, uint32(FirstAssignedOID)}, []any{&root, &t.OID, &t.Enum, &t.Parts},
		func() { found[root] = append(found[root], t) })
	if err != nil {
		return nil, fmt.Errorf("read enums and composite types: %w", err)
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
