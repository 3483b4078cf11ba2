package value

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/big"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/jsontext"
)

// AppendDecimal appends a decimal or an amount of money as a JSON number, with all its digits.
func AppendDecimal(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	if column.Kind == gateway.KindMoney {
		return AppendMoney(dst, data)
	}
	return AppendNumber(dst, data)
}

// ScaleOf returns a number's count of digits after the point.
func ScaleOf(number []byte) int {
	_, fraction, _ := bytes.Cut(number, []byte("."))
	return len(fraction)
}

// AppendUnscaled appends a number times ten to the scale, which must be whole, in the fewest bytes of big-endian two's complement.
func AppendUnscaled(dst, number []byte, scale int) ([]byte, bool) {
	var room [48]byte
	whole, fraction, _ := bytes.Cut(number, []byte("."))
	if len(whole) == 0 {
		return dst, false
	}
	digits := append(append(room[:0], whole...), fraction...)
	for range scale - len(fraction) {
		digits = append(digits, '0')
	}
	for range len(fraction) - scale {
		if last := len(digits) - 1; digits[last] != '0' {
			return dst, false
		} else if last > 0 {
			digits = digits[:last]
		}
	}
	var wide []byte
	if n, err := strconv.ParseInt(string(digits), 10, 64); err == nil {
		wide = binary.BigEndian.AppendUint64(room[:0], uint64(n))
	} else if n, ok := new(big.Int).SetString(string(digits), 10); ok {
		wide = make([]byte, n.BitLen()/8+1)
		n.Mod(n, new(big.Int).Lsh(big.NewInt(1), uint(8*len(wide)))).FillBytes(wide)
	} else {
		return dst, false
	}
	for len(wide) > 1 && int8(wide[0]) == int8(wide[1])>>7 {
		wide = wide[1:]
	}
	return append(dst, wide...), true
}

// FloatBits returns the width of a column's floats.
func FloatBits(column *gateway.Column) int {
	if column.Kind == gateway.KindFloat32 {
		return 32
	}
	return 64
}

// AppendJavaFloat appends a number as Java's JSON libraries write a float of that width: 1.0, 1.0E7 or "NaN".
func AppendJavaFloat(dst, data []byte, bits int) ([]byte, bool) {
	if text := string(data); text == "NaN" || text == "Infinity" || text == "-Infinity" {
		return jsontext.AppendString(dst, data), true
	}
	f, err := strconv.ParseFloat(string(data), bits)
	if err != nil || math.IsNaN(f) || math.IsInf(f, 0) {
		return dst, false
	}
	notation := byte('f')
	if f != 0 && (math.Abs(f) < 1e-3 || math.Abs(f) >= 1e7) {
		notation = 'E'
	}
	var room [32]byte
	digits, exponent, scientific := bytes.Cut(strconv.AppendFloat(room[:0], f, notation, -1, bits), []byte("E"))
	if dst = append(dst, digits...); bytes.IndexByte(digits, '.') < 0 {
		dst = append(dst, ".0"...)
	}
	if scientific {
		power, _ := strconv.Atoi(string(exponent))
		dst = strconv.AppendInt(append(dst, 'E'), int64(power), 10)
	}
	return dst, true
}

// AppendBitsNumber appends the number that a MySQL BIT holds.
func AppendBitsNumber(dst, data []byte) ([]byte, bool) {
	if len(data) > 8 {
		return dst, false
	}
	var n uint64
	for _, c := range data {
		n = n<<8 | uint64(c)
	}
	return strconv.AppendUint(dst, n, 10), true
}
