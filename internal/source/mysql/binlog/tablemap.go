package binlog

import (
	"errors"
	"fmt"
	"regexp"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/mysql/column"
)

// Errors that a server's setting, or a table's age, causes.
var (
	ErrNoMetadata   = errors.New("was logged without its column names")
	ErrPartialImage = errors.New("was logged with only some of its columns")
	ErrPartialJSON  = errors.New("was logged as an edit of a JSON document")
	ErrUnknownType  = errors.New("has a column in a format that Sluice cannot decode")
)

const (
	typeBlobCompressed    = 140 // MariaDB's
	typeVarcharCompressed = 141
	maxColumns            = 1 << 13
)

// The optional fields of a TABLE_MAP event.
const (
	metaSignedness = iota + 1
	metaDefaultCharset
	metaColumnCharset
	metaNames
	metaSetLabels
	metaEnumLabels
	metaGeometryTypes
	metaKey
	metaKeyWithPrefix
	metaLabelDefaultCharset
	metaLabelColumnCharset
	metaCount
)

// Layout says how a table's rows are laid out in the log.
type Layout struct {
	// Table may be replaced by another of the same shape.
	Table  *gateway.Table
	fields []field
}

// field is one logged column.
type field struct {
	kind byte
	// size is the value's bytes for a number, an ENUM or a SET, and those of its length for a string.
	size int
	column.Definition
	// charset is nil for bytes.
	charset    *column.Charset
	compressed bool
	hidden     bool
}

// SplitTableMap returns a TABLE_MAP event's table id, the bytes that name the
// table, and all that follows the id and flags, which is the same while the table is.
func SplitTableMap(body []byte) (id uint64, name, definition []byte, err error) {
	c := cursor{data: body}
	id = c.le(6)
	c.bytes(2)
	definition = c.data
	readName(&c)
	return id, definition[:len(definition)-len(c.data)], definition, c.err()
}

func readName(c *cursor) (schema, name []byte) {
	schema = c.bytes(c.packed())
	c.bytes(1)
	name = c.bytes(c.packed())
	c.bytes(1)
	return schema, name
}

// TableName reads the name or the definition that SplitTableMap returned.
func TableName(definition []byte) gateway.TableName {
	schema, name := readName(&cursor{data: definition})
	return gateway.TableName{Schema: string(schema), Name: string(name)}
}

// MappedName is the inverse of TableName. Every name is short enough for its length to fit a byte.
func MappedName(name gateway.TableName) string {
	part := func(text string) string { return string([]byte{byte(len(text))}) + text + "\x00" }
	return part(name.Schema) + part(name.Name)
}

// ParseLayout reads the definition that SplitTableMap returned. Version is the Parser's, and charsets finds a collation's character set.
func ParseLayout(definition []byte, engine gateway.Engine, version string, charsets func(collation int) (*column.Charset, error)) (*Layout, error) {
	c := cursor{data: definition}
	readName(&c)
	kinds := c.bytes(c.packed())
	meta := cursor{data: c.bytes(c.packed())}
	c.bytes((len(kinds) + 7) / 8) // nullability
	var extra [metaCount]cursor
	for len(c.data) > 0 {
		if kind, value := c.le(1), c.bytes(c.packed()); kind < metaCount {
			extra[kind].data = value
		}
	}
	if c.bad || len(kinds) == 0 || len(kinds) > maxColumns {
		return nil, ErrMalformed
	}
	if extra[metaNames].data == nil {
		return nil, ErrNoMetadata
	}
	d := describer{
		extra: &extra, engine: engine, charsets: charsets, signlessYear: signlessYear.MatchString(version),
		text:   newCollations(&extra[metaDefaultCharset], &extra[metaColumnCharset]),
		labels: newCollations(&extra[metaLabelDefaultCharset], &extra[metaLabelColumnCharset]),
	}
	name := TableName(definition)
	l := &Layout{Table: &gateway.Table{TableName: name, Engine: engine, Database: name.Schema}, fields: make([]field, len(kinds))}
	visible := map[int]int{}
	for i, kind := range kinds {
		f := &l.fields[i]
		f.kind, f.Name = kind, string(extra[metaNames].bytes(extra[metaNames].packed()))
		if err := errors.Join(f.readType(&meta), meta.err()); err != nil {
			return nil, err
		}
		if err := d.describe(f); err != nil {
			return nil, err
		}
		if f.hidden = f.Hidden(); !f.hidden {
			described, _ := f.Column()
			visible[i] = len(l.Table.Columns)
			l.Table.Columns = append(l.Table.Columns, described)
		}
	}
	for _, kind := range []int{metaKey, metaKeyWithPrefix} {
		for key := &extra[kind]; len(key.data) > 0; {
			if index, found := visible[key.packed()]; found {
				l.Table.Key = append(l.Table.Key, index)
			}
			if kind == metaKeyWithPrefix {
				key.packed()
			}
		}
	}
	for _, field := range extra {
		if field.bad {
			return nil, ErrMalformed
		}
	}
	return l, nil
}

