package conformance

import (
	"reflect"
	"strings"
	"testing"

	"github.com/linkedin/goavro/v2"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

var groups = []string{
	`null`, `true`, `0`, `-12345678901234567890123.000000000000000000001`, `""`, `"null"`, `"a \"<é>\" 😀\n\u0000\uffff"`,
	`[]`, `[7,"a",null]`, `{"a":{"b":[1]},"id":"x"}`, `"` + strings.Repeat("long ", 4000) + `"`,
}

func TestOnlyRowsCarryAGroup(t *testing.T) {
	eachFormat(t, func(t *testing.T, _ gateway.Format, p pair) {
		// One codec takes turns, as it does for a table that is truncated.
		for _, group := range groups {
			grouped, truncate := order(gateway.OpCreate), order(gateway.OpTruncate)
			grouped.Group, truncate.Group, truncate.After = []byte(group), []byte(group), nil
			if got := p.decodeOne(t, p.message(t, grouped, format.Route{})).Group; string(got) != group {
				t.Errorf("group %.50s came back as %.50s", group, got)
			}
			for _, change := range []*gateway.Change{truncate, order(gateway.OpCreate)} {
				if got := p.decodeOne(t, p.message(t, change, format.Route{})).Group; got != nil {
					t.Errorf("%s has the group %.50s", change.Op, got)
				}
			}
		}
	})
}

func TestWhereEachFormatKeepsTheGroup(t *testing.T) {
	change := order(gateway.OpCreate)
	change.Group = []byte(`[7,"a"]`)
	eachFormat(t, func(t *testing.T, name gateway.Format, p pair) {
		message := p.message(t, change, format.Route{})
		got, want := "", `[7,"a"]`
		switch name {
		case gateway.JSON, gateway.Maxwell, gateway.DMS:
			got = string(object(object(message)["sluice"])["group"])
		case gateway.Debezium:
			got, want = string(object(object(object(message)["payload"])["sluice"])["group"]), `"[7,\"a\"]"`
		case gateway.CanalJSON:
			got = string(object(object(message)["_sluice"])["group"])
		case gateway.OpenProtocol:
			got = string(object(object(message[16:])["sluice"])["group"])
		case gateway.Canal:
			got, want = renderBytes(t, canalDescriptors(), "Packet", message), `props:{key:sluice.group value:[7,"a"]}`
		case gateway.Avro:
			datum, _, err := must(goavro.NewCodec(must(p.schemas.Lookup(t.Context(), message[:10])))).NativeFromSingle(message)
			got, want = show(must(datum, err)), `"group":{"string":"[7,\"a\"]"}`
		}
		if !strings.Contains(got, want) {
			t.Errorf("want %s in %s", want, got)
		}
		if events, err := p.Decode(t.Context(), []byte(strings.NewReplacer(`[7,"a"]`, `[7,"a",`, `[7,\"a\"]`, `[7,\"a\",`).Replace(string(message)))); err == nil {
			t.Errorf("a group that is not JSON gave %+v", events)
		}
	})
}

// A sink's rename is not held to what a database allows in a name.
func TestAnyColumnName(t *testing.T) {
	names := []string{"", " ", "\x00", "1", "a.b", "before.id", "sluice", "%s%!", "ID", "`'\"\\", "\uffff\n", "null", strings.Repeat("名", 3000)}
	eachFormat(t, func(t *testing.T, kind gateway.Format, _ pair) {
		for _, name := range names {
			p, table := newPair(t, kind), *orders
			table.Key, table.Columns = []int{1}, []gateway.Column{{Name: "id", Type: "text", Base: "text"}, {Name: name, Type: "text", Base: "text"}}
			change := order(gateway.OpCreate)
			change.Table, change.After = &table, row("a", "b")
			message := p.message(t, change, format.Route{})
			if !p.Framing().Binary {
				checkText(t, message)
			}
			got := p.decodeOne(t, message)
			if !reflect.DeepEqual(got.After, map[string]any{"id": "a", name: "b"}) || !reflect.DeepEqual(got.Key, map[string]any{name: "b"}) {
				t.Errorf("column %.20q gave the row %.20q and the key %.20q", name, got.After, got.Key)
			}
		}
	})
}
