package conformance

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

// tableOf makes a MySQL table, whose key is its first column, from lines of a name and a type.
func tableOf(schema, name string, columns ...string) *gateway.Table {
	kinds := map[string]gateway.Kind{
		"tinyint": gateway.KindInt, "smallint": gateway.KindInt, "mediumint": gateway.KindInt, "int": gateway.KindInt, "bigint": gateway.KindInt,
		"float": gateway.KindFloat32, "double": gateway.KindFloat64, "decimal": gateway.KindDecimal, "date": gateway.KindDate, "time": gateway.KindTime,
		"datetime": gateway.KindTimestamp, "timestamp": gateway.KindTimestampTZ, "year": gateway.KindYear, "bit": gateway.KindBits,
		"blob": gateway.KindBytes, "enum": gateway.KindEnum, "set": gateway.KindSet, "json": gateway.KindJSON,
		"point": gateway.KindGeometry, "geometry": gateway.KindGeometry,
	}
	table := &gateway.Table{TableName: gateway.TableName{Schema: schema, Name: name}, Engine: gateway.MySQL, Key: []int{0}}
	for _, line := range columns {
		name, declared, _ := strings.Cut(line, " ")
		c := my(declared, kinds[regexp.MustCompile(`^[a-z]+`).FindString(declared)], 0, 0, "").column
		_, size, _ := strings.Cut(declared, "(")
		_, _ = fmt.Sscanf(size, "%d,%d", &c.Length, &c.Scale) // as many as there are
		if strings.Contains(c.Base, "time") {
			c.Length, c.Scale = 0, c.Length
		}
		if c.Name = name; strings.HasSuffix(declared, "unsigned") {
			c.Kind = gateway.KindUint
		}
		table.Columns = append(table.Columns, c)
	}
	return table
}

func withoutStamp(message []byte) string {
	text, _, _ := strings.Cut(string(message), `,"sluice":`)
	return text + "}"
}

func TestMaxwellsCaptureIsWrittenAgainByteForByte(t *testing.T) {
	const added = `,"primary_key_columns": ["id"]`
	p, table := newPair(t, gateway.Maxwell), tableOf("test", "product", "id int", "name text", "description text", "weight float")
	rowOf := func(values ...map[string]any) gateway.Row {
		r := make(gateway.Row, len(table.Columns))
		for _, layer := range values {
			for i, column := range table.Columns {
				if v, ok := layer[column.Name]; ok {
					r[i].Data = []byte(strings.TrimSuffix(fmt.Sprint(v), ".0")) // as MySQL has it
				}
			}
		}
		return r
	}
	lines := slices.Collect(bytes.Lines(capture(t, "drop-in/maxwell.jsonl")))
	for _, line := range lines {
		e := p.decodeOne(t, line)
		var place struct {
			XID, XOffset int64
			Commit       bool
		}
		must(0, json.Unmarshal(line, &place))
		change := &gateway.Change{Op: e.Op, Table: table, Transaction: &gateway.Transaction{ID: fmt.Sprint("uuid:", place.XID), CommitMicros: e.Micros}}
		if e.Op != gateway.OpDelete {
			change.After = rowOf(e.After)
		}
		if e.Op != gateway.OpCreate {
			change.Before = rowOf(e.After, e.Before)
		}
		got := withoutStamp(p.message(t, change, format.Route{Order: place.XOffset + 1, More: !place.Commit}))
		if want := strings.Replace(strings.TrimSpace(string(line)), added, "", 1); got != want || len(e.Key) != 1 || e.Table != table.TableName {
			t.Errorf("\n got %s\nwant %s", got, want)
		}
	}
	if len(lines) != 20 {
		t.Errorf("the capture has %d lines", len(lines))
	}
}

func TestDMSExamples(t *testing.T) {
	p := newPair(t, gateway.DMS, "include_transaction_details=true", "include_partition_value=true", "partition_include_schema_table=true", "partition_key_type=primary-key")
	theirs := capture(t, "drop-in/dms-mysql-guide.jsonl")
	events := must(p.Decode(t.Context(), theirs))
	if len(events) != 2 || events[0].Op != gateway.OpCreate || events[0].After["REGION"] != "val61s" || events[1].Kind != format.DDL {
		t.Fatalf("got %+v", events)
	}
	change := &gateway.Change{
		Op: gateway.OpCreate, Table: tableOf("sbtest", "sbtest_x", "id int", "fname text", "lname text", "REGION text"),
		After: row("100000161", "val61s", "val61s", "val61s"), Transaction: &gateway.Transaction{File: "mysql-bin-changelog.002171", Offset: 36910725},
	}
	p.message(t, change, format.Route{Order: 10})
	change.Transaction = &gateway.Transaction{File: change.Transaction.File, Offset: 36912135, CommitMicros: events[0].Micros}
	// The offsets of single events are not known to a sink.
	varying := regexp.MustCompile(`"timestamp":"[^"]{27}"|:36912\d{3}`)
	want, _, _ := strings.Cut(string(theirs), "\n")
	if got := withoutStamp(p.message(t, change, format.Route{Order: 1})); varying.ReplaceAllString(got, "") != varying.ReplaceAllString(want, "") {
		t.Errorf("\n got %s\nwant %s", got, want)
	}
}

