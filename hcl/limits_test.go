package hcl_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/hcl"
	"github.com/sluice/sluice/hcl/internal/eval"
	"github.com/sluice/sluice/internal/expr/budget"
)

const (
	tooLarge = "The limit is 32 MiB"
	tooLong  = "The limit is 50 million steps"
)

// materials are locals that are within the limits, and that the expressions below build on.
var materials = map[string]string{
	// Its price is nine tenths of the steps, though it takes no time. A case that uses it ends sooner.
	"spent": `trim(local.short, substr(local.short, 0, 28000))`,
	"k":     `range(1000)`,
	"text":  `replace(format("%100000s", ""), " ", "aaaaaaaaaa")`,
	"short": `substr(local.text, 0, 100000)`,
	"list":  `split("", local.short)`,
	"tuple": `flatten(local.list)`,
	"names": `[for i in flatten([for a in range(3) : [for b in local.k : "${a}_${b}"]]) : "public.t${i}"]`,
	"index": `{for name in local.names : name => upper(name)}`,
}

// withLocal returns a file, in each syntax, whose local x is expr.
func withLocal(expr string) map[string]string {
	locals := map[string]string{"x": expr}
	for range materials {
		for name, material := range materials {
			if strings.Contains(fmt.Sprint(locals), "local."+name) {
				locals[name] = material
			}
		}
	}
	lines, templates := "", map[string]string{}
	for name, value := range locals {
		lines += name + " = " + value + "\n"
		templates[name] = "${" + value + "}"
	}
	const pipeline = `{"p": {"source": {"postgres": {"url": "postgres://db/d", "tables": ["a.b"]}}, "sink": {"stdout": {"o": {}}}}}`
	return map[string]string{
		"native": file{more: "locals {\n" + lines + "}"}.String(),
		"JSON":   fmt.Sprintf(`{"locals": %s, "pipeline": %s}`, must(json.Marshal(templates)), pipeline),
	}
}

// nest puts seed into the _ of step, then that into step again, and so on.
func nest(times int, seed, step string) string {
	for range times {
		seed = strings.ReplaceAll(step, "_", seed)
	}
	return seed
}

func TestExpressionsPastALimitAreRefused(t *testing.T) {
	for _, c := range []struct{ name, expr, want string }{
		{"width", `format("%9999999999s", "a")`, tooLarge},
		{"width past an int", `format("%99999999999999999999999999s", "a")`, tooLarge},
		{"precision", `format("%.9999999999f", 1)`, tooLarge},
		{"expanded arguments", `format(["%9999999999s", "a"]...)`, tooLarge},
		{"repeated verb", `format(replace(local.short, "a", "%[1]s"), local.text)`, tooLarge},
		{"formatlist width", `formatlist("%999999s", local.list)`, tooLarge},
		{"formatlist scalar", `formatlist("%s%s", local.list, local.text)`, tooLong},
		{"join", `join(local.text, local.list)`, tooLarge},
		{"replace", `replace(local.text, "", local.text)`, tooLarge},
		{"split", `split("", replace(local.text, "a", "aaaaaaaaaa"))`, tooLarge},
		{"regex_replace", `regex_replace(local.text, "", local.text)`, tooLarge},
		{"regex references", `regex_replace(local.text, ".+", replace(local.short, "a", "$0"))`, tooLarge},
		{"regex that rescans", `regexall("a*b|a", local.text)`, tooLong},
		{"regex with a long program", `regex("(?:a?){1000}(?:a?){1000}b", local.text)`, tooLong},
		{"regex that is slow to parse", `regex("(?i)${replace(local.short, "a", "[b-\\x{1e900}]")}", "")`, tooLong},
		{"trim", `trim(replace(local.text, "a", "é"), "${replace(local.text, "a", "è")}é")`, tooLong},
		{"jsonencode", nest(40, `"\""`, "jsonencode(_)"), "The limit is"},
		{"urlencode", `urlencode(replace(local.text, "a", "%%%%%%%%%%%%"))`, tooLarge},
		{"deep jsondecode", `jsondecode(replace(local.text, "a", "[[[["))`, tooLong},
		{"wide jsondecode", `jsondecode("[${replace(local.text, "a", "[],[],[],")}0]")`, tooLong},
		{"distinct", `distinct(local.tuple)`, tooLong},
		{"tuple to list", `tolist(local.tuple)`, tooLong},
		{"tuple as an argument", `sort(local.tuple)`, tooLong},
		{"conditional", `true ? local.tuple : []`, tooLong},
		{"contains", `contains(local.list, local.list)`, tooLong},
		{"colliding set", `toset(flatten([for a in range(8) : [for b in local.k : 1e20 + 1000 * a + b]]))`, tooLong},
		{"nested sets", nest(30, `toset([1, 2])`, `[for s in [_] : toset([[s, 1], [s, 2]])][0]`), tooLong},
		{"nested for", nest(4, "1", "[for i in local.k : _]"), "The limit is"},
		{"for without a result", nest(4, "1", "[for i in local.k : i if _ == 0]"), tooLong},
		{"for of mistakes", nest(4, "i.name", "[for i in local.k : _]"), tooLong},
		{"for of unknown functions", nest(4, "nope()", "[for i in local.k : _]"), tooLong},
		{"for of variables", nest(2, `env("TEST${i}")`, "[for i in local.k : _]"), tooLong},
		{"for of numbers as text", nest(3, `"a${1 / 3}"`, "length([for i in local.k : _])"), tooLong},
		{"for of text", `[for i in local.k : "${local.text}${i}"]`, tooLarge},
		{"template", `"` + nest(4, "${local.short}", "%{for i in local.k}_%{endfor}") + `"`, tooLarge},
		{"interpolation", `"` + strings.Repeat("${local.text}", 5000) + `"`, tooLarge},
		{"splat", `local.k[*][length(` + nest(2, "0", "local.k[*][length(_)]") + `)]`, tooLong},
		{"shared tuples", nest(40, "1", "[for v in [_] : [v, v]][0]"), "The limit is"},
		{"shared types", nest(40, "1", "[for v in [_] : true ? null : [v, v]][0]"), "The limit is"},
		{"concat", nest(40, "[1]", "[for v in [_] : concat(v, v)][0]"), "The limit is"},
		{"flatten", `flatten([for i in local.k : local.list])`, tooLarge},
		{"nested try", nest(60, "1", "try(_)"), tooLong},
		{"try", `try(format("%9999999999s", "a"), "")`, tooLarge},
		{"can", `can(format("%9999999999s", "a"))`, tooLarge},
		{"unused branch", `true ? "" : format("%9999999999s", "a")`, tooLarge},
		{"many small objects", `[for a in range(200) : [for b in local.k : {}]]`, tooLarge},
		{"object key", `{(format("%9999999999s", "a")) = 1}`, tooLarge},
		{"number literal", `1e999999999`, "out of range"},
		{"tonumber", `tostring(tonumber("1e600000000"))`, tooLarge},
		{"small number", `"a${tonumber("1e-600000")}"`, tooLong},
		{"string in arithmetic", `"1e600000000" + 1`, tooLarge},
		{"string as a number argument", `ceil("1e600000000")`, tooLarge},
		{"string as a formatted number", `format("%d", "1e600000000")`, tooLarge},
		{"string as an index", `local.k["1e600000000"]`, tooLarge},
		{"computed index", `local.k[lower("1e600000000")]`, tooLarge},
		{"number in JSON", `jsondecode("[1e600000000]")`, tooLarge},
		{"long number", `tonumber(replace(local.text, "a", "1111"))`, tooLong},
		{"squaring", nest(25, "1e999", "[for n in [_] : n * n][0]"), tooLong},
	} {
		if c.want != tooLarge && (strings.Contains(c.expr, "for ") || strings.Contains(c.name, "regex") || strings.Contains(c.name, "nested")) {
			c.expr = "[local.spent, " + c.expr + "]"
		}
		for syntax, content := range withLocal(c.expr) {
			t.Run(c.name+"/"+syntax, func(t *testing.T) {
				if report := validate(t, content); len(report.Mistakes) != 1 || !strings.Contains(report.Error(), c.want) {
					t.Errorf("want one mistake with %q, got:\n%.1000v", c.want, report)
				}
			})
		}
	}
}

