// Package jsontext appends JSON tokens without allocating, and has a [Scanner] to read them back.
//
// Whatever bytes it is given, what it appends is valid JSON, valid UTF-8 and a
// legal SQS body, on one line.
package jsontext

import (
	"encoding/base64"
	"encoding/binary"
	"math/bits"
	"unicode/utf8"
)

// AppendString appends text as a JSON string. Each byte that is not UTF-8 becomes U+FFFD.
func AppendString(dst, text []byte) []byte {
	dst = append(dst, '"')
	copied := 0
	for i := skipPlain(text, 0); i < len(text); i = skipPlain(text, i) {
		if c := text[i]; c < utf8.RuneSelf {
			dst = appendEscape(append(dst, text[copied:i]...), c)
			i++
			copied = i
			continue
		}
		for i < len(text) && text[i] >= utf8.RuneSelf {
			r, size := utf8.DecodeRune(text[i:])
			if needsCode(r, size) {
				dst = appendCode(append(dst, text[copied:i]...), r)
				copied = i + size
			}
			i += size
		}
	}
	return append(append(dst, text[copied:]...), '"')
}

// needsCode reports whether a rune beyond ASCII is escaped. U+2028, U+2029 and U+0085 end a line for some readers.
func needsCode(r rune, size int) bool {
	return size == 1 || r == 0xfffe || r == 0xffff || r == 0x2028 || r == 0x2029 || r == 0x85
}

// AppendQuoted is AppendString for a Go string.
func AppendQuoted(dst []byte, text string) []byte { return AppendString(dst, []byte(text)) }

// skipPlain returns the index of the first byte from i on that is not ASCII or needs an escape.
func skipPlain(text []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(text); i += 8 {
		word := binary.LittleEndian.Uint64(text[i:])
		// A borrow can flag later bytes wrongly, but never one before the first true hit.
		hits := (word | (word - ones*' ') | ((word ^ ones*'"') - ones) | ((word ^ ones*'\\') - ones)) & highs
		if hits != 0 {
			return i + bits.TrailingZeros64(hits)/8
		}
	}
	for i < len(text) && text[i] >= ' ' && text[i] < utf8.RuneSelf && text[i] != '"' && text[i] != '\\' {
		i++
	}
	return i
}

var shortEscapes = [utf8.RuneSelf]byte{'"': '"', '\\': '\\', '\n': 'n', '\r': 'r', '\t': 't', '\b': 'b', '\f': 'f'}

func appendEscape(dst []byte, c byte) []byte {
	if short := shortEscapes[c]; short != 0 {
		return append(dst, '\\', short)
	}
	return appendCode(dst, rune(c))
}

func appendCode(dst []byte, r rune) []byte {
	const hex = "0123456789abcdef"
	return append(dst, '\\', 'u', hex[r>>12&15], hex[r>>8&15], hex[r>>4&15], hex[r&15])
}

// AppendBase64 appends data as a string of padded base64.
func AppendBase64(dst, data []byte) []byte {
	return append(base64.StdEncoding.AppendEncode(append(dst, '"'), data), '"')
}

// QuoteFrom turns dst[start:] into a JSON string. It works in dst's spare room, so that callers need no scratch buffer.
func QuoteFrom(dst []byte, start int) []byte {
	return Replace(AppendString(dst, dst[start:]), start, len(dst))
}

// Base64From turns dst[start:] into a string of base64.
func Base64From(dst []byte, start int) []byte {
	return Replace(AppendBase64(dst, dst[start:]), start, len(dst))
}

// Replace moves dst[end:] down over dst[start:end], from which it was made.
func Replace(dst []byte, start, end int) []byte { return append(dst[:start], dst[end:]...) }

// IsNumber reports whether text is a JSON number.
func IsNumber(text []byte) bool { return len(text) > 0 && numberSize(text) == len(text) }

// numberSize returns the length of the number that text begins with, or 0 if that is malformed.
func numberSize(text []byte) int {
	i := 0
	if len(text) > 0 && text[0] == '-' {
		i++
	}
	end := skipDigits(text, i)
	if end == i || text[i] == '0' && end > i+1 {
		return 0
	}
	if end < len(text) && text[end] == '.' {
		i = end + 1
		if end = skipDigits(text, i); end == i {
			return 0
		}
	}
	if end < len(text) && text[end]|0x20 == 'e' {
		i = end + 1
		if i < len(text) && (text[i] == '+' || text[i] == '-') {
			i++
		}
		if end = skipDigits(text, i); end == i {
			return 0
		}
	}
	return end
}

func skipDigits(text []byte, i int) int {
	for i < len(text) && text[i]-'0' <= 9 {
		i++
	}
	return i
}

// Close ends an object or a list whose members were each followed by a comma.
func Close(dst []byte, bracket byte) []byte {
	if last := len(dst) - 1; dst[last] == ',' {
		dst = dst[:last]
	}
	return append(dst, bracket)
}

// Member returns name as the start of an object's member: quoted, with its colon.
func Member(name string) []byte { return append(AppendQuoted(nil, name), ':') }
