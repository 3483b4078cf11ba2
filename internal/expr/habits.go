package expr

import (
	"regexp"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/value"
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

var startsWithDate = regexp.MustCompile(`^\d{4}-\d\d-\d\d`)

const dateAdvice = `Compare its digits, as in try(tonumber(replace(substr(row.NAME, 0, 10), "-", "")), null) >= 20240131.`

// misspelled returns advice if text is a value of the column as SQL takes it, but not as an expression sees it.
func misspelled(column *gateway.Column, text string) (advice string) {
	fits := func(layout string, length int) bool {
		_, err := time.Parse(layout, text[:min(length, len(text))])
		return err == nil
	}
	stamp := column.Kind == gateway.KindTimestamp || column.Kind == gateway.KindTimestampTZ
	switch {
	case column.Kind == gateway.KindDate && fits(time.DateOnly, len(text)):
		return `End a date with Z, as in "2024-01-31Z".`
	case column.Kind == gateway.KindTime && fits(time.TimeOnly, len(text)):
		return `End a time with Z, as in "18:00:22Z".`
	case stamp && fits(time.DateOnly, len(time.DateOnly)) && !spellsTimestamp(column, text):
		return `Write it as sluice preview shows it, or test its start, as in startswith(row.NAME, "2024-01-31T18:00").`
	case column.Base == "uuid" && text != strings.ToLower(text):
		return "Write a uuid in lower case, or pass it through lower."
	case column.Base == "bpchar" && utf8.RuneCountInString(text) < column.Length:
		return `A char(n) is padded with spaces. Pad the constant too, or compare try(trimspace(row.NAME), null).`
	}
	return ""
}

func spellsTimestamp(column *gateway.Column, text string) bool {
	at, err := time.Parse(time.RFC3339Nano, text)
	return err == nil && string(value.AppendJSON(nil, column, at.AppendFormat(nil, time.DateTime+".999999"))) == `"`+text+`"`
}
