package shape_test

import (
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
)

func users(columns ...string) *gateway.Table {
	table := &gateway.Table{TableName: gateway.TableName{Schema: "public", Name: "users"}}
	for i, name := range columns {
		table.Columns = append(table.Columns, gateway.Column{Name: name, Type: "varchar"})
		if name == "id" {
			table.Key = []int{i}
		}
	}
	return table
}

func rule(t *testing.T, table string, exclude []string, masks map[string]gateway.Mask) gateway.TableRule {
	pattern, err := gateway.ParsePattern(table)
	if err != nil {
		t.Fatal(err)
	}
	return gateway.TableRule{Table: pattern, ExcludeColumns: exclude, Mask: masks, MaskKey: "Jefe"}
}

func TestApply(t *testing.T) {
	rules := []gateway.TableRule{
		rule(t, "public.*", []string{"card"}, map[string]gateway.Mask{"email": "hash", "phone": "hash", "note": "hash"}),
		rule(t, "public.users", nil, map[string]gateway.Mask{"phone": "redact"}),
		rule(t, "public.other", []string{"name"}, nil),
	}
	view, err := shape.Rules{List: rules}.View(users("card", "id", "email", "phone", "note", "name"), shape.Past{})
	if err != nil {
		t.Fatal(err)
	}
	text := func(s string) gateway.Value { return gateway.Value{Data: []byte(s)} }
	null := gateway.Value{Presence: gateway.Null}
	got := view.Apply(&shape.Buffer{}, gateway.Row{text("4111"), text("7"), text("what do ya want for nothing?"), text("555"), null, text("x")})
	// The digest is RFC 4231's second test case.
	want := gateway.Row{text("7"), text("5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"), text("***"), null, text("x")}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if key := view.Table.KeyOf(got); len(key) != 1 || string(key[0]) != "7" {
		t.Errorf("key = %q, want the id that moved to the first column", key)
	}
}

func TestMasksTellWhatTypesDoNot(t *testing.T) {
	masks := map[string]bool{}
	clear := gateway.Row{{Data: []byte("7")}, {Data: []byte("4111")}}
	for _, c := range []struct{ mask, key string }{{}, {"redact", ""}, {"hash", "a"}, {"hash", "b"}} {
		var rules shape.Rules
		if c.mask != "" {
			rules.List = []gateway.TableRule{rule(t, "public.users", nil, map[string]gateway.Mask{"card": gateway.Mask(c.mask)})}
			rules.List[0].MaskKey = c.key
		}
		view, err := rules.View(users("id", "card"), shape.Past{})
		if err != nil {
			t.Fatal(err)
		}
		if masks[view.Masks()] = true; view.LooksMasked(clear) != (c.mask == "") || !view.LooksMasked(view.Apply(&shape.Buffer{}, clear)) {
			t.Errorf("%v misjudges a row", c)
		}
	}
	if len(masks) != 4 {
		t.Errorf("four ways to mask are described as %v", masks)
	}
}
