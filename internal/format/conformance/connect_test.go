package conformance

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"

	"github.com/sluice/sluice/gateway"
)

// connectSchema is a schema as Kafka Connect's JSON converter reads it.
type connectSchema struct {
	Type, Field, Name string
	Optional          bool
	Fields            []connectSchema
	Items, Values     *connectSchema
	Parameters        map[string]string
}

type wrapped struct {
	Schema  connectSchema
	Payload map[string]any
}

func unwrap(message []byte) (w wrapped) {
	reader := json.NewDecoder(bytes.NewReader(message))
	reader.UseNumber()
	return *must(&w, reader.Decode(&w))
}

// check is stricter than the converter, which passes over unknown members and wraps numbers.
func (s *connectSchema) check(v any) (err error) {
	text, isText := v.(string)
	number, _ := v.(json.Number)
	fits := false
	switch members, isObject := v.(map[string]any); {
	case v == nil:
		fits = s.Optional
	case s.Type == "boolean":
		_, fits = v.(bool)
	case s.Type == "string":
		fits = isText
	case s.Type == "bytes":
		data, err := base64.StdEncoding.DecodeString(text)
		fits = isText && err == nil && (len(data) > 0 || s.Parameters["scale"] == "")
	case s.Type == "float", s.Type == "double":
		fits = number != "" || text == "NaN" || text == "Infinity" || text == "-Infinity"
	case s.Type == "int16", s.Type == "int32", s.Type == "int64":
		_, err := strconv.ParseInt(string(number), 10, must(strconv.Atoi(s.Type[3:])))
		fits = err == nil
	case s.Type == "array":
		var items []any
		items, fits = v.([]any)
		for _, item := range items {
			err = errors.Join(err, s.Items.check(item))
		}
	case s.Type == "map":
		fits = isObject
		for _, member := range members {
			err = errors.Join(err, s.Values.check(member))
		}
	case s.Type == "struct":
		fits = isObject
		for name := range members {
			fits = fits && slices.ContainsFunc(s.Fields, func(f connectSchema) bool { return f.Field == name })
		}
		for _, f := range s.Fields {
			err = errors.Join(err, f.check(members[f.Field]))
		}
	}
	if !fits {
		return fmt.Errorf("field %q of type %s holds %.200s", s.Field, s.Type, show(v))
	}
	return err
}

func TestEachDebeziumPayloadFitsItsSchema(t *testing.T) {
	for seed := range uint64(300) {
		g := newGenerator(seed, gateway.Debezium)
		var options []string
		for _, option := range newPair(t, gateway.Debezium).kind.Options {
			if option.Choices != nil && !option.IsSwitch() && g.IntN(2) == 0 {
				options = append(options, option.Name+"="+option.Choices[g.IntN(len(option.Choices))])
			}
		}
		p := newPair(t, gateway.Debezium, options...)
		for range 6 {
			change, route, _ := g.change()
			// The one exception: from 2^63 a BIGINT UNSIGNED is exact, where Debezium's wraps.
			message := bytes.ReplaceAll(p.message(t, change, route), []byte(":18446744073709551615"), []byte(":-1"))
			w := unwrap(message)
			if err := w.Schema.check(w.Payload); err != nil || len(object(message)) != 2 {
				t.Fatalf("seed %d, %v: %v", seed, options, err)
			}
		}
	}
}
