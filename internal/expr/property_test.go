package expr_test

import (
	"bytes"
	"encoding/json"
	"maps"
	"math/big"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	ctyjson "github.com/zclconf/go-cty/cty/json"

	"github.com/sluice/sluice/internal/expr"
	"github.com/sluice/sluice/internal/expr/pure"
)

// grammar has, for each letter, its leaves and then its operations: B is a boolean, N a number, S a string, J any JSON, and A anything.
// Arithmetic takes I, a whole number, since on fractions HCL's is not exact.
var grammar = map[string][2][]string{
	"B": {{"row.paid", "true", "false", "row.doc.ok", "<J>", "null"}, {
		"<N> < <N>", "<N> <= <N>", "<N> > <N>", "<N> >= <N>", "<N> == <N>", "<S> == <S>", "<S> != <S>", "<A> == <A>", "<A> != <J>", "!<B>",
		"<B> && <B>", "<B> || <B>", "<B> ? <B> : <B>", "startswith(<S>, <S>)", "endswith(<S>, <S>)", "strcontains(<S>, <S>)", "can(<A>)",
		`contains([1, 42.0, 0.1, "a", "é", true], <A>)`, `contains(["42", null, [1]], <J>)`, "contains(local.set, <S>)", "contains(<J>, <A>)",
	}},
	"I": {{"row.id", "row.big", "42", "0", "local.tenant"}, {"<I> + <I>", "<I> - <I>", "<I> * 3", "<I> % 7", "length(<J>)"}},
	"N": {{"<I>", "row.total", "row.ratio", "0.1", "-1.5", "1e21", "18446744073709551615", "row.doc.n", "<J>"}, {"<I>", "<B> ? <N> : <N>", "max(<N>, <N>)"}},
	"S": {{"row.status", "row.note", `"a"`, `"é"`, `"e"`, `""`, `"42"`, "row.doc.s", "<J>"}, {`"${<S>}${<S>}"`, `"<${<A>}>"`, "<B> ? <S> : <S>", "upper(<S>)", `try(lower(<S>), "none")`}},
	"J": {{"row.doc", "row.doc.a", "row.doc.a.b", "row.doc.a[1]", `row.doc["0"]`, "row.doc[0].a", `row.doc["é"]`, "row.doc.n"}, {"<J>[<A>]", "<A>.a", "<J>[*].a", "[for x in <J> : x.a if x.ok]"}},
	"A": {{"<B>", "<N>", "<S>", "<J>", "local.none"}, {"<B>", "<N>", "<S>", "<J>", "[<A>, <A>]", "{b = <A>, a = <A>}", "{a = <A>, a = <A>}", "{(<S>) = <A>}", "<B> ? <A> : <A>", "<B> ? <J> : <S>"}},
}

var (
	hole    = regexp.MustCompile(`<[A-Z]>`)
	texts   = []string{"", "a", "ab", "e", "é", decomposed, "\u0301", "42", "true", "a\"\\\n", "😀"}
	numbers = []string{"0", "-0.0", "42", "42.00", "0.1", "0.10", "0.09", "-1.5", "-1.50001", "420", "4.2", "1000000000000000000000", "0.100000000000000000000000000001"}
	samples = map[string][]string{
		"id": {"0", "1", "42", "-42", "9223372036854775807", "-9223372036854775808"}, "big": {"42", "18446744073709551615", "18446744073709551614"},
		"total": numbers, "ratio": {"0.1", "1e+21", "4.2e1", "1E-1", "-15e-1", "5e-324"}, "paid": {"t", "f"}, "status": texts, "note": texts,
	}
)

func pick[T any](r *rand.Rand, from []T) T { return from[r.IntN(len(from))] }

func generate(r *rand.Rand, letter string, depth int) string {
	choices := grammar[letter][0]
	if depth > 0 && r.IntN(5) > 0 {
		choices = grammar[letter][1]
	}
	return hole.ReplaceAllStringFunc(pick(r, choices), func(h string) string { return "(" + generate(r, h[1:2], depth-1) + ")" })
}

// generateJSON returns a text and, without parsing that, its value.
func generateJSON(r *rand.Rand, depth int) (string, cty.Value) {
	var parts []string
	switch kind := r.IntN(4 + 3*depth); {
	case kind == 0:
		return "null", untyped
	case kind == 1:
		b := r.IntN(2) == 0
		return string(must(json.Marshal(b))), cty.BoolVal(b)
	case kind == 2:
		n := pick(r, numbers)
		return n, number(n)
	case kind == 3:
		s := pick(r, texts)
		return strings.NewReplacer("😀", `\ud83d\ude00`, "b", `\u0062`).Replace(string(must(json.Marshal(s)))), cty.StringVal(s)
	case kind%3 == 0:
		var elements []cty.Value
		for range r.IntN(3) {
			text, value := generateJSON(r, depth-1)
			parts, elements = append(parts, text), append(elements, value)
		}
		return "[ " + strings.Join(parts, " ,") + "]", cty.TupleVal(elements)
	}
	members := map[string]cty.Value{}
	for range r.IntN(7) {
		name := pick(r, []string{"a", "a", "b", "n", "s", "ok", "0", decomposed, "]},:"})
		text, value := generateJSON(r, depth-1)
		parts, members[name] = append(parts, `"`+name+`": `+text), value
	}
	return "{" + strings.Join(parts, ",\n") + " }", cty.ObjectVal(members)
}

