package expr

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/expr/budget"
)

// MaxAttributes is what SQS allows, less the two that Sluice adds.
const MaxAttributes = 8

var attributeName = regexp.MustCompile(`^[\w-]+(\.[\w-]+)*$`)

// checker watches HCL compute an expression for a row of which only the types are known.
type checker struct {
	*tree
	err error
	// guarded holds the calls of try and can, in which errors are meant.
	guarded []hcl.Range
	seen    map[*hcl.Diagnostic]bool
}

// check finds the mistakes that every row would meet, and the comparisons that no row could satisfy.
func (t *tree) check() error {
	c := &checker{tree: t, seen: map[*hcl.Diagnostic]bool{}}
	visit(t.root, func(node hclsyntax.Node) {
		if call, ok := node.(*hclsyntax.FunctionCallExpr); ok && (call.Name == "try" || call.Name == "can") {
			c.guarded = append(c.guarded, call.Range())
		}
	})
	for _, r := range t.references {
		if len(r.path) > 0 && r.kind.IsPrimitiveType() {
			c.refuse(r.at, fmt.Sprintf("%s.%s is %s, which has no members", r.root, r.field, describe(r.kind)),
				"If it holds JSON as text, write jsondecode(row.NAME).MEMBER.")
		}
	}
	result, diags := t.sketch(t.root, c.watch)
	if diags.HasErrors() {
		c.fail(diags[0])
	}
	c.result(result)
	return c.err
}

// sketch computes as much of e as is the same for every row.
func (t *tree) sketch(e hclsyntax.Expression, dialect func(hclsyntax.Expression) hclsyntax.Expression) (cty.Value, hcl.Diagnostics) {
	ctx := t.context()
	for _, r := range t.within(e) {
		ctx.Variables[r.variable] = cty.UnknownVal(r.kind)
	}
	return (&budget.Budget{Dialect: dialect}).Compute(e, ctx)
}

func (c *checker) refuse(at hcl.Range, summary, advice string) {
	c.err = cmp.Or(c.err, c.use.mistake(at, summary, advice))
}

func (c *checker) fail(diag *hcl.Diagnostic) {
	if c.locals.LengthInt() > 0 { // the detail could quote one
		c.err = cmp.Or(c.err, c.failure(diag))
	}
	c.refuse(*cmp.Or(diag.Subject, c.root.Range().Ptr()), diag.Summary, diag.Detail)
}

func (c *checker) watch(e hclsyntax.Expression) hclsyntax.Expression {
	switch e := e.(type) {
	case *hclsyntax.BinaryOpExpr:
		switch want := e.Op.Impl.Params()[0].Type; want {
		case cty.DynamicPseudoType:
			c.comparable(e.Range(), e.LHS, peek(e.LHS), e.RHS, peek(e.RHS))
		default:
			c.operand(e.LHS, want)
			c.operand(e.RHS, want)
		}
	case *hclsyntax.UnaryOpExpr:
		c.operand(e.Val, e.Op.Type)
	case *hclsyntax.ConditionalExpr:
		c.operand(e.Condition, cty.Bool)
	case *hclsyntax.FunctionCallExpr:
		if e.Name == "contains" && len(e.Args) == 2 && !e.ExpandFinal {
			c.member(e)
		}
	}
	// HCL drops the errors of an operand that an unknown condition may skip.
	return after{dialect(e), func(value cty.Value, diags hcl.Diagnostics) cty.Value {
		for _, diag := range diags {
			if !c.seen[diag] && c.readsRow(e.Range()) && !slices.ContainsFunc(c.guarded, e.Range().Overlaps) {
				c.fail(diag)
			}
			c.seen[diag] = true
		}
		return value
	}}
}

func (c *checker) readsRow(at hcl.Range) bool {
	return slices.ContainsFunc(c.references, func(r *reference) bool { return r.at.Overlaps(at) })
}

