package shaper_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shaper"
)

var orders = &gateway.Table{
	TableName: gateway.TableName{Schema: "s", Name: "orders"}, Engine: gateway.Postgres, Key: []int{0},
	Columns: []gateway.Column{{Name: "id", Kind: gateway.KindInt}, {Name: "tenant", Kind: gateway.KindInt}, {Name: "note"}},
}

// row reads values between commas. A ? was not logged.
func row(text string) (values gateway.Row) {
	for value := range strings.FieldsFuncSeq(text, func(r rune) bool { return r == ',' }) {
		if values = append(values, gateway.Value{Data: []byte(value)}); value == "?" {
			values[len(values)-1] = gateway.Value{Presence: gateway.Absent}
		}
	}
	return values
}

func spell(values gateway.Row) string {
	var parts []string
	for _, value := range values {
		parts = append(parts, string(value.Data))
	}
	return strings.Join(parts, ",")
}

func block(table string, rule gateway.SinkRule) gateway.SinkRule {
	rule.Table, _ = gateway.ParsePattern(table)
	return rule
}

func of(text string) *gateway.Expression { return &gateway.Expression{Text: text} }

func newShaper(t *testing.T, ops string, rules ...gateway.SinkRule) *shaper.Shaper {
	sink := &gateway.Sink{Rules: rules}
	for _, op := range ops {
		sink.Ops = append(sink.Ops, gateway.Op(op))
	}
	s, err := shaper.New(&gateway.Pipeline{}, sink)
	if err != nil {
		t.Fatal(err)
	}
	return s
}

func TestWhatAChangeBecomes(t *testing.T) {
	filtered := block("s.orders", gateway.SinkRule{Where: of("row.tenant > 0")})
	grouped := block("s.orders", gateway.SinkRule{Where: of("row.tenant > 0"), Group: of("row.tenant"), WhenChanged: []string{"note"}})
	byKey := block("s.orders", gateway.SinkRule{Where: of("row.id > 0"), Group: of("row.id")})
	for _, c := range []struct {
		rule                          gateway.SinkRule
		ops, op, before, after, sends string
	}{
		{filtered, "", "r", "", "1,0,a", ""},
		{filtered, "", "r", "", "1,1,a", "r1[]:>1,1,a"},
		{filtered, "", "u", "1,0,a", "1,0,b", ""},
		{filtered, "", "u", "1,1,a", "1,2,b", "u1[]:1,1,a>1,2,b"},
		{filtered, "", "u", "1,0,a", "1,1,b", "c1[]:>1,1,b"},
		{filtered, "", "u", "1,1,a", "1,0,b", "d1[]:1,1,a>"},
		{filtered, "", "d", "1,0,a", "", ""},
		{filtered, "cd", "u", "1,0,a", "1,1,b", ""},
		{filtered, "u", "u", "1,0,a", "1,1,b", ""},
		{filtered, "u", "u", "1,1,a", "1,0,b", ""},
		{grouped, "", "u", "1,1,a", "1,2,a", "d1[1]:1,1,a> c2[2]:>1,2,a"},
		{grouped, "uc", "u", "1,1,a", "1,2,a", "c2[2]:>1,2,a"},
		{grouped, "", "u", "1,1,a", "1,1,a", ""},
		{grouped, "", "u", "1,1,a", "1,1,b", "u1[1]:1,1,a>1,1,b"},
		{byKey, "", "u", "", "5,1,a", "u1[5]:>5,1,a"},
		{byKey, "", "d", "5,?,?", "", "d1[5]:5,,>"},
		{filtered, "", "u", "", "7,1,a", "refused"},
		{filtered, "", "d", "7,?,?", "", "refused"},
		{grouped, "", "u", "7,1,?", "7,1,a", "refused"},
	} {
		change := &gateway.Change{Op: gateway.Op(c.op[0]), Table: orders, Before: row(c.before), After: row(c.after), Position: gateway.Position{Index: 1}}
		events, err := newShaper(t, c.ops, c.rule).Shape(change)
		var got []string
		for _, e := range events {
			got = append(got, fmt.Sprintf("%s%d[%s]:%s>%s", e.Op, e.Position.Index, e.Group, spell(e.Before), spell(e.After)))
		}
		if p, ok := errors.AsType[*gateway.Problem](err); ok && strings.Contains(p.Error(), "id=7") && strings.Contains(p.Fix, "REPLICA IDENTITY FULL") {
			got = append(got, "refused")
		}
		if strings.Join(got, " ") != c.sends {
			t.Errorf("with ops %q, %s of %q to %q sends %q (%v), want %q", c.ops, c.op, c.before, c.after, got, err, c.sends)
		}
	}
}

