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

// namer spells keys. Users' stores hold them, so the spelling must never change.
// What it returns is valid until its next call.
type namer struct {
	table gateway.TableName
	// text begins with the table's name, which is prefix bytes long.
	text   []byte
	prefix int
}

func (n *namer) begin(e *decode.Event) []byte {
	if n.text == nil || e.Table != n.table {
		n.table, n.text = e.Table, append(n.text[:0], e.Table.String()...)
		n.prefix = len(n.text)
	}
	return n.text[:n.prefix]
}

// key names what an event's position is compared within. Groups keep no order
// among themselves, so a row that was in two of them counts as two rows.
// A table without a key counts as one key where its changes
// arrive in order. Elsewhere each of them is a key of its own.
func (n *namer) key(e *decode.Event) []byte {
	text := n.begin(e)
	switch {
	case e.Op == gateway.OpDDL || e.Op == gateway.OpTruncate || e.Op.IsMarker():
		text = n.lane(e, e.Op)
	case e.KeyText != nil:
		text = append(append(text, ' '), e.KeyText...)
	case len(e.Key) > 0:
		key, err := json.Marshal(e.Key)
		if err != nil { // a NaN
			key = fmt.Append(nil, e.Key)
		}
		text = append(append(text, ' '), key...)
	case e.Message.Unordered:
		text = e.Position.Append(append(text, ' '))
	}
	if e.Group != nil {
		text = append(append(text, " in "...), e.Group...)
	}
	n.text = text
	return text
}

func (n *namer) lane(e *decode.Event, op gateway.Op) []byte {
	text := append(append(n.begin(e), ' '), op.String()...)
	n.text = strconv.AppendInt(append(text, ' '), int64(e.Lane), 10)
	return n.text
}

func isKeylessRead(e *decode.Event) bool {
	return e.Op == gateway.OpRead && len(e.Key) == 0 && e.KeyText == nil
}

// ledger knows each key's greatest position.
type ledger interface {
	greatest(key []byte) gateway.Position
	// raise reports whether the position is above the key's greatest, which it then becomes.
	raise(key []byte, position gateway.Position) bool
}

// loaded is the ledger of one batch, over what a store has returned.
type loaded struct{ stored, raised Positions }

func (l loaded) greatest(key []byte) gateway.Position {
	return greater(l.stored[string(key)], l.raised[string(key)])
}

// raise leaves the noting to keepNewer, which is given the same raised.
func (l loaded) raise(key []byte, position gateway.Position) bool {
	return position.Compare(l.greatest(key)) > 0
}

// Newer drops the events that are not above the greatest position of their key,
// or lie below a TRUNCATE or a sweep of their lane. It returns the rest, and the positions that they raise.
func Newer(ctx context.Context, events []*decode.Event, load func(context.Context, []string) (Positions, error)) ([]*decode.Event, Positions, error) {
	if len(events) == 0 {
		return nil, nil, nil
	}
	var names namer
	keys := make([]string, 0, 2*len(events))
	for _, e := range events {
		keys = append(keys, string(names.key(e)))
		keys = append(keys, string(names.lane(e, gateway.OpTruncate)))
	}
	slices.Sort(keys)
	stored, err := load(ctx, slices.Compact(keys))
	if err != nil {
		return nil, nil, fmt.Errorf("load positions: %w", err)
	}
	raised := Positions{}
	return keepNewer(events, loaded{stored, raised}, raised), raised, nil
}

// keepNewer notes the positions that it raises in raised, unless that is nil.
func keepNewer(events []*decode.Event, known ledger, raised Positions) []*decode.Event {
	raise := func(key []byte, position gateway.Position) bool {
		above := known.raise(key, position)
		if above && raised != nil {
			raised[string(key)] = position
		}
		return above
	}
	var names namer
	kept := events[:0]
	for _, e := range events {
		switch {
		case e.Kind == format.Row && e.Position.Compare(known.greatest(names.lane(e, gateway.OpTruncate))) <= 0:
		case isKeylessRead(e):
			kept = append(kept, e)
		case raise(names.key(e), e.Position), e.AllLanes: // that lane's end may have been handled before, but not as the last
			kept = append(kept, e)
			if below := e.Summary.SweepBelow; below != (gateway.Position{}) {
				raise(names.lane(e, gateway.OpTruncate), below)
			}
		}
	}
	return kept
}
