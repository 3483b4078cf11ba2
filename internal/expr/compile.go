package expr

import (
	"bytes"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/sluice/sluice/internal/format/jsontext"
)

// node computes one operation.
type node func(*Input) datum

var textTests = map[string]func(text, part []byte) bool{"startswith": bytes.HasPrefix, "endswith": bytes.HasSuffix, "strcontains": bytes.Contains}

// compile returns the code for e. Each operation does only what is plain, and leaves
// all else to HCL, errors included: so it need not know how HCL converts, or when it forgives.
func (p *Program) compile(e hclsyntax.Expression) node {
	e = unwrap(e)
	if d, ok := p.constant(e); ok {
		return func(*Input) datum { return d }
	}
	byHCL := p.byHCL(e)
	switch e := e.(type) {
	case *hclsyntax.ScopeTraversalExpr:
		if inside := p.within(e); inside != nil {
			return inside[0].read
		}
	case *hclsyntax.UnaryOpExpr:
		if e.Op == hclsyntax.OpLogicalNot {
			return not(p.compile(e.Val), byHCL)
		}
	case *hclsyntax.BinaryOpExpr:
		if holds, ok := orderings[e.Op]; ok {
			return order(p.compile(e.LHS), p.compile(e.RHS), holds, byHCL)
		}
		if compute, ok := integerArithmetic[e.Op]; ok {
			return p.integers(p.compile(e.LHS), p.compile(e.RHS), compute, byHCL)
		}
		switch e.Op {
		case hclsyntax.OpLogicalAnd, hclsyntax.OpLogicalOr:
			return logic(p.compile(e.LHS), p.compile(e.RHS), e.Op == hclsyntax.OpLogicalOr, p.kindOf(e.RHS) == boolean, byHCL)
		case hclsyntax.OpEqual, hclsyntax.OpNotEqual:
			return equal(p.compile(e.LHS), p.compile(e.RHS), e.Op == hclsyntax.OpEqual, byHCL)
		}
	case *hclsyntax.ConditionalExpr:
		return p.conditional(e, byHCL)
	case *hclsyntax.FunctionCallExpr:
		if len(e.Args) != 2 || e.ExpandFinal {
			break
		}
		if test := textTests[e.Name]; test != nil {
			return testText(p.compile(e.Args[0]), p.compile(e.Args[1]), test, byHCL)
		}
		if e.Name == "contains" {
			return p.contains(e, byHCL)
		}
	case *hclsyntax.TemplateExpr:
		return orElse(p.sequence(p.compileAll(e.Parts), template), byHCL)
	case *hclsyntax.TupleConsExpr:
		return p.sequence(p.compileAll(e.Exprs), tuple)
	case *hclsyntax.ObjectConsExpr:
		var fields []field
		for _, item := range e.Items {
			name, ok := p.constant(item.KeyExpr)
			if !ok || name.kind != text {
				return byHCL
			}
			fields = append(fields, field{string(name.bytes), p.compile(item.ValueExpr)})
		}
		return p.object(fields)
	}
	return byHCL
}

func (p *Program) compileAll(all []hclsyntax.Expression) (nodes []node) {
	for _, e := range all {
		nodes = append(nodes, p.compile(e))
	}
	return nodes
}

// constant computes e now, if it reads nothing of the row.
func (p *Program) constant(e hclsyntax.Expression) (datum, bool) {
	if p.within(e) != nil {
		return datum{}, false
	}
	value, diags := p.sketch(e, dialect)
	if diags.HasErrors() || !value.IsWhollyKnown() {
		return datum{}, false
	}
	d, err := p.fromHCL(value)
	return datum{bytes.Clone(d.bytes), d.kind}, err == nil
}

// kindOf returns boolean or text if e never has another kind but null. A number column can hold NaN, which is text.
func (p *Program) kindOf(e hclsyntax.Expression) kind {
	switch value, _ := p.sketch(e, dialect); value.Type() {
	case cty.Bool:
		return boolean
	case cty.String:
		return text
	}
	return failed
}

func orElse(first, byHCL node) node {
	return func(in *Input) datum {
		if d := first(in); d.kind != failed {
			return d
		}
		return byHCL(in)
	}
}

func not(operand, byHCL node) node {
	return func(in *Input) datum {
		if d := operand(in); d.isCondition() {
			return truth(!d.isTrue())
		}
		return byHCL(in)
	}
}

// logic is || if true decides it, and else &&. HCL refuses a right operand of the wrong type even if the left one decides.
func logic(left, right node, decides, rightIsBoolean bool, byHCL node) node {
	return func(in *Input) datum {
		a := left(in)
		decided := a.isTrue() == decides
		if !a.isCondition() {
			return byHCL(in)
		} else if decided && rightIsBoolean {
			return truth(decides)
		}
		b := right(in)
		if !b.isCondition() {
			return byHCL(in)
		}
		return truth(decides == (decided || b.isTrue() == decides))
	}
}

