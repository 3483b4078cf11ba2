package expr

import (
	"regexp"
	"strings"
)

var sqlWord = regexp.MustCompile(`^(?:<>|[=>'&|]|\w+)`)

var sqlHabits = map[string]string{
	"=": "Compare with ==.", "<>": "Write != for <>.", "'": "Text goes in double quotes.",
	"and": "Write && for and.", "&": "Write && for and.", "or": "Write || for or.", "|": "Write || for or.", "not": "Write ! for not.",
	"is": "Write == null or != null.", "in": `Write contains(["a", "b"], row.NAME).`, "between": "Write row.NAME >= 1 && row.NAME <= 9.",
	"like": "Use startswith, endswith or strcontains.", "ilike": "Use startswith, endswith or strcontains, with lower.",
}

// SQLHabit explains a syntax error at an offset of text, if it comes of writing SQL. Otherwise its results are empty.
func SQLHabit(text []byte, offset int) (summary, advice string) {
	offset = min(offset, len(text))
	word := string(sqlWord.Find(text[offset:]))
	switch before := strings.ToLower(string(text[max(0, offset-5):offset])); {
	case word == ">" && strings.HasSuffix(before, "<"):
		word = "<>"
	case strings.HasSuffix(before, "not "):
		word = "not"
	}
	if advice = sqlHabits[strings.ToLower(word)]; advice == "" {
		return "", ""
	}
	return "An expression is HCL, not SQL", advice
}
