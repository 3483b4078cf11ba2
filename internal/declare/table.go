// Package declare is what the tables of formats, sinks and stores have in
// common: finding an entry, reading its attributes from a pipeline file, and
// saying what it does not allow. It knows no HCL, so that a consumer needs none.
package declare

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
)

// Table lists what a declaration may name. An entry's String is its name.
type Table[E fmt.Stringer] struct {
	// What is an entry's noun, for errors.
	What    string
	Entries []E
}

// Find returns the entry of a name, or a Problem that lists the names.
func (t Table[E]) Find(name string) (E, error) {
	for _, entry := range t.Entries {
		if entry.String() == name {
			return entry, nil
		}
	}
	var none E
	return none, &gateway.Problem{Err: fmt.Errorf("there is no %s %q", t.What, name), Fix: "use " + QuotedChoice(t.Names())}
}

// Where returns the table of the entries that pass a test.
func (t Table[E]) Where(test func(E) bool) Table[E] {
	passed := Table[E]{What: t.What}
	for _, entry := range t.Entries {
		if test(entry) {
			passed.Entries = append(passed.Entries, entry)
		}
	}
	return passed
}

// Names returns the entries' names, in order.
func (t Table[E]) Names() []string {
	names := make([]string, len(t.Entries))
	for i, entry := range t.Entries {
		names[i] = entry.String()
	}
	return names
}

// Choice writes words as `a, b or c`.
func Choice(words []string) string {
	last := len(words) - 1
	if last < 1 {
		return strings.Join(words, "")
	}
	return strings.Join(words[:last], ", ") + " or " + words[last]
}

// QuotedChoice writes words as `"a", "b" or "c"`.
func QuotedChoice(words []string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = strconv.Quote(word)
	}
	return Choice(quoted)
}
