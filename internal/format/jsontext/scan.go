package jsontext

import (
	"bytes"
	"encoding/json"
	"unicode/utf8"
)

const (
	// mostDepth bounds recursion. Deeper values are left to encoding/json.
	mostDepth = 64
	// mostNames and longestName bound what a Scanner remembers.
	mostNames, longestName = 4096, 128
)

// Scanner reads JSON that has no space between its tokens. What it accepts, encoding/json
// accepts too, with the same meaning. After a failure its results mean nothing, and Done is false.
type Scanner struct {
	text   []byte
	at     int
	failed bool
	// names saves allocating a member's name for each row.
	names map[string]string
}

// Reset begins a text.
func (s *Scanner) Reset(text []byte) { s.text, s.at, s.failed = text, 0, false }

// Done reports whether all of the text has been read, without a failure.
func (s *Scanner) Done() bool { return !s.failed && s.at == len(s.text) }

// Fail refuses the text.
func (s *Scanner) Fail() { s.failed, s.at = true, len(s.text) }

// Offset returns how much has been read.
func (s *Scanner) Offset() int { return s.at }

// Since returns what has been read from an offset on.
func (s *Scanner) Since(offset int) []byte { return s.text[offset:s.at:s.at] }

// Take passes over literal, if that is next.
func (s *Scanner) Take(literal string) bool {
	if rest := s.text[s.at:]; len(rest) < len(literal) || string(rest[:len(literal)]) != literal {
		return false
	}
	s.at += len(literal)
	return true
}

// Need passes over literal, which must be next.
func (s *Scanner) Need(literal string) {
	if !s.Take(literal) {
		s.Fail()
	}
}

// Peek returns the next byte, or 0 at the end.
func (s *Scanner) Peek() byte {
	if s.at < len(s.text) {
		return s.text[s.at]
	}
	return 0
}

func (s *Scanner) takeByte(c byte) bool {
	if s.Peek() != c {
		return false
	}
	s.at++
	return true
}

// Count reads a whole number that is not negative, and has at most 18 digits.
func (s *Scanner) Count() (n int64) {
	text, end := s.text, s.at
	for ; end < len(text) && text[end]-'0' <= 9; end++ {
		n = n*10 + int64(text[end]-'0')
	}
	if digits := end - s.at; digits == 0 || digits > 18 || digits > 1 && text[s.at] == '0' {
		s.Fail()
		return 0
	}
	s.at = end
	return n
}

// skipString passes over a string, and reports whether it is ASCII without escapes.
func (s *Scanner) skipString() (plain bool) {
	if !s.takeByte('"') {
		s.Fail()
		return false
	}
	text := s.text
	plain = true
	for i := skipPlain(text, s.at); i < len(text); i = skipPlain(text, i) {
		size := 0
		switch c := text[i]; {
		case c == '"':
			s.at = i + 1
			return plain
		case c == '\\':
			size = escapeSize(text[i:])
		case c >= utf8.RuneSelf:
			for i+size < len(text) && text[i+size] >= utf8.RuneSelf {
				size++
			}
		}
		if size == 0 {
			break
		}
		i, plain = i+size, false
	}
	s.Fail()
	return false
}

var unescaped = [256]byte{'"': '"', '\\': '\\', '/': '/', 'n': '\n', 'r': '\r', 't': '\t', 'b': '\b', 'f': '\f'}

// escapeSize returns the length of the escape that text begins with, or 0 if it is not one.
func escapeSize(text []byte) int {
	if len(text) >= 2 && unescaped[text[1]] != 0 {
		return 2
	}
	if len(text) < 6 || text[1] != 'u' {
		return 0
	}
	for _, c := range text[2:6] {
		if c-'0' > 9 && (c|0x20)-'a' > 5 {
			return 0
		}
	}
	return 6
}

// Text reads a string. The result may be part of the scanned text.
func (s *Scanner) Text() []byte {
	start := s.at
	plain := s.skipString()
	switch {
	case s.failed:
		return nil
	case plain:
		return s.text[start+1 : s.at-1]
	}
	return unquote(s.Since(start))
}

// unquote takes a valid string.
func unquote(quoted []byte) []byte {
	rest := quoted[1 : len(quoted)-1]
	if bytes.Contains(rest, []byte(`\u`)) || !utf8.Valid(rest) {
		var text string
		_ = json.Unmarshal(quoted, &text) // skipString has checked it
		return []byte(text)
	}
	text := make([]byte, 0, len(rest))
	for i := bytes.IndexByte(rest, '\\'); i >= 0; i = bytes.IndexByte(rest, '\\') {
		text, rest = append(append(text, rest[:i]...), unescaped[rest[i+1]]), rest[i+2:]
	}
	return append(text, rest...)
}

// Name reads a string that is likely to come again.
func (s *Scanner) Name() string {
	text := s.Text()
	name, known := s.names[string(text)]
	if known {
		return name
	}
	if s.names == nil || len(s.names) >= mostNames {
		s.names = map[string]string{}
	}
	if name = string(text); len(name) <= longestName {
		s.names[name] = name
	}
	return name
}

// Skip passes over a value, and returns its text.
func (s *Scanner) Skip() []byte {
	start := s.at
	s.skip(0)
	return s.Since(start)
}

func (s *Scanner) skip(depth int) {
	switch s.Peek() {
	case '"':
		s.skipString()
	case '{':
		for more := s.open('}', depth); more; more = s.next('}') {
			if s.skipString(); !s.takeByte(':') {
				s.Fail()
			}
			s.skip(depth + 1)
		}
	case '[':
		for more := s.open(']', depth); more; more = s.next(']') {
			s.skip(depth + 1)
		}
	case 'n':
		s.Need("null")
	case 't':
		s.Need("true")
	case 'f':
		s.Need("false")
	default:
		size := numberSize(s.text[s.at:])
		if s.at += size; size == 0 {
			s.Fail()
		}
	}
}

// open enters an object or a list, and reports whether it has anything in it.
func (s *Scanner) open(closing byte, depth int) bool {
	if s.at++; depth >= mostDepth {
		s.Fail()
		return false
	}
	return !s.takeByte(closing)
}

// next reports whether an object or a list goes on.
func (s *Scanner) next(closing byte) bool {
	if s.takeByte(',') {
		return true
	}
	if !s.takeByte(closing) {
		s.Fail()
	}
	return false
}

// Value reads a value as encoding/json does into an any, with UseNumber.
func (s *Scanner) Value() any { return s.value(0) }

func (s *Scanner) value(depth int) any {
	switch first := s.Peek(); first {
	case '"':
		return string(s.Text())
	case '{':
		object := map[string]any{}
		for more := s.open('}', depth); more; more = s.next('}') {
			name := s.Name()
			s.Need(":")
			object[name] = s.value(depth + 1)
		}
		return object
	case '[':
		list := []any{}
		for more := s.open(']', depth); more; more = s.next(']') {
			list = append(list, s.value(depth+1))
		}
		return list
	case 'n':
		s.skip(depth)
		return nil
	case 't', 'f':
		s.skip(depth)
		return first == 't'
	}
	return json.Number(s.Skip())
}
