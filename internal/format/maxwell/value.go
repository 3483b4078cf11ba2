package maxwell

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/jsontext"
	"github.com/sluice/sluice/internal/format/value"
)

type speller struct{ nullZeroDates bool }

// spell writes Postgres's types like their nearest in MySQL, and leaves as text those that have none.
func (s speller) spell(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	switch column.Kind {
	case gateway.KindInt, gateway.KindUint, gateway.KindYear, gateway.KindDecimal, gateway.KindMoney:
		return value.AppendDecimal(dst, column, data)
	case gateway.KindFloat32, gateway.KindFloat64:
		return value.AppendJavaFloat(dst, data, value.FloatBits(column))
	case gateway.KindBool, gateway.KindHexBytes, gateway.KindArray, gateway.KindVector:
		return value.AppendTyped(dst, column, data)
	case gateway.KindBytes:
		if column.Base == "binary" {
			data = bytes.TrimRight(data, "\x00") // the log has no padding
		}
		return jsontext.AppendBase64(dst, data), true
	case gateway.KindBits:
		return value.AppendBitsNumber(dst, data)
	case gateway.KindEnum:
		if len(data) == 0 && !slices.Contains(column.Labels, "") {
			return append(dst, "null"...), true
		}
	case gateway.KindSet:
		return appendSet(dst, data), true
	case gateway.KindJSON:
		return jsontext.AppendNested(dst, data)
	case gateway.KindHstore:
		return value.AppendHstore(dst, data)
	case gateway.KindGeometry:
		if text, ok := value.AppendWKT(dst, data); ok {
			return jsontext.QuoteFrom(text, len(dst)), true
		}
		return jsontext.AppendBase64(dst, data), true
	case gateway.KindDate, gateway.KindTime, gateway.KindTimestamp, gateway.KindTimestampTZ:
		return s.spellTime(dst, column, data)
	}
	return dst, false
}

func appendSet(dst, data []byte) []byte {
	if dst = append(dst, '['); len(data) > 0 {
		for label := range bytes.SplitSeq(data, []byte(",")) {
			dst = append(jsontext.AppendString(dst, label), ',')
		}
	}
	return jsontext.Close(dst, ']')
}

// spellTime gives a time exactly its column's digits, and no zone.
func (s speller) spellTime(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	if s.nullZeroDates && bytes.HasPrefix(data, []byte("0000-00-00")) {
		return append(dst, "null"...), true
	}
	data = bytes.TrimSuffix(data, []byte("+00"))
	if column.Kind == gateway.KindDate || len(data) == 0 || data[len(data)-1]-'0' > 9 {
		return dst, false
	}
	out, digits := append(dst, data...), value.ScaleOf(data)
	if digits == 0 && column.Scale > 0 {
		out = append(out, '.')
	}
	for range min(column.Scale, 9) - digits {
		out = append(out, '0')
	}
	return jsontext.QuoteFrom(out, len(dst)), true
}
