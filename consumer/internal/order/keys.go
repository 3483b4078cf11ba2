package order

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/format"
)

// Positions maps keys to the greatest position seen for each.
type Positions = map[string]gateway.Position

// keyOf names what an event's position is compared within. Groups keep no order
// among themselves, so a row that was in two of them counts as two rows.
func keyOf(e *decode.Event) string {
	if e.Group == nil {
		return keyInGroup(e)
	}
	return keyInGroup(e) + " in " + string(e.Group)
}

// keyInGroup counts a table without a key as one key where its changes
// arrive in order. Elsewhere each of them is a key of its own.
func keyInGroup(e *decode.Event) string {
	switch {
	case e.Op == gateway.OpDDL || e.Op == gateway.OpTruncate || e.Op.IsMarker():
		return laneKey(e, e.Op)
	case len(e.Key) == 0 && e.Message.Unordered:
		return e.Table.String() + " " + e.Position.String()
	case len(e.Key) == 0:
		return e.Table.String()
	}
	key, err := json.Marshal(e.Key)
	if err != nil { // a NaN
		key = fmt.Append(nil, e.Key)
	}
	return e.Table.String() + " " + string(key)
}

func laneKey(e *decode.Event, op gateway.Op) string {
	return e.Table.String() + " " + op.String() + " " + strconv.Itoa(e.Lane)
}

func isKeylessRead(e *decode.Event) bool { return e.Op == gateway.OpRead && len(e.Key) == 0 }

// Newer drops the events that are not above the greatest position of their key,
// or lie below a TRUNCATE or a sweep of their lane. It returns the rest, and the positions that they raise.
func Newer(ctx context.Context, events []*decode.Event, load func(context.Context, []string) (Positions, error)) ([]*decode.Event, Positions, error) {
	if len(events) == 0 {
		return nil, nil, nil
	}
	keys := make([]string, 0, 2*len(events))
	for _, e := range events {
		keys = append(keys, keyOf(e), laneKey(e, gateway.OpTruncate))
	}
	stored, err := load(ctx, slices.Compact(slices.Sorted(slices.Values(keys))))
	if err != nil {
		return nil, nil, fmt.Errorf("load positions: %w", err)
	}
	raised := Positions{}
	above := func(position gateway.Position, key string) bool {
		return position.Compare(raised[key]) > 0 && position.Compare(stored[key]) > 0
	}
	raise := func(position gateway.Position, key string) {
		if above(position, key) {
			raised[key] = position
		}
	}
	kept := events[:0]
	for i, e := range events {
		switch key, truncated := keys[2*i], keys[2*i+1]; {
		case e.Kind == format.Row && !above(e.Position, truncated):
		case isKeylessRead(e):
			kept = append(kept, e)
		case above(e.Position, key), e.AllLanes: // that lane's end may have been handled before, but not as the last
			kept = append(kept, e)
			raise(e.Position, key)
			raise(e.Summary.SweepBelow, truncated)
		}
	}
	return kept, raised, nil
}

// Memory remembers the positions of at least the Limit most recently used keys, and at most twice as many.
type Memory struct {
	Limit         int
	recent, older Positions
}

// Load returns the positions that it has of the keys.
func (m *Memory) Load(ctx context.Context, keys []string) (Positions, error) {
	found := Positions{}
	for _, key := range keys {
		if position, ok := m.recent[key]; ok {
			found[key] = position
		} else if position, ok := m.older[key]; ok {
			found[key] = position
		}
	}
	return found, m.Save(ctx, found)
}

// Save remembers positions.
func (m *Memory) Save(_ context.Context, positions Positions) error {
	for key, position := range positions {
		if m.recent == nil || len(m.recent) >= m.Limit {
			m.older, m.recent = m.recent, Positions{}
		}
		m.recent[key] = position
	}
	return nil
}
