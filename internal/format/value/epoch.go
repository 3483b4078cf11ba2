package value

import (
	"bytes"
	"math"
	"time"
)

const daySeconds = 24 * 3600

// Days returns a date as days since 1970.
func Days(data []byte) (int64, bool) {
	data, beforeChrist := cutEra(data)
	d, rest, ok := readDay(data, beforeChrist)
	return d.unix() / daySeconds, ok && len(rest) == 0
}

func (d day) unix() int64 {
	return time.Date(d.year, time.Month(d.month), d.day, 0, 0, 0, 0, time.UTC).Unix()
}

// SinceEpoch returns a timestamp, read as UTC, in whole units since 1970.
func SinceEpoch(data []byte, unit time.Duration) (int64, bool) {
	data, beforeChrist := cutEra(data)
	d, rest, ok := readDay(data, beforeChrist)
	var c clock
	if !ok || !c.readAfterDay(rest) || d.year > 1e7 {
		return 0, false
	}
	return c.count(d.unix(), unit)
}

// SinceMidnight returns a time in whole units. MySQL's may be negative, or exceed a day.
func SinceMidnight(data []byte, unit time.Duration) (int64, bool) {
	data, negative := bytes.CutPrefix(data, []byte("-"))
	var c clock
	if rest, ok := c.read(data); !ok || len(rest) > 0 {
		return 0, false
	}
	n, ok := c.count(0, unit)
	if negative {
		n = -n
	}
	return n, ok
}

// count returns the clock's time after a number of seconds, in a unit of at most a second.
func (c *clock) count(seconds int64, unit time.Duration) (int64, bool) {
	seconds += int64(c.hours)*3600 + int64(c.minutes)*60 + int64(c.seconds)
	var nanos int64
	for i := range 9 {
		if nanos *= 10; i < len(c.fraction) {
			nanos += int64(c.fraction[i] - '0')
		}
	}
	perSecond := int64(time.Second / unit)
	most := math.MaxInt64 / perSecond
	return seconds*perSecond + nanos/int64(unit), -most < seconds && seconds < most
}

// IntervalMicros returns an interval's length as Debezium reckons it: in doubles, with months of 30.4375 days.
func IntervalMicros(data []byte) (int64, bool) {
	v, ok := readInterval(data)
	clockMicros, fits := v.clock.count(0, time.Microsecond)
	days := float64(float64(v.years*12+v.months)*30.4375) + float64(v.days)
	micros := float64(days*daySeconds*1e6) + float64(v.clockSign)*float64(clockMicros)
	return int64(micros), ok && fits && math.Abs(micros) < math.MaxInt64
}
