package decode

import (
	"errors"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl/internal/text"
	"github.com/sluice/sluice/internal/expr"
	"github.com/sluice/sluice/internal/sinkrules"
)

// sinkRules reads the table blocks of a sink that does not have its defaults yet.
func sinkRules(b *block, s *gateway.Sink) {
	blocks := map[int]*block{sinkrules.OfSink: b}
	for _, source := range b.children("table") {
		child, before := b.openAs(sinkTable, source), len(b.Diagnostics)
		table := child.tableLabel()
		captured := len(b.Diagnostics) == before
		rule := gateway.SinkRule{
			TableRule: child.hiding(table), WhenChanged: child.whenChanged(), Rename: child.mapping("rename", `new names, as in { total = "amount" }`),
			Where: child.expression(expr.Where), Group: child.expression(expr.Group),
			Body: child.expression(expr.Body), Attributes: child.expression(expr.Attributes),
		}
		b.listsPartial = b.listsPartial || !captured
		blocks[len(s.Rules)], s.Rules = child, append(s.Rules, rule)
	}
	judged := *s
	if b.unset("format") {
		judged.Format = gateway.JSON
	}
	for _, conflict := range sinkrules.Conflicts(&b.pipeline, &judged, !b.listsPartial) {
		b.Mistake(blocks[conflict.Rule].at(conflict.Attribute), conflict.Summary, conflict.Advice)
	}
}

func (b *block) whenChanged() (names []string) {
	columns, whole := b.list("when_changed", `["status", "total"]`)
	if whole && b.given("when_changed") {
		names = []string{}
	}
	for _, column := range columns {
		names = append(names, column.text)
	}
	return names
}

// expression reads a row expression, with the locals that it uses. One with a mistake is still not nil.
func (b *block) expression(use expr.Use) *gateway.Expression {
	attribute := b.content.Attributes[use.String()]
	if attribute == nil {
		if b.meant[use.String()] && use == expr.Body {
			return &gateway.Expression{}
		}
		return nil
	}
	at := attribute.Expr.Range()
	_, native := attribute.Expr.(hclsyntax.Expression)
	e := &gateway.Expression{}
	if native {
		e.Text = string(b.file.Text[at.Start.Byte:attribute.Range.End.Byte])
	} else {
		e.Text = text.Native(attribute.Expr, b.file.Text)
	}
	if e.Text == "null" || e.Text == `""` {
		return nil
	}
	locals, sound := b.Locals(attribute.Expr)
	if !sound {
		return e
	}
	parsed, err := expr.ParseWith(e.Text, locals, use)
	if mistake, ok := errors.AsType[*expr.Mistake](err); ok {
		if start := at.Start.Byte; native {
			at.Start.Byte, at.End.Byte = start+mistake.At.Start.Byte, start+mistake.At.End.Byte
		}
		// Not vetted, since it may quote a name that is written where a password seems to be.
		b.Diagnostics = append(b.Diagnostics, &hcl.Diagnostic{Severity: hcl.DiagError, Subject: &at, Summary: mistake.Summary, Detail: mistake.Advice})
		return e
	}
	e.Columns = parsed.Columns()
	b.noteUnknown(cty.ObjectVal(locals), use.String(), at)
	for name, value := range locals {
		if e.Locals == nil {
			e.Locals = map[string][]byte{}
		}
		if e.Locals[name], err = expr.EncodeLocal(value); err != nil && value.IsWhollyKnown() {
			b.invalid(use.String(), "A local that it reads holds an infinite number. Look for a division by zero.")
		}
	}
	return e
}
