package budget

import (
	"io"
	"regexp"
	"regexp/syntax"
	"strings"
	"unicode/utf8"
)

func priceRegex(b *Budget, args []*operand) {
	b.search(args[0].text(), args[1].text(), func(length, groups float64) bool {
		b.hold(groups * (ElementBytes + length))
		return false
	})
}

func priceRegexAll(b *Budget, args []*operand) {
	var names float64 // each match repeats the names of the groups
	if strings.Contains(args[0].text(), "<") {
		names = args[0].bytes
	}
	b.search(args[0].text(), args[1].text(), func(length, groups float64) bool {
		return b.hold(groups*(ElementBytes+length) + names)
	})
}

func priceRegexReplace(b *Budget, args []*operand) {
	replacement := args[2].text()
	references := float64(strings.Count(replacement, "$"))
	b.search(args[1].text(), args[0].text(), func(length, groups float64) bool {
		return b.hold(float64(len(replacement))+references*length) && b.spend(references*groups)
	})
}

// These are the parts of a pattern that are slow to parse: a Unicode class, and a wide range whose letter case is folded.
var (
	unicodeClass = regexp.MustCompile(`\\[pP]`)
	foldsCase    = regexp.MustCompile(`\(\?[a-zA-Z]*i`)
	wideRange    = regexp.MustCompile(`-(\\x\{|[^\x00-\x7f])`)
)

// search tries a pattern on text, and calls found for each match until that returns false.
//
// Sizes cannot tell the cost: finding all matches reads the text once for most patterns, and once
// per match for some. So the search is rehearsed on a reader that charges for each character.
func (b *Budget) search(pattern, text string, found func(length, groups float64) bool) {
	if !b.spend(20 * float64(len(pattern))) {
		return
	}
	b.spend(3000 * float64(len(unicodeClass.FindAllStringIndex(pattern, -1))))
	if foldsCase.MatchString(pattern) {
		b.spend(300_000 * float64(len(wideRange.FindAllStringIndex(pattern, -1))))
	}
	if b.Exhausted() {
		return
	}
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return // the function will say so
	}
	size, groups := instructions(parsed), float64(1+parsed.MaxCap())
	if !b.spend(20*size) || !b.hold(size*(64+16*groups)) {
		return
	}
	first, err := regexp.Compile(pattern)
	if err != nil {
		return
	}
	reader := &paidReader{budget: b, price: 1 + size*(1+groups/16)/4}
	reader.Reset(text)
	match := first.FindReaderIndex(reader)
	if match == nil || !found(float64(match[1]-match[0]), groups) {
		return
	}
	// A later search starts one character early, so that ^ and \b see what precedes it.
	later, err := regexp.Compile(`(?s:.)(?:` + pattern + `)`)
	if err != nil {
		later, err = regexp.Compile(`(?s:.)(?:` + pattern + `\E)`) // it ends inside \Q
	}
	if err != nil {
		b.spend(float64(len(text)) * float64(len(text)) * reader.price)
		return
	}
	for start, end := match[0], match[1]; end < len(text) && b.spend(operationSteps*groups); {
		if start < end { // after an empty match, the search moves on by a character
			_, width := utf8.DecodeLastRuneInString(text[:end])
			end -= width
		}
		reader.Reset(text[end:])
		if match = later.FindReaderIndex(reader); match == nil {
			return
		}
		_, width := utf8.DecodeRuneInString(text[end+match[0]:])
		start, end = end+match[0]+width, end+match[1]
		if !found(float64(end-start), groups) {
			return
		}
	}
}

// instructions is about the size of the pattern's program, in which a repetition is written out.
func instructions(re *syntax.Regexp) float64 {
	size := 1.0
	if re.Op == syntax.OpLiteral {
		size = float64(len(re.Rune))
	}
	for _, sub := range re.Sub {
		size += instructions(sub)
	}
	if re.Op == syntax.OpRepeat {
		size *= float64(max(1, re.Min, re.Max))
	}
	return size
}

// paidReader ends where the budget does.
type paidReader struct {
	strings.Reader
	budget *Budget
	price  float64
}

func (r *paidReader) ReadRune() (rune, int, error) {
	if !r.budget.spend(r.price) {
		return 0, 0, io.EOF
	}
	return r.Reader.ReadRune()
}
