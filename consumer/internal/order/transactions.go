package order

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/format"
)

// tally is what has arrived of one transaction.
type tally struct {
	id          string
	rows, count int64
	// open says that a barrier may follow its last row, so that the count does not mark its end.
	open bool
}

func (g *generation) tally(e *decode.Event) {
	if !e.Position.InTransaction() {
		return
	}
	t := g.tallies[e.Position.Place]
	if t == nil {
		t = &tally{}
		g.tallies[e.Position.Place] = t
	}
	t.open = t.open || e.Kind == format.DDL || e.Fragment > 0
	if e.Kind == format.Row {
		t.id, t.rows, t.count = e.Transaction, t.rows+1, max(t.count, e.Count)
	}
}

// takeTransactions merges the lanes by position, a transaction or a split at a time.
func (m *Merger) takeTransactions(g *generation) error {
	for {
		var next *decode.Event
		for _, l := range g.lanes {
			if len(l.queue) > 0 && (next == nil || byPosition(l.queue[0], next) < 0) {
				next = l.queue[0]
			}
		}
		if next == nil {
			return nil
		}
		end, start := past(next.Position), gateway.Position{Generation: g.number, Place: next.Position.Place}
		t := &tally{open: true}
		if found := g.tallies[start.Place]; found != nil && next.Position.InTransaction() {
			t = found
		}
		whole := t.rows == 0 || t.count > 0 && t.rows >= t.count
		if !g.reached(end) && (t.open || !whole || !g.reached(start)) {
			return nil
		}
		// On a stream that has expired in part or is read from its middle, each lane begins at another point.
		cut := !whole && slices.ContainsFunc(g.lanes, func(l *lane) bool { return l.first.Compare(start) >= 0 })
		if !whole && !cut {
			return &gateway.Problem{
				Err: fmt.Errorf("every lane has passed transaction %s at %s, but only %d of its rows arrived", t.id, next.Position, t.rows),
				Fix: "make sure that nothing else takes messages from the queue and that none expire; then run sluice snapshot, and read without the checkpoint",
			}
		}
		if cut {
			m.log.Warn("skipping a transaction whose start lies before where reading began", "transaction", t.id, "rows", t.rows)
		}
		var events []*decode.Event
		for _, l := range g.lanes {
			for len(l.queue) > 0 && l.queue[0].Position.Compare(end) <= 0 {
				if e := m.pop(g, l); !cut || e.Kind == format.DDL {
					events = append(events, e)
				}
			}
		}
		slices.SortStableFunc(events, byPosition)
		for _, e := range events {
			m.emit(e)
		}
		delete(g.tallies, start.Place)
	}
}
