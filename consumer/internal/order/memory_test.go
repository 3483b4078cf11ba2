package order

import (
	"strconv"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/format"
)

func TestMemoryKeepsTheRecentlyUsedKeys(t *testing.T) {
	const limit = 5000
	m := Memory{Limit: limit}
	isNew := func(key int) bool {
		e := format.Event{Op: gateway.OpUpdate, Position: gateway.Position{Place: 1}, KeyText: []byte(strconv.Itoa(key))}
		kept, _ := m.Newer([]*decode.Event{{Event: e}}, false)
		return len(kept) == 1
	}
	for key := range 5 * limit {
		if !isNew(key) || isNew(0) || isNew(max(0, key-limit/3)) {
			t.Fatalf("key %d was known, or an earlier one was forgotten", key)
		}
	}
	if !isNew(1) {
		t.Error("a key is never forgotten")
	}
}

func TestMemoryTellsApartKeysWithOneHash(t *testing.T) {
	var known table
	known.add([]byte("a"), 7).set(gateway.Position{Place: 1})
	known.add([]byte("b"), 7).set(gateway.Position{Place: 2})
	for key, want := range map[string]uint64{"a": 1, "b": 2, "ab": 0} {
		if got := known.find([]byte(key), 7).position().Place; got != want {
			t.Errorf("%s is at %d, want %d", key, got, want)
		}
	}
}