// operand refuses what is not of the wanted type. A constant string may convert, since env() gives nothing else.
func (c *checker) operand(e hclsyntax.Expression, want cty.Type) {
	value := peek(e)
	have := value.Type()
	constant := have == cty.String && !c.readsRow(e.Range())
	if constant && want == cty.Number && value.IsKnown() && !value.IsNull() && startsWithDate.MatchString(value.AsString()) {
		c.refuse(e.Range(), "A date is a string, not a number", dateAdvice)
	}
	if have == cty.DynamicPseudoType || have == want || constant {
		return
	}
	advice := "Arithmetic, <, >, <= and >= take numbers only. Convert digits with tonumber, and test other text with == or startswith."
	if want == cty.Bool {
		advice = booleanAdvice(have)
	}
	c.refuse(e.Range(), fmt.Sprintf("%s is %s, not %s", c.name(e), describe(have), describe(want)), advice)
}

func booleanAdvice(have cty.Type) string {
	if have == cty.Number {
		return "Compare it with a number, as in row.active != 0. MySQL's boolean is tinyint(1), which is a number."
	}
	return `Compare it with something, as in row.status == "paid" or row.status != null.`
}

// comparable refuses two values that are never equal.
func (c *checker) comparable(at hcl.Range, left hclsyntax.Expression, a cty.Value, right hclsyntax.Expression, b cty.Value) {
	c.spelling(at, left, b)
	c.spelling(at, right, a)
	if !c.readsRow(at) || mayEqual(a, b) {
		return
	}
	advice := "Give both one type: write a number without quotes and text within them, or convert with tonumber, tostring or tobool."
	if kinds := []cty.Type{a.Type(), b.Type()}; slices.ContainsFunc(kinds, cty.Bool.Equals) && slices.ContainsFunc(kinds, cty.Number.Equals) {
		advice = "Compare a boolean with true or false, and a number with a number. MySQL's boolean is tinyint(1), so write row.active != 0."
	}
	c.refuse(at, fmt.Sprintf("%s is %s and %s is %s, so they are never equal",
		c.name(left), describe(a.Type()), strings.Replace(c.name(right), "The value", "the other", 1), describe(b.Type())), advice)
}

// spelling refuses a constant that SQL would find equal to a value of the column, but that no value is spelled as.
func (c *checker) spelling(at hcl.Range, operand hclsyntax.Expression, constant cty.Value) {
	if constant.Type() != cty.String || !constant.IsKnown() || constant.IsNull() {
		return
	}
	for _, r := range c.references {
		if r.at != operand.Range() || r.column == nil {
			continue
		}
		if advice := misspelled(r.column, constant.AsString()); advice != "" {
			c.refuse(at, c.name(operand)+" is spelled in another way, so they are never equal", advice)
		}
	}
}

func mayEqual(a, b cty.Value) bool {
	open := func(v, other cty.Value) bool {
		_, special := specialNumber(v)
		return v.Type() == cty.DynamicPseudoType || v.IsNull() || special && other.Type() == cty.Number
	}
	return open(a, b) || open(b, a) || describe(a.Type()) == describe(b.Type())
}

// member checks a call of contains. A list of several types passes if one of them fits.
func (c *checker) member(e *hclsyntax.FunctionCallExpr) {
	list, wanted := peek(e.Args[0]), peek(e.Args[1])
	if list.Type().IsPrimitiveType() {
		c.refuse(e.Args[0].Range(), "The first argument of contains is not a list", "Write contains(LIST, VALUE), or strcontains(TEXT, PART).")
	}
	if !list.IsKnown() || list.IsNull() || !list.CanIterateElements() {
		return
	}
	elements := slices.DeleteFunc(list.AsValueSlice(), cty.Value.IsNull)
	for _, element := range elements {
		c.spelling(e.Range(), e.Args[1], element)
	}
	if len(elements) > 0 && !slices.ContainsFunc(elements, func(element cty.Value) bool { return mayEqual(element, wanted) }) {
		c.comparable(e.Range(), e.Args[1], wanted, e.Args[0], elements[0])
	}
}

