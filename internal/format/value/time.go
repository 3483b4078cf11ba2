package value

import (
	"bytes"
	"strconv"
)

// cutEra removes " BC" from the end of data.
func cutEra(data []byte) ([]byte, bool) {
	if n := len(data) - 3; n >= 0 && string(data[n:]) == " BC" {
		return data[:n], true
	}
	return data, false
}

// leadingNumber reads the digits at the start of data, and says how many they are: 0 if too many.
func leadingNumber(data []byte) (n, digits int) {
	for digits < len(data) && isDigit(data[digits]) {
		if digits == 15 {
			return 0, 0
		}
		n = n*10 + int(data[digits]-'0')
		digits++
	}
	return n, digits
}

// twoDigits reads the two digits at data[i], or returns -1.
func twoDigits(data []byte, i int) int {
	if !isDigit(data[i]) || !isDigit(data[i+1]) {
		return -1
	}
	return int(data[i]-'0')*10 + int(data[i+1]-'0')
}

var monthDays = [...]int{0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31}

// day is a date. Its year is ISO 8601's.
type day struct{ year, month, day int }

// readDay reads the date at the start of data, and returns what follows it.
// It refuses a day that no calendar has, such as MySQL's zero dates.
func readDay(data []byte, beforeChrist bool) (_ day, rest []byte, ok bool) {
	year, n := leadingNumber(data)
	if n < 4 || len(data) < n+6 || data[n] != '-' || data[n+3] != '-' {
		return day{}, nil, false
	}
	if beforeChrist {
		year = 1 - year // ISO 8601 has a year 0, which is 1 BC.
	}
	month, ofMonth := twoDigits(data, n+1), twoDigits(data, n+4)
	if month < 1 || month > 12 || ofMonth < 1 || ofMonth > monthDays[month] || beforeChrist && year > 0 {
		return day{}, nil, false
	}
	if month == 2 && ofMonth == 29 && (year%4 != 0 || year%100 == 0 && year%400 != 0) {
		return day{}, nil, false
	}
	return day{year, month, ofMonth}, data[n+6:], true
}

// appendDay appends what readDay reads in ISO 8601.
func appendDay(dst, data []byte, beforeChrist bool) (_, rest []byte, ok bool) {
	d, rest, ok := readDay(data, beforeChrist)
	if !ok {
		return dst, nil, false
	}
	year, n := d.year, len(data)-len(rest)-len("-01-01")
	if !beforeChrist {
		if n > 4 {
			dst = append(dst, '+')
		}
		return append(dst, data[:n+6]...), data[n+6:], true
	}
	if year < 0 {
		dst = append(dst, '-')
	}
	for width := 1000; width > 1 && width > -year; width /= 10 {
		dst = append(dst, '0')
	}
	return append(strconv.AppendInt(dst, int64(-year), 10), data[n:n+6]...), data[n+6:], true
}

// clock is a time of day, or a length of time, without its sign.
type clock struct {
	hours, minutes, seconds int
	// whole is the text up to the seconds, and fraction the digits after them without trailing zeros.
	whole, fraction []byte
}

// read fills c from the start of data, and returns what follows.
func (c *clock) read(data []byte) (rest []byte, ok bool) {
	var n int
	c.hours, n = leadingNumber(data)
	if n < 2 || len(data) < n+6 || data[n] != ':' || data[n+3] != ':' {
		return nil, false
	}
	c.minutes, c.seconds = twoDigits(data, n+1), twoDigits(data, n+4)
	c.whole, c.fraction, rest = data[:n+6], nil, data[n+6:]
	if len(rest) > 1 && rest[0] == '.' {
		end := 1
		for ; end < len(rest) && isDigit(rest[end]); end++ {
			if rest[end] != '0' {
				c.fraction = rest[1 : end+1]
			}
		}
		rest = rest[end:]
	}
	return rest, uint(c.minutes) < 60 && uint(c.seconds) < 60
}

// appendFraction appends the fraction with at least the given number of digits.
func (c *clock) appendFraction(dst []byte, digits int) []byte {
	if len(c.fraction) == 0 && digits <= 0 {
		return dst
	}
	dst = append(append(dst, '.'), c.fraction...)
	for range min(digits, 9) - len(c.fraction) {
		dst = append(dst, '0')
	}
	return dst
}

func appendDate(dst, data []byte) ([]byte, bool) {
	data, beforeChrist := cutEra(data)
	out, rest, ok := appendDay(dst, data, beforeChrist)
	if !ok || len(rest) > 0 {
		return dst, false
	}
	return append(out, 'Z'), true
}