func number(text string) cty.Value {
	if text == "-0.0" {
		text = "0" // a decimal has one zero
	}
	return cty.MustParseNumberVal(text)
}

func generateRow(r *rand.Rand) ([]string, cty.Value) {
	doc, decoded := generateJSON(r, 2)
	pairs, values := []string{"doc=" + doc}, map[string]cty.Value{"doc": decoded}
	for _, name := range slices.Sorted(maps.Keys(samples)) {
		data := pick(r, samples[name])
		switch {
		case r.IntN(8) == 0:
			values[name] = untyped
			continue
		case name == "paid":
			values[name] = cty.BoolVal(data == "t")
		case name == "status" || name == "note":
			values[name] = cty.StringVal(data)
		default:
			values[name] = number(data)
		}
		pairs = append(pairs, name+"="+data)
	}
	return pairs, cty.ObjectVal(values)
}

var untyped = cty.NullVal(cty.DynamicPseudoType)

type adjusted struct {
	hclsyntax.Expression
	value func(*hcl.EvalContext) (cty.Value, hcl.Diagnostics)
}

func (a adjusted) Value(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) { return a.value(ctx) }

type lenient struct{ hcl.Traverser }

func (l lenient) TraversalStep(v cty.Value) (cty.Value, hcl.Diagnostics) {
	if part, diags := l.Traverser.TraversalStep(v); !diags.HasErrors() {
		return part, nil
	}
	return untyped, nil
}

// withNullRules adds the documented rules for null to a parsed expression. Every operation is still HCL's own.
func withNullRules(e hclsyntax.Expression) hclsyntax.Expression {
	orElse := func(instead cty.Value, operands ...*hclsyntax.Expression) {
		for _, operand := range operands {
			inner := withNullRules(*operand)
			*operand = adjusted{inner, func(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
				value, diags := inner.Value(ctx)
				if value.IsNull() && instead.Type() != cty.NilType {
					value = instead
				}
				return value, diags
			}}
		}
	}
	descend := func(operands ...*hclsyntax.Expression) { orElse(cty.NilVal, operands...) }
	each := func(operands []hclsyntax.Expression) {
		for i := range operands {
			descend(&operands[i])
		}
	}
	// unless gives a rule's answer, if it has one, for two operands that have no errors.
	unless := func(a, b hclsyntax.Expression, rule func(a, b cty.Value) (cty.Value, bool)) hclsyntax.Expression {
		return adjusted{e, func(ctx *hcl.EvalContext) (cty.Value, hcl.Diagnostics) {
			x, xDiags := a.Value(ctx)
			y, yDiags := b.Value(ctx)
			if answer, ok := rule(x, y); ok && !xDiags.HasErrors() && !yDiags.HasErrors() {
				return answer, nil
			}
			return e.Value(ctx)
		}}
	}
	falseWithNull := func(a, b cty.Value) (cty.Value, bool) { return cty.False, a.IsNull() || b.IsNull() }
	soften := func(steps hcl.Traversal) {
		for i := range steps {
			steps[i] = lenient{steps[i]}
		}
	}
	switch e := e.(type) {
	case *hclsyntax.ParenthesesExpr:
		descend(&e.Expression)
	case *hclsyntax.ScopeTraversalExpr:
		soften(e.Traversal[1:])
	case *hclsyntax.RelativeTraversalExpr:
		descend(&e.Source)
		soften(e.Traversal)
	case *hclsyntax.IndexExpr:
		descend(&e.Collection, &e.Key)
		return unless(e.Collection, e.Key, func(a, b cty.Value) (cty.Value, bool) {
			_, diags := hcl.Index(a, b, nil)
			return untyped, diags.HasErrors()
		})
	case *hclsyntax.SplatExpr:
		descend(&e.Source, &e.Each)
	case *hclsyntax.ForExpr:
		descend(&e.CollExpr, &e.ValExpr)
		orElse(cty.False, &e.CondExpr)
	case *hclsyntax.TemplateExpr:
		each(e.Parts)
	case *hclsyntax.TupleConsExpr:
		each(e.Exprs)
	case *hclsyntax.ObjectConsExpr:
		for i, item := range e.Items {
			if descend(&e.Items[i].ValueExpr); hcl.ExprAsKeyword(item.KeyExpr) == "" {
				descend(&item.KeyExpr.(*hclsyntax.ObjectConsKeyExpr).Wrapped)
			}
		}
	case *hclsyntax.ConditionalExpr:
		orElse(cty.False, &e.Condition)
		orElse(untyped, &e.TrueResult, &e.FalseResult)
	case *hclsyntax.UnaryOpExpr:
		if e.Op == hclsyntax.OpLogicalNot {
			orElse(cty.False, &e.Val)
		}
	case *hclsyntax.BinaryOpExpr:
		if e.Op == hclsyntax.OpLogicalAnd || e.Op == hclsyntax.OpLogicalOr {
			orElse(cty.False, &e.LHS, &e.RHS)
		} else if descend(&e.LHS, &e.RHS); e.Op.Type == cty.Bool && e.Op != hclsyntax.OpEqual && e.Op != hclsyntax.OpNotEqual {
			return unless(e.LHS, e.RHS, falseWithNull)
		}
	case *hclsyntax.FunctionCallExpr:
		switch each(e.Args); e.Name {
		case "startswith", "endswith", "strcontains":
			return unless(e.Args[0], e.Args[1], falseWithNull)
		case "contains":
			return unless(e.Args[0], e.Args[1], func(list, wanted cty.Value) (cty.Value, bool) {
				if list.IsKnown() && !list.IsNull() && wanted.IsNull() && (list.Type().IsTupleType() || list.Type().IsSetType()) {
					return cty.BoolVal(slices.ContainsFunc(list.AsValueSlice(), cty.Value.IsNull)), true
				}
				return cty.False, list.IsNull()
			})
		}
	}
	return e
}

