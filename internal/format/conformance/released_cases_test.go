package conformance

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

// This file holds the inputs of testdata/released. It shares none with the other tests, which may change theirs.

// releasedType is a column type and some of its values, both legal and not.
type releasedType struct {
	column gateway.Column
	values []string
}

func typed(declared, base string, kind gateway.Kind, length, scale int, values ...string) releasedType {
	return releasedType{gateway.Column{Type: declared, Base: base, Kind: kind, Length: length, Scale: scale}, values}
}

func plain(base string, kind gateway.Kind, values ...string) releasedType {
	return typed(base, base, kind, 0, 0, values...)
}

func arrayOf(base string, kind gateway.Kind, delimiter byte, values ...string) releasedType {
	t := typed(base+"[]", "_"+base, gateway.KindArray, 0, 0, values...)
	t.column.Element, t.column.Delimiter = &gateway.Column{Type: base, Base: base, Kind: kind}, delimiter
	return t
}

func labelled(base string, kind gateway.Kind, values ...string) releasedType {
	t := typed(base+"('a','b','it''s')", base, kind, 0, 0, values...)
	t.column.Labels = []string{"a", "b", "it's"}
	return t
}

const releasedPoint = "\x01\x01\x00\x00\x00" + "\x00\x00\x00\x00\x00\x00\xf0\x3f" + "\x00\x00\x00\x00\x00\x00\x00\x40"

