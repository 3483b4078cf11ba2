package conformance

import (
	_ "embed"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

var dropIns = []gateway.Format{gateway.Debezium, gateway.Maxwell, gateway.DMS}

//go:embed testdata/spellings.txt
var spellings string

const leftOut = "-"

func null(name gateway.Format) string {
	if name == gateway.DMS {
		return leftOut
	}
	return "null"
}

// spelling returns a sample's exact JSON in a format of dropIns. Plain text is not listed.
func (c columnCase) spelling(s sample, name gateway.Format) (_ string, listed bool) {
	i := slices.Index(dropIns, name)
	if i < 0 || c.column.Kind == gateway.KindText {
		return "", false
	}
	_, rest, _ := strings.Cut(spellings, fmt.Sprintf("\n%s\t%q\t", c.column.Type, s.data))
	line, _, _ := strings.Cut(rest, "\n")
	return strings.Split(line, "\t")[i], true
}

func TestSpellingsThatOptionsChoose(t *testing.T) {
	var (
		decimal, unbounded = pg("numeric", gateway.KindDecimal, 10, 2, ""), pg("numeric", gateway.KindDecimal, 0, 0, "")
		wide, rounded      = pg("numeric", gateway.KindDecimal, 40, 0, ""), pg("numeric", gateway.KindDecimal, 5, -2, "")
		date, time3        = pg("date", gateway.KindDate, 0, 0, ""), pg("time", gateway.KindTime, 0, 3, "")
		stamp, bytea       = pg("timestamp", gateway.KindTimestamp, 0, 6, ""), pg("bytea", gateway.KindHexBytes, 0, 0, "")
		double, document   = pg("float8", gateway.KindFloat64, 0, 0, ""), pg("json", gateway.KindJSON, 0, 0, "")
		geometry           = my("geometry", gateway.KindGeometry, 0, 0, "")
		point, ring        = string(wkb(1, nil, 3, 2.5)), string(wkb(3, []uint32{1, 3}, 0, 0, 0, 1, 0, 0))
	)
	const noSRID = "\x00\x00\x00\x00"
	for _, c := range []struct {
		format, option string
		column         columnCase
		data, want     string
	}{
		{"debezium", "", decimal, "-12.50", `"+x4="`}, {"debezium", "", decimal, "1.28", `"AIA="`}, {"debezium", "", decimal, "-1.28", `"gA=="`},
		{"debezium", "", decimal, "0.00", `"AA=="`}, {"debezium", "", unbounded, "12.50", `{"scale":2,"value":"BOI="}`},
		{"debezium", "", rounded, "12300", `"ew=="`}, {"debezium", "", rounded, "0", `"AA=="`},
		{"debezium", "", wide, "18446744073709551615", `"AP//////////"`}, {"debezium", "", wide, "-18446744073709551616", `"/wAAAAAAAAAA"`},
		{"debezium", "", wide, "-2361183241434822606848", `"gAAAAAAAAAAA"`},
		{"debezium", "", time3, "00:00:01.5", "1500"}, {"debezium", "", stamp, "1969-12-31 23:59:59.999999", "-1"},
		{"debezium", "", array("numeric", gateway.KindDecimal, ','), "{1.5,NULL}", `[{"scale":1,"value":"Dw=="},null]`},
		{"debezium", "", array("date", gateway.KindDate, ','), "{1970-01-02}", `[1]`},
		{"debezium", "decimal_handling_mode=string", decimal, "12.50", `"12.50"`}, {"debezium", "decimal_handling_mode=double", decimal, "12.00", "12.0"},
		{"debezium", "decimal_handling_mode=double", decimal, "NaN", `"NaN"`},
		{"debezium", "time_precision_mode=adaptive_time_microseconds", time3, "00:00:01.5", "1500000"},
		{"debezium", "time_precision_mode=connect", stamp, "1969-12-31 23:59:59.9995", "-1"},
		{"debezium", "time_precision_mode=microseconds", time3, "00:00:01", "1000000"},
		{"debezium", "time_precision_mode=nanoseconds", stamp, "1970-01-01 00:00:01.5", "1500000000"},
		{"debezium", "time_precision_mode=nanoseconds", stamp, "2300-01-01 00:00:00", "null"},
		{"debezium", "time_precision_mode=isostring", date, "2020-07-17", `"2020-07-17Z"`},
		{"debezium", "interval_handling_mode=string", pg("interval", gateway.KindInterval, 0, 6, ""), "1 day", `"P0Y0M1DT0H0M0S"`},
		{"debezium", "binary_handling_mode=hex", bytea, `\x0aff`, `"0aff"`},
		{"debezium", "bigint_unsigned_handling_mode=precise", my("bigint unsigned", gateway.KindUint, 0, 0, ""), "1", `"AQ=="`},

		{"maxwell", "", double, "10000000", "1.0E7"}, {"maxwell", "", double, "0.001", "0.001"}, {"maxwell", "", double, "0.00012", "1.2E-4"},
		{"maxwell", "", my("binary(4)", gateway.KindBytes, 4, 0, ""), "a\x00\x00\x00", `"YQ=="`},
		{"maxwell", "", document, "{\n\"a \\\" \u2028é\":\t[1e400 ]}", `{"a \" \u2028é":[1e400]}`},
		{"maxwell", "", document, strings.Repeat("[", 999) + strings.Repeat("]", 999), `"` + strings.Repeat("[", 999) + strings.Repeat("]", 999) + `"`},
		{"maxwell", "", geometry, noSRID + string(wkb(4, []uint32{2})) + point + point, `"MULTIPOINT ((3 2.5), (3 2.5))"`},
		{"maxwell", "", geometry, noSRID + string(wkb(7, []uint32{2})) + point + ring, `"GEOMETRYCOLLECTION (POINT (3 2.5), POLYGON ((0 0, 0 1, 0 0)))"`},
		{"maxwell", "", geometry, noSRID + string(wkb(7, []uint32{0})), `"GEOMETRYCOLLECTION EMPTY"`},
		{"maxwell", "output_null_zerodates=true", my("date", gateway.KindDate, 0, 0, ""), "0000-00-00", "null"},

		{"dms", "", pg("float4", gateway.KindFloat32, 0, 0, ""), "2.2", "2.20000005"}, {"dms", "", wide, "12", `"12"`},
		{"dms", "map_boolean_as_boolean=true", pg("bool", gateway.KindBool, 0, 0, ""), "t", "true"},
		{"dms", "no_hex_prefix=true", bytea, `\x0aff`, `"0AFF"`}, {"dms", "include_null_and_empty=true", pg("text", gateway.KindText, 0, 0, ""), "", `""`},
	} {
		p := newPair(t, gateway.Format(c.format), strings.Fields(c.option)...)
		if got := string(p.message(t, c.column.insert(gateway.Value{Data: []byte(c.data)}), format.Route{})); !strings.Contains(got, `{"c":`+c.want+`},`) {
			t.Errorf("%s %s: want %.80s for %.80q in %.200s", c.format, c.option, c.want, c.data, got[strings.Index(got, `{"c":`):])
		}
	}
}

func TestMembersThatOptionsChoose(t *testing.T) {
	table := *orders
	table.Columns = []gateway.Column{orders.Columns[0], orders.Columns[1], orders.Columns[3]}
	onMySQL := table
	onMySQL.Engine = gateway.MySQL
	const (
		maxwell = `{"database":"public","table":"orders","type":"update","ts":1798156800,`
		dms     = `"metadata":{"timestamp":NOW,"record-type":"data","operation":"update","partition-key-type":`
		names   = `"schema-name":"public","table-name":"orders",`
	)
	now := regexp.MustCompile(`("timestamp":)"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{6}Z"|("push_ts":)\d{10}\.\d{3}`)
	for _, c := range []struct {
		format  gateway.Format
		table   *gateway.Table
		options string
		want    string
	}{
		{gateway.Maxwell, &table, "output_gtid_position=true", maxwell + `"xid":700,"xoffset":1,"data":{"id":7,"items":null,"name":"b"},"old":{"items":3,"name":"a"}`},
		{gateway.Maxwell, &onMySQL, "output_nulls=false output_xoffset=false output_binlog_position=true output_gtid_position=true output_server_id=true " +
			"output_push_timestamp=true output_primary_keys=true output_primary_key_columns=true",
			maxwell + `"xid":2,"position":"bin.000003:4294967298","gtid":"700:2","server_id":9,"push_ts":NOW,"primary_key":[7],"primary_key_columns":["id"],` +
				`"data":{"id":7,"name":"b"},"old":{"items":3,"name":"a"}`},
		{gateway.Maxwell, &table, "output_commit_info=false", maxwell + `"data":{"id":7,"items":null,"name":"b"},"old":{"items":3,"name":"a"}`},
		{gateway.DMS, &table, "enable_before_image=true", `{"data":{"id":7,"name":"b"},"before-image":{"id":7},` + dms + `"schema-table",` + names + `"transaction-id":700}`},
		{gateway.DMS, &table, "enable_before_image=true field_name=was column_filter=non-lob include_null_and_empty=true include_transaction_details=true",
			`{"data":{"id":7,"items":null,"name":"b"},"was":{"id":7,"items":3},` + dms + `"schema-table",` + names + `"transaction-id":700,"transaction-record-id":2,` +
				`"commit-timestamp":"2026-12-25T00:00:00.120999Z","stream-position":"00000001/00000002.1.00000001/00000002"}`},
	} {
		change := order(gateway.OpUpdate)
		change.Table, change.Before, change.After = c.table, row("7", "3", "a"), row("7", "", "b")
		change.After[1].Presence, change.Transaction.File, change.Transaction.Offset, change.Transaction.ServerID = gateway.Null, "bin.000003", 1<<32+2, 9
		p := newPair(t, c.format, strings.Fields(c.options)...)
		message := p.message(t, change, format.Route{Order: 2, More: true})
		if got, _, _ := strings.Cut(now.ReplaceAllString(string(message), "$1${2}NOW"), `,"sluice":`); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.options, got, c.want)
		}
		if p.decodeOne(t, message).Before == nil {
			t.Errorf("%s: the old row is not read back", c.options)
		}
	}
}

func TestAChangeOfKeyIsReadAsADeleteAndACreate(t *testing.T) {
	for _, name := range []gateway.Format{gateway.Maxwell, gateway.DMS} {
		p, change := newPair(t, name), order(gateway.OpUpdate)
		change.Before = slices.Concat(row("6"), change.After[1:])
		var got string
		for _, e := range must(p.Decode(t.Context(), p.message(t, change, format.Route{KeyChange: true}))) {
			got += fmt.Sprintf("%s %v %v %v %d %t;", e.Op, e.Key, e.Before, e.After["id"], e.Position.Index, e.ID == e.Position.String())
		}
		if want := "d map[id:6] map[id:6] <nil> 2 true;c map[id:7] map[] 7 3 true;"; got != want {
			t.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}