// same compares two JSON texts by their values, with text in its composed form.
func same(a, b []byte) bool {
	var equal func(a, b any) bool
	equal = func(a, b any) bool {
		switch x := a.(type) {
		case string:
			y, ok := b.(string)
			return ok && cty.NormalizeString(x) == cty.NormalizeString(y)
		case json.Number:
			y, _ := b.(json.Number)
			m, _ := new(big.Rat).SetString(string(x))
			n, ok := new(big.Rat).SetString(string(y))
			return ok && m.Cmp(n) == 0
		case []any:
			y, ok := b.([]any)
			return ok && slices.EqualFunc(x, y, equal)
		case map[string]any:
			y, ok := b.(map[string]any)
			for name, member := range x {
				other, found := y[cty.NormalizeString(name)]
				ok = ok && found && equal(member, other)
			}
			return ok && len(x) == len(y)
		}
		return a == b
	}
	var values [2]any
	for i, text := range [][]byte{a, b} {
		decoder := json.NewDecoder(bytes.NewReader(text))
		if decoder.UseNumber(); decoder.Decode(&values[i]) != nil {
			return false
		}
	}
	return equal(values[0], values[1])
}

// agreesWithHCL tries one expression on some rows, and returns for how many it has a value.
func agreesWithHCL(t *testing.T, seed uint64) (values int) {
	r := rand.New(rand.NewPCG(seed, 0))
	text := "[" + generate(r, pick(r, []string{"B", "B", "S", "A"}), 1+r.IntN(3)) + "]"
	group, err := compile(text, expr.Group)
	if err != nil {
		return 0
	}
	parsed, _ := hclsyntax.ParseExpression([]byte(text), "", hcl.InitialPos)
	oracle := withNullRules(parsed)
	for range 10 {
		pairs, row := generateRow(r)
		ctx := &hcl.EvalContext{Functions: pure.Functions, Variables: map[string]cty.Value{"row": row, "local": cty.ObjectVal(locals)}}
		value, diags := oracle.Value(ctx)
		var want []byte
		if !diags.HasErrors() && value.IsWhollyKnown() {
			want = must(ctyjson.Marshal(value, value.Type()))
			values++
		}
		for _, run := range []func([]byte, *expr.Input) ([]byte, error){group.AppendGroup, group.AppendBody} {
			if got, err := run(nil, input(pairs...)); (err == nil) != (want != nil) || err == nil && !same(got, want) {
				t.Fatalf("seed %d: %s\nrow %q\ngot %s, %v\nHCL has %s, %v", seed, text, pairs, got, err, want, diags)
			}
		}
	}
	return values
}

func TestCompiledExpressionsAgreeWithHCL(t *testing.T) {
	const seeds = 2000
	values := 0
	for seed := range uint64(seeds) {
		values += agreesWithHCL(t, seed)
	}
	if values < 5*seeds {
		t.Errorf("only %d rows had a value: most expressions were refused, or failed", values)
	}
}

func FuzzAgreesWithHCL(f *testing.F) {
	f.Add(uint64(1 << 40))
	f.Fuzz(func(t *testing.T, seed uint64) { agreesWithHCL(t, seed) })
}

// A database sends only valid JSON, but nothing else may cause a panic or a malformed group.
func FuzzJSONColumn(f *testing.F) {
	for _, doc := range []string{`"`, `{"a`, `{"a":"\u12"}`, `{a:[1,,"\`, `[}`, `{:1}`, `-`, `{"a":"\ud83d\u"}`, `{"a":[1e99999999999999999999]}`} {
		f.Add(doc)
	}
	programs := []*expr.Program{must(compile(`[row.doc, row.doc.a[0] > 1]`, expr.Group)), must(compile(`concat([row.doc])`, expr.Group))}
	f.Fuzz(func(t *testing.T, doc string) {
		for _, program := range programs {
			if got, err := program.AppendGroup(nil, input("doc="+doc)); err == nil && !json.Valid(got) {
				t.Errorf("got %s", got)
			}
		}
	})
}