// name calls an operand by its column, if it is one.
func (c *checker) name(e hclsyntax.Expression) string {
	for _, r := range c.references {
		if r.at == e.Range() && r.field != "" {
			return r.root + "." + r.field
		}
	}
	return "The value"
}

func describe(kind cty.Type) string {
	switch {
	case kind == cty.Bool:
		return "a boolean"
	case kind.IsPrimitiveType():
		return "a " + kind.FriendlyName()
	case kind.IsObjectType() || kind.IsMapType():
		return "an object"
	}
	return "a list"
}

// result checks the expression's value against its use.
func (c *checker) result(value cty.Value) {
	at, kind, constant := c.root.Range(), value.Type(), len(c.references) == 0
	quoted := constant && kind == cty.String && value.IsKnown() && !value.IsNull()
	switch {
	case quoted && (c.use == Where || c.locals.LengthInt() == 0 && strings.HasPrefix(value.AsString(), "row.")):
		example := [...]string{"row.tenant_id == 42", "row.order_id", "row.payload", "{ type = row.type }"}[c.use]
		c.refuse(at, "A string is not an expression", fmt.Sprintf(`Write HCL without quotes, as in %s = %s. In a JSON file, put it in "${...}".`, c.use, example))
	case c.use == Where && constant:
		c.refuse(at, "The condition is the same for every row", "Test a column, as in where = row.tenant_id == 42, or remove where.")
	case kind == cty.DynamicPseudoType:
	case c.use == Where && kind != cty.Bool:
		c.refuse(at, fmt.Sprintf("%s is %s, not a boolean", c.name(c.root), describe(kind)), booleanAdvice(kind))
	case c.use == Attributes && describe(kind) != "an object":
		c.refuse(at, "The attributes are not an object", attributesAdvice)
	case c.use == Attributes && value.IsKnown() && !value.IsNull():
		c.attributes(at, value.AsValueMap())
	}
}

const attributesAdvice = "Map names to strings, numbers or booleans, as in { type = row.type }. jsonencode makes a string of anything else."

func (c *checker) attributes(at hcl.Range, members map[string]cty.Value) {
	if len(members) > MaxAttributes {
		c.refuse(at, "Too many attributes", fmt.Sprintf("SQS allows 10, and Sluice adds two. Keep at most %d, and put the rest in the body.", MaxAttributes))
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		what, lower := "An attribute", strings.ToLower(name)
		if strings.Contains(c.text, name) { // else it comes from a local
			what = fmt.Sprintf("Attribute %q", name)
		}
		switch kind := members[name].Type(); {
		case strings.HasPrefix(lower, "sluice.") || strings.HasPrefix(lower, "aws.") || strings.HasPrefix(lower, "amazon."):
			c.refuse(at, what+" has a reserved name", `Choose one that does not start with "sluice.", "aws." or "amazon.".`)
		case len(name) > 256 || !attributeName.MatchString(name):
			c.refuse(at, what+" has a name that SQS refuses", "Use up to 256 ASCII letters, digits, _ and -, with single dots between them.")
		case kind != cty.DynamicPseudoType && !kind.IsPrimitiveType():
			c.refuse(at, fmt.Sprintf("%s is %s", what, describe(kind)), attributesAdvice)
		}
	}
}

// typeOfColumn returns the type of a column's values, which for JSON and the like differs from row to row.
func typeOfColumn(column *gateway.Column) cty.Type {
	switch column.Kind {
	case gateway.KindInt, gateway.KindUint, gateway.KindYear, gateway.KindFloat32, gateway.KindFloat64, gateway.KindDecimal, gateway.KindMoney:
		return cty.Number
	case gateway.KindBool:
		return cty.Bool
	case gateway.KindBits, gateway.KindBitString:
		if column.Length == 1 {
			return cty.Bool
		}
	case gateway.KindJSON, gateway.KindArray, gateway.KindVector, gateway.KindGeometry, gateway.KindHexEWKB, gateway.KindShape:
		return cty.DynamicPseudoType
	}
	return cty.String
}
