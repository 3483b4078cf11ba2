package conformance

import (
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/mysqlshape"
)

// sample is a value, and what each format makes of it. json is exact text. The others are as show
// prints them, with "" for the data itself as a string, and "=" for the same as the field before.
type sample struct{ data, json, canal, open, avro string }

type columnCase struct {
	engine gateway.Engine
	column gateway.Column
	// types is mysqlType, sqlType and the Open Protocol's code.
	types   string
	samples []sample
}

func pg(base string, kind gateway.Kind, length, scale int, types string, samples ...sample) columnCase {
	return columnCase{gateway.Postgres, gateway.Column{Type: base, Base: base, Kind: kind, Length: length, Scale: scale}, types, samples}
}

func my(declared string, kind gateway.Kind, length, scale int, types string, samples ...sample) columnCase {
	base := strings.FieldsFunc(declared, func(r rune) bool { return r == '(' || r == ' ' })[0]
	column := gateway.Column{Type: declared, Base: base, Kind: kind, Length: length, Scale: scale}
	if kind == gateway.KindEnum || kind == gateway.KindSet {
		column.Labels = []string{"a", "b", "c"}
	}
	return columnCase{gateway.MySQL, column, declared + " " + types, samples}
}

func array(base string, kind gateway.Kind, delimiter byte, samples ...sample) columnCase {
	c := pg("_"+base, gateway.KindArray, 0, 0, "json 12 245", samples...)
	c.column.Element, c.column.Delimiter = &gateway.Column{Base: base, Kind: kind}, delimiter
	return c
}

// number is a sample that is a number wherever the format has numbers, and text one that only json respells.
func number(n string) sample        { return sample{n, n, "", n, n} }
func text(data, json string) sample { return sample{data: data, json: json} }
func same(data string) sample       { return text(data, `"`+data+`"`) }

func raw(data, json string) sample {
	return sample{data, json, "0x" + hex.EncodeToString([]byte(data)), "=", "="}
}

func wkb(kind uint32, counts []uint32, coordinates ...float64) []byte {
	data := binary.LittleEndian.AppendUint32([]byte{1}, kind)
	for _, n := range counts {
		data = binary.LittleEndian.AppendUint32(data, n)
	}
	for _, f := range coordinates {
		data = binary.LittleEndian.AppendUint64(data, math.Float64bits(f))
	}
	return data
}

func shape(data string, wkb []byte, extensions string) sample {
	return text(data, `{"wkb":"`+base64.StdEncoding.EncodeToString(wkb)+`","srid":null,"extensions":{`+extensions+`}}`)
}

const longtext = "longtext 2005 15"