var plainTypes = map[byte]struct {
	base string
	size int
}{
	gomysql.MYSQL_TYPE_TINY: {"tinyint", 1}, gomysql.MYSQL_TYPE_SHORT: {"smallint", 2}, gomysql.MYSQL_TYPE_INT24: {"mediumint", 3},
	gomysql.MYSQL_TYPE_LONG: {"int", 4}, gomysql.MYSQL_TYPE_LONGLONG: {"bigint", 8},
	gomysql.MYSQL_TYPE_FLOAT: {"float", 0}, gomysql.MYSQL_TYPE_DOUBLE: {"double", 0}, gomysql.MYSQL_TYPE_NEWDECIMAL: {"decimal", 0},
	gomysql.MYSQL_TYPE_YEAR: {"year", 0}, gomysql.MYSQL_TYPE_DATE: {"date", 0}, gomysql.MYSQL_TYPE_TIME2: {"time", 0},
	gomysql.MYSQL_TYPE_DATETIME2: {"datetime", 0}, gomysql.MYSQL_TYPE_TIMESTAMP2: {"timestamp", 0},
	gomysql.MYSQL_TYPE_BIT: {"bit", 0}, gomysql.MYSQL_TYPE_JSON: {"json", 0}, gomysql.MYSQL_TYPE_VECTOR: {"vector", 0},
}

// readType reads the part of a column's type that every TABLE_MAP has. It leaves a string's Length in bytes.
func (f *field) readType(meta *cursor) error {
	plain, known := plainTypes[f.kind]
	f.Base, f.size = plain.base, plain.size
	valid := true
	switch f.kind {
	case gomysql.MYSQL_TYPE_FLOAT, gomysql.MYSQL_TYPE_DOUBLE:
		meta.bytes(1)
	case gomysql.MYSQL_TYPE_NEWDECIMAL:
		f.Length, f.Scale = int(meta.le(1)), int(meta.le(1))
		valid = validDecimal(f.Length, f.Scale)
	case gomysql.MYSQL_TYPE_TIME2, gomysql.MYSQL_TYPE_DATETIME2, gomysql.MYSQL_TYPE_TIMESTAMP2:
		f.Scale = int(meta.le(1))
		valid = f.Scale <= 6
	case gomysql.MYSQL_TYPE_BIT:
		f.Length = int(meta.le(1) + 8*meta.le(1))
	case gomysql.MYSQL_TYPE_BLOB, typeBlobCompressed, gomysql.MYSQL_TYPE_JSON, gomysql.MYSQL_TYPE_GEOMETRY, gomysql.MYSQL_TYPE_VECTOR:
		if f.compressed = f.kind == typeBlobCompressed; f.compressed {
			f.kind = gomysql.MYSQL_TYPE_BLOB
		}
		f.size = int(meta.le(1))
		valid = f.size >= 1 && f.size <= 4
	case gomysql.MYSQL_TYPE_VARCHAR, typeVarcharCompressed:
		f.Length = int(meta.le(2))
		f.size = 1 + min(f.Length>>8, 1)
		if f.compressed = f.kind == typeVarcharCompressed; f.compressed {
			f.kind, f.Length = gomysql.MYSQL_TYPE_VARCHAR, f.Length-1 // less its header
		}
	case gomysql.MYSQL_TYPE_STRING:
		// The real type lends two of its bits to the length.
		actual, length := int(meta.le(1)), int(meta.le(1))
		if actual == int(gomysql.MYSQL_TYPE_ENUM) || actual == int(gomysql.MYSQL_TYPE_SET) {
			f.kind, f.size = byte(actual), length
			valid = length >= 1 && length <= 8
		} else {
			f.Length = length | (actual&0x30^0x30)<<4
			f.size = 1 + min(f.Length>>8, 1)
		}
	default:
		if !known {
			return fmt.Errorf("%w (%s, of binlog type %d)", ErrUnknownType, f.Name, f.kind)
		}
	}
	if !valid {
		return ErrMalformed
	}
	return nil
}