func order(left, right node, holds [3]bool, byHCL node) node {
	return func(in *Input) datum {
		switch a, b := left(in), right(in); {
		case a.kind == number && b.kind == number:
			return truth(holds[1+readDecimal(a.bytes).compare(readDecimal(b.bytes))])
		case a.kind == null && b.kind != failed, b.kind == null && a.kind != failed:
			return falseDatum
		}
		return byHCL(in)
	}
}

func equal(left, right node, want bool, byHCL node) node {
	return func(in *Input) datum {
		switch a, b := left(in), right(in); {
		case a.kind == failed || b.kind == failed || a.kind >= list && b.kind >= list:
		case a.kind != b.kind:
			return truth(!want)
		case string(a.bytes) == string(b.bytes):
			return truth(want)
		case a.kind == number:
			return truth(want == (readDecimal(a.bytes).compare(readDecimal(b.bytes)) == 0))
		case composed(a.bytes) && composed(b.bytes):
			return truth(!want)
		}
		return byHCL(in)
	}
}

func testText(whole, part node, test func(text, part []byte) bool, byHCL node) node {
	return func(in *Input) datum {
		switch a, b := whole(in), part(in); {
		case a.kind == text && b.kind == text && composed(a.bytes) && composed(b.bytes):
			return truth(test(a.bytes, b.bytes))
		case a.kind == null && b.kind != failed, b.kind == null && a.kind != failed:
			return falseDatum
		}
		return byHCL(in)
	}
}

// conditional looks at the result that is not taken too, since HCL converts both to one type.
func (p *Program) conditional(e *hclsyntax.ConditionalExpr, byHCL node) node {
	condition := p.compile(e.Condition)
	results := [2]node{p.compile(e.FalseResult), p.compile(e.TrueResult)}
	kinds := [2]kind{p.kindOf(e.FalseResult), p.kindOf(e.TrueResult)}
	return func(in *Input) datum {
		c, taken := condition(in), 0
		if c.isTrue() {
			taken = 1
		}
		d := results[taken](in)
		if !c.isCondition() || d.kind == failed {
			return byHCL(in)
		}
		if d.kind == null || d.kind == kinds[1-taken] {
			return d
		}
		if other := results[1-taken](in); other.kind == null || other.kind == d.kind && d.isScalar() {
			return d
		}
		return byHCL(in)
	}
}

// contains looks a value up in a constant list.
func (p *Program) contains(e *hclsyntax.FunctionCallExpr, byHCL node) node {
	all, ok := p.constant(e.Args[0])
	if !ok || all.kind != list {
		return byHCL
	}
	key := func(d datum) []byte { return p.scratch.keep(d.appendPlain(append(p.scratch, byte(d.kind)))) }
	set := map[string]bool{}
	for _, m := range p.scratch.appendMembers(nil, all) {
		set[string(key(p.scratch.read(m.json)))] = true
	}
	wanted := p.compile(e.Args[1])
	return func(in *Input) datum {
		if d := wanted(in); d.isScalar() && composed(d.bytes) {
			return truth(set[string(key(d))])
		}
		return byHCL(in)
	}
}

// appendPlain appends a scalar as HCL turns it into a string.
func (d datum) appendPlain(dst []byte) []byte {
	if d.kind == number {
		return readDecimal(d.bytes).append(dst)
	}
	return append(dst, d.bytes...)
}

// sequence computes parts, and has join make one value of them.
func (p *Program) sequence(nodes []node, join func(dst []byte, parts []datum) ([]byte, kind)) node {
	parts := make([]datum, len(nodes))
	return func(in *Input) datum {
		defer clear(parts) // or they would keep the row alive
		for i, part := range nodes {
			if parts[i] = part(in); parts[i].kind == failed {
				return datum{}
			}
		}
		joined, kind := join(p.scratch, parts)
		return datum{p.scratch.keep(joined), kind}
	}
}

func template(dst []byte, parts []datum) ([]byte, kind) {
	for _, part := range parts {
		if !part.isScalar() || part.kind == null || part.kind == number && !readDecimal(part.bytes).plain() {
			return dst, failed
		}
		dst = part.appendPlain(dst)
	}
	return dst, text
}

func tuple(dst []byte, parts []datum) ([]byte, kind) {
	dst = append(dst, '[')
	for _, part := range parts {
		dst = append(part.appendJSON(dst), ',')
	}
	return jsontext.Close(dst, ']'), list
}

// field is a member of an object that is being built. A null without bytes is left out.
type field struct {
	name  string
	value node
}

func (p *Program) object(fields []field) node {
	slices.Reverse(fields) // of two with one name, the last counts
	slices.SortStableFunc(fields, func(a, b field) int { return strings.Compare(a.name, b.name) })
	var names [][]byte
	var values []node
	for i, f := range fields {
		if values = append(values, f.value); i > 0 && f.name == fields[i-1].name {
			names = append(names, nil)
		} else {
			names = append(names, jsontext.Member(f.name))
		}
	}
	return p.sequence(values, func(dst []byte, parts []datum) ([]byte, kind) {
		dst = append(dst, '{')
		for i, part := range parts {
			if names[i] != nil && (part.kind != null || part.bytes != nil) {
				dst = append(part.appendJSON(append(dst, names[i]...)), ',')
			}
		}
		return jsontext.Close(dst, '}'), object
	})
}
