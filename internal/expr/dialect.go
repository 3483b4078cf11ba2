package expr

import (
	"math/big"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

var ctyNull = cty.NullVal(cty.DynamicPseudoType)

// orderings says, for each operator, whether it holds if its left operand is less, equal or greater.
var orderings = map[*hclsyntax.Operation][3]bool{
	hclsyntax.OpLessThan: {true, false, false}, hclsyntax.OpLessThanOrEqual: {true, true, false},
	hclsyntax.OpGreaterThan: {false, false, true}, hclsyntax.OpGreaterThanOrEqual: {false, true, true},
}

var arithmetic = map[*hclsyntax.Operation]func(z, x, y *big.Rat) *big.Rat{
	hclsyntax.OpAdd: (*big.Rat).Add, hclsyntax.OpSubtract: (*big.Rat).Sub, hclsyntax.OpMultiply: (*big.Rat).Mul, hclsyntax.OpDivide: (*big.Rat).Quo,
	hclsyntax.OpModulo: func(z, x, y *big.Rat) *big.Rat {
		z.Quo(x, y)
		z.SetInt(new(big.Int).Quo(z.Num(), z.Denom()))
		return z.Sub(x, z.Mul(z, y))
	},
}

// dialect is all that a row expression does otherwise than HCL: it gives an answer where null would be an error,
// and takes the numbers of a database as they are. Its argument is the budget's copy, which it may change.
func dialect(e hclsyntax.Expression) hclsyntax.Expression {
	switch e := e.(type) {
	case *hclsyntax.RelativeTraversalExpr:
		if _, diags := e.Value(nil); diags.HasErrors() && sound(e.Source) {
			return literal(e, ctyNull)
		}
	case *hclsyntax.IndexExpr:
		if _, diags := e.Value(nil); diags.HasErrors() && sound(e.Collection, e.Key) {
			return literal(e, ctyNull)
		}
	case *hclsyntax.UnaryOpExpr:
		if e.Op == hclsyntax.OpLogicalNot {
			e.Val = nullAs(cty.False, e.Val)
		}
	case *hclsyntax.ConditionalExpr:
		e.Condition, e.TrueResult, e.FalseResult = nullAs(cty.False, e.Condition), nullAs(ctyNull, e.TrueResult), nullAs(ctyNull, e.FalseResult)
	case *hclsyntax.ForExpr:
		if e.CondExpr != nil {
			e.CondExpr = nullAs(cty.False, e.CondExpr)
		}
	case *hclsyntax.BinaryOpExpr:
		if e.Op.ShortCircuit != nil {
			e.LHS, e.RHS = nullAs(cty.False, e.LHS), nullAs(cty.False, e.RHS)
		} else if result, own := operate(e.Op, peek(e.LHS), peek(e.RHS)); own && sound(e.LHS, e.RHS) {
			return literal(e, result)
		}
	case *hclsyntax.FunctionCallExpr:
		if textTests[e.Name] == nil && e.Name != "contains" || len(e.Args) != 2 || e.ExpandFinal || !sound(e.Args...) {
			break
		}
		switch first, second := peek(e.Args[0]), peek(e.Args[1]); {
		case first.IsNull() || second.IsNull() && e.Name != "contains":
			return literal(e, cty.False)
		case second.IsNull() && first.IsWhollyKnown() && first.CanIterateElements() && describe(first.Type()) == "a list":
			return literal(e, cty.BoolVal(slices.ContainsFunc(first.AsValueSlice(), cty.Value.IsNull)))
		}
	}
	return e
}

// operate returns an operator's result, unless it is left to HCL.
func operate(op *hclsyntax.Operation, a, b cty.Value) (result cty.Value, own bool) {
	holds, ordering := orderings[op]
	if ordering && (a.IsNull() || b.IsNull()) {
		return cty.False, true
	}
	if !ordering && arithmetic[op] == nil {
		return result, false
	}
	x, xIsNumber := asNumber(a)
	y, yIsNumber := asNumber(b)
	switch {
	case !xIsNumber || !yIsNumber:
		return result, false
	case ordering:
		return cty.BoolVal(x != nil && y != nil && holds[1+x.Cmp(y)]), true
	case x == nil || y == nil || !inRange(x) || !inRange(y) || y.Sign() == 0:
		return result, false
	}
	// In binary, 19.99 * 100 need not be 1999.
	exact := func(f *big.Float) *big.Rat {
		r, _ := new(big.Rat).SetString(string(appendFloat(nil, f)))
		return r
	}
	return cty.NumberVal(new(big.Float).SetPrec(max(precision, x.Prec(), y.Prec())).SetRat(arithmetic[op](new(big.Rat), exact(x), exact(y)))), true
}

// asNumber returns nil for NaN.
func asNumber(v cty.Value) (*big.Float, bool) {
	if f, special := specialNumber(v); special {
		return f, true
	}
	v, err := convert.Convert(v, cty.Number)
	if err != nil || !v.IsKnown() || v.IsNull() {
		return nil, false
	}
	return v.AsBigFloat(), true
}

// specialNumber reads the strings that stand for the numbers that JSON lacks.
func specialNumber(v cty.Value) (*big.Float, bool) {
	if v.Type() != cty.String || !v.IsKnown() || v.IsNull() {
		return nil, false
	}
	text := v.AsString()
	if text == "Infinity" || text == "-Infinity" {
		return new(big.Float).SetInf(text[0] == '-'), true
	}
	return nil, text == "NaN"
}

// peek returns the value of an operand that the budget has computed.
func peek(operand hclsyntax.Expression) cty.Value {
	value, _ := operand.Value(nil)
	return value
}

// sound reports whether computed operands are without errors.
func sound(operands ...hclsyntax.Expression) bool {
	return !slices.ContainsFunc(operands, func(operand hclsyntax.Expression) bool {
		_, diags := operand.Value(nil)
		return diags.HasErrors()
	})
}

func literal(e hclsyntax.Expression, value cty.Value) hclsyntax.Expression {
	return &hclsyntax.LiteralValueExpr{Val: value, SrcRange: e.Range()}
}

// after is an expression whose value goes through a function.
type after struct {
	hclsyntax.Expression
	then func(cty.Value, hcl.Diagnostics) cty.Value
}

func (a after) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
	value, diags := a.Expression.Value(ctx)
	return a.then(value, diags), diags
}

func nullAs(instead cty.Value, e hclsyntax.Expression) hclsyntax.Expression {
	return after{e, func(value cty.Value, _ hcl.Diagnostics) cty.Value {
		if value.IsNull() {
			return instead
		}
		return value
	}}
}