// collations yields one collation per column, from a list or from a default with exceptions.
type collations struct {
	list       *cursor
	usual      int
	exceptions map[int]int
	count      int
}

func newCollations(defaults, list *cursor) *collations {
	c := &collations{list: list, exceptions: map[int]int{}}
	if defaults.data != nil {
		for c.usual = defaults.packed(); len(defaults.data) > 0; {
			index := defaults.packed()
			c.exceptions[index] = defaults.packed()
		}
	}
	return c
}

func (c *collations) next() int {
	c.count++
	if c.usual == 0 {
		return c.list.packed()
	}
	if id, found := c.exceptions[c.count-1]; found {
		return id
	}
	return c.usual
}

// describer hands the optional metadata out. Each of its lists covers only the columns of some types.
type describer struct {
	extra        *[metaCount]cursor
	engine       gateway.Engine
	charsets     func(int) (*column.Charset, error)
	text, labels *collations
	numbers      int
	signlessYear bool
}

// signlessYear matches MySQL before 8.0.22, which leaves YEAR out of the list of signs.
var signlessYear = regexp.MustCompile(`^8\.0\.(1?\d|2[01])\b`)

var geometries = [...]string{"geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon", "geometrycollection"}

func (d *describer) describe(f *field) error {
	switch f.kind {
	case gomysql.MYSQL_TYPE_TINY, gomysql.MYSQL_TYPE_SHORT, gomysql.MYSQL_TYPE_INT24, gomysql.MYSQL_TYPE_LONG, gomysql.MYSQL_TYPE_LONGLONG,
		gomysql.MYSQL_TYPE_FLOAT, gomysql.MYSQL_TYPE_DOUBLE, gomysql.MYSQL_TYPE_NEWDECIMAL, gomysql.MYSQL_TYPE_YEAR:
		if f.kind == gomysql.MYSQL_TYPE_YEAR && d.signlessYear {
			break
		}
		signs := d.extra[metaSignedness].data
		if d.numbers/8 >= len(signs) {
			return ErrMalformed
		}
		f.Unsigned = signs[d.numbers/8]&(0x80>>(d.numbers%8)) != 0
		d.numbers++
	case gomysql.MYSQL_TYPE_GEOMETRY:
		f.Base = geometries[d.extra[metaGeometryTypes].packed()%len(geometries)]
		if d.engine == gateway.MariaDB {
			d.text.next()
		}
	case gomysql.MYSQL_TYPE_VECTOR:
		d.text.next()
	case gomysql.MYSQL_TYPE_STRING, gomysql.MYSQL_TYPE_VARCHAR, gomysql.MYSQL_TYPE_BLOB:
		charset, err := d.charsets(d.text.next())
		if err != nil {
			return err
		}
		short, long := "binary", "blob"
		if !charset.Binary() {
			short, long, f.charset, f.Length = "char", "text", charset, f.Length/charset.MaxLen
		}
		switch f.kind {
		case gomysql.MYSQL_TYPE_STRING:
			f.Base = short
		case gomysql.MYSQL_TYPE_VARCHAR:
			f.Base = "var" + short
		default:
			f.Base = [...]string{"tiny", "", "medium", "long"}[f.size-1] + long
		}
	case gomysql.MYSQL_TYPE_ENUM, gomysql.MYSQL_TYPE_SET:
		charset, err := d.charsets(d.labels.next())
		if err != nil {
			return err
		}
		list := &d.extra[metaEnumLabels]
		if f.Base = "enum"; f.kind == gomysql.MYSQL_TYPE_SET {
			f.Base, list = "set", &d.extra[metaSetLabels]
		}
		for n := list.packed(); n > 0 && !list.bad; n-- {
			f.Labels = append(f.Labels, string(charset.Append(nil, list.bytes(list.packed()))))
		}
	}
	return nil
}
