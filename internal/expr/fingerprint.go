package expr

import (
	"crypto/pbkdf2"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Fingerprint identifies the expression's meaning, whatever its layout. Stored state holds it, so it never changes.
//
// The locals' values give only 16 bits of it, through a slow hash. So one in 65,536 of all
// guesses at a secret fits, and as rarely a changed value goes unnoticed.
func (p *Parsed) Fingerprint() string { return p.fingerprint() }

func (p *Parsed) hash() string {
	root, _ := p.syntax()
	o := &outline{Parsed: p, free: freeTraversals(root)}
	o.write(root)
	sum := sha256.Sum256(o.form)
	id := hex.EncodeToString(sum[:6])
	if o.values != nil {
		values := sha256.Sum256(o.values)
		key, _ := pbkdf2.Key(sha256.New, hex.EncodeToString(values[:]), sum[:], 20_000, sha256.Size) // these sizes are always allowed
		id += hex.EncodeToString(key[:2])
	}
	return id
}

// outline spells an expression in words of its own, which no release of HCL can change.
type outline struct {
	*Parsed
	free         func(hclsyntax.Node) hcl.Traversal
	form, values []byte
}

var operators = map[*hclsyntax.Operation]string{
	hclsyntax.OpLogicalOr: "||", hclsyntax.OpLogicalAnd: "&&", hclsyntax.OpLogicalNot: "!", hclsyntax.OpEqual: "==", hclsyntax.OpNotEqual: "!=",
	hclsyntax.OpLessThan: "<", hclsyntax.OpLessThanOrEqual: "<=", hclsyntax.OpGreaterThan: ">", hclsyntax.OpGreaterThanOrEqual: ">=",
	hclsyntax.OpAdd: "+", hclsyntax.OpSubtract: "-", hclsyntax.OpMultiply: "*", hclsyntax.OpDivide: "/", hclsyntax.OpModulo: "%", hclsyntax.OpNegate: "-",
}

// operation writes operands and then what is done with them, so that (a.b).c comes out as a.b.c does.
func (o *outline) operation(name string, operands ...hclsyntax.Expression) {
	for _, operand := range operands {
		o.write(operand)
	}
	o.form = fmt.Appendf(o.form, "%d:%s/%d ", len(name), name, len(operands))
}

func spell(value cty.Value) string {
	json, _ := new(Program).appendHCL(nil, value)
	return string(json)
}

func (o *outline) steps(path hcl.Traversal) {
	for _, step := range path {
		switch step := step.(type) {
		case hcl.TraverseAttr:
			o.operation("." + spell(cty.StringVal(step.Name)))
		case hcl.TraverseIndex:
			o.operation("." + spell(step.Key))
		}
	}
}

func (o *outline) write(e hclsyntax.Expression) {
	switch e := unwrap(e).(type) {
	case nil:
		o.operation("none")
	case *hclsyntax.LiteralValueExpr:
		o.operation("=" + spell(e.Val))
	case *hclsyntax.ScopeTraversalExpr:
		if o.free(e) != nil && e.Traversal.RootName() == "local" {
			value, _ := e.Traversal.TraverseAbs(o.context())
			o.values = append(append(o.values, spell(value)...), ' ')
			o.operation("local")
			return
		}
		o.operation("$" + e.Traversal.RootName())
		o.steps(e.Traversal[1:])
	case *hclsyntax.RelativeTraversalExpr:
		o.write(e.Source)
		o.steps(e.Traversal)
	case *hclsyntax.IndexExpr:
		o.operation("index", e.Collection, e.Key)
	case *hclsyntax.SplatExpr:
		o.operation("splat", e.Source, e.Each)
	case *hclsyntax.AnonSymbolExpr:
		o.operation("each")
	case *hclsyntax.UnaryOpExpr:
		o.operation(operators[e.Op], e.Val)
	case *hclsyntax.BinaryOpExpr:
		o.operation(operators[e.Op], chain(e, e.Op)...)
	case *hclsyntax.ConditionalExpr:
		o.operation("if", e.Condition, e.TrueResult, e.FalseResult)
	case *hclsyntax.FunctionCallExpr:
		o.operation(fmt.Sprint("call ", e.Name, " ", e.ExpandFinal), e.Args...)
	case *hclsyntax.ForExpr:
		o.operation(fmt.Sprint("for ", e.KeyVar, ",", e.ValVar, " ", e.Group), e.CollExpr, e.KeyExpr, e.ValExpr, e.CondExpr)
	case *hclsyntax.TupleConsExpr:
		o.operation("list", e.Exprs...)
	case *hclsyntax.ObjectConsExpr:
		var parts []hclsyntax.Expression
		for _, item := range e.Items {
			parts = append(parts, item.KeyExpr, item.ValueExpr)
		}
		o.operation("object", parts...)
	case *hclsyntax.ObjectConsKeyExpr:
		if name := hcl.ExprAsKeyword(e.Wrapped); name != "" && !e.ForceNonLiteral {
			o.operation("=" + spell(cty.StringVal(name)))
		} else {
			o.write(e.Wrapped)
		}
	case *hclsyntax.TemplateJoinExpr:
		o.operation("join", e.Tuple)
	case *hclsyntax.TemplateExpr:
		if e.IsStringLiteral() {
			o.write(e.Parts[0])
		} else {
			o.operation("template", e.Parts...)
		}
	}
}

// chain returns the operands of an operator. Those of a && (b && c) are those of a && b && c.
func chain(e *hclsyntax.BinaryOpExpr, op *hclsyntax.Operation) (operands []hclsyntax.Expression) {
	for _, operand := range []hclsyntax.Expression{e.LHS, e.RHS} {
		if inner, ok := unwrap(operand).(*hclsyntax.BinaryOpExpr); ok && inner.Op == op && op.ShortCircuit != nil {
			operands = slices.Concat(operands, chain(inner, op))
		} else {
			operands = append(operands, operand)
		}
	}
	return operands
}
