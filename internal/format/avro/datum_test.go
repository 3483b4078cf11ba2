package avro

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

func read(schema, data string) (any, error) {
	parsed, err := parseLayout(schema)
	if err != nil {
		return nil, err
	}
	return readDatum(parsed, []byte(data))
}

func recordOf(name string, types ...string) string {
	var fields []string
	for i, t := range types {
		fields = append(fields, fmt.Sprintf(`{"name":"%c","type":%s}`, 'a'+i, t))
	}
	return fmt.Sprintf(`{"type":"record","name":%q,"fields":[%s]}`, name, strings.Join(fields, ","))
}

type object = map[string]any

const one, two = json.Number("1"), json.Number("2")

// readable has what other writers' schemas may hold, and Sluice's own do not.
var readable = map[string]struct {
	schema, data string
	want         any
}{
	"empty bytes":      {`"bytes"`, "\x00", []byte{}},
	"least long":       {`"long"`, "\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01", json.Number("-9223372036854775808")},
	"enum":             {`{"type":"enum","name":"E","symbols":["x","y"]}`, "\x02", "y"},
	"fixed":            {`{"type":"fixed","name":"F","size":2}`, "ab", []byte("ab")},
	"block with size":  {`{"type":"array","items":"int"}`, "\x01\x02\x02\x02\x04\x00", []any{one, two}},
	"map":              {`{"type":"map","values":"boolean"}`, "\x02\x02k\x01\x00", object{"k": true}},
	"timestamp":        {`{"type":"long","logicalType":"timestamp-millis"}`, "\x02", one},
	"decimal":          {`{"type":"bytes","logicalType":"decimal","precision":4,"scale":2}`, "\x02a", []byte("a")},
	"invalid decimal":  {`{"type":"bytes","logicalType":"decimal","precision":3,"scale":5}`, "\x02a", []byte("a")},
	"invalid default":  {recordOf("R", `"int","default":1e12`), "\x02", object{"a": one}},
	"original name":    {recordOf("R", `"int","sluice.column":"a b"`), "\x02", object{"a b": one}},
	"alias of a field": {recordOf("R", `"int","aliases":["b"]`, `"int"`), "\x02\x04", object{"a": one, "b": two}},
	"wrapped union":    {`{"type":[null,"int"]}`, "\x02\x02", one},
	"recursion":        {recordOf("n.R", `["null","R"]`), "\x02\x00", object{"a": object{"a": nil}}},
	"type named array": {recordOf("array", `["null","array"]`), "\x02\x00", object{"a": object{"a": nil}}},
	"alias of a type": {
		recordOf("n.R", `{"type":"fixed","name":"F","aliases":["G"],"size":1}`, `"G"`, `{"type":"n.F"}`),
		"xyz", object{"a": []byte("x"), "b": []byte("y"), "c": []byte("z")},
	},
	"one name in two namespaces": {
		recordOf("n.R", recordOf("V", `"int"`), recordOf("m.V", `"boolean"`), `"V"`, `"m.V"`),
		"\x02\x01\x04\x00", object{"a": object{"a": one}, "b": object{"a": true}, "c": object{"a": two}, "d": object{"a": false}},
	},
}

func TestOtherWritersDatums(t *testing.T) {
	for name, c := range readable {
		if got, err := read(c.schema, c.data); err != nil || !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %#v and %v, want %#v", name, got, err, c.want)
		}
	}
}

// doubling returns a schema whose empty datum has 2^levels fields.
func doubling(levels int) string {
	schema := recordOf("R0")
	for i := range levels {
		schema = recordOf(fmt.Sprint("R", i+1), schema, fmt.Sprintf(`"R%d"`, i))
	}
	return schema
}

const huge = "\xfe\xff\xff\xff\xff\x7f"

var unreadable = []struct{ schema, data, want string }{
	{`"bytes"`, huge, "exceeds"},
	{`"bytes"`, "\x01", "exceeds"},
	{`{"type":"array","items":"null"}`, huge, "exceeds"},
	{`{"type":"fixed","name":"F","size":2000000000}`, "a", "exceeds"},
	{doubling(25), "", "exceeds"},
	{recordOf("R", `["null","R"]`), strings.Repeat("\x02", 100), "too deeply"},
	{`"string"`, "\x04a", "unexpected EOF"},
	{`"double"`, "abc", "unexpected EOF"},
	{`"long"`, "\x80", "unexpected EOF"},
	{`"long"`, strings.Repeat("\x80", 11), "ten bytes"},
	{`"long"`, "\x02\x02", "bytes follow"},
	{`"boolean"`, "\x02", "boolean"},
	{`["null"]`, "\x02", "branch"},
	{`{"type":`, "", "not JSON"},
	{`{"type":"array"}`, "", "items"},
	{recordOf("R", `"V"`, recordOf("V")), "", "unknown type"},
}

func TestDatumMustFitItsMessage(t *testing.T) {
	for _, c := range unreadable {
		if _, err := read(c.schema, c.data); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.100s: got %v, want %q", c.schema, err, c.want)
		}
	}
}

// FuzzDatum varies the schema too, which a registry supplies.
func FuzzDatum(f *testing.F) {
	for _, c := range readable {
		f.Add(c.schema, c.data)
	}
	for _, c := range unreadable {
		f.Add(c.schema, c.data)
	}
	f.Fuzz(func(t *testing.T, schema, data string) {
		if datum, err := read(schema, data); err != nil && datum != nil {
			t.Errorf("%v came with the error %v", datum, err)
		}
	})
}