var columnCases = []columnCase{
	pg("text", gateway.KindText, 0, 0, longtext, same(""), same("héllo 😀"), same("NULL"),
		text("a\"b\\c\n\t\x00\x1f", `"a\"b\\c\n\t\u0000\u001f"`), text("\ufffe\uffff\u2028", `"\ufffe\uffff\u2028"`),
		sample{"a\xffb", `"a\ufffdb"`, "\"a\ufffdb\"", "=", "="}),
	pg("bpchar", gateway.KindText, 3, 0, "char(3) 1 254", same("a  ")),
	pg("varchar", gateway.KindText, 9, 0, "varchar(9) 12 15", same("abc")),
	pg("bool", gateway.KindBool, 0, 0, "tinyint(1) -6 1", sample{"t", "true", `"1"`, "1", "true"}, sample{"f", "false", `"0"`, "0", "false"}, same("maybe")),
	pg("int2", gateway.KindInt, 0, 0, "smallint 5 2", number("-32768")),
	pg("int4", gateway.KindInt, 0, 0, "int 4 3", number("0"), number("2147483647"), same("12x"), same("")),
	pg("int8", gateway.KindInt, 0, 0, "bigint -5 8", number("-9223372036854775808"), number("9223372036854775807")),
	pg("oid", gateway.KindUint, 0, 0, "bigint -5 8", number("4294967295")),
	pg("float4", gateway.KindFloat32, 0, 0, "float 7 4", number("123.102"), number("3.4028235e+38"), same("NaN")),
	pg("float8", gateway.KindFloat64, 0, 0, "double 8 5", number("-0"), number("5e-324"), same("Infinity"), same("-Infinity")),
	pg("numeric", gateway.KindDecimal, 10, 2, "decimal(10,2) 3 246", same("12.50"), same("-0.01"), text("NaN", `"NAN"`)),
	pg("numeric", gateway.KindDecimal, 0, 0, "decimal 3 246", text("Infinity", `"POSITIVE_INFINITY"`), text("-Infinity", `"NEGATIVE_INFINITY"`)),
	pg("money", gateway.KindMoney, 0, 0, "decimal(19,2) 3 246", sample{"-$1,234.56", `"-1234.56"`, "=", "=", "="}, same("12 kr")),
	pg("bytea", gateway.KindHexBytes, 0, 0, "longblob 2004 251", sample{`\x0aff`, `"Cv8="`, "0x0aff", "=", "="}, sample{`\x`, `""`, "0x", "=", "="}, raw("odd", `"odd"`)),
	pg("bit", gateway.KindBitString, 1, 0, longtext, text("1", "true"), text("0", "false")),
	pg("varbit", gateway.KindBitString, 0, 0, longtext, text("100000010", `"AgE="`), text("000000000", `""`), same("12")),
	pg("date", gateway.KindDate, 0, 0, "date 91 10", text("2020-07-17", `"2020-07-17Z"`), text("5874897-12-31", `"+5874897-12-31Z"`),
		text("0001-02-29 BC", `"0000-02-29Z"`), text("0002-01-01 BC", `"-0001-01-01Z"`), text("4713-01-01 BC", `"-4712-01-01Z"`), same("infinity"), same("-infinity")),
	pg("time", gateway.KindTime, 0, 6, "time(6) 92 11", text("18:00:22.12", `"18:00:22.12Z"`), text("24:00:00", `"24:00:00Z"`)),
	pg("timetz", gateway.KindTimeTZ, 0, 6, longtext, text("18:00:22.12+05:30", `"12:30:22.12Z"`), text("23:00:00-02", `"01:00:00Z"`),
		text("00:00:00+15:59:59", `"08:00:01Z"`), text("24:00:00+00", `"24:00:00Z"`)),
	pg("timestamp", gateway.KindTimestamp, 0, 6, "datetime(6) 93 12", text("2020-07-17 18:00:22.12", `"2020-07-17T18:00:22.12Z"`),
		text("294276-12-31 23:59:59.999999", `"+294276-12-31T23:59:59.999999Z"`), text("0044-03-15 12:00:00 BC", `"-0043-03-15T12:00:00Z"`), same("-infinity")),
	pg("timestamptz", gateway.KindTimestampTZ, 0, 6, "timestamp(6) 93 7", same("infinity"), text("0001-01-01 00:00:00.5+00 BC", `"0000-01-01T00:00:00.500000Z"`),
		sample{"2020-07-17 10:00:22+00", `"2020-07-17T10:00:22.000000Z"`, `"2020-07-17 10:00:22"`, "=", "="}),
	pg("interval", gateway.KindInterval, 0, 6, longtext, text("1 year 2 mons 3 days 04:05:06.78", `"P1Y2M3DT4H5M6.78S"`), text("-1 days", `"P0Y0M-1DT0H0M0S"`),
		text("00:00:00", `"P0Y0M0DT0H0M0S"`), text("-00:00:00.5", `"P0Y0M0DT0H0M-0.5S"`), text("-1 years -2 mons +3 days -04:05:06", `"P-1Y-2M3DT-4H-5M-6S"`),
		text("2562047788:00:54.775807", `"P0Y0M0DT2562047788H0M54.775807S"`), same("infinity")),
	pg("jsonb", gateway.KindJSON, 0, 0, "json 12 245", text(`{"a": [1]}`, `"{\"a\": [1]}"`)),
	pg("hstore", gateway.KindHstore, 0, 0, "json 12 245", sample{`"a"=>"1", "q\""=>NULL`, `"{\"a\":\"1\",\"q\\\"\":null}"`, "=", "=", "="}, sample{"", `"{}"`, "=", "=", "="}),
	pg("geometry", gateway.KindHexEWKB, 0, 0, longtext, same("xyz"),
		text("0101000020E6100000000000000000F03F000000000000F03F", `{"wkb":"AQEAACDmEAAAAAAAAAAA8D8AAAAAAADwPw==","srid":4326}`)),
	pg("point", gateway.KindShape, 0, 0, longtext, text("(1,1)", `{"x":1,"y":1,"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAPA/","srid":null}`), same("(1)")),
	pg("box", gateway.KindShape, 0, 0, longtext, shape("(3,4),(1,2)", wkb(3, []uint32{1, 5}, 3, 4, 3, 2, 1, 2, 1, 4, 3, 4), `"type":"box"`)),
	pg("lseg", gateway.KindShape, 0, 0, longtext, shape("[(0,0),(0,1)]", wkb(2, []uint32{2}, 0, 0, 0, 1), `"type":"lseg"`)),
	pg("path", gateway.KindShape, 0, 0, longtext, shape("((0,0),(0,1))", wkb(2, []uint32{2}, 0, 0, 0, 1), `"type":"path","closed":"true"`)),
	pg("polygon", gateway.KindShape, 0, 0, longtext, shape("((0,0),(0,1),(1,1))", wkb(3, []uint32{1, 4}, 0, 0, 0, 1, 1, 1, 0, 0), `"type":"polygon"`)),
	pg("vector", gateway.KindVector, 0, 0, longtext, text("[1,2.5,-3e-07]", "[1,2.5,-3e-07]"), same("[1,]")),
	array("int4", gateway.KindInt, ',', sample{"{1,NULL,3}", "[1,null,3]", `"[1,null,3]"`, "=", "[1,null,3]"}, sample{"{}", "[]", `"[]"`, "=", "[]"},
		sample{"[0:1][2:3]={{1,2},{3,4}}", "[[1,2],[3,4]]", `"[[1,2],[3,4]]"`, "=", "="}, same("{1,2"), same("{1,,2}")),
	array("text", gateway.KindText, ',', sample{`{a,"NULL","","x,\"}"}`, `["a","NULL","","x,\"}"]`, `"[\"a\",\"NULL\",\"\",\"x,\\\"}\"]"`, "=", `["a","NULL","","x,\"}"]`}),
	array("bytea", gateway.KindHexBytes, ',', sample{`{"\\x0aff"}`, `["Cv8="]`, `"[\"Cv8=\"]"`, "=", `["Cv8="]`}),
	array("other", gateway.KindText, ';', sample{"{1,2;3}", `["1,2","3"]`, `"[\"1,2\",\"3\"]"`, "=", `["1,2","3"]`}),

	my("tinyint(1)", gateway.KindInt, 0, 0, "-6 1", number("1")),
	my("tinyint unsigned", gateway.KindUint, 0, 0, "5 1", number("255")),
	my("mediumint unsigned", gateway.KindUint, 0, 0, "4 9", number("16777215")),
	my("int unsigned", gateway.KindUint, 0, 0, "-5 3", number("4294967295"), sample{"007", "7", "", "7", "7"}),
	my("bigint unsigned", gateway.KindUint, 0, 0, "3 8", sample{"18446744073709551615", "18446744073709551615", "", "18446744073709551615", ""}),
	my("decimal(7,4)", gateway.KindDecimal, 7, 4, "3 246", same("123.4500")),
	my("year", gateway.KindYear, 0, 0, "12 13", number("2155"), sample{"0", "0", `"0000"`, "0", "0"}),
	my("text", gateway.KindText, 0, 0, "2005 252", same("héllo")),
	my("varbinary(9)", gateway.KindBytes, 9, 0, "2004 15", raw("\x00\"\\\xff\xc3\xa9", `"ACJc/8Op"`), raw("", `""`)),
	my("blob", gateway.KindBytes, 0, 0, "2004 252", raw("\x10", `"EA=="`)),
	my("bit(1)", gateway.KindBits, 1, 0, "-7 16", sample{"\x01", "true", `"1"`, "1", "0x01"}),
	my("bit(9)", gateway.KindBits, 9, 0, "-7 16", sample{"\x01\x02", `"AgE="`, `"258"`, "258", "0x0102"}, sample{"\x00\x00", `"AAA="`, `"0"`, "0", "0x0000"}),
	my("enum('a','b','c')", gateway.KindEnum, 0, 0, "4 247", sample{"b", `"b"`, `"2"`, "2", ""}, sample{"", `""`, `"0"`, "0", ""}, same("z")),
	my("set('a','b','c')", gateway.KindSet, 0, 0, "-7 248", sample{"a,c", `"a,c"`, `"5"`, "5", ""}, sample{"", `""`, `"0"`, "0", ""}),
	my("date", gateway.KindDate, 0, 0, "91 10", same("0000-00-00"), same("2020-00-10"), same("2021-02-29")),
	my("time(3)", gateway.KindTime, 0, 3, "92 11", text("-838:59:59.000", `"-838:59:59Z"`), text("-00:00:00.500", `"-00:00:00.5Z"`)),
	my("datetime(3)", gateway.KindTimestamp, 0, 3, "93 12", text("2020-07-17 18:00:20.120", `"2020-07-17T18:00:20.12Z"`), same("0000-00-00 00:00:00.000")),
	my("timestamp", gateway.KindTimestampTZ, 0, 0, "93 7", text("2020-07-17 18:00:22", `"2020-07-17T18:00:22Z"`)),
	my("timestamp(3)", gateway.KindTimestampTZ, 0, 3, "93 7", text("2020-07-17 18:00:22.100", `"2020-07-17T18:00:22.100Z"`)),
	my("point", gateway.KindGeometry, 0, 0, "2004 251",
		raw("\x00\x00\x00\x00"+string(wkb(1, nil, 1, 1)), `{"x":1,"y":1,"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAPA/","srid":null}`)),
	my("geometry", gateway.KindGeometry, 0, 0, "2004 251",
		raw("\xe6\x10\x00\x00"+string(wkb(1, nil, 1, 1)), `{"wkb":"AQEAAAAAAAAAAADwPwAAAAAAAPA/","srid":4326}`)),
}

