package sqltext

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/mysql/column"
)

// Column is what is known of a column at some place in the log.
type Column struct {
	// Column has no Base if the type is unknown.
	gateway.Column
	Key bool
	// Detailed says that the fields below are known. A row's description has none of them.
	Detailed               bool
	NotNull, AutoIncrement bool
	// Charset is "" for the table's default.
	Charset string
}

// Columns has a table's columns by their names in lower case. One without a name stands for any that are not known.
type Columns map[string]Column

// ColumnsOf returns what a shape tells, or nil.
func ColumnsOf(table *gateway.Table) Columns {
	if table == nil {
		return nil
	}
	columns := Columns{}
	for i, c := range table.Columns {
		columns.put(Column{Column: c, Key: slices.Contains(table.Key, i)})
	}
	return columns
}

func (cs Columns) put(c Column) { cs[strings.ToLower(c.Name)] = c }

func (cs Columns) get(name string) (Column, bool) {
	c, found := cs[strings.ToLower(name)]
	return c, found
}

// certain reports whether the table surely exists. A shape alone may come from a catalog that is ahead of the log.
func (cs Columns) certain() bool {
	for _, c := range cs {
		if c.Detailed {
			return true
		}
	}
	return false
}

// Fit reports whether the table has just these columns, with these types.
func (cs Columns) Fit(table *gateway.Table) bool {
	return len(cs) == len(table.Columns) && !slices.ContainsFunc(table.Columns, func(c gateway.Column) bool {
		known, _ := cs.get(c.Name)
		return known.Type != c.Type
	})
}

// definition is a column as a statement declares it.
type definition struct {
	Column
	hasDefault, generated bool
	// rounds marks FLOAT(m,d) and DOUBLE(m,d).
	rounds bool
}

// isColumn tells a column's definition from that of an index, a constraint or a period.
func isColumn(ts tokens) bool {
	switch first, second := ts.at(0), ts.at(1); {
	case first.is("CONSTRAINT", "PRIMARY", "UNIQUE", "KEY", "INDEX", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK", "PARTITION", "SELECT"),
		first.is("PERIOD") && second.is("FOR", "IF"), first.is("SYSTEM") && second.is("VERSIONING"):
		return false
	case first.is("VECTOR"):
		return readDefinition(ts, Session{Engine: gateway.MariaDB}).Base != ""
	}
	return len(ts) > 1
}

// readDefinition reads a column's name, type and attributes.
func readDefinition(ts tokens, session Session) definition {
	name, next := ts.columnName(0)
	ts = ts.from(next)
	d := definition{Column: Column{Detailed: true}}
	kind := d.readType(ts, session)
	nullable := false
	for ts = ts.outside(); len(ts) > 0; ts = ts[1:] {
		switch t, next := ts[0], ts.at(1); {
		case t.is("AFTER", "REFERENCES", "COLUMN_FORMAT", "STORAGE", "CONSTRAINT", "."), t.is("UNIQUE") && next.is("KEY"),
			t.is("SET") && next.is("NULL", "DEFAULT"), t.is("DEFAULT") && next.is("NULL"):
			ts = ts[min(1, len(ts)-1):] // the next word is no attribute
		case t.is("UNSIGNED", "ZEROFILL"):
			kind.Unsigned = true
		case t.is("NOT") && next.is("NULL"):
			d.NotNull = true
		case t.is("NULL"):
			nullable = true
		case t.is("DEFAULT"):
			d.hasDefault = true
		case t.is("KEY"):
			d.Key, d.NotNull = true, true
		case t.is("AUTO_INCREMENT", "SERIAL"):
			d.AutoIncrement, d.NotNull = true, true
		case t.is("AS"):
			d.generated = true
		default:
			d.Charset = cmp.Or(d.Charset, readCharset(ts))
		}
	}
	d.NotNull = d.NotNull || kind.Base == "timestamp" && session.ImplicitTimestamps && !nullable
	if d.Charset == "binary" {
		kind.Base = strings.NewReplacer("char", "binary", "text", "blob").Replace(kind.Base)
	}
	if c, known := kind.Column(); known {
		d.Column.Column = c
	}
	d.Name = name
	return d
}

// readCharset returns the character set that the first tokens name, or "".
func readCharset(ts tokens) (name string) {
	switch t := ts.at(0); {
	case t.is("CHARACTER", "CHAR") && ts.at(1).is("SET"):
		name = ts.at(2).text
	case t.is("CHARSET"):
		name = ts.at(1).text
	case t.is("COLLATE"):
		if name, _, _ = strings.Cut(ts.at(1).text, "_"); strings.EqualFold(name, "uca1400") {
			return "" // MariaDB's collations for several character sets
		}
	case t.is("ASCII"):
		name = "latin1"
	case t.is("UNICODE"):
		name = "ucs2"
	case t.is("BYTE"):
		name = "binary"
	case t.is("NATIONAL", "NCHAR", "NVARCHAR"):
		name = "utf8"
	}
	if name = strings.ToLower(name); name == "utf8" {
		return "utf8mb3"
	}
	return name
}

var synonyms = map[string]string{
	"bool": "tinyint", "boolean": "tinyint", "int1": "tinyint", "int2": "smallint", "int3": "mediumint", "middleint": "mediumint",
	"integer": "int", "int4": "int", "int8": "bigint", "serial": "bigint",
	"dec": "decimal", "numeric": "decimal", "fixed": "decimal", "float4": "float", "float8": "double", "real": "double",
	"character": "char", "nchar": "char", "nvarchar": "varchar", "varcharacter": "varchar", "long": "mediumtext",
	"geomcollection": "geometrycollection",
}

// readType spells the type that ts starts with as the log would.
func (d *definition) readType(ts tokens, session Session) (kind column.Definition) {
	ts = ts.from(ts.skip(0, "NATIONAL"))
	first := ts.at(0)
	kind.Base = strings.ToLower(first.text)
	kind.Base, kind.Unsigned = cmp.Or(synonyms[kind.Base], kind.Base), first.is("SERIAL")
	arguments := ts.list(ts.skip(1, "VARYING", "VARCHAR", "PRECISION"))
	number := func(i, otherwise int) int {
		if i >= len(arguments) {
			return otherwise
		}
		n, _ := strconv.Atoi(arguments[i].at(0).text)
		return n
	}
	kind.Length = number(0, 1)
	switch kind.Base {
	case "char":
		if ts.at(1).is("VARYING", "VARCHAR") {
			kind.Base = "varchar"
		}
	case "mediumtext":
		if ts.at(1).is("VARBINARY") {
			kind.Base = "mediumblob"
		}
	case "text", "blob":
		if len(arguments) > 0 && kind.Length > 0 {
			kind.Base = "" // it depends on the character set
		}
	case "decimal":
		kind.Length, kind.Scale = cmp.Or(number(0, 0), 10), number(1, 0)
	case "time", "datetime", "timestamp":
		kind.Scale = number(0, 0)
	case "float", "double":
		d.rounds = len(arguments) == 2
		if first.is("REAL") && session.SQLMode&modeRealAsFloat != 0 {
			kind.Base = "float"
		} else if len(arguments) == 1 && kind.Length > 24 {
			kind.Base = "double"
		}
	case "enum", "set":
		for _, label := range arguments {
			kind.Labels = append(kind.Labels, strings.TrimRight(label.at(0).text, " "))
		}
	case "json":
		if session.Engine == gateway.MariaDB {
			kind.Base = "longtext"
		}
	case "uuid", "inet6":
		kind.Base, kind.Length = "binary", 16
	case "inet4":
		kind.Base, kind.Length = "binary", 4
	}
	return kind
}