var releasedPostgresTypes = []releasedType{
	plain("text", gateway.KindText, "", "héllo 😀", "NULL", "a\"b\\c\n\r\t\b\f\x00\x1f\x7f</>&", "\ufffe\uffff\u2028\u2029", "a\xffb", strings.Repeat("long ", 30)),
	typed("character(3)", "bpchar", gateway.KindText, 3, 0, "a  "),
	typed("character varying(9)", "varchar", gateway.KindText, 9, 0, "abc"),
	plain("uuid", gateway.KindText, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
	typed("boolean", "bool", gateway.KindBool, 0, 0, "t", "f", "maybe"),
	typed("smallint", "int2", gateway.KindInt, 0, 0, "-32768"),
	typed("integer", "int4", gateway.KindInt, 0, 0, "0", "-1", "2147483647", "2147483648", "12x", ""),
	typed("bigint", "int8", gateway.KindInt, 0, 0, "-9223372036854775808", "9223372036854775807"),
	plain("oid", gateway.KindUint, "4294967295"),
	typed("real", "float4", gateway.KindFloat32, 0, 0, "123.102", "3.4028235e+38", "1e-45", "NaN", "-Infinity"),
	typed("double precision", "float8", gateway.KindFloat64, 0, 0, "0.1", "-0", "5e-324", "1e+21", "NaN", "Infinity", "-Infinity", "x"),
	typed("numeric(10,2)", "numeric", gateway.KindDecimal, 10, 2, "12.50", "-0.01", "NaN"),
	typed("numeric(3,-2)", "numeric", gateway.KindDecimal, 3, -2, "12300"),
	plain("numeric", gateway.KindDecimal, "123456789012345678901234567890.5", "Infinity", "-Infinity"),
	plain("money", gateway.KindMoney, "-$1,234.56", "$0.00", "12 kr"),
	plain("bytea", gateway.KindHexBytes, `\x0aff`, `\x`, "odd"),
	typed("bit(1)", "bit", gateway.KindBitString, 1, 0, "1", "0"),
	typed("bit varying", "varbit", gateway.KindBitString, 0, 0, "100000010", "000000000", "", "12"),
	plain("date", gateway.KindDate, "2020-07-17", "5874897-12-31", "0001-02-29 BC", "4713-01-01 BC", "infinity", "-infinity"),
	typed("time without time zone", "time", gateway.KindTime, 0, 6, "18:00:22.12", "00:00:00", "24:00:00"),
	typed("time with time zone", "timetz", gateway.KindTimeTZ, 0, 6, "18:00:22.12+05:30", "23:00:00-02", "00:00:00+15:59:59", "24:00:00+00"),
	typed("timestamp without time zone", "timestamp", gateway.KindTimestamp, 0, 6,
		"2020-07-17 18:00:22.12", "294276-12-31 23:59:59.999999", "0044-03-15 12:00:00 BC", "-infinity"),
	typed("timestamp with time zone", "timestamptz", gateway.KindTimestampTZ, 0, 6, "2020-07-17 10:00:22+00", "0001-01-01 00:00:00.5+00 BC", "infinity"),
	typed("timestamp(0) with time zone", "timestamptz", gateway.KindTimestampTZ, 0, 0, "2020-07-17 10:00:22+00"),
	typed("interval", "interval", gateway.KindInterval, 0, 6,
		"1 year 2 mons 3 days 04:05:06.78", "-1 days", "00:00:00", "-00:00:00.5", "-1 years -2 mons +3 days -04:05:06", "infinity"),
	plain("jsonb", gateway.KindJSON, `{"a": [1, "é"]}`, "null"),
	plain("hstore", gateway.KindHstore, `"a"=>"1", "q\""=>NULL`, "", "broken"),
	plain("geometry", gateway.KindHexEWKB, "0101000020E6100000000000000000F03F000000000000F03F", "0101000000000000000000F03F000000000000F03F", "xyz"),
	plain("point", gateway.KindShape, "(1,2.5)", "(1)"),
	plain("box", gateway.KindShape, "(3,4),(1,2)"),
	plain("lseg", gateway.KindShape, "[(0,0),(0,1)]"),
	plain("path", gateway.KindShape, "((0,0),(0,1))", "[(0,0),(0,1)]"),
	plain("polygon", gateway.KindShape, "((0,0),(0,1),(1,1))"),
	plain("vector", gateway.KindVector, "[1,2.5,-3e-07]", "[1,]"),
	arrayOf("int4", gateway.KindInt, ',', "{1,NULL,3}", "{}", "[0:1][2:3]={{1,2},{3,4}}", "{1,2", "{1,x}"),
	arrayOf("int8", gateway.KindInt, ',', "{9223372036854775807}"),
	arrayOf("text", gateway.KindText, ',', `{a,"NULL","","x,\"}"}`),
	arrayOf("uuid", gateway.KindText, ',', "{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}"),
	arrayOf("bool", gateway.KindBool, ',', "{t,f,NULL}"),
	arrayOf("float4", gateway.KindFloat32, ',', "{1.5,NaN}"),
	arrayOf("float8", gateway.KindFloat64, ',', "{1.5,-Infinity}"),
	arrayOf("numeric", gateway.KindDecimal, ',', "{1.50,NaN}"),
	arrayOf("bytea", gateway.KindHexBytes, ',', `{"\\x0aff"}`),
	arrayOf("timestamptz", gateway.KindTimestampTZ, ',', `{"2020-07-17 10:00:22+00"}`),
	arrayOf("box", gateway.KindShape, ';', "{(3,4),(1,2);(1,1),(0,0)}"),
}

var releasedMySQLTypes = []releasedType{
	typed("tinyint(1)", "tinyint", gateway.KindInt, 0, 0, "1", "-128"),
	plain("smallint", gateway.KindInt, "-32768"),
	plain("mediumint", gateway.KindInt, "-8388608"),
	plain("int", gateway.KindInt, "-2147483648"),
	plain("bigint", gateway.KindInt, "-9223372036854775808"),
	typed("tinyint unsigned", "tinyint", gateway.KindUint, 0, 0, "127", "255"),
	typed("smallint unsigned", "smallint", gateway.KindUint, 0, 0, "32767", "65535"),
	typed("mediumint unsigned", "mediumint", gateway.KindUint, 0, 0, "16777215"),
	typed("int unsigned", "int", gateway.KindUint, 0, 0, "007", "4294967295"),
	typed("bigint unsigned", "bigint", gateway.KindUint, 0, 0, "1", "18446744073709551615"),
	plain("float", gateway.KindFloat32, "123.102", "-1e-07"),
	plain("double", gateway.KindFloat64, "0.1", "1.7976931348623157e+308"),
	typed("decimal(7,4)", "decimal", gateway.KindDecimal, 7, 4, "123.4500", "-0.0001"),
	plain("year", gateway.KindYear, "2155", "0"),
	typed("char(3)", "char", gateway.KindText, 3, 0, "a"),
	typed("varchar(9)", "varchar", gateway.KindText, 9, 0, "héllo 😀", ""),
	plain("tinytext", gateway.KindText, "héllo"),
	plain("text", gateway.KindText, "héllo", "a\xffb"),
	plain("mediumtext", gateway.KindText, "héllo"),
	plain("longtext", gateway.KindText, "héllo"),
	typed("int(11)", "int", gateway.KindText, 0, 0, "masked"),
	typed("binary(2)", "binary", gateway.KindBytes, 2, 0, "a\x00"),
	typed("varbinary(9)", "varbinary", gateway.KindBytes, 9, 0, "\x00\"\\\xff\xc3\xa9\n", ""),
	plain("tinyblob", gateway.KindBytes, "\x10"),
	plain("blob", gateway.KindBytes, "\x10\x80"),
	plain("mediumblob", gateway.KindBytes, "\x10"),
	plain("longblob", gateway.KindBytes, "\x10"),
	typed("bit(1)", "bit", gateway.KindBits, 1, 0, "\x01", "\x00"),
	typed("bit(9)", "bit", gateway.KindBits, 9, 0, "\x01\x02", "\x00\x00"),
	typed("bit(64)", "bit", gateway.KindBits, 64, 0, "\xff\xff\xff\xff\xff\xff\xff\xfe"),
	labelled("enum", gateway.KindEnum, "b", "it's", "", "z"),
	labelled("set", gateway.KindSet, "a,it's", "", "z"),
	plain("date", gateway.KindDate, "2020-07-17", "0000-00-00", "2020-00-10", "2021-02-29"),
	typed("time(3)", "time", gateway.KindTime, 0, 3, "-838:59:59.000", "-00:00:00.500", "18:00:22.120"),
	typed("datetime(3)", "datetime", gateway.KindTimestamp, 0, 3, "2020-07-17 18:00:20.120", "0000-00-00 00:00:00.000"),
	plain("timestamp", gateway.KindTimestampTZ, "2020-07-17 18:00:22", "0000-00-00 00:00:00"),
	typed("timestamp(3)", "timestamp", gateway.KindTimestampTZ, 0, 3, "2020-07-17 18:00:22.100"),
	plain("json", gateway.KindJSON, `{"a": [1, "é"]}`),
	plain("point", gateway.KindGeometry, "\x00\x00\x00\x00"+releasedPoint),
	plain("geometry", gateway.KindGeometry, "\xe6\x10\x00\x00"+releasedPoint, "\x01"),
	typed("vector(3)", "vector", gateway.KindVector, 3, 0, "[1,2.5,3]"),
}

var releasedStatements = []string{
	"TRUNCATE t", "CREATE TABLE t (a int)", "DROP TABLE t", "RENAME TABLE t TO u", "CREATE UNIQUE INDEX i ON t (a)", "DROP INDEX i ON t",
	"CREATE DATABASE d", "DROP DATABASE d", "/* drop */ alter table `drop` add column b int", "ALTER TABLE t DROP COLUMN b",
	"ALTER TABLE t ADD PRIMARY KEY (a)", "ALTER TABLE t DROP PRIMARY KEY", "ALTER TABLE t ADD FOREIGN KEY (a) REFERENCES u (a)",
	"ALTER TABLE t DROP FOREIGN KEY f", "ALTER TABLE t ADD INDEX (a)", "ALTER TABLE t DROP INDEX i",
	"ALTER TABLE t ADD PARTITION PARTITIONS 2", "ALTER TABLE t DROP PARTITION p", "ALTER TABLE t TRUNCATE PARTITION p",
	"ALTER TABLE t ALTER a SET DEFAULT 1", "ALTER TABLE t MODIFY a bigint", "ALTER TABLE t ADD b int", "ALTER TABLE t DROP b",
	"ALTER TABLE t RENAME INDEX i TO j", "ALTER TABLE t RENAME TO u", "ALTER TABLE t AUTO_INCREMENT = 5", "ALTER TABLE t CHARSET utf8mb4",
	"ALTER TABLE t COMMENT 'é\n'", "ALTER TABLE t ENGINE = InnoDB", "OPTIMIZE TABLE t",
}

// releasedCase is a change, or else a control event.
type releasedCase struct {
	name    string
	change  *gateway.Change
	route   format.Route
	control format.Control
}

// releasedStory lists the cases of one engine, in the order in which one codec gets them.
type releasedStory struct {
	engine gateway.Engine
	cases  []releasedCase
}

func (s *releasedStory) table(name string, key []int, columns ...gateway.Column) *gateway.Table {
	schema := "app"
	if s.engine == gateway.Postgres {
		schema = "public"
	}
	return &gateway.Table{TableName: gateway.TableName{Schema: schema, Name: name}, Engine: s.engine, Database: "app", Columns: columns, Key: key}
}

// next returns a new place in the log, and the transaction there. Its commit time sometimes steps back.
func (s *releasedStory) next() (gateway.Position, *gateway.Transaction) {
	n := uint64(len(s.cases))
	transaction := &gateway.Transaction{CommitMicros: 1798156800120999 + int64(n/4*7000) - int64(n%4/3*9000), XID: 700 + n, Offset: 0x16b3748 + n}
	if s.engine == gateway.Postgres {
		transaction.ID = fmt.Sprint(transaction.XID, ":", transaction.Offset)
	} else {
		transaction.ID = fmt.Sprint("3e11fa47-71ca-11e1-9e33-c80aa9429562:", n+1)
		transaction.File, transaction.ServerID = "binlog.000002", 4000000000
	}
	return gateway.Position{Generation: 0x1a2b3c4d5e6, Place: transaction.Offset, Index: n % 3}, transaction
}

func (s *releasedStory) add(name string, change gateway.Change, route format.Route) {
	change.Position, change.Transaction = s.next()
	if change.Op == gateway.OpRead {
		change.Position.Index, change.Transaction = 1<<63+5, nil
	}
	s.cases = append(s.cases, releasedCase{name: string(s.engine) + " " + name, change: &change, route: route})
}

func rowOf(values ...any) gateway.Row {
	r := make(gateway.Row, len(values))
	for i, v := range values {
		if presence, ok := v.(gateway.Presence); ok {
			r[i].Presence = presence
		} else {
			r[i].Data = []byte(v.(string))
		}
	}
	return r
}

// addTypes adds an update for each type, with a column for each value and each presence.
func (s *releasedStory) addTypes(types []releasedType) {
	for n, t := range types {
		var columns []gateway.Column
		var values []any
		for _, v := range t.values {
			values = append(values, v)
		}
		after := rowOf(append(values, gateway.Null, gateway.Unavailable)...)
		before := slices.Repeat(rowOf(gateway.Absent), len(after))
		before[0], before[len(after)-2] = gateway.Value{Presence: gateway.Null}, after[0]
		for i := range after {
			t.column.Name = fmt.Sprint("c", i)
			columns = append(columns, t.column)
		}
		table := s.table(fmt.Sprint("t", n), nil, columns...)
		s.add("type "+t.column.Type, gateway.Change{Op: gateway.OpUpdate, Table: table, Before: before, After: after}, format.Route{Lanes: 1})
	}
}

func (s *releasedStory) addEvents() {
	id := gateway.Column{Name: "id", Type: "bigint", Base: "bigint", Kind: gateway.KindInt}
	if s.engine == gateway.Postgres {
		id.Base = "int8"
	}
	named := func(name string) gateway.Column { return gateway.Column{Name: name, Type: "text", Base: "text"} }
	table := s.table("orders", []int{0}, id, named("note"), named("body"))
	old, now := rowOf("7", "old", "same"), rowOf("7", "new", "same")
	lane := format.Route{Lane: 3, Lanes: 8}
	barrier := format.Route{Lane: 3, Lanes: 8, Barrier: true}

	s.add("read", gateway.Change{Op: gateway.OpRead, Table: table, After: now}, lane)
	s.add("read with an ordinal", gateway.Change{Op: gateway.OpRead, Table: table, After: now, Ordinal: 1234}, lane)
	s.add("create", gateway.Change{Op: gateway.OpCreate, Table: table, After: now}, lane)
	s.add("create on a high lane", gateway.Change{Op: gateway.OpCreate, Table: table, After: now}, format.Route{Lane: 299, Lanes: 300})
	s.add("update", gateway.Change{Op: gateway.OpUpdate, Table: table, Before: old, After: now}, lane)
	s.add("update of nothing", gateway.Change{Op: gateway.OpUpdate, Table: table, Before: now, After: now}, lane)
	s.add("update without an old row", gateway.Change{Op: gateway.OpUpdate, Table: table, After: rowOf("7", gateway.Null, gateway.Unavailable)}, lane)
	s.add("replay", gateway.Change{Op: gateway.OpUpdate, Table: table, After: now, Replay: true}, lane)
	s.add("delete", gateway.Change{Op: gateway.OpDelete, Table: table, Before: old}, lane)
	s.add("delete by key", gateway.Change{Op: gateway.OpDelete, Table: table, Before: rowOf("7", gateway.Absent, gateway.Absent)}, lane)
	s.add("truncate", gateway.Change{Op: gateway.OpTruncate, Table: table}, lane)
	s.add("truncate as a barrier", gateway.Change{Op: gateway.OpTruncate, Table: table}, barrier)
	s.add("truncate with its statement", gateway.Change{Op: gateway.OpTruncate, Table: table, Statement: "truncate orders"}, barrier)

	create := gateway.Change{Op: gateway.OpCreate, Table: table, After: now}
	s.add("first of a transaction", create, format.Route{Lane: 3, Lanes: 8, InTransaction: true, Order: 1})
	s.add("last of a transaction", create, format.Route{Lane: 3, Lanes: 8, InTransaction: true, Order: 200, Count: 300})
	s.add("fragment", create, format.Route{Lane: 3, Lanes: 8, InTransaction: true, Order: 2, Fragment: 4})
	s.add("barrier in a transaction", gateway.Change{Op: gateway.OpTruncate, Table: table}, format.Route{Lane: 3, Lanes: 8, InTransaction: true, Barrier: true})

	s.add("composite key", gateway.Change{Op: gateway.OpCreate, Table: s.table("lines", []int{2, 0}, table.Columns...), After: now}, lane)
	s.add("no key", gateway.Change{Op: gateway.OpDelete, Table: s.table("log", nil, table.Columns...), Before: old}, lane)
	s.add("no columns", gateway.Change{Op: gateway.OpCreate, Table: s.table("empty", nil), After: gateway.Row{}}, lane)
	odd := s.table("9 \"näme\".`名`", []int{1}, named("1st"), named("a b\"<&>\\"), named("名😀"), named("_"))
	odd.Schema = "my-schema"
	s.add("odd names", gateway.Change{Op: gateway.OpCreate, Table: odd, After: rowOf("a", "b", "c", "d")}, lane)
	s.add("odd names truncated", gateway.Change{Op: gateway.OpTruncate, Table: odd}, lane)

	narrow := named("note")
	narrow.Type = "varchar(9)"
	altered := s.table("orders", []int{0, 1}, id, narrow, named("added"))
	moved := s.table("sales", table.Key, table.Columns...)
	moved.Schema = "archive"
	s.add("ddl that creates", gateway.Change{Op: gateway.OpDDL, Table: table}, barrier)
	s.add("ddl that alters", gateway.Change{Op: gateway.OpDDL, Table: altered, Previous: table}, barrier)
	s.add("create after the ddl", gateway.Change{Op: gateway.OpCreate, Table: altered, After: now}, lane)
	s.add("ddl that renames", gateway.Change{Op: gateway.OpDDL, Table: moved, Previous: table}, barrier)
	s.add("ddl that drops", gateway.Change{Op: gateway.OpDDL, Table: s.table("orders", nil)}, barrier)

	for _, control := range []struct {
		name  string
		kind  format.Kind
		count int64
	}{{"begin", format.Begin, 0}, {"end", format.End, 300}, {"resolved", format.Resolved, 0}} {
		c := format.Control{Kind: control.kind, Lane: 3, Lanes: 8, Count: control.count}
		c.Position, c.Transaction = s.next()
		if c.Kind == format.Resolved {
			c.Transaction = nil
		}
		s.cases = append(s.cases, releasedCase{name: string(s.engine) + " " + control.name, control: c})
	}
}

func releasedStories() []*releasedStory {
	postgres, mysql, mariadb := &releasedStory{engine: gateway.Postgres}, &releasedStory{engine: gateway.MySQL}, &releasedStory{engine: gateway.MariaDB}
	postgres.addEvents()
	postgres.addTypes(releasedPostgresTypes)
	mysql.addEvents()
	mysql.addTypes(releasedMySQLTypes)
	table := mysql.table("t", nil, gateway.Column{Name: "a", Type: "int", Base: "int", Kind: gateway.KindInt})
	for _, statement := range releasedStatements {
		mysql.add(fmt.Sprintf("ddl %q", statement), gateway.Change{Op: gateway.OpDDL, Table: table, Statement: statement}, format.Route{Lanes: 1, Barrier: true})
	}
	mariadb.addTypes([]releasedType{plain("uuid", gateway.KindText, "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"), plain("longtext", gateway.KindJSON, "{}")})
	return []*releasedStory{postgres, mysql, mariadb}
}
