package expr

import (
	"bytes"
	"cmp"
	"math/big"
	"strconv"

	"github.com/zclconf/go-cty/cty"
)

const (
	// precision is that of HCL's numbers, in bits. It holds 150 digits.
	precision = 512
	// maxDigits bounds the digits and the exponent of a number that is written out, or handed to HCL.
	maxDigits = 1000
)

// decimal is the number 0.digits × 10^point. Its digits neither start nor end with 0, and may hold a dot, which means nothing.
type decimal struct {
	digits      []byte
	point, sign int
}

// readDecimal takes a JSON number apart.
func readDecimal(text []byte) decimal {
	first, last, dot, end, sign := -1, 0, -1, 0, 1
	for ; end < len(text) && text[end]|0x20 != 'e'; end++ {
		switch c := text[end]; {
		case c > '0':
			if last = end; first < 0 {
				first = end
			}
		case c == '.':
			dot = end
		case c == '-':
			sign = -1
		}
	}
	if first < 0 {
		return decimal{}
	}
	if dot < 0 {
		dot = end
	}
	point := dot - first
	if point < 0 {
		point++
	}
	if end < len(text) {
		exponent, _ := strconv.ParseInt(string(text[end+1:]), 10, 48) // which stops at its limits
		point += int(exponent)
	}
	return decimal{text[first : last+1], point, sign}
}

func (d decimal) compare(e decimal) int {
	if d.sign != e.sign {
		return cmp.Compare(d.sign, e.sign)
	}
	if d.point != e.point {
		return d.sign * cmp.Compare(d.point, e.point)
	}
	i, j := 0, 0
	for ; i < len(d.digits) && j < len(e.digits); i, j = i+1, j+1 {
		if d.digits[i] == '.' {
			i++
		}
		if e.digits[j] == '.' {
			j++
		}
		if d.digits[i] != e.digits[j] {
			return d.sign * cmp.Compare(d.digits[i], e.digits[j])
		}
	}
	return d.sign * cmp.Compare(len(d.digits)-i, len(e.digits)-j)
}

func (d decimal) plain() bool { return -maxDigits <= d.point && d.point <= maxDigits }

// append writes the one spelling that all equal numbers share. It has an exponent only if it is not plain.
func (d decimal) append(dst []byte) []byte {
	if d.sign < 0 {
		dst = append(dst, '-')
	}
	if !d.plain() {
		return strconv.AppendInt(append(decimal{d.digits, 1, 1}.append(dst), 'e'), int64(d.point-1), 10)
	}
	if d.point <= 0 {
		dst = append(dst, '0')
	}
	place := min(0, d.point)
	write := func(digit byte) {
		if place == d.point {
			dst = append(dst, '.')
		}
		dst, place = append(dst, digit), place+1
	}
	for place < 0 {
		write('0')
	}
	for _, digit := range d.digits {
		if digit != '.' {
			write(digit)
		}
	}
	for place < d.point {
		write('0')
	}
	return dst
}

// cty returns the number at HCL's precision, so that it equals the same literal, or at more if it has more digits.
func (d decimal) cty() (cty.Value, error) {
	if !d.plain() || len(d.digits) > maxDigits {
		return cty.NilVal, errNumber
	}
	bits := uint(precision)
	if digits := len(d.digits) - bytes.Count(d.digits, []byte(".")); digits > 150 {
		bits = uint(4 * digits)
	}
	f, _, err := big.ParseFloat(string(d.append(nil)), 10, bits, big.ToNearestEven)
	if err != nil {
		return cty.NilVal, errJSON
	}
	return cty.NumberVal(f), nil
}

func inRange(f *big.Float) bool {
	exponent := f.MantExp(nil)
	return !f.IsInf() && -4*maxDigits < exponent && exponent < 4*maxDigits
}

// appendFloat writes the shortest digits that stand for f, which is inRange.
func appendFloat(dst []byte, f *big.Float) []byte {
	if n, accuracy := f.Int64(); accuracy == big.Exact {
		return strconv.AppendInt(dst, n, 10)
	}
	// Most numbers are short, and finding that out at 512 bits takes many times as long as this guess.
	near, _ := f.Float64()
	guess := strconv.FormatFloat(near, 'f', -1, 64)
	if again, _, err := big.ParseFloat(guess, 10, f.Prec(), big.ToNearestEven); err == nil && again.Cmp(f) == 0 {
		return append(dst, guess...)
	}
	return f.Append(dst, 'f', -1)
}
