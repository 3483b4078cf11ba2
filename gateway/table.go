package gateway

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Engine is a family of databases, named as in the json format's source.connector.
type Engine string

// The engines.
const (
	Postgres Engine = "postgresql"
	MySQL    Engine = "mysql"
	MariaDB  Engine = "mariadb"
)

// TableName names a table as the catalog spells it. On MySQL, Schema is the database.
type TableName struct {
	Schema string `json:"schema"`
	Name   string `json:"name"`
}

// String returns the name as a pipeline file spells it.
func (n TableName) String() string { return quotePart(n.Schema) + "." + quotePart(n.Name) }

func quotePart(part string) string {
	if part != "" && !strings.ContainsAny(part, `.*"`) {
		return part
	}
	return `"` + strings.ReplaceAll(part, `"`, `""`) + `"`
}

// Table is a table's shape at one time. It is never modified: a change of
// columns makes a new Table, so the pointer can key a cache.
type Table struct {
	TableName
	Engine   Engine   `json:"engine"`
	Database string   `json:"database"`
	Columns  []Column `json:"columns"`
	// Key lists the key's columns as indexes into Columns, in index order. It
	// is empty for a table without a key.
	Key []int `json:"key,omitempty"`
	// Past is Sluice's own: the former names by which sinks' rules know the table and its columns.
	Past any `json:"-"`
}

// Column describes one column. It holds only what both the log and the catalog
// tell, so that a table is described alike by either.
type Column struct {
	Name string `json:"name"`
	// Type is the database's name for the type, such as "numeric(10,2)" or "int unsigned".
	Type string `json:"type"`
	// Base is the type's bare name, after resolving domains: on Postgres its
	// pg_type name ("int4", "bpchar"), on MySQL its keyword ("mediumint", "longblob").
	Base string `json:"base"`
	Kind Kind   `json:"kind"`
	// Length is a declared length in characters, bytes or bits, or a decimal's precision. 0 is none.
	Length int `json:"length,omitempty"`
	// Scale is a decimal's scale, or the fraction digits of a time type (6 on Postgres if undeclared).
	Scale int `json:"scale,omitempty"`
	// Collation names the order of a text column. Only the catalog need tell it, and SameShape ignores it.
	Collation string `json:"collation,omitempty"`
	// Labels lists the members of a MySQL ENUM or SET in declared order.
	Labels []string `json:"labels,omitempty"`
	// Element describes the elements of an array, and Delimiter what separates them.
	Element   *Column `json:"element,omitempty"`
	Delimiter byte    `json:"delimiter,omitempty"`
}

// Kind says how a column's Value.Data is spelled. Stored state holds these
// numbers, so a new kind goes at the end.
type Kind uint8

// The kinds. Text is always UTF-8. "Postgres's text" is its output under
// DateStyle ISO, TimeZone UTC, IntervalStyle postgres, bytea_output hex and lc_monetary C.
const (
	KindText        Kind = iota // text, and the server's text for any type not listed
	KindBool                    // t or f
	KindInt                     // decimal digits, within int64
	KindUint                    // decimal digits, within uint64
	KindFloat32                 // a JSON number, NaN, Infinity or -Infinity
	KindFloat64                 // the same
	KindDecimal                 // plain digits at the column's scale, NaN, Infinity or -Infinity
	KindMoney                   // Postgres's text: -$1,234.56
	KindBytes                   // the bytes themselves
	KindHexBytes                // Postgres's text: \x0aff
	KindBits                    // MySQL BIT: ceil(Length/8) bytes, big-endian
	KindBitString               // Postgres's text: 0 and 1
	KindDate                    // 2020-07-17; also with " BC", infinity, -infinity, or zero parts
	KindTime                    // 18:00:22.12; on MySQL from -838:59:59 to 838:59:59
	KindTimeTZ                  // Postgres's text: 18:00:22.12+05:30
	KindTimestamp               // 2020-07-17 18:00:22.12, with KindDate's special forms
	KindTimestampTZ             // the same in UTC; Postgres adds +00
	KindInterval                // Postgres's text: 1 year 2 mons -3 days +04:05:06.78
	KindJSON                    // JSON text
	KindHstore                  // Postgres's text: "a"=>"1"
	KindEnum                    // a MySQL label, or "" for index 0
	KindSet                     // MySQL labels joined by commas
	KindYear                    // MySQL YEAR as a plain number; 0 is 0000
	KindGeometry                // MySQL's layout: a 4-byte little-endian SRID, then WKB
	KindHexEWKB                 // PostGIS's text
	KindShape                   // Postgres's text of the point, box, lseg, path or polygon that Base names
	KindVector                  // [1,2.5,3]
	KindArray                   // Postgres's text, with elements as Element says
)

// Validate returns an error if t, which may be nil, cannot describe a table.
func (t *Table) Validate() error {
	if t == nil {
		return errors.New("the table's description is missing")
	}
	if slices.ContainsFunc(t.Key, func(column int) bool { return column < 0 || column >= len(t.Columns) }) {
		return fmt.Errorf("the key of table %s names a column that it does not have", t.TableName)
	}
	return nil
}

// SameShape reports whether u has the same columns and key as t.
func (t *Table) SameShape(u *Table) bool {
	return t == u || slices.Equal(t.Key, u.Key) && slices.EqualFunc(t.Columns, u.Columns, func(a, b Column) bool {
		return a.Name == b.Name && a.Type == b.Type && a.Kind == b.Kind
	})
}

// AppendKey appends bytes that identify row's key within t. They are equal for
// equal keys, and say nothing of the database's order.
func (t *Table) AppendKey(dst []byte, row Row) []byte {
	for _, column := range t.Key {
		dst = binary.AppendUvarint(dst, uint64(len(row[column].Data)))
		dst = append(dst, row[column].Data...)
	}
	return dst
}

// Key holds a value for each of a table's key columns, spelled as Value.Data.
type Key [][]byte

// KeyOf returns row's key. It points into row's data.
func (t *Table) KeyOf(row Row) Key {
	key := make(Key, len(t.Key))
	for i, column := range t.Key {
		key[i] = row[column].Data
	}
	return key
}

// RowOf returns a row that has a key's values, and whose other columns are Absent.
func (t *Table) RowOf(key Key) Row {
	row := slices.Repeat(Row{{Presence: Absent}}, len(t.Columns))
	for i, column := range t.Key {
		row[column] = Value{Data: key[i]}
	}
	return row
}