// show prints a decoded value: bytes in hex, and the rest as JSON.
func show(v any) string {
	if data, ok := v.([]byte); ok {
		return "0x" + hex.EncodeToString(data)
	}
	return string(must(json.Marshal(v)))
}

// want returns what show must print for a sample in a format, or leftOut.
func (c columnCase) want(s sample, name gateway.Format) string {
	if !slices.Contains(dropIns, name) {
		return s.want(name)
	}
	spelled, listed := c.spelling(s, name)
	switch {
	case name == gateway.DMS && s.data == "":
		return leftOut
	case !listed:
		return s.want(gateway.JSON)
	case name == gateway.Debezium && spelled == "null": // the text comes from sluice.omitted
		return show(s.data)
	}
	return sample{json: spelled}.want(gateway.JSON)
}

func (s sample) want(name gateway.Format) string {
	spellings := []string{s.json, s.canal, s.open, s.avro}
	i := map[gateway.Format]int{gateway.Canal: 1, gateway.CanalJSON: 1, gateway.OpenProtocol: 2, gateway.Avro: 3}[name]
	for spellings[i] == "=" {
		i--
	}
	if spellings[i] == "" {
		return show(s.data)
	}
	if strings.HasPrefix(spellings[i], "0x") {
		return spellings[i]
	}
	var v any
	reader := json.NewDecoder(strings.NewReader(spellings[i]))
	reader.UseNumber()
	return show(must(&v, reader.Decode(&v)))
}

