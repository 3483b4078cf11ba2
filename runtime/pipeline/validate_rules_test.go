package pipeline

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
)

func TestNewJudgesTheRulesOfASink(t *testing.T) {
	orders, _ := gateway.ParsePattern("public.orders")
	items, _ := gateway.ParsePattern("public.items")
	text := func(text string) *gateway.Expression { return &gateway.Expression{Text: text} }
	for want, spoil := range map[string]func(*gateway.Sink, *gateway.SinkRule){
		"": func(*gateway.Sink, *gateway.SinkRule) {},
		`sink "a", table public.orders: where, at character 7`: func(_ *gateway.Sink, r *gateway.SinkRule) { r.Where = text("row.a = 1") },
		"unknown local":         func(_ *gateway.Sink, r *gateway.SinkRule) { r.Group = text("local.a") },
		"is not encoded":        func(_ *gateway.Sink, r *gateway.SinkRule) { r.Where.Locals = map[string][]byte{"a": []byte("1")} },
		`hides column "card"`:   func(_ *gateway.Sink, r *gateway.SinkRule) { r.Body = text("before.card") },
		"has no Table":          func(_ *gateway.Sink, r *gateway.SinkRule) { r.Table = gateway.Pattern{} },
		"has no key":            func(_ *gateway.Sink, r *gateway.SinkRule) { r.Mask = map[string]gateway.Mask{"a": gateway.MaskHash} },
		"only an SQS message":   func(_ *gateway.Sink, r *gateway.SinkRule) { r.Attributes = text("{a = 1}") },
		"does not take":         func(s *gateway.Sink, _ *gateway.SinkRule) { s.Tables = gateway.Patterns{items} },
		"items has no body":     func(s *gateway.Sink, _ *gateway.SinkRule) { s.Tables = nil },
		"for the custom format": func(s *gateway.Sink, _ *gateway.SinkRule) { s.Format = gateway.JSON },
		"Remove lanes":          func(s *gateway.Sink, _ *gateway.SinkRule) { s.Lanes = 1 },
		"Remove partition_by":   func(s *gateway.Sink, _ *gateway.SinkRule) { s.PartitionBy = gateway.ByTable },
	} {
		where := text(`row.tenant_id == 42 && row.paid`)
		s := gateway.Sink{
			Type: "kinesis", Name: "a", Stream: "s", Format: gateway.Custom, Tables: gateway.Patterns{orders},
			Rules: []gateway.SinkRule{{TableRule: gateway.TableRule{Table: orders}, Where: where, Body: text("row")}},
		}
		spoil(&s, &s.Rules[0])
		p, err := New(&gateway.Pipeline{
			Name: "shop", Source: gateway.Source{Type: "postgres", URL: "postgres://127.0.0.1/shop", Tables: gateway.Patterns{orders, items}},
			State: gateway.State{Dir: t.TempDir()}, Tables: []gateway.TableRule{{Table: orders, ExcludeColumns: []string{"card"}}}, Sinks: []gateway.Sink{s},
		})
		if err == nil {
			if got := p.config.Sinks[0].Rules[0].Where.Columns; !slices.Equal(got, []string{"tenant_id", "paid"}) {
				t.Errorf("the columns are %q", got)
			}
			if s.Rules[0].Where != where || where.Columns != nil {
				t.Error("the caller's rule was changed")
			}
			err = p.Close()
		}
		if _, problem := errors.AsType[*gateway.Problem](err); want == "" && err != nil || want != "" && (!problem || !strings.Contains(err.Error(), want)) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
