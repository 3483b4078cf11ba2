package consumer_test

import (
	"context"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
)

// asWritten spells an update with its members in the sink's order, unlike line.
func asWritten(place uint64, after, rest string) string {
	return fmt.Sprintf(`{"op":"u","before":null,"after":%s,"ts_ms":1,"source":{"connector":"mysql","name":"p","db":"s","table":"t","ts_ms":1},`+
		`"sluice":{"id":"","position":"%s","lane":0,%s}}`+"\n", after, gateway.Position{Generation: 1, Place: place}, rest)
}

func TestLinesOnlyChangesNeitherEventsNorKeys(t *testing.T) {
	path := filepath.Join(t.TempDir(), "changes")
	lines := []string{
		asWritten(2, `{"v":1}`, `"key":{"b":1.50,"a":"x"}`),
		asWritten(3, `{"v":"`+strings.Repeat("long", 1<<19)+`"}`, `"group":[1],"key":{"a":"<é>"}`),
		asWritten(4, `{"v":3}`, `"key":null`),
	}
	// The space takes the resend through encoding/json.
	appendTo(t, path, strings.Join(lines, "")+asWritten(1, `{"v":0}`, `"key": {"a":"x","b":1.50}`)+lines[1])
	keys := []string{"s.t", `s.t {"a":"\u003cé\u003e"} in [1]`, `s.t {"a":"x","b":1.50}`}
	for _, options := range []consumer.Options{{}, {LinesOnly: true}, {Store: mapStore{}}, {Store: mapStore{}, LinesOnly: true}} {
		var events []consumer.Event
		positions := map[string]gateway.Position{}
		options.StopAtEnd = true
		if err := consumer.Read(t.Context(), consumer.File(path), options, func(_ context.Context, batch consumer.Batch) error {
			events = append(events, batch.Events...)
			maps.Copy(positions, batch.Positions)
			return nil
		}); err != nil || len(events) != len(lines) {
			t.Fatalf("%d events and %v", len(events), err)
		}
		for i, e := range events {
			if string(e.Line)+"\n" != lines[i] || (e.After == nil) != options.LinesOnly || options.LinesOnly && e.Key != nil {
				t.Errorf("with LinesOnly %v, event %d is %.80q with the key %v", options.LinesOnly, i, e.Line, e.Key)
			}
		}
		want := keys
		if options.LinesOnly && options.Store == nil {
			want = nil
		}
		if got := slices.Sorted(maps.Keys(positions)); !slices.Equal(got, want) {
			t.Errorf("the keys are %q, want %q", got, want)
		}
	}
}

func TestMalformedLineIsNamed(t *testing.T) {
	path, first := filepath.Join(t.TempDir(), "changes"), asWritten(1, `{}`, `"key":null`)
	appendTo(t, path, first+asWritten(2, `{"v":01}`, `"key":null`))
	r := recorder{Options: consumer.Options{LinesOnly: true}}
	if err := r.read(t, consumer.File(path)); !strings.Contains(fmt.Sprint(err), fmt.Sprintf("the line at byte %d:", len(first))) {
		t.Errorf("got %v", err)
	}
}