func (c columnCase) insert(v gateway.Value) *gateway.Change {
	c.column.Name = "c"
	table := &gateway.Table{TableName: orders.TableName, Engine: c.engine, Columns: []gateway.Column{c.column}}
	return &gateway.Change{Op: gateway.OpCreate, Table: table, After: gateway.Row{v}}
}

func TestValues(t *testing.T) {
	eachFormat(t, func(t *testing.T, name gateway.Format, p pair) {
		for _, c := range columnCases {
			check := func(v gateway.Value, want string) []byte {
				message := p.message(t, c.insert(v), format.Route{})
				if got, ok := p.decodeOne(t, message).After["c"]; ok == (want == leftOut) || ok && show(got) != want {
					t.Errorf("%s %q: got %s, want %s", c.column.Type, v.Data, show(got), want)
				}
				return message
			}
			check(gateway.Value{Presence: gateway.Null}, null(name))
			check(gateway.Value{Presence: gateway.Unavailable}, show(format.Unavailable))
			for _, s := range c.samples {
				message := check(gateway.Value{Data: []byte(s.data)}, c.want(s, name))
				if spelled, ok := c.spelling(s, name); ok && spelled != leftOut && !strings.Contains(string(message), `{"c":`+spelled+`},`) {
					t.Errorf("%s %q: want exactly %s in %s", c.column.Type, s.data, spelled, message)
				}
				if name == gateway.JSON && !strings.Contains(string(message), `"after":{"c":`+s.json+`},`) {
					t.Errorf("%s %q: want exactly %s in %s", c.column.Type, s.data, s.json, message)
				}
			}
		}
	})
}

