package budget

import (
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

const (
	operationSteps  = 12
	iterationSteps  = 30
	callSteps       = 30
	diagnosticSteps = 50
)

// operand is an expression that has been computed, and stands in for it.
type operand struct {
	hclsyntax.Expression
	weight
	value cty.Value
	diags hcl.Diagnostics
}

func (o *operand) Value(*hcl.EvalContext) (cty.Value, hcl.Diagnostics) { return o.value, o.diags }

// metered is an expression that is charged each time that HCL asks for its value.
type metered struct {
	hclsyntax.Expression
	budget *Budget
	// asText says that HCL will turn the value into a string.
	asText bool
}

func (m metered) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	result := m.budget.compute(m.Expression, ctx)
	if m.asText && !m.budget.spend(result.spelling) {
		return cty.DynamicVal, nil
	}
	return result.value, result.diags
}

func (b *Budget) meter(expr hclsyntax.Expression, asText bool) hclsyntax.Expression {
	if expr == nil {
		return nil
	}
	return metered{expr, b, asText}
}

func (b *Budget) meterAll(exprs []hclsyntax.Expression, asText bool) []hclsyntax.Expression {
	all := make([]hclsyntax.Expression, len(exprs))
	for i, expr := range exprs {
		all[i] = b.meter(expr, asText)
	}
	return all
}

// compute runs one operation, and holds its result in place of its operands.
// Past a limit the result is unknown, on which HCL does no more work.
func (b *Budget) compute(expr hclsyntax.Expression, ctx *hcl.EvalContext) *operand {
	result := &operand{Expression: expr, value: cty.DynamicVal}
	if b.Exhausted() {
		return result
	}
	held, outer := b.held, b.at
	b.at = expr.Range()
	value, diags := b.run(expr, ctx)
	b.held, b.at = held, outer // if the operands add up to too much, their operation is to blame
	if b.Exhausted() {
		return result
	}
	for _, diag := range diags {
		b.spend(diagnosticSteps + float64(len(diag.Detail)))
	}
	w := b.weigh(value)
	if b.hold(w.bytes) && b.spend(w.steps) {
		result.weight, result.value, result.diags = w, value, diags
	}
	return result
}

// peek computes a collection of which only one element is wanted, so it is not weighed.
func (b *Budget) peek(expr hclsyntax.Expression, ctx *hcl.EvalContext) *operand {
	value, diags := b.run(expr, ctx)
	return &operand{Expression: expr, value: value, diags: diags}
}

func (b *Budget) run(expr hclsyntax.Expression, ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	if b.spend(operationSteps) {
		expr = b.prepare(expr, ctx)
	}
	if b.Exhausted() {
		return cty.DynamicVal, nil
	}
	return b.translate(expr).Value(ctx)
}

// prepare charges for an operation, and returns a copy of it whose operands are computed or metered.
// The parsed file stays as it is, since it is decoded more than once.
func (b *Budget) prepare(expr hclsyntax.Expression, ctx *hcl.EvalContext) hclsyntax.Expression {
	switch e := expr.(type) {
	case *hclsyntax.LiteralValueExpr, *hclsyntax.AnonSymbolExpr, *hclsyntax.ExprSyntaxError:
		return e
	case *hclsyntax.ParenthesesExpr:
		return b.prepare(e.Expression, ctx)
	case *hclsyntax.TemplateWrapExpr:
		return b.prepare(e.Wrapped, ctx)
	case *hclsyntax.TemplateExpr:
		return &hclsyntax.TemplateExpr{Parts: b.meterAll(e.Parts, true), SrcRange: e.SrcRange}
	case *hclsyntax.TemplateJoinExpr:
		return &hclsyntax.TemplateJoinExpr{Tuple: b.meter(e.Tuple, true)}
	case *hclsyntax.TupleConsExpr:
		c := *e
		c.Exprs = b.meterAll(e.Exprs, false)
		return &c
	case *hclsyntax.ObjectConsExpr:
		return b.object(e)
	case jsonObject:
		return b.jsonObject(e, ctx)
	case *hclsyntax.ObjectConsKeyExpr:
		if _, bare := e.Wrapped.(*hclsyntax.ScopeTraversalExpr); !e.ForceNonLiteral && (bare || hcl.ExprAsKeyword(e.Wrapped) != "") {
			return e // a name, which is not computed
		}
		return b.prepare(e.Wrapped, ctx)
	case *hclsyntax.ForExpr:
		collection := b.compute(e.CollExpr, ctx)
		b.spend(collection.length() * (iterationSteps + float64(len(e.KeyVar)+len(e.ValVar))/16))
		c := *e
		c.CollExpr, c.CondExpr = collection, b.meter(e.CondExpr, false)
		c.KeyExpr, c.ValExpr = b.meter(e.KeyExpr, true), b.meter(e.ValExpr, false)
		return &c
	case *hclsyntax.SplatExpr:
		c := *e
		c.Source, c.Each = b.meter(e.Source, false), b.meter(e.Each, false)
		return &c
	case *hclsyntax.ScopeTraversalExpr:
		root := &hclsyntax.ScopeTraversalExpr{Traversal: e.Traversal[:1], SrcRange: e.SrcRange}
		b.spend(float64(len(e.Traversal.RootName())) / 4)
		value, diags := root.Value(ctx)
		return b.traverse(&operand{Expression: e, value: value, diags: diags}, e.Traversal[1:])
	case *hclsyntax.RelativeTraversalExpr:
		source := b.peek(e.Source, ctx)
		source.Expression = e
		return b.traverse(source, e.Traversal)
	case *hclsyntax.IndexExpr:
		collection, key := b.peek(e.Collection, ctx), b.compute(e.Key, ctx)
		b.index(collection.value, key.value)
		c := *e
		c.Collection, c.Key = collection, key
		return &c
	case *hclsyntax.UnaryOpExpr:
		c := *e
		c.Val = b.operandOf(e.Op, e.Val, ctx)
		return &c
	case *hclsyntax.BinaryOpExpr:
		c := *e
		c.LHS, c.RHS = b.operandOf(e.Op, e.LHS, ctx), b.operandOf(e.Op, e.RHS, ctx)
		return &c
	case *hclsyntax.ConditionalExpr:
		return b.conditional(e, ctx)
	case *hclsyntax.FunctionCallExpr:
		return b.call(e, ctx)
	}
	b.refuse("Unsupported expression", "Sluice cannot bound the cost of this kind of expression. Write it another way.")
	return expr
}

