package budget

import (
	"fmt"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/convert"
)

// jsonObject is an object of the JSON syntax, which unlike a native one may not repeat a key.
type jsonObject struct{ *hclsyntax.ObjectConsExpr }

// native rewrites an expression of the JSON syntax, which would parse and compute its templates out of the budget's sight.
func native(expr hcl.Expression) hclsyntax.Expression {
	if already, ok := expr.(hclsyntax.Expression); ok {
		return already
	}
	at := expr.Range()
	if elements, diags := hcl.ExprList(expr); !diags.HasErrors() {
		tuple := &hclsyntax.TupleConsExpr{SrcRange: at, OpenRange: expr.StartRange()}
		for _, element := range elements {
			tuple.Exprs = append(tuple.Exprs, native(element))
		}
		return tuple
	}
	if pairs, diags := hcl.ExprMap(expr); !diags.HasErrors() {
		object := &hclsyntax.ObjectConsExpr{SrcRange: at, OpenRange: expr.StartRange()}
		for _, pair := range pairs {
			object.Items = append(object.Items, hclsyntax.ObjectConsItem{KeyExpr: native(pair.Key), ValueExpr: native(pair.Value)})
		}
		return jsonObject{object}
	}
	literal, _ := expr.Value(nil) // without a context, a string is its own text
	if textOf(literal) == "" {
		return &hclsyntax.LiteralValueExpr{Val: literal, SrcRange: at}
	}
	afterQuote := hcl.Pos{Line: at.Start.Line, Column: at.Start.Column + 1, Byte: at.Start.Byte + 1}
	template, diags := hclsyntax.ParseTemplate([]byte(literal.AsString()), at.Filename, afterQuote)
	if diags.HasErrors() {
		return &hclsyntax.ExprSyntaxError{Placeholder: cty.DynamicVal, ParseDiags: diags, SrcRange: at}
	}
	return template
}

func (b *Budget) jsonObject(e jsonObject, ctx *hcl.EvalContext) hclsyntax.Expression {
	object := &hclsyntax.ObjectConsExpr{SrcRange: e.SrcRange, OpenRange: e.OpenRange}
	lines := map[string]int{}
	for _, item := range e.Items {
		key := b.compute(item.KeyExpr, ctx)
		if !b.spend(2 * key.spelling) {
			break
		}
		if name, err := convert.Convert(key.value, cty.String); err == nil && name.IsKnown() && !name.IsNull() {
			if line, taken := lines[name.AsString()]; taken {
				key.diags = key.diags.Append(&hcl.Diagnostic{
					Severity: hcl.DiagError, Subject: key.Range().Ptr(), Summary: "Duplicate object attribute",
					Detail: fmt.Sprintf("It is also defined on line %d. Remove one.", line),
				})
			}
			lines[name.AsString()] = key.Range().Start.Line
		}
		object.Items = append(object.Items, hclsyntax.ObjectConsItem{KeyExpr: key, ValueExpr: b.meter(item.ValueExpr, false)})
	}
	return object
}
