package jsontext

import "unicode/utf8"

// mostNesting is what common parsers allow, less the levels around a column.
const mostNesting = 990

// AppendNested appends JSON text as it is, but without space between its tokens. It reports
// false, and appends nothing, if that is not JSON or is nested more deeply than readers allow.
func AppendNested(dst, text []byte) ([]byte, bool) {
	s := Scanner{text: text}
	if out := s.appendValue(dst, 0); s.Done() {
		return out, true
	}
	return dst, false
}

// appendValue copies a value, and passes over the space around it.
func (s *Scanner) appendValue(dst []byte, depth int) []byte {
	s.skipSpace()
	switch start, first := s.at, s.Peek(); first {
	case '{':
		dst = s.appendItems(append(dst, first), '}', depth)
	case '[':
		dst = s.appendItems(append(dst, first), ']', depth)
	case '"':
		if s.skipString() {
			dst = append(dst, s.Since(start)...)
		} else {
			dst = appendCoded(dst, s.Since(start))
		}
	default:
		dst = append(dst, s.Skip()...)
	}
	s.skipSpace()
	return dst
}

func (s *Scanner) appendItems(dst []byte, closing byte, depth int) []byte {
	if s.at++; depth >= mostNesting {
		s.Fail()
	}
	s.skipSpace()
	for more := !s.takeByte(closing); more && !s.failed; more = s.next(closing) {
		if closing == '}' {
			if s.skipSpace(); s.Peek() != '"' {
				s.Fail()
			}
			dst = append(s.appendValue(dst, depth), ':')
			s.Need(":")
		}
		dst = append(s.appendValue(dst, depth+1), ',')
	}
	return Close(dst, closing)
}

func (s *Scanner) skipSpace() {
	for c := s.Peek(); c == ' ' || c == '\n' || c == '\t' || c == '\r'; c = s.Peek() {
		s.at++
	}
}

// appendCoded copies a JSON string, with an escape for each rune that needs one.
func appendCoded(dst, quoted []byte) []byte {
	copied := 0
	for i := 0; i < len(quoted); {
		r, size := utf8.DecodeRune(quoted[i:])
		if r >= utf8.RuneSelf && needsCode(r, size) {
			dst, copied = appendCode(append(dst, quoted[copied:i]...), r), i+size
		}
		i += size
	}
	return append(dst, quoted[copied:]...)
}
