package shape_test

import (
	"errors"
	"strings"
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
	view, err := shape.New(rules, users("card", "id", "email", "phone", "note", "name"))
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

func TestRefusals(t *testing.T) {
	vet := func(semantics gateway.Semantics, table *gateway.Table, rules ...gateway.TableRule) error {
		pipeline := &gateway.Pipeline{Semantics: semantics, Tables: rules}
		for _, finding := range shape.Vet(pipeline, []*gateway.Table{table}, func(gateway.TableName) bool { return false }) {
			if finding.Level == gateway.Failure {
				return errors.New(finding.Message)
			}
		}
		return nil
	}
	card := []gateway.TableRule{rule(t, "public.users", []string{"card"}, nil)}
	both := []gateway.TableRule{rule(t, "public.users", []string{"card", "pan"}, nil)}
	for name, c := range map[string]struct {
		err  error
		want string
	}{
		"hidden key":              {vet("", users("id"), rule(t, "*.*", []string{"id"}, nil)), "part of the key"},
		"misspelled column":       {vet("", users("id", "Card"), card...), `"card", which the table does not have`},
		"misspelled table":        {vet("", users("id"), rule(t, "public.usres", []string{"card"}, nil)), "matches no captured table"},
		"pattern without column":  {vet("", users("id"), rule(t, "public.*", []string{"card"}, nil)), ""},
		"exactly once, no key":    {vet(gateway.ExactlyOnce, users("a")), "has no key"},
		"hidden column renamed":   {shape.CheckRename(card, users("id", "card"), users("id", "pan")), `"pan" is new`},
		"new name is hidden too":  {shape.CheckRename(both, users("id", "card"), users("id", "pan")), ""},
		"hidden column dropped":   {shape.CheckRename(card, users("id", "card"), users("id")), ""},
		"another column is added": {shape.CheckRename(card, users("id", "card"), users("id", "card", "x")), ""},
	} {
		if (c.err == nil) != (c.want == "") || c.err != nil && !strings.Contains(c.err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, c.err, c.want)
		}
	}
}
