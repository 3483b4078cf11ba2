package debezium

import (
	"bytes"
	"cmp"
	"encoding/hex"
	"math"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsonrow"
	"github.com/sluice/sluice/internal/format/jsontext"
	"github.com/sluice/sluice/internal/format/value"
)

const data = "io.debezium.data."

// field is a column's schema, and how to write the values that fit it.
type field struct {
	schema
	spell jsonrow.Spell
}

// typer chooses each column's field.
type typer struct {
	options format.Options
	engine  gateway.Engine
}

var (
	textNames = map[string]string{"uuid": "Uuid", "xml": "Xml", "ltree": "Ltree"}
	// Each holds the signed type, then the unsigned.
	integerKinds = map[string][2]string{
		"int2": {"int16"}, "int4": {"int32"},
		"tinyint": {"int16", "int16"}, "smallint": {"int16", "int32"}, "mediumint": {"int32", "int32"}, "int": {"int32"},
	}
)

func (t typer) field(column *gateway.Column) field {
	switch column.Kind {
	case gateway.KindBool:
		return field{schema{kind: "boolean"}, value.AppendTyped}
	case gateway.KindInt:
		return field{schema{kind: cmp.Or(integerKinds[column.Base][0], "int64")}, value.AppendTyped}
	case gateway.KindUint:
		if column.Base == "bigint" && t.options["bigint_unsigned_handling_mode"] == "precise" {
			return decimalField(0)
		}
		return field{schema{kind: cmp.Or(integerKinds[column.Base][1], "int64")}, value.AppendTyped}
	case gateway.KindFloat32:
		return field{schema{kind: "float"}, spellFloat}
	case gateway.KindFloat64:
		return field{schema{kind: "double"}, spellFloat}
	case gateway.KindDecimal, gateway.KindMoney:
		return t.decimal(column)
	case gateway.KindBytes, gateway.KindHexBytes:
		return t.binary()
	case gateway.KindBits, gateway.KindBitString:
		if column.Length == 1 {
			return field{schema{kind: "boolean"}, startingWith("tf")}
		}
		return field{named("bytes", data+"Bits", "length", strconv.Itoa(cmp.Or(column.Length, math.MaxInt32))), value.AppendTyped}
	case gateway.KindDate, gateway.KindTime, gateway.KindTimeTZ, gateway.KindTimestamp, gateway.KindTimestampTZ, gateway.KindInterval, gateway.KindYear:
		return t.temporal(column)
	case gateway.KindJSON, gateway.KindHstore:
		return field{named("string", data+"Json"), jsonrow.AsInJSON}
	case gateway.KindEnum:
		return labelled("Enum", column)
	case gateway.KindSet:
		return labelled("EnumSet", column)
	case gateway.KindGeometry, gateway.KindHexEWKB, gateway.KindShape:
		if column.Base == "point" {
			return field{spatial(column), spellPoint}
		}
		return field{spatial(column), startingWith("{")}
	case gateway.KindVector:
		vector := named("array", data+"DoubleVector")
		vector.items = &schema{kind: "double"}
		return field{vector, value.AppendTyped}
	case gateway.KindArray:
		return arrayOf(t.field(value.Element(column)))
	}
	if name := textNames[column.Base]; name != "" {
		return field{named("string", data+name), jsonrow.AsInJSON}
	}
	return field{schema{kind: "string"}, jsonrow.AsInJSON}
}

// startingWith spells as the json format does, if that starts with one of these characters.
func startingWith(characters string) jsonrow.Spell {
	return func(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
		if out, ok := value.AppendTyped(dst, column, data); ok && strings.IndexByte(characters, out[len(dst)]) >= 0 {
			return out, true
		}
		return dst, false
	}
}

func spellFloat(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	return value.AppendJavaFloat(dst, data, value.FloatBits(column))
}

func labelled(name string, column *gateway.Column) field {
	labels := make([]string, len(column.Labels))
	for i, label := range column.Labels {
		labels[i] = strings.ReplaceAll(label, ",", `\,`)
	}
	return field{named("string", data+name, "allowed", strings.Join(labels, ",")), jsonrow.AsInJSON}
}

