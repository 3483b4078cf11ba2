package dms

import (
	"bytes"
	"encoding/hex"
	"math"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/jsontext"
	"github.com/sluice/sluice/internal/format/value"
)

// mostDigits is the greatest precision of a decimal that is sent as a number.
const mostDigits = 38

type speller struct{ booleans, bareHex bool }

func (s speller) spell(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	switch column.Kind {
	case gateway.KindInt, gateway.KindUint, gateway.KindYear, gateway.KindFloat64, gateway.KindMoney:
		return value.AppendDecimal(dst, column, data)
	case gateway.KindDecimal:
		if column.Length <= mostDigits {
			return value.AppendDecimal(dst, column, data)
		}
	case gateway.KindFloat32:
		if f, err := strconv.ParseFloat(string(data), 32); err == nil && !math.IsNaN(f) && !math.IsInf(f, 0) {
			return strconv.AppendFloat(dst, f, 'g', 9, 64), true
		}
	case gateway.KindBool:
		out, ok := value.AppendTyped(dst, column, data)
		if ok && !s.booleans {
			out = jsontext.QuoteFrom(out, len(dst))
		}
		return out, ok
	case gateway.KindBits:
		if column.Length == 1 {
			return value.AppendTyped(dst, column, data)
		}
		return s.appendHex(dst, data, hex.AppendEncode), true
	case gateway.KindBytes, gateway.KindGeometry:
		return s.appendHex(dst, data, hex.AppendEncode), true
	case gateway.KindHexBytes:
		if digits, ok := bytes.CutPrefix(data, []byte(`\x`)); ok {
			return s.appendHex(dst, digits, func(dst, digits []byte) []byte { return append(dst, digits...) }), true
		}
	case gateway.KindTimestamp, gateway.KindTimestampTZ:
		digits := 0
		if _, fraction, _ := bytes.Cut(data, []byte(".")); bytes.ContainsAny(fraction, "123456789") {
			digits = 6
		}
		if out, ok := value.AppendTimestamp(append(dst, '"'), data, digits); ok {
			return append(out, '"'), true
		}
	}
	return dst, false
}

func (s speller) appendHex(dst, data []byte, encode func(dst, data []byte) []byte) []byte {
	out := dst
	if !s.bareHex {
		out = append(out, "0x"...)
	}
	start := len(out)
	out = encode(out, data)
	for i, c := range out[start:] {
		if 'a' <= c && c <= 'f' {
			out[start+i] = c - 'a' + 'A'
		}
	}
	return jsontext.QuoteFrom(out, len(dst))
}

// isLOB reports whether DMS treats a column as a large object, which is one that has no declared bound.
func isLOB(engine gateway.Engine, column *gateway.Column) bool {
	switch column.Kind {
	case gateway.KindJSON, gateway.KindHexBytes, gateway.KindGeometry, gateway.KindHexEWKB, gateway.KindHstore, gateway.KindArray:
		return true
	}
	return strings.HasSuffix(column.Base, "text") || strings.HasSuffix(column.Base, "blob") || column.Base == "xml" ||
		engine == gateway.Postgres && column.Base == "varchar" && column.Length == 0
}
