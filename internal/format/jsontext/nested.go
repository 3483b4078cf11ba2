package jsontext

import (
	"encoding/json"
	"unicode/utf8"
)

// mostNesting is what common parsers allow, less the levels around a column.
const mostNesting = 990

// AppendNested appends JSON text as it is, but without space between its tokens. It reports
// false, and appends nothing, if that is not JSON or is nested more deeply than readers allow.
func AppendNested(dst, text []byte) ([]byte, bool) {
	if !json.Valid(text) {
		return dst, false
	}
	out, depth, quoted := dst, 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c >= utf8.RuneSelf:
			r, size := utf8.DecodeRune(text[i:])
			if needsCode(r, size) {
				out = appendCode(out, r)
			} else {
				out = append(out, text[i:i+size]...)
			}
			i += size - 1
			continue
		case c == '\\':
			out = append(out, c)
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case c <= ' ':
			continue
		case c == '[' || c == '{':
			if depth++; depth > mostNesting {
				return dst, false
			}
		case c == ']' || c == '}':
			depth--
		}
		out = append(out, text[i])
	}
	return out, true
}
