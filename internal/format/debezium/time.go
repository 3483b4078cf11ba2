package debezium

import (
	"bytes"
	"strconv"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/jsonrow"
	"github.com/sluice/sluice/internal/format/jsontext"
	"github.com/sluice/sluice/internal/format/value"
)

const times = "io.debezium.time."

var (
	isoNames   = map[gateway.Kind]string{gateway.KindDate: "IsoDate", gateway.KindTime: "IsoTime", gateway.KindTimestamp: "IsoTimestamp"}
	unitNames  = map[time.Duration]string{time.Microsecond: "Micro", time.Nanosecond: "Nano"}
	fixedUnits = map[string]time.Duration{"connect": time.Millisecond, "microseconds": time.Microsecond, "nanoseconds": time.Nanosecond}
	// infinities are the numbers that Postgres's JDBC driver has for them, in any unit.
	infinities = map[string]int64{"infinity": 9223372036825200000, "-infinity": -9223372036832400000}
)

func (t typer) temporal(column *gateway.Column) field {
	mode := t.options["time_precision_mode"]
	switch column.Kind {
	case gateway.KindYear:
		return field{named("int32", times+"Year"), value.AppendTyped}
	case gateway.KindTimeTZ:
		return field{named("string", times+"ZonedTime"), spellISO}
	case gateway.KindTimestampTZ:
		return field{named("string", times+"ZonedTimestamp"), spellISO}
	case gateway.KindInterval:
		if t.options["interval_handling_mode"] == "string" {
			return field{named("string", times+"Interval"), jsonrow.AsInJSON}
		}
		return counted("int64", times+"MicroDuration", value.IntervalMicros)
	}
	if mode == "isostring" {
		return field{named("string", times+isoNames[column.Kind]), spellISO}
	}
	unit, family := t.unit(column, mode), times
	if mode == "connect" {
		family = "org.apache.kafka.connect.data."
	}
	switch column.Kind {
	case gateway.KindDate:
		return counted("int32", family+"Date", value.Days)
	case gateway.KindTime:
		kind := "int64"
		if unit == time.Millisecond {
			kind = "int32"
		}
		return counted(kind, family+unitNames[unit]+"Time", func(data []byte) (int64, bool) { return value.SinceMidnight(data, unit) })
	}
	return counted("int64", family+unitNames[unit]+"Timestamp", func(data []byte) (int64, bool) {
		if n, ok := value.SinceEpoch(data, unit); ok {
			return n, true
		}
		n, ok := infinities[string(data)]
		return n, ok
	})
}

func (t typer) unit(column *gateway.Column, mode string) time.Duration {
	if unit, fixed := fixedUnits[mode]; fixed {
		return unit
	}
	if column.Scale > 3 || column.Kind == gateway.KindTime && (t.engine != gateway.Postgres || mode == "adaptive_time_microseconds") {
		return time.Microsecond
	}
	return time.Millisecond
}

func counted(kind, name string, count func(data []byte) (int64, bool)) field {
	return field{named(kind, name), func(dst []byte, _ *gateway.Column, data []byte) ([]byte, bool) {
		n, ok := count(data)
		if !ok || kind == "int32" && n != int64(int32(n)) {
			return dst, false
		}
		return strconv.AppendInt(dst, n, 10), true
	}}
}

func spellISO(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	if bytes.HasSuffix(data, []byte("infinity")) {
		return jsontext.AppendString(dst, data), true
	}
	return value.AppendTyped(dst, column, data)
}