func (t typer) decimal(column *gateway.Column) field {
	switch mode := t.options["decimal_handling_mode"]; {
	case mode == "string":
		return field{schema{kind: "string"}, jsonrow.AsInJSON}
	case mode == "double":
		return field{schema{kind: "double"}, fromNumber(func(dst, number []byte) ([]byte, bool) { return value.AppendJavaFloat(dst, number, 64) })}
	case column.Kind == gateway.KindMoney:
		return decimalField(2)
	case column.Length > 0:
		return decimalField(column.Scale, "connect.decimal.precision", strconv.Itoa(column.Length))
	}
	return field{named("struct", data+"VariableScaleDecimal").with(required("int32", "scale"), required("bytes", "value")),
		fromNumber(func(dst, number []byte) ([]byte, bool) {
			scale := value.ScaleOf(number)
			out, ok := appendUnscaled(append(strconv.AppendInt(append(dst, `{"scale":`...), int64(scale), 10), `,"value":`...), number, scale)
			return append(out, '}'), ok
		})}
}

func decimalField(scale int, parameters ...string) field {
	return field{named("bytes", "org.apache.kafka.connect.data.Decimal", append([]string{"scale", strconv.Itoa(scale)}, parameters...)...),
		fromNumber(func(dst, number []byte) ([]byte, bool) { return appendUnscaled(dst, number, scale) })}
}

func appendUnscaled(dst, number []byte, scale int) ([]byte, bool) {
	out, ok := value.AppendUnscaled(dst, number, scale)
	return jsontext.Base64From(out, len(dst)), ok
}

// fromNumber spells a decimal or money from its plain digits, or else from its text, such as NaN.
func fromNumber(spell func(dst, number []byte) ([]byte, bool)) jsonrow.Spell {
	return func(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
		out, ok := value.AppendDecimal(dst, column, data)
		if ok {
			data = out[len(dst):]
		}
		end := len(out)
		if out, ok = spell(out, data); !ok {
			return dst, false
		}
		return jsontext.Replace(out, len(dst), end), true
	}
}

func (t typer) binary() field {
	switch t.options["binary_handling_mode"] {
	case "base64":
		return field{schema{kind: "string"}, value.AppendTyped}
	case "hex":
		return field{schema{kind: "string"}, func(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
			if column.Kind == gateway.KindHexBytes {
				return jsontext.AppendString(dst, data[min(len(`\x`), len(data)):]), true
			}
			return append(hex.AppendEncode(append(dst, '"'), data), '"'), true
		}}
	}
	return field{schema{kind: "bytes"}, value.AppendTyped}
}

func spatial(column *gateway.Column) schema {
	const geometry = data + "geometry."
	wkb, srid := required("bytes", "wkb"), optional("int32", "srid")
	switch {
	case column.Base == "point":
		return named("struct", geometry+"Point").with(required("double", "x"), required("double", "y"), wkb.orNull(), srid)
	case column.Base == "geography":
		return named("struct", geometry+"Geography").with(wkb, srid)
	case column.Kind == gateway.KindShape:
		return named("struct", geometry+"Geometry").with(wkb, srid, optional("map", "extensions"))
	}
	return named("struct", geometry+"Geometry").with(wkb, srid)
}

// spellPoint is the json format's object, with Java's spelling of x and y.
func spellPoint(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	out, _ := value.AppendTyped(dst, column, data)
	rest, end := out[len(dst):], len(out)
	for _, member := range [...]string{`{"x":`, `,"y":`} {
		after, ok := bytes.CutPrefix(rest, []byte(member))
		if !ok {
			return dst, false
		}
		comma := bytes.IndexByte(after, ',')
		out, _ = value.AppendJavaFloat(append(out, member...), bytes.Trim(after[:comma], `"`), 64)
		rest = after[comma:]
	}
	return jsontext.Replace(append(out, rest...), len(dst), end), true
}

// arrayOf returns the field of an array. A schema has one dimension, so a value with more does not fit.
func arrayOf(element field) field {
	items := element.orNull()
	var elements gateway.Row
	return field{schema{kind: "array", items: &items}, func(dst []byte, column *gateway.Column, data []byte) (_ []byte, ok bool) {
		elements, ok = value.AppendElements(elements[:0], column, data)
		defer clear(elements)
		out := append(dst, '[')
		for i := 0; ok && i < len(elements); i++ {
			if elements[i].Presence == gateway.Null {
				out = append(out, "null"...)
			} else {
				out, ok = element.spell(out, value.Element(column), elements[i].Data)
			}
			out = append(out, ',')
		}
		if !ok {
			return dst, false
		}
		return jsontext.Close(out, ']'), true
	}}
}

// holdsPlaceholder reports whether the placeholder for a value that was not logged fits the schema.
func (s *schema) holdsPlaceholder(column *gateway.Column) bool {
	if s.kind == "array" {
		element := value.Element(column)
		return column.Kind == gateway.KindArray && (element.Kind == gateway.KindInt || s.items.holdsPlaceholder(element))
	}
	return s.kind == "string" || column.Kind == gateway.KindBytes || column.Kind == gateway.KindHexBytes
}
