package txn

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/gateway"
)

// sent is what the test knows of a change, found again by its position.
type sent struct {
	lane        int
	order, rows int64
	// last is set on a lane's last row, and crossed if a barrier and then a row follow it.
	last, crossed bool
	first, final  gateway.Position
}

func TestRandomStreams(t *testing.T) {
	for seed := range uint64(400) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) { randomStream(t, rand.New(rand.NewPCG(seed, 1)), seed%2 == 0) })
	}
}

func randomStream(t *testing.T, random *rand.Rand, spills bool) {
	var g TxnGenerator
	lanes := 1 + random.IntN(5)
	pending := map[gateway.Position]*sent{}
	latest := make([]gateway.Position, lanes)
	var completed uint64

	receive := func(transaction *Transaction) {
		if transaction.First.Place != completed+1 || transaction.ID != fmt.Sprint(completed+1) {
			t.Fatalf("transaction %s follows %d", transaction.ID, completed)
		}
		for _, e := range transaction.Events {
			position := e.Change.Position
			want := pending[position]
			delete(pending, position)
			switch {
			case want == nil || want.lane != e.Lane || want.order != e.Order || want.first != transaction.First:
				t.Fatalf("got %+v, want %+v", e, want)
			case e.Last != want.last && (e.Last || !spills || !want.crossed):
				t.Fatalf("%s: Last is %v", position, e.Last)
			case transaction.Complete && (transaction.Rows != want.rows || transaction.Last != want.final), e.Last && !transaction.Complete:
				t.Fatalf("%s is in %+v", position, transaction)
			case e.Change.Before != nil || string(e.Change.After[0].Data) != position.String() || e.Change.After[1].Presence != gateway.Null:
				t.Fatalf("%s has rows %v and %v", position, e.Change.Before, e.Change.After)
			}
			for lane := range latest {
				if e.Lane != lane && e.Lane != Barrier {
					continue
				}
				if position.Compare(latest[lane]) <= 0 {
					t.Fatalf("lane %d got %s after %s", lane, position, latest[lane])
				}
				latest[lane] = position
			}
		}
		if transaction.Complete {
			completed++
		}
	}

	row := gateway.Row{{}, {Presence: gateway.Null}}
	const transactions = 20
	for place := uint64(1); place <= transactions; place++ {
		transaction := &gateway.Transaction{ID: fmt.Sprint(place)}
		for i, s := range plan(random, lanes, place) {
			position := gateway.Position{Place: place, Index: uint64(2 * i)}
			pending[position] = s
			row[0].Data = position.Append(row[0].Data[:0])
			g.Append(&gateway.Change{After: row, Position: position, Transaction: transaction}, s.lane)
			clear(row[0].Data)
			if spills && random.IntN(8) == 0 {
				receive(g.Spill())
			}
		}
		through := place - uint64(random.IntN(min(3, int(place))))
		if place == transactions {
			through = place
		} else if random.IntN(2) == 0 {
			continue
		}
		want := max(completed, through)
		for _, transaction := range g.Split(gateway.Between(0, through, 0)) {
			receive(transaction)
		}
		if completed != want {
			t.Fatalf("Split through %d completed %d", through, completed)
		}
	}
	if len(pending) > 0 || g.Size() != 0 || g.Spill() != nil {
		t.Errorf("%d changes and %d bytes were never handed back", len(pending), g.Size())
	}
}

func plan(random *rand.Rand, lanes int, place uint64) []*sent {
	changes := make([]*sent, 1+random.IntN(30))
	var rows int64
	for i := range changes {
		changes[i] = &sent{lane: Barrier, first: gateway.Position{Place: place}, final: gateway.Position{Place: place, Index: uint64(2 * (len(changes) - 1))}}
		if random.IntN(10) > 0 {
			rows++
			changes[i].lane, changes[i].order = random.IntN(lanes), rows
		}
	}
	seen, crossed := map[int]bool{}, false
	for i := len(changes) - 1; i >= 0; i-- {
		s := changes[i]
		if s.rows = rows; s.lane == Barrier {
			crossed = len(seen) > 0
			continue
		}
		s.last, s.crossed, seen[s.lane] = !seen[s.lane], crossed, true
	}
	return changes
}

func TestSpillKeepsOneRowALane(t *testing.T) {
	var g TxnGenerator
	change := &gateway.Change{After: gateway.Row{{Data: make([]byte, 1000)}}, Transaction: &gateway.Transaction{}}
	for i := range 1000 {
		change.Position.Index++
		g.Append(change, i%4)
	}
	if spilled := len(g.Spill().Events); spilled != 996 || g.Size() > 4*1500 {
		t.Errorf("spilled %d events and kept %d bytes", spilled, g.Size())
	}
}