func TestSeveralBlocks(t *testing.T) {
	all, own := block("s.*", gateway.SinkRule{Where: of("row.tenant > 0"), Group: of("row.tenant")}), block("s.orders", gateway.SinkRule{Where: of("row.id > 0"), Group: of("row.id")})
	s := newShaper(t, "", all, own)
	for after, want := range map[string]string{"5,1,a": "5", "0,1,a": "", "5,0,a": ""} {
		events, err := s.Shape(&gateway.Change{Op: gateway.OpCreate, Table: orders, After: row(after)})
		if err != nil || (want == "") != (len(events) == 0) || want != "" && string(events[0].Group) != want {
			t.Errorf("%s becomes %v, %v", after, events, err)
		}
	}
	findings := newShaper(t, "", all, block("s.or*", gateway.SinkRule{Group: of("row.id")})).Check(orders, true)
	if len(findings) != 1 || !strings.Contains(findings[0].Message, "sets it too") {
		t.Errorf("two patterns with a group: %v", findings)
	}
}

func TestADDLThatASinkCannotSeeIsNotSent(t *testing.T) {
	wider := *orders
	wider.Columns = append(wider.Columns[:3:3], gateway.Column{Name: "secret"})
	ddl := &gateway.Change{Op: gateway.OpDDL, Table: &wider, Previous: orders}
	for columns, want := range map[string]int{"id": 0, "id,secret": 1} {
		rule := block("s.orders", gateway.SinkRule{TableRule: gateway.TableRule{Columns: strings.Split(columns, ",")}})
		if events, err := newShaper(t, "", rule).Shape(ddl); err != nil || len(events) != want || want > 0 && len(events[0].Previous.Columns) != 1 {
			t.Errorf("with columns %s it becomes %v, %v", columns, events, err)
		}
	}
}

func TestCheck(t *testing.T) {
	hidden := gateway.TableRule{ExcludeColumns: []string{"tenant"}}
	for _, c := range []struct {
		rule      gateway.SinkRule
		ops, says string
	}{
		{gateway.SinkRule{Where: of("row.tenant > 0")}, "", `old values of ["tenant"]`},
		{gateway.SinkRule{Where: of("row.tenant > 0")}, "rc", ""},
		{gateway.SinkRule{Where: of("row.id > 0")}, "", ""},
		{gateway.SinkRule{WhenChanged: []string{"note"}}, "cd", ""},
		{gateway.SinkRule{WhenChanged: []string{"note"}}, "u", `old values of ["note"]`},
		{gateway.SinkRule{WhenChanged: []string{"nope"}}, "c", `no column "nope"`},
		{gateway.SinkRule{Rename: map[string]string{"note": "id"}}, "", `two columns would be called "id"`},
		{gateway.SinkRule{Rename: map[string]string{"note": "tenant", "tenant": "note"}}, "", ""},
		{gateway.SinkRule{TableRule: hidden, Group: of("row.tenant")}, "c", "the group that is made from it is sent"},
	} {
		findings := newShaper(t, c.ops, block("s.orders", c.rule)).Check(orders, false)
		if (c.says == "") != (len(findings) == 0) || c.says != "" && !strings.Contains(findings[0].Message, c.says) {
			t.Errorf("got %v, want %q", findings, c.says)
		}
	}
}

func TestCheckWarnsOfABodyThatADeleteCannotFill(t *testing.T) {
	for body, want := range map[string]int{"row.note": 1, "row.id": 0, "row": 0} {
		s, err := shaper.New(&gateway.Pipeline{}, &gateway.Sink{Format: gateway.Custom, Rules: []gateway.SinkRule{block("s.orders", gateway.SinkRule{Body: of(body)})}})
		if err != nil {
			t.Fatal(err)
		}
		if findings := s.Check(orders, false); len(findings) != want {
			t.Errorf("body = %s: %v", body, findings)
		}
	}
}
