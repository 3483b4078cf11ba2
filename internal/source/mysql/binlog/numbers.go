package binlog

import (
	"slices"
	"time"
)

var (
	powersOfTen = [...]uint64{1, 10, 100, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9}
	// groupBytes is how many bytes hold a group of up to nine decimal digits.
	groupBytes = [...]int{0, 1, 1, 2, 2, 3, 3, 4, 4, 4}
)

// appendDigits appends the lowest digits of n, with leading zeros.
func appendDigits(dst []byte, n uint64, digits int) []byte {
	start := len(dst)
	dst = slices.Grow(dst, digits)[:start+digits]
	for i := len(dst) - 1; i >= start; i-- {
		dst[i], n = '0'+byte(n%10), n/10
	}
	return dst
}

// appendPair appends the lowest two digits of n.
func appendPair(dst []byte, n uint64) []byte {
	low := byte(n % 100)
	return append(dst, '0'+low/10, '0'+low%10)
}

func validDecimal(precision, scale int) bool {
	return precision >= 1 && precision <= 81 && scale <= precision
}

// appendDecimal reads groups of nine digits, counted outwards from the point.
// The first bit is set for a positive number, and a negative one is inverted.
func appendDecimal(dst []byte, c *cursor, precision, scale int) []byte {
	negative := len(c.data) > 0 && c.data[0]&0x80 == 0
	sign := len(dst)
	if negative {
		dst = append(dst, '-')
	}
	start, first, zero := len(dst), true, true
	group := func(digits int) {
		size := groupBytes[digits]
		n := c.be(size)
		if first {
			n, first = n^0x80<<(8*(size-1)), false
		}
		if negative {
			n ^= 1<<(8*size) - 1
		}
		c.bad, zero = c.bad || n >= powersOfTen[digits], zero && n == 0
		dst = appendDigits(dst, n, digits)
	}
	dst = append(dst, '0')
	for left := precision - scale; left > 0; left -= (left-1)%9 + 1 {
		group((left-1)%9 + 1)
	}
	significant := start
	for significant < len(dst)-1 && dst[significant] == '0' {
		significant++
	}
	dst = append(dst[:start], dst[significant:]...)
	if scale > 0 {
		dst = append(dst, '.')
	}
	for left := scale; left > 0; left -= 9 {
		group(min(left, 9))
	}
	if negative && zero {
		dst = append(dst[:sign], dst[start:]...)
	}
	return dst
}

// readPacked reads a TIME or DATETIME into the server's packed form: the whole
// part above 24 bits of microseconds, all negated for a negative time.
func readPacked(c *cursor, wholeBytes, scale int) int64 {
	fractionBytes := (scale + 1) / 2
	size := wholeBytes + fractionBytes
	n, sign := int64(c.be(size)-1<<(8*size-1)), int64(1)
	if n < 0 {
		n, sign = -n, -1
	}
	micros := n & (1<<(8*fractionBytes) - 1) * int64(powersOfTen[6-2*fractionBytes])
	return sign * (n>>(8*fractionBytes)<<24 | micros)
}

func appendDate(dst []byte, year, month, day uint64) []byte {
	dst = append(appendPair(appendPair(dst, year/100), year), '-')
	return appendPair(append(appendPair(dst, month), '-'), day)
}

func appendClock(dst []byte, hour, minute, second, micros uint64, scale int) []byte {
	if hour > 99 {
		dst = appendDigits(dst, hour/100, 1)
	}
	dst = append(appendPair(dst, hour), ':')
	dst = append(appendPair(dst, minute), ':')
	if dst = appendPair(dst, second); scale == 0 {
		return dst
	}
	return appendDigits(append(dst, '.'), micros/powersOfTen[6-scale], scale)
}

func appendTime(dst []byte, packed int64, scale int) []byte {
	if packed < 0 {
		dst, packed = append(dst, '-'), -packed
	}
	clock := uint64(packed) >> 24
	return appendClock(dst, clock>>12&1023, clock>>6&63, clock&63, uint64(packed)&(1<<24-1), scale)
}

func appendPackedDate(dst []byte, packed int64) []byte {
	date := uint64(packed) >> 41
	return appendDate(dst, date>>5/13, date>>5%13, date&31)
}

func appendDatetime(dst []byte, packed int64, scale int) []byte {
	return appendTime(append(appendPackedDate(dst, packed), ' '), packed&(1<<41-1), scale)
}

func appendTimestamp(dst []byte, c *cursor, scale int) []byte {
	fractionBytes := (scale + 1) / 2
	seconds, micros := c.be(4), c.be(fractionBytes)*powersOfTen[6-2*fractionBytes]
	if seconds == 0 && micros == 0 {
		dst = appendDate(dst, 0, 0, 0)
	} else {
		year, month, day := time.Unix(int64(seconds), 0).UTC().Date()
		dst = appendDate(dst, uint64(year), uint64(month), uint64(day))
	}
	return appendClock(append(dst, ' '), seconds/3600%24, seconds/60%60, seconds%60, micros, scale)
}
