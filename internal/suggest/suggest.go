// Package suggest finds the word that a misspelled one stands for.
//
// What it returns comes from the choices alone, never from the given word, which may be a secret.
package suggest

import (
	"fmt"
	"strings"

	"github.com/agext/levenshtein"
)

const longestWord = 256

// Closest returns the choice that word most likely stands for, or "".
func Closest(word string, choices []string) string {
	if len(word) > longestWord {
		return ""
	}
	word = strings.ToLower(word)
	best, bestDistance := "", 0
	for _, choice := range choices {
		lower := strings.ToLower(choice)
		distance := levenshtein.Distance(word, lower, nil)
		if distance == 2 && swapped(word, lower) {
			distance = 1
		}
		near := distance <= min(3, (len(choice)+2)/3) && distance < len(choice) || distance == 0
		begun := min(len(word), len(lower)) >= 3 && (strings.HasPrefix(lower, word) || strings.HasPrefix(word, lower))
		if (near || begun) && (best == "" || distance < bestDistance) {
			best, bestDistance = choice, distance
		}
	}
	return best
}

// swapped reports whether a is b with two neighbouring letters exchanged.
func swapped(a, b string) bool {
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			return a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
		}
	}
	return false
}

// Question returns `Did you mean "choice"? `, or "" if no choice is close.
func Question(word string, choices []string) string {
	if choice := Closest(word, choices); choice != "" {
		return fmt.Sprintf("Did you mean %q? ", choice)
	}
	return ""
}

// List writes choices as `"a", "b" or "c"`.
func List(choices []string) string {
	if len(choices) < 2 {
		return `"` + strings.Join(choices, "") + `"`
	}
	last := len(choices) - 1
	return `"` + strings.Join(choices[:last], `", "`) + `" or "` + choices[last] + `"`
}
