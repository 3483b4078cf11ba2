package gateway

import (
	"fmt"
	"slices"
	"strings"
)

// Pattern matches table names. It is written schema.table, where * matches any
// characters, and a part that holds a dot, a star or a quote goes in double quotes.
type Pattern struct {
	text string
	// Each part is the literal pieces between its stars.
	schema, name []string
	// folds, if not nil, says whether letter case is ignored.
	folds func() bool
}

// ParsePattern reads a table name or pattern.
func ParsePattern(text string) (Pattern, error) {
	var parts [][]string
	pieces, quoted := []string{""}, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"' && quoted && strings.HasPrefix(text[i+1:], `"`):
			pieces[len(pieces)-1] += `"`
			i++
		case c == '"':
			quoted = !quoted
		case c == '*' && !quoted:
			pieces = append(pieces, "")
		case c == '.' && !quoted:
			parts, pieces = append(parts, pieces), []string{""}
		default:
			pieces[len(pieces)-1] += text[i : i+1]
		}
	}
	parts = append(parts, pieces)
	empty := func(part []string) bool { return len(part) == 1 && part[0] == "" }
	switch {
	case quoted:
		return Pattern{}, fmt.Errorf("table %q has an unclosed double quote: inside quotes, write a quote twice", text)
	case len(parts) > 2:
		return Pattern{}, fmt.Errorf("table %q has more than one dot: put a part that holds a dot in double quotes", text)
	case len(parts) < 2 || slices.ContainsFunc(parts, empty):
		return Pattern{}, fmt.Errorf(`table %q needs two parts: write schema.table, as in "public.orders" (on MySQL, database.table)`, text)
	}
	return Pattern{text: text, schema: parts[0], name: parts[1]}, nil
}

func (p Pattern) String() string { return p.text }

// Match reports whether the pattern covers the table.
func (p Pattern) Match(table TableName) bool {
	fold := p.fold()
	return matchPart(p.schema, table.Schema, fold) && matchPart(p.name, table.Name, fold)
}

// fold returns the function that spells a name as it is compared.
func (p Pattern) fold() func(string) string {
	if p.folds != nil && p.folds() {
		return strings.ToLower
	}
	return func(text string) string { return text }
}

// Exact returns the table that a pattern without stars names.
func (p Pattern) Exact() (TableName, bool) {
	if len(p.schema) != 1 || len(p.name) != 1 {
		return TableName{}, false
	}
	fold := p.fold()
	return TableName{Schema: fold(p.schema[0]), Name: fold(p.name[0])}, true
}

func matchPart(pieces []string, text string, fold func(string) string) bool {
	if len(pieces) < 2 {
		return len(pieces) == 1 && fold(pieces[0]) == fold(text)
	}
	text, found := strings.CutPrefix(fold(text), fold(pieces[0]))
	for _, piece := range pieces[1 : len(pieces)-1] {
		if found {
			_, text, found = strings.Cut(text, fold(piece))
		}
	}
	return found && strings.HasSuffix(text, fold(pieces[len(pieces)-1]))
}

// Patterns matches what any of its members matches.
type Patterns []Pattern

// Match reports whether any pattern covers the table.
func (ps Patterns) Match(table TableName) bool {
	return slices.ContainsFunc(ps, func(p Pattern) bool { return p.Match(table) })
}

// FoldedWhen returns copies of the patterns that ignore letter case whenever folds returns true,
// as some MySQL servers do. Exact then returns lower case. A pipeline does this to its own patterns.
func (ps Patterns) FoldedWhen(folds func() bool) Patterns {
	ps = slices.Clone(ps)
	for i := range ps {
		ps[i].folds = folds
	}
	return ps
}
