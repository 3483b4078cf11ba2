//go:build !race

// The race detector empties the pools of encoding/json at random, which would count as allocations.

package expr_test

import (
	"testing"

	"github.com/sluice/sluice/internal/expr"
)

type timed struct {
	name string
	use  expr.Use
	text string
}

var common = []timed{
	{"three comparisons", expr.Where, `row.id == local.tenant && row.status != "draft" && row.total > 9.5`},
	{"shard", expr.Where, `(row.id + 1) % 4 == 3`},
	{"conditional", expr.Where, `(row.paid ? row.total : 0) >= 100 || !(row.ratio < 0.1)`},
	{"contains", expr.Where, `contains([1, 42, 99], row.id) && !contains(local.set, row.status) && startswith(row.note, "café")`},
	{"member", expr.Where, `row.doc.items[1].sku == "b" && row.doc.missing.too == null`},
	{"column", expr.Group, `row.id`},
	{"composite group", expr.Group, `{ shop = row.total, keys = [row.id, row.doc.items[0]] }`},
	{"template", expr.Body, `row.big == null ? "${event.table}/${row.id}/${row.at}" : "b${row.big}"`},
	{"payload", expr.Body, `row.doc`},
	{"object", expr.Body, `{ op = event.op, id = event.id, new = row, old = before }`},
	{"attributes", expr.Attributes, `{ type = row.status, total = row.total, none = row.big }`},
}

// runner returns a function that computes the expression for a typical row.
func (c timed) runner(t testing.TB) func() {
	in := input("id=42", "total=19.90", "paid=t", "status=shipped", "note=café au lait", "at=2020-07-17 18:00:22",
		`doc={"kind": "order\n", "items": [{"sku": "a", "count": 1}, {"sku": "b", "count": 2}]}`)
	program := must(compile(c.text, c.use))
	var out []byte
	return func() {
		var err error
		switch passed := false; c.use {
		case expr.Where:
			if passed, err = program.Test(in); !passed {
				t.Error("the row did not pass")
			}
		case expr.Group:
			out, err = program.AppendGroup(out[:0], in)
		case expr.Body:
			out, err = program.AppendBody(out[:0], in)
		case expr.Attributes:
			err = program.Attributes(in, func(string, []byte, bool) error { return nil })
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestCommonExpressionsAllocateNothing(t *testing.T) {
	for _, c := range common {
		if n := testing.AllocsPerRun(100, c.runner(t)); n > 0 {
			t.Errorf("%s: %v allocations", c.name, n)
		}
	}
}

func BenchmarkExpression(b *testing.B) {
	for _, c := range append(common, timed{"function by HCL", expr.Where, `upper(row.status) == "SHIPPED"`}, timed{"arithmetic by HCL", expr.Where, `row.total * 2 > 30`}) {
		b.Run(c.name, func(b *testing.B) {
			run := c.runner(b)
			b.ReportAllocs()
			for b.Loop() {
				run()
			}
		})
	}
}
