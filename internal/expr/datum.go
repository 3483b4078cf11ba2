package expr

import (
	"bytes"
	"slices"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"

	"github.com/sluice/sluice/internal/format/jsontext"
)

// maxDepth bounds the nesting of JSON that is taken apart.
const maxDepth = 128

// datum is a value as compiled code holds it. Its bytes are a string's own, and otherwise JSON.
// They point into the row, a constant or the Program's scratch space.
type datum struct {
	bytes []byte
	kind  kind
}

type kind uint8

const (
	failed kind = iota // Program.err says why
	null
	boolean
	number
	text
	list
	object
)

var (
	nullDatum  = datum{[]byte("null"), null}
	trueDatum  = datum{[]byte("true"), boolean}
	falseDatum = datum{[]byte("false"), boolean}
)

func truth(b bool) datum {
	if b {
		return trueDatum
	}
	return falseDatum
}

func (d datum) isTrue() bool { return d.kind == boolean && d.bytes[0] == 't' }

func (d datum) isCondition() bool { return d.kind == boolean || d.kind == null }

func (d datum) isScalar() bool { return d.kind != failed && d.kind < list }

func (d datum) appendJSON(dst []byte) []byte {
	if d.kind == text {
		return jsontext.AppendString(dst, d.bytes)
	}
	return append(dst, d.bytes...)
}

// composed reports whether HCL would surely leave the text as it is.
func composed(text []byte) bool {
	for _, c := range text {
		if c >= utf8.RuneSelf {
			return norm.NFC.QuickSpan(text) == len(text)
		}
	}
	return true
}

// scratch holds the bytes that are made for one row.
type scratch []byte

// keep takes over the result of appending to s, and returns what was appended.
func (s *scratch) keep(grown []byte) []byte {
	made := grown[len(*s):len(grown):len(grown)]
	*s = grown
	return made
}

// read looks at the start of a JSON value. Like all that follows, it trusts the database
// to send valid JSON: of anything else it makes some value, or a failure.
func (s *scratch) read(json []byte) datum {
	if json = bytes.TrimSpace(json); len(json) == 0 {
		return nullDatum // what MySQL stores in a NOT NULL column that got no value
	}
	switch json[0] {
	case '{':
		return datum{json, object}
	case '[':
		return datum{json, list}
	case '"':
		return datum{s.unquote(json), text}
	}
	for _, word := range [...]*datum{&nullDatum, &trueDatum, &falseDatum} {
		if bytes.Equal(json, word.bytes) {
			return *word
		}
	}
	if jsontext.IsNumber(json) {
		return datum{json, number}
	}
	return datum{json, text}
}

func (s *scratch) unquote(quoted []byte) []byte {
	rest := quoted[min(1, len(quoted)):max(min(1, len(quoted)), len(quoted)-1)]
	if bytes.IndexByte(rest, '\\') < 0 {
		return rest
	}
	out := *s
	for {
		plain, escape, _ := bytes.Cut(rest, []byte(`\`))
		if out = append(out, plain...); len(escape) == 0 {
			return s.keep(out)
		}
		r, size := rune(escape[0]), 1
		if i := bytes.IndexByte([]byte("bfnrt"), escape[0]); i >= 0 {
			r = rune("\b\f\n\r\t"[i])
		} else if r == 'u' && len(escape) >= 5 {
			r, size = hexRune(escape[1:5]), 5
			if len(escape) >= 11 && string(escape[5:7]) == `\u` {
				if pair := utf16.DecodeRune(r, hexRune(escape[7:11])); pair != utf8.RuneError {
					r, size = pair, 11
				}
			}
		}
		out, rest = utf8.AppendRune(out, r), escape[size:]
	}
}

func hexRune(digits []byte) rune {
	n, _ := strconv.ParseUint(string(digits), 16, 16)
	return rune(n)
}

// cutPart cuts JSON at the first comma, colon or closing bracket that is not inside a value.
func cutPart(json []byte) (part, rest []byte) {
	depth := 0
	for i := 0; i < len(json); i++ {
		switch c := json[i]; c {
		case '"':
			for i++; i < len(json) && json[i] != '"'; i++ {
				if json[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		case '}', ']', ',', ':':
			if depth == 0 {
				return bytes.TrimSpace(json[:i]), json[i+1:]
			}
			if c == '}' || c == ']' {
				depth--
			}
		}
	}
	return nil, nil
}

// member is an element of a list, without a name, or a member of an object.
type member struct{ name, json []byte }

// next cuts a member from what follows the opening bracket of a list or an object. After the last, json is empty.
func (s *scratch) next(of kind, rest []byte) (m member, _ []byte) {
	if of == object {
		m.name, rest = cutPart(rest)
		m.name = s.unquote(m.name)
	}
	m.json, rest = cutPart(rest)
	return m, rest
}

// appendMembers appends a list's elements, or an object's members in order of name. Of two with one name, the last counts.
func (s *scratch) appendMembers(dst []member, d datum) []member {
	start := len(dst)
	for m, rest := s.next(d.kind, d.bytes[1:]); len(m.json) > 0; m, rest = s.next(d.kind, rest) {
		dst = append(dst, m)
	}
	if d.kind == list {
		return dst
	}
	members := dst[start:]
	slices.Reverse(members)
	slices.SortStableFunc(members, func(a, b member) int { return bytes.Compare(a.name, b.name) })
	return dst[:start+len(slices.CompactFunc(members, func(a, b member) bool { return bytes.Equal(a.name, b.name) }))]
}

// step is a key as an object takes it, if it is named, and as a list does, if index is not negative.
type step struct {
	name  string
	named bool
	index int
}

// follow returns a part of d, or null if there is none.
func (s *scratch) follow(d datum, to step) datum {
	if d.kind != list && (d.kind != object || !to.named) {
		return nullDatum
	}
	var found []byte
	i := 0
	for m, rest := s.next(d.kind, d.bytes[1:]); len(m.json) > 0; m, rest = s.next(d.kind, rest) {
		if d.kind == list && i == to.index {
			return s.read(m.json)
		}
		if d.kind == object && (string(m.name) == to.name || !composed(m.name) && string(norm.NFC.Bytes(m.name)) == to.name) {
			found = m.json
		}
		i++
	}
	return s.read(found)
}
