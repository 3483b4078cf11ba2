package router

import (
	"context"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

// keep holds a place for a row of users in the sink for all, and reports when that is reached.
func (r *rig) keep(id string) (hold *Hold, reached *bool) {
	reached = new(bool)
	return r.Hold(users.TableName, []string{"all"}, func(h *Hold) error {
		*reached = true
		return h.Write(r.t.Context(), []gateway.Change{{Op: gateway.OpRead, Table: users, After: parttest.Row(id)}})
	}), reached
}

func TestAHoldStopsOnlyItsOwnTableAndSinks(t *testing.T) {
	r := newRig(t)
	first, _ := r.keep("1")
	r.route(1, user("1"), insert(items, "7"))
	second, reached := r.keep("2")
	r.route(2, user("2"), insert(items, "8"))
	parttest.Equal(t, "the held sink", r.all.Events, []string{"c items 7", "r users 1", "c items 8"})
	parttest.Equal(t, "the other", r.users.Events, []string{"c users 1,ann", "c users 2,ann"})
	parttest.Equal(t, "the second hold is reached", *reached, false)
	first.Release()
	r.advance()
	second.Release()
	r.advance()
	parttest.Equal(t, "what waited", r.all.Events[3:], []string{"c users 1,ann", "r users 2", "c users 2,ann"})
	parttest.Equal(t, "lines and bytes left", len(r.open)+len(r.byKey)+r.bytes, 0)
}

func TestAnOrderedSinkWaitsWhole(t *testing.T) {
	r := newRig(t)
	r.sinks[0].ordered = true
	hold, _ := r.keep("1")
	r.route(1, insert(items, "7"), user("1"))
	parttest.Must(t, r.Resolve(t.Context(), gateway.Between(5, 1, 0)))
	parttest.Equal(t, "the events", r.all.Events, []string{"r users 1"})
	parttest.Equal(t, "resolved", r.all.Resolved, gateway.Position{})
	hold.Release()
	r.advance()
	parttest.Equal(t, "the events", r.all.Events, []string{"r users 1", "c items 7", "c users 1,ann"})
	parttest.Equal(t, "resolved", r.all.Resolved, r.users.Resolved)
}

func TestASealWaitsForAllOfASinksLinesAndHoldsNoneUp(t *testing.T) {
	r := newRig(t)
	slow, _ := r.keep("1")
	quick := r.Hold(items.TableName, []string{"all"}, nil)
	sealedAt := map[int]byte{}
	parttest.Must(t, r.Seal(t.Context(), func(sink int, _ func(context.Context) error, state []byte) { sealedAt[sink] = state[0] }))
	quick.Release()
	r.route(1, insert(items, "7"))
	parttest.Equal(t, "the events", r.all.Events, []string{"r users 1", "c items 7"})
	parttest.Equal(t, "sealed", sealedAt, map[int]byte{1: 0})
	slow.Release()
	r.advance()
	parttest.Equal(t, "sealed", sealedAt, map[int]byte{0: 2, 1: 0})
}

func TestWhatWaitsIsACopyAndIsBounded(t *testing.T) {
	r := newRig(t)
	hold, _ := r.keep("1")
	large := insert(users, "1", "secret", strings.Repeat("a", mostBytes))
	r.route(1, large, gateway.Change{Op: gateway.OpTruncate, Table: users})
	large.After[0].Data[0] = 'x'
	parttest.Equal(t, "full, and a barrier waits", r.Full() && r.BarrierWaits(), true)
	hold.Release()
	r.advance()
	parttest.Equal(t, "full, or a barrier waits", r.Full() || r.BarrierWaits(), false)
	parttest.Equal(t, "the row", r.all.Events[1][:11], "c users 1,a")
}

func TestAQuestionAboutKeysStopsNoOtherTable(t *testing.T) {
	r := newRig(t, firstSnapshot())
	for _, change := range []gateway.Change{user("2"), insert(items, "7")} {
		change.Position.Place, change.Transaction = 1, &gateway.Transaction{}
		parttest.Must(t, r.Route(t.Context(), &change))
		parttest.Must(t, r.Advance(t.Context()))
	}
	parttest.Equal(t, "before the answer", r.all.Events, []string{"c items 7"})
	r.advance()
	parttest.Equal(t, "after it", r.all.Events, []string{"c items 7", "c users 2,ann"})
}