func TestTypes(t *testing.T) {
	covered := map[gateway.Kind]bool{}
	for _, c := range columnCases {
		covered[c.column.Kind] = true
		shaped := mysqlshape.TypeOf(c.engine, &c.column)
		if got := fmt.Sprint(shaped.Name, " ", shaped.SQLType([]byte(c.samples[0].data)), shaped.Code); got != c.types {
			t.Errorf("%s: got %s, want %s", c.column.Type, got, c.types)
		}
	}
	for kind := range gateway.KindArray + 1 {
		if !covered[kind] {
			t.Errorf("no case has kind %d", kind)
		}
	}
	masked := gateway.Column{Type: "int", Base: "int", Kind: gateway.KindText}
	if got := mysqlshape.TypeOf(gateway.MySQL, &masked).Name; got != "longtext" {
		t.Errorf("a column of numbers that holds masked text is sent as %s", got)
	}
}

func TestJSONPlaceholders(t *testing.T) {
	p := newPair(t, gateway.JSON)
	for want, c := range map[string]columnCase{
		`"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ=="`:                            pg("bytea", gateway.KindHexBytes, 0, 0, ""),
		`"{\"__debezium_unavailable_value\":\"__debezium_unavailable_value\"}"`: pg("hstore", gateway.KindHstore, 0, 0, ""),
		`["__debezium_unavailable_value"]`:                                      array("text", gateway.KindText, ','),
		`["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]`:                              array("uuid", gateway.KindText, ','),
		`[95,95,100,101,98,101,122,`:                                            array("int8", gateway.KindInt, ','),
	} {
		if got := p.message(t, c.insert(gateway.Value{Presence: gateway.Unavailable}), format.Route{}); !strings.Contains(string(got), `"c":`+want) {
			t.Errorf("want %s in %s", want, got)
		}
	}
}