func (b *Budget) object(e *hclsyntax.ObjectConsExpr) hclsyntax.Expression {
	c := *e
	c.Items = slices.Clone(e.Items)
	for i, item := range e.Items {
		c.Items[i] = hclsyntax.ObjectConsItem{KeyExpr: b.meter(item.KeyExpr, true), ValueExpr: b.meter(item.ValueExpr, false)}
	}
	return &c
}

// traverse follows attributes and literal indexes down from source.
func (b *Budget) traverse(source *operand, path hcl.Traversal) *operand {
	for i, step := range path {
		switch step := step.(type) {
		case hcl.TraverseAttr:
			b.spend(2 + float64(len(step.Name))/4)
		case hcl.TraverseIndex:
			b.index(source.value, step.Key)
		}
		if b.Exhausted() {
			break
		}
		one := &hclsyntax.RelativeTraversalExpr{Source: source, Traversal: path[i : i+1], SrcRange: source.Range()}
		if source.value, source.diags = b.translate(one).Value(nil); source.diags.HasErrors() {
			source.value = cty.DynamicVal
			break
		}
	}
	return source
}

// index charges for turning a key into a number or a string, whichever the collection takes.
func (b *Budget) index(collection, key cty.Value) {
	w := b.weigh(key)
	b.spend(operationSteps + w.steps)
	if isSequence(collection.Type()) {
		b.asNumber(key, 1)
	} else {
		b.spend(w.spelling)
	}
}

func (b *Budget) operandOf(op *hclsyntax.Operation, expr hclsyntax.Expression, ctx *hcl.EvalContext) *operand {
	o := b.compute(expr, ctx)
	b.spend(callSteps + 4*o.steps) // cty walks the operand several times
	if op.Impl.Params()[0].Type == cty.Number {
		b.asNumber(o.value, 1)
	}
	// A dialect may do its arithmetic on decimal digits.
	if b.Dialect != nil || op == hclsyntax.OpEqual || op == hclsyntax.OpNotEqual || op == hclsyntax.OpLessThanOrEqual || op == hclsyntax.OpGreaterThanOrEqual {
		b.spend(o.comparing)
	}
	return o
}

// conditional computes both results, as HCL does to find their common type.
func (b *Budget) conditional(e *hclsyntax.ConditionalExpr, ctx *hcl.EvalContext) hclsyntax.Expression {
	yes, no := b.compute(e.TrueResult, ctx), b.compute(e.FalseResult, ctx)
	one, other := yes.value.Type(), no.value.Type()
	b.spend(yes.steps + no.steps + yes.comparing + no.comparing)
	if one != cty.DynamicPseudoType && other != cty.DynamicPseudoType && !one.Equals(other) {
		b.convert(yes.weight, no.weight)
	}
	return &hclsyntax.ConditionalExpr{Condition: b.compute(e.Condition, ctx), TrueResult: yes, FalseResult: no, SrcRange: e.SrcRange}
}

// convert charges for giving values one type. To find it, cty compares the type of each member with that of every other.
func (b *Budget) convert(values ...weight) {
	members := float64(len(values))
	for _, w := range values {
		members += w.members
		b.spend(4*w.steps + w.spelling)
	}
	b.spend(members * members / 8)
}
