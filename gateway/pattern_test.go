package gateway_test

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway"
)

func TestPatternMatch(t *testing.T) {
	for _, c := range []struct {
		pattern, schema, name string
		want                  bool
	}{
		{"public.orders", "public", "orders", true},
		{"public.orders", "public", "Orders", false},
		{"public.orders", "public", "orders2", false},
		{"public.*", "public", "a.b\n", true},
		{"public.*", "public2", "a", false},
		{"*.tmp_*", "x", "tmp_", true},
		{"s.a*a", "s", "a", false},
		{"s.a*a", "s", "aa", true},
		{"s.*ab*b", "s", "ab", false},
		{"s.*b*a*", "s", "ab", false},
		{`s."a*"`, "s", "ab", false},
		{`s."a*"`, "s", "a*", true},
		{`"a.b"."say ""hi"""`, "a.b", `say "hi"`, true},
		{`s."v1."*`, "s", "v1.x", true},
		{"café.🙂 x", "café", "🙂 x", true},
	} {
		pattern, err := gateway.ParsePattern(c.pattern)
		if got := pattern.Match(gateway.TableName{Schema: c.schema, Name: c.name}); err != nil || got != c.want {
			t.Errorf("%+v: got %v, %v", c, got, err)
		}
	}
	if (gateway.Pattern{}).Match(gateway.TableName{}) {
		t.Error("the zero pattern matches")
	}
}

func TestFoldedPatterns(t *testing.T) {
	for _, text := range []string{"App.Straße_É", "A*.S*A*É"} {
		pattern, _ := gateway.ParsePattern(text)
		declared, folds, name := gateway.Patterns{pattern}, false, gateway.TableName{Schema: "app", Name: "straße_é"}
		bound := declared.FoldedWhen(func() bool { return folds })
		if bound.Match(name) {
			t.Errorf("%s matches before it folds", text)
		}
		folds = true
		if got, exact := bound[0].Exact(); !bound.Match(name) || exact && got != name || declared.Match(name) || bound[0].String() != text {
			t.Errorf("%s is wrong once it folds", text)
		}
	}
}

func TestPatternMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"": "two parts", "orders": "two parts", "*": "two parts", "s.": "two parts", `"".t`: "two parts",
		"a.b.c": "more than one dot", `s."t`: "unclosed", `s."t""`: "unclosed",
	} {
		if _, err := gateway.ParsePattern(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}

func FuzzPattern(f *testing.F) {
	f.Add("public", "orders", "o*s")
	f.Add(`a."b`, `"*"`, "*")
	f.Add("s", "aba", "ab*ba")
	f.Fuzz(func(t *testing.T, schema, name, glob string) {
		table := gateway.TableName{Schema: schema, Name: name}
		if schema != "" && name != "" {
			pattern, err := gateway.ParsePattern(table.String())
			if back, exact := pattern.Exact(); err != nil || !exact || back != table || !pattern.Match(table) {
				t.Errorf("%s came back as %#v, %v", table, back, err)
			}
		}
		pattern, err := gateway.ParsePattern("*." + glob)
		if err != nil || strings.Contains(glob, `"`) || !utf8.ValidString(glob) || !utf8.ValidString(name) {
			return
		}
		model := regexp.MustCompile(`(?s)^` + strings.ReplaceAll(regexp.QuoteMeta(glob), `\*`, ".*") + `$`)
		if got := pattern.Match(table); got != model.MatchString(name) {
			t.Errorf("%q on %q gave %v", glob, name, got)
		}
	})
}
