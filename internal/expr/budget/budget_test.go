package budget

import (
	"regexp"
	"slices"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/json"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"
)

func TestResultsAreThoseOfHCL(t *testing.T) {
	ctx := &hcl.EvalContext{
		Functions: map[string]function.Function{
			"format": stdlib.FormatFunc, "max": stdlib.MaxFunc, "join": stdlib.JoinFunc, "tolist": stdlib.MakeToFunc(cty.List(cty.DynamicPseudoType)),
			"try": tryfunc.TryFunc, "can": tryfunc.CanFunc,
		},
		Variables: map[string]cty.Value{"secret": cty.UnknownVal(cty.String), "name": cty.StringVal("n")},
	}
	compare := func(source string, expr hcl.Expression, diags hcl.Diagnostics) {
		if diags.HasErrors() {
			t.Fatal(diags)
		}
		want, wantDiags := expr.Value(ctx)
		got, gotDiags := new(Budget).Compute(expr, ctx)
		same := slices.EqualFunc(gotDiags, wantDiags, func(a, b *hcl.Diagnostic) bool {
			return a.Summary == b.Summary && a.Subject.Overlaps(*b.Subject)
		})
		if !same || !wantDiags.HasErrors() && !got.RawEquals(want) {
			t.Errorf("%s: got %#v, %v; want %#v, %v", source, got, gotDiags, want, wantDiags)
		}
	}
	for _, source := range []string{
		`-(1 + "2") * 3 % 4`, `!true || 1 >= 2`, `false && nope`, `true ? 1 : "a"`, `false ? nope : [1]`, `secret == "" ? 1 : 2`,
		`"a${1}%{if true}b%{else}c%{endif}%{for i, v in [1, 2]}${i}${v}%{endfor}"`, `"${[1]}"`, `"postgres://${secret}"`, `"a${null}"`,
		`{name = 1, (name) = 2, "${name}x" = 3, null = 4, true = 5, 6 = 7}`, `{a.b = 1}`, `{a = 1, a = 2}`,
		`{for v in ["a", "b", "a"] : v => 1... if v != "b"}`, `{for v in [1, 1] : v => v}`, `[for v in secret : v]`,
		`[{a = [1]}, {a = [2]}][*].a[0]`, `tolist([{a = 1}]).*.a`, `name[*]`, `[[{a = 1}]][*][*].a`, `[1][*].a`,
		`[1, 2]["1"]`, `[1][2].a.b`, `{n = {b = 1}}[name].b`, `name.a`, `nope.a[0]`, `nope[name]`,
		`max([1, 2]...)`, `max(1...)`, `max(null...)`, `max("a")`, `join()`, `join(1, [2, true])`, `format("%[2]s%%%[1]3d", 1, "a")`,
		`format("%s")`, `format(null)`, `format(secret, 1)`, `nope(1)`, `try(nope, [][0], 3)`, `can(name.a)`, `try()`,
	} {
		expr, diags := hclsyntax.ParseExpression([]byte(source), "", hcl.InitialPos)
		compare(source, expr, diags)
	}
	for _, source := range []string{
		`[1, true, null, "", "a", "${name}", "$${name}", [], {}]`, `{"${name}": {"//": "${1 + 1}"}, "${1}": 2}`, `{"${secret}": 1}`,
		`{"n": 1, "${name}": 2}`, `["${nope}"]`, `"${1 +}"`,
	} {
		expr, diags := json.ParseExpression([]byte(source), "")
		compare(source, expr, diags)
	}
}

func FuzzSearchMeetsEveryMatch(f *testing.F) {
	for _, pattern := range []string{``, `^a|a*b`, `\b`, `(?m)^.`, `é?`, `\Qa`, `(?i)A+|$`} {
		f.Add(pattern, "aab é\naa")
	}
	f.Fuzz(func(t *testing.T, pattern, text string) {
		var b Budget
		var got, want float64
		b.search(pattern, text, func(length, _ float64) bool {
			got += 1 + length
			return true
		})
		re, err := regexp.Compile(pattern)
		if err != nil || b.Exhausted() {
			return
		}
		for _, match := range re.FindAllString(text, -1) {
			want += 1 + float64(len(match))
		}
		if got < want-1 { // an empty match at the very end may be missed
			t.Errorf("counted %v of %v", got, want)
		}
	})
}