func TestLocalsShareTheLimits(t *testing.T) {
	for name, step := range map[string]string{"copies": `"${local.text}%d"`, "doubled structure": "[local.a%d, local.a%[1]d]"} {
		locals := "a0 = 1\ntext = " + materials["text"] + "\n"
		for i := range 100 {
			locals += fmt.Sprintf("a%d = %s\n", i+1, fmt.Sprintf(step, i))
		}
		if report := validate(t, file{more: "locals {\n" + locals + "}"}.String()); !strings.Contains(report.Error(), " MiB") && !strings.Contains(report.Error(), tooLong) {
			t.Errorf("%s: got %.500v", name, report)
		}
	}
}

func TestLargeFilesAreWithinTheLimits(t *testing.T) {
	for _, expr := range []string{
		`[for name in local.names : local.index[name]]`,
		`[for name in slice(local.names, 0, 100) : name if contains(local.names, name)]`,
		`[for name in slice(local.names, 0, 30) : lookup(local.index, name, "")]`,
		`[for name in local.names : try(local.index["no${name}"], regex("t(\\d+)_", name)[0])]`,
		`join(",", sort(setsubtract(local.names, ["a"])))`,
		`[0][length(distinct(concat(local.names, local.names))) - 3000]`,
		`jsondecode(jsonencode(local.index))`,
		`formatlist("%s.%04d", "a", local.k)`,
		`length([for a in range(100) : [for b in range(300) : a * b]])`,
		`regex_replace(local.text, "--.*|b+", "")`,
		`length(regexall("a{10}", local.short))`,
		`format("%.9999999999s %s", "a", "1e600000000")`,
		`{"1e600000000" = 1}["1e600000000"]`,
		`[can(tonumber("12e34567")), tostring(1e999 * 1e999)]`,
	} {
		t.Run(expr, func(t *testing.T) {
			if _, err := hcl.Validate(t.Context(), write(t, t.TempDir(), "p.hcl", withLocal(expr)["native"])); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestEveryFunctionHasAPrice(t *testing.T) {
	for _, name := range eval.NewScope(t.Context(), nil, "", true).FunctionNames() {
		if !budget.Priced(name) {
			t.Errorf("%s has none", name)
		}
	}
}