// readAfterDay reads the rest of a timestamp in UTC.
func (c *clock) readAfterDay(data []byte) bool {
	if len(data) == 0 || data[0] != ' ' {
		return false
	}
	zone, ok := c.read(data[1:])
	return ok && (len(zone) == 0 || string(zone) == "+00")
}

// AppendTimestamp appends a timestamp in ISO 8601, with at least the given number of digits after the seconds.
func AppendTimestamp(dst, data []byte, digits int) ([]byte, bool) {
	data, beforeChrist := cutEra(data)
	out, rest, ok := appendDay(dst, data, beforeChrist)
	var c clock
	if !ok || !c.readAfterDay(rest) {
		return dst, false
	}
	return append(c.appendFraction(append(append(out, 'T'), c.whole...), digits), 'Z'), true
}

func appendTime(dst, data []byte) ([]byte, bool) {
	data, negative := bytes.CutPrefix(data, []byte("-"))
	var c clock
	if rest, ok := c.read(data); !ok || len(rest) > 0 {
		return dst, false
	}
	if negative {
		dst = append(dst, '-')
	}
	return append(c.appendFraction(append(dst, c.whole...), 0), 'Z'), true
}

// appendTimeTZ appends a time with an offset as the same moment in UTC.
func appendTimeTZ(dst, data []byte) ([]byte, bool) {
	var c clock
	zone, ok := c.read(data)
	if !ok || c.hours > 24 || len(zone) == 0 || len(zone) > 9 || len(zone)%3 != 0 || zone[0] != '+' && zone[0] != '-' {
		return dst, false
	}
	offset := 0
	for i, unit := 0, 3600; i < len(zone); i, unit = i+3, unit/60 {
		part := twoDigits(zone, i+1)
		if part < 0 || i > 0 && zone[i] != ':' {
			return dst, false
		}
		offset += part * unit
	}
	if zone[0] == '-' {
		offset = -offset
	}
	seconds := c.hours*3600 + c.minutes*60 + c.seconds
	if offset != 0 { // 24:00:00+00 stays as it is.
		seconds = ((seconds-offset)%daySeconds + daySeconds) % daySeconds
	}
	for i, part := range [...]int{seconds / 3600, seconds / 60 % 60, seconds % 60} {
		if i > 0 {
			dst = append(dst, ':')
		}
		dst = append(dst, byte('0'+part/10), byte('0'+part%10))
	}
	return append(c.appendFraction(dst, 0), 'Z'), true
}

type interval struct {
	years, months, days, clockSign int
	clock                          clock
}

func readInterval(data []byte) (v interval, ok bool) {
	v.clockSign = 1
	for first := true; first || len(data) > 0; first = false {
		sign := 1
		if len(data) > 0 && (data[0] == '-' || data[0] == '+') {
			if data[0] == '-' {
				sign = -1
			}
			data = data[1:]
		}
		n, digits := leadingNumber(data)
		if digits == 0 || digits == len(data) {
			return v, false
		}
		if data[digits] != ' ' {
			if rest, ok := v.clock.read(data); !ok || len(rest) > 0 {
				return v, false
			}
			v.clockSign = sign
			break
		}
		var unit []byte
		unit, data, _ = bytes.Cut(data[digits+1:], []byte(" "))
		switch string(unit) {
		case "year", "years":
			v.years += sign * n
		case "mon", "mons":
			v.months += sign * n
		case "day", "days":
			v.days += sign * n
		default:
			return v, false
		}
	}
	return v, true
}

// appendInterval appends "1 year 2 mons -3 days +04:05:06.78" as P1Y2M-3DT4H5M6.78S.
func appendInterval(dst, data []byte) ([]byte, bool) {
	v, ok := readInterval(data)
	if !ok {
		return dst, false
	}
	c := &v.clock
	dst = append(dst, 'P')
	for i, part := range [...]int{v.years, v.months, v.days, v.clockSign * c.hours, v.clockSign * c.minutes} {
		if i == 3 {
			dst = append(dst, 'T')
		}
		dst = append(strconv.AppendInt(dst, int64(part), 10), "YMDHM"[i])
	}
	if v.clockSign < 0 && (c.seconds > 0 || len(c.fraction) > 0) {
		dst = append(dst, '-')
	}
	return append(c.appendFraction(strconv.AppendInt(dst, int64(c.seconds), 10), 0), 'S'), true
}