// checkDebezium compares a row, given as "name type=value", with a capture's. Schemas lists whose fields must be equal too.
func checkDebezium(t *testing.T, file, option string, sameSchema func(name string) bool, columns ...string) {
	var declared, values []string
	for _, line := range columns {
		column, value, _ := strings.Cut(line, "=")
		declared, values = append(declared, column), append(values, value)
	}
	p, message := newPair(t, gateway.Debezium, option), capture(t, "drop-in/"+file)
	table := tableOf("test", "foo", declared...)
	written := p.message(t, &gateway.Change{Op: gateway.OpCreate, Table: table, After: row(values...), Transaction: &gateway.Transaction{}}, format.Route{})
	theirs, ours := unwrap(message), unwrap(written)
	decoded := p.decodeOne(t, message).After
	for _, field := range ours.Schema.Fields[1].Fields {
		want, known := decoded[field.Field]
		if got := ours.Payload["after"].(map[string]any)[field.Field]; !known || show(got) != show(want) {
			t.Errorf("%s: got %s, want %s", field.Field, show(got), show(want))
		}
		i := slices.IndexFunc(theirs.Schema.Fields[1].Fields, func(f connectSchema) bool { return f.Field == field.Field })
		if sameSchema(field.Field) && show(field) != show(theirs.Schema.Fields[1].Fields[i]) {
			t.Errorf("got the schema %s, want %s", show(field), show(theirs.Schema.Fields[1].Fields[i]))
		}
	}
	newer := []string{"ts_us", "ts_ns"}
	checkNames(t, object(written)["payload"], object(message)["payload"], append(newer, "sluice"), nil)
	checkNames(t, object(object(written)["payload"])["source"], object(object(message)["payload"])["source"], newer, nil)
}

func TestDebeziumsTypes(t *testing.T) {
	checkDebezium(t, "debezium-mysql-types.json", "decimal_handling_mode=double", func(string) bool { return true },
		"pk int=1", "col_d_2023 date=2023-11-30", "col_d_1000 date=1000-01-01", "col_d_9999 date=9999-12-31", "col_d_0000 date=0000-00-00",
		"col_dt datetime=2023-11-30 12:34:56", "col_dt_fsp_1 datetime(1)=2023-11-30 12:34:56.1", "col_dt_fsp_4 datetime(4)=2023-11-30 12:34:56.1235",
		"col_dt_0000 datetime(6)=0000-00-00 00:00:00.000000", "col_t time=12:34:56", "col_t_fsp_1 time(1)=12:34:56.1", "col_t_neg time(6)=-12:34:56.123456",
		"col_ts timestamp=2023-11-30 12:34:56", "col_ts_fsp_5 timestamp(5)=2023-11-30 12:34:56.12346", "col_y year=2023",
		"col_bit_1 bit(1)=\x01", "col_bit_5 bit(5)=\x10", "col_bit_60 bit(60)=\x00\x00\x00\x00\x00\x00\x00\x10", "col_varchar varchar(100)=foo",
		"col_decimal decimal(10,5)=12345.12345", "col_float float=12345.123", "col_double double=12345.12345",
		"col_int int=-2147483648", "col_int_unsigned int unsigned=4294967295", "col_tinyint tinyint=-128", "col_tinyint_unsigned tinyint unsigned=255",
		"col_smallint smallint=-32768", "col_smallint_unsigned smallint unsigned=65535", "col_mediumint mediumint=-8388608",
		"col_mediumint_unsigned mediumint unsigned=16777215", "col_bigint bigint=-9223372036854775808",
		"col_enum enum=a", "col_enum_invalid enum=", "col_set set=a,b", `col_json json=["foo"]`)

	// This capture's schemas were edited, except those of its decimals.
	line := string(must(base64.StdEncoding.DecodeString("AQIAAAADAAAAAAAAAAAACEAAAAAAAAAAAAAAAAAAAAhAAAAAAAAACEAAAAAAAAAIQAAAAAAAABRA")))
	checkDebezium(t, "debezium-mysql-precise.json", "bigint_unsigned_handling_mode=precise", func(name string) bool { return name == "decimal_c" || name == "numeric_c" },
		"id bigint unsigned=1", "big_un_c bigint unsigned=18446744073709551615", "decimal_c decimal(8,4)=123.4567", "numeric_c decimal(6,0)=346",
		"big_decimal_c decimal(65,1)=34567892.1", "tiny1_c tinyint(1)=1", "blob_c blob=\x10", "datetime3_c datetime(3)=2020-07-17 18:00:22.123",
		"point_c point=\x00\x00\x00\x00"+string(wkb(1, nil, 1, 1)), "linestring_c geometry=\x00\x00\x00\x00"+line)
}
