package jsontext_test

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/format/jsontext"
)

func TestNestedAgreesWithTheStandardLibrary(t *testing.T) {
	tokens := []string{"{", "}", "[", "]", "[", "]", ",", ":", " ", "\n", `"a b"`, `{"é\"":`, `"\u00e9"`, "1", "-2.50e3", "true", "null", `"`, `\`, "\x00", "01"}
	random, valid := rand.New(rand.NewPCG(1, 1)), 0
	for range 100_000 {
		var text []byte
		for range random.IntN(8) {
			text = append(text, tokens[random.IntN(len(tokens))]...)
		}
		want := bytes.NewBufferString("kept")
		err := json.Compact(want, text)
		if err == nil {
			valid++
		}
		if got, ok := jsontext.AppendNested([]byte("kept"), text); ok != (err == nil) || string(got) != want.String() {
			t.Fatalf("%q: got %q, %t; want %q, %v", text, got, ok, want, err)
		}
	}
	if valid < 1000 {
		t.Errorf("only %d texts were JSON", valid)
	}
}

func TestNestedIsSafeForReaders(t *testing.T) {
	nest := func(levels int) string { return strings.Repeat("[", levels) + strings.Repeat("]", levels) }
	for text, want := range map[string]string{
		"{ \"a\u2028\" : [ \"\xff\", { } , 1 ] , \"b\": 2}": `{"a\u2028":["\ufffd",{},1],"b":2}`, nest(990): nest(990), nest(991): "",
	} {
		if got, _ := jsontext.AppendNested(nil, []byte(text)); string(got) != want {
			t.Errorf("%.50q: got %.50q", text, got)
		}
	}
}
