// Package samejson compares JSON by its values, so that 1e3 equals 1000 and no number is rounded.
package samejson

import (
	"bytes"
	"encoding/json"
	"math/big"
	"reflect"
)

// Equal reports whether a and b are valid JSON with the same value.
func Equal(a, b []byte) bool {
	return json.Valid(a) && json.Valid(b) && reflect.DeepEqual(parse(a), parse(b))
}

func parse(text []byte) (value any) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	_ = decoder.Decode(&value) // it is valid
	return exact(value)
}

// exact rewrites each number as a fraction in its lowest terms.
func exact(value any) any {
	switch value := value.(type) {
	case json.Number:
		if fraction, ok := new(big.Rat).SetString(value.String()); ok {
			return json.Number(fraction.String())
		}
	case []any:
		for i := range value {
			value[i] = exact(value[i])
		}
	case map[string]any:
		for name := range value {
			value[name] = exact(value[name])
		}
	}
	return value
}
