// Package value turns column values, spelled as their gateway.Kind says, into
// the values of Debezium's JSON.
//
// No value is ever dropped: one that does not parse as its Kind is sent as the
// server's text. The conversions allocate only to grow the caller's buffer.
// A conversion that reports false has appended nothing.
package value

import (
	"bytes"
	"encoding/hex"
	"slices"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/jsontext"
)

// AppendJSON appends a present value of the column as JSON.
func AppendJSON(dst []byte, column *gateway.Column, data []byte) []byte {
	if column.Kind != gateway.KindText {
		if out, ok := AppendTyped(dst, column, data); ok {
			return out
		}
	}
	return jsontext.AppendString(dst, data)
}

// AppendTyped is AppendJSON, but reports false where that would send the server's text.
func AppendTyped(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	start, ok := len(dst), false
	switch column.Kind {
	case gateway.KindInt, gateway.KindUint, gateway.KindYear, gateway.KindFloat32, gateway.KindFloat64:
		dst, ok = AppendNumber(dst, data)
	case gateway.KindBool:
		dst, ok = appendBool(dst, data, 'f', 't')
	case gateway.KindDecimal:
		if name := specialDecimal(data); name != "" {
			return append(append(append(dst, '"'), name...), '"'), true
		}
	case gateway.KindMoney, gateway.KindDate, gateway.KindTime, gateway.KindTimeTZ,
		gateway.KindTimestamp, gateway.KindTimestampTZ, gateway.KindInterval:
		// These come out as plain ASCII, which needs no escapes.
		if dst, ok = appendPlain(append(dst, '"'), column, data); ok {
			return append(dst, '"'), true
		}
		dst = dst[:start]
	case gateway.KindBytes:
		return jsontext.AppendBase64(dst, data), true
	case gateway.KindHexBytes:
		if dst, ok = AppendUnhexed(dst, data); ok {
			return jsontext.Base64From(dst, start), true
		}
	case gateway.KindBits:
		return appendBits(dst, column, data), true
	case gateway.KindBitString:
		dst, ok = appendBitString(dst, column, data)
	case gateway.KindHstore:
		if dst, ok = AppendHstore(dst, data); ok {
			return jsontext.QuoteFrom(dst, start), true
		}
	case gateway.KindGeometry:
		return appendGeometry(dst, column, data), true
	case gateway.KindHexEWKB:
		dst, ok = appendEWKB(dst, data)
	case gateway.KindShape:
		dst, ok = appendShape(dst, column.Base, data)
	case gateway.KindVector:
		dst, ok = appendVector(dst, data)
	case gateway.KindArray:
		dst, ok = AppendArray(dst, column, data)
	}
	return dst, ok
}

func appendPlain(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	switch column.Kind {
	case gateway.KindTimestamp:
		return AppendTimestamp(dst, data, 0)
	case gateway.KindTimestampTZ:
		return AppendTimestamp(dst, data, column.Scale)
	case gateway.KindDate:
		return appendDate(dst, data)
	case gateway.KindTime:
		return appendTime(dst, data)
	case gateway.KindTimeTZ:
		return appendTimeTZ(dst, data)
	case gateway.KindInterval:
		return appendInterval(dst, data)
	case gateway.KindMoney:
		return AppendMoney(dst, data)
	}
	return dst, false
}

// AppendNumber appends data as a JSON number, without the zeros that ZEROFILL puts in front.
func AppendNumber(dst, data []byte) ([]byte, bool) {
	for len(data) > 1 && data[0] == '0' && isDigit(data[1]) {
		data = data[1:]
	}
	if !jsontext.IsNumber(data) {
		return dst, false
	}
	return append(dst, data...), true
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func appendBool(dst, data []byte, no, yes byte) ([]byte, bool) {
	switch {
	case len(data) == 1 && data[0] == yes:
		return append(dst, "true"...), true
	case len(data) == 1 && data[0] == no:
		return append(dst, "false"...), true
	}
	return dst, false
}

func specialDecimal(data []byte) string {
	switch string(data) {
	case "NaN":
		return "NAN"
	case "Infinity":
		return "POSITIVE_INFINITY"
	case "-Infinity":
		return "NEGATIVE_INFINITY"
	}
	return ""
}

// AppendMoney appends -$1,234.56 as -1234.56.
func AppendMoney(dst, data []byte) ([]byte, bool) {
	start := len(dst)
	for _, c := range data {
		if c != '$' && c != ',' {
			dst = append(dst, c)
		}
	}
	if !jsontext.IsNumber(dst[start:]) {
		return dst[:start], false
	}
	return dst, true
}

// AppendUnhexed appends the bytes that \x0aff stands for.
func AppendUnhexed(dst, data []byte) ([]byte, bool) {
	if len(data) < 2 || data[0] != '\\' || data[1] != 'x' {
		return dst, false
	}
	decoded, err := hex.AppendDecode(dst, data[2:])
	if err != nil {
		return dst, false
	}
	return decoded, true
}

func appendBits(dst []byte, column *gateway.Column, data []byte) []byte {
	if column.Length == 1 {
		if dst, ok := appendBool(dst, data, 0, 1); ok {
			return dst
		}
	}
	start := len(dst)
	dst = append(dst, data...)
	slices.Reverse(dst[start:])
	return jsontext.Base64From(dst, start)
}

// appendBitString appends the bits as a little-endian number without its high zero bytes.
func appendBitString(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	if column.Length == 1 {
		return appendBool(dst, data, '0', '1')
	}
	start := len(dst)
	for i := range data {
		bit := data[len(data)-1-i] - '0'
		if bit > 1 {
			return dst[:start], false
		}
		if i%8 == 0 {
			dst = append(dst, 0)
		}
		dst[len(dst)-1] |= bit << (i % 8)
	}
	for len(dst) > start && dst[len(dst)-1] == 0 {
		dst = dst[:len(dst)-1]
	}
	return jsontext.Base64From(dst, start), true
}

// ValidUTF8 returns text with U+FFFD for each byte that is not UTF-8. It allocates only if there is such a byte.
func ValidUTF8(text []byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	return []byte(string(bytes.Runes(text)))
}
