package budget

import (
	"math"
	"math/big"
	"strings"
	"unicode/utf8"

	"github.com/zclconf/go-cty/cty"
)

// weight is what a value costs. A part that occurs twice counts twice, since whatever walks the value meets it twice.
type weight struct {
	bytes float64
	// steps is the work of one walk over the value.
	steps float64
	// spelling is the work of writing its numbers as text.
	spelling float64
	// comparing is the part of spelling that a test for equality does too, because fractions are compared as text.
	comparing float64
	// members counts the elements of its tuples and objects, each of which has a type of its own.
	members float64
	// escapes counts the bytes that JSON writes as an escape.
	escapes float64
	// scale is that of the budget that weighs it.
	scale float64
}

// weigh stops early on a value that no budget could pay for.
func (b *Budget) weigh(value cty.Value) weight {
	w := weight{scale: b.scale()}
	w.addValue(value, 0, 1)
	return w
}

func (w *weight) tooMuch() bool { return w.bytes > w.scale*MaxBytes || w.steps > w.scale*MaxSteps }

// addValue adds a part that lies depth levels down, and that one walk visits this many times.
func (w *weight) addValue(value cty.Value, depth, visits float64) {
	w.addElement(depth, visits)
	kind := value.Type()
	if kind.IsObjectType() || kind.IsMapType() {
		w.bytes += tableBytes
	}
	switch {
	case !value.IsKnown() || value.IsNull():
		w.addType(kind, depth, visits)
	case kind == cty.String:
		w.addText(value.AsString(), visits)
	case kind == cty.Number:
		w.addNumber(value.AsBigFloat(), visits)
	case kind == cty.Bool:
	case value.LengthInt() == 0:
		w.addType(kind, depth, visits)
	default:
		w.addElements(value, depth, visits)
	}
}

// addElement counts the depth because cty walks what is below again at each level.
func (w *weight) addElement(depth, visits float64) {
	w.bytes += ElementBytes
	w.steps += visits * (1 + depth*depth/2)
}

func (w *weight) addElements(value cty.Value, depth, visits float64) {
	kind, count := value.Type(), float64(value.LengthInt())
	if !kind.IsCollectionType() {
		w.members += count
	}
	if kind.IsSetType() { // each walk sorts it, by spelling out any elements that are not primitive
		visits *= 1 + math.Log2(count)
		if !kind.ElementType().IsPrimitiveType() {
			visits *= 8
		}
	}
	for key, element := range value.Elements() {
		if w.tooMuch() {
			return
		}
		if kind.IsObjectType() || kind.IsMapType() {
			w.addKey(key.AsString(), visits)
		}
		w.addValue(element, depth+1, visits)
	}
}

// addType adds the type of a value without elements. A null can have a type as large as any value.
func (w *weight) addType(kind cty.Type, depth, visits float64) {
	add := func(part cty.Type) {
		if !w.tooMuch() {
			w.members++
			w.addElement(depth+1, visits)
			w.addType(part, depth+1, visits)
		}
	}
	switch {
	case kind.IsCollectionType():
		add(kind.ElementType())
	case kind.IsTupleType():
		for _, part := range kind.TupleElementTypes() {
			add(part)
		}
	case kind.IsObjectType():
		for name, part := range kind.AttributeTypes() {
			w.addKey(name, visits)
			add(part)
		}
	}
}

func (w *weight) addKey(key string, visits float64) {
	const sorting = 6
	w.steps += visits * sorting
	w.addText(key, visits)
}

func (w *weight) addText(text string, visits float64) {
	wide := 0 // bytes that Unicode normalization must look up
	for i := range len(text) {
		switch c := text[i]; {
		case c >= utf8.RuneSelf:
			wide++
		case c < ' ', c == '"', c == '\\', c == '<', c == '>', c == '&':
			w.escapes++
		}
	}
	w.bytes += float64(len(text))
	w.steps += visits * (float64(len(text))/16 + float64(wide)/2)
}

// addNumber counts a number as all of its digits: 1e999999 is short only until it is used.
func (w *weight) addNumber(number *big.Float, visits float64) {
	exponent := math.Abs(float64(number.MantExp(nil)))
	bits := exponent + float64(number.Prec())
	spelling := 20 + bits*bits/500
	w.spelling += spelling
	w.steps += visits * (1 + bits*bits/(1<<18))
	if number.IsInt() {
		w.bytes += exponent * math.Log10(2)
		return
	}
	w.bytes += bits * math.Log10(2)
	w.comparing += spelling
	w.steps += (visits - 1) * spelling
}

// asNumber charges for reading a string as a number, and for that number, so many times. Other values cost nothing more.
func (b *Budget) asNumber(value cty.Value, times float64) {
	text := textOf(value)
	digits := float64(len(text) - len(strings.TrimLeft(text, "+-.0123456789")))
	if digits == 0 || !b.spend(times*digits*digits/5000) {
		return
	}
	if number, err := cty.ParseNumberVal(text); err == nil {
		w := b.weigh(number)
		b.hold(times * w.bytes)
		b.spend(times * (w.steps + w.spelling))
	}
}

// textOf returns a known string, or "".
func textOf(value cty.Value) string {
	if value.Type() != cty.String || !value.IsKnown() || value.IsNull() {
		return ""
	}
	return value.AsString()
}

func isSequence(kind cty.Type) bool {
	return kind.IsTupleType() || kind.IsListType() || kind.IsSetType()
}

// elementsOf returns the elements of a known sequence, and whether value is one.
func elementsOf(value cty.Value) ([]cty.Value, bool) {
	if !isSequence(value.Type()) || !value.IsKnown() || value.IsNull() {
		return nil, false
	}
	return value.AsValueSlice(), true
}
