// Package order decides which events are handed over, and when. It does no I/O.
//
// [Newer] compares positions by key, which is right in every mode. A [Merger]
// joins the lanes of a consistent mode, whose first copies are in position order
// on each lane. Every event that a Merger keeps counts in its message's Held.
package order

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/format"
)

// mostLanes keeps a damaged message from costing much memory.
const mostLanes = 1 << 16

// State is what a Merger has handed over. A new one that is given it drops all that again.
type State struct {
	Generation uint64 `json:"generation,omitempty"`
	Lanes      int    `json:"lanes,omitempty"`
	// Last is each lane's last change. Where that is a snapshot row, Ordinals has its number in its split.
	Last     map[int]gateway.Position `json:"last,omitempty"`
	Ordinals map[int]uint64           `json:"ordinals,omitempty"`
	Barrier  gateway.Position         `json:"barrier,omitzero"`
	// Noticed has a hash of each table's last DDL, if that was found in the catalog
	// and not in the log. A restarted sender can find the same one at another position.
	Noticed map[string]uint64 `json:"noticed,omitempty"`
}

func newState(generation uint64) State {
	return State{Generation: generation, Last: map[int]gateway.Position{}, Ordinals: map[int]uint64{}, Noticed: map[string]uint64{}}
}

// Merger joins lanes.
type Merger struct {
	transactions bool
	log          *slog.Logger
	state        State
	// generations is oldest first. Only the first is handed over.
	generations []*generation
	held        int
	warned      bool
	ready       []*decode.Event
	names       namer
}

// generation is what has arrived between two resets.
type generation struct {
	number uint64
	// count is the number of lanes: 0 until a barrier or control event has told it.
	count int
	lanes []*lane
	// barriers holds one copy of each that waits, in position order. It serves ddl_consistent, as tallies, by place, serves txn_consistent.
	barriers []*decode.Event
	tallies  map[uint64]*tally
	// over is set when no more of it will arrive.
	over bool
}

type lane struct {
	queue []*decode.Event
	// last is the greatest change that has arrived, and split the keys of the snapshot rows there.
	last  gateway.Position
	split map[string]bool
	// ordinal is the last row at that position that an earlier reader handed over.
	ordinal uint64
	// reached says that all below it has arrived.
	reached gateway.Position
	// first is where reading began. It is zero on a lane that a checkpoint resumed.
	first gateway.Position
}

// NewMerger returns a Merger for ddl_consistent or, with transactions, txn_consistent.
func NewMerger(transactions bool, state State, log *slog.Logger) (*Merger, error) {
	m := &Merger{transactions: transactions, log: log, state: newState(state.Generation)}
	m.state.Lanes, m.state.Barrier = state.Lanes, state.Barrier
	maps.Copy(m.state.Ordinals, state.Ordinals)
	maps.Copy(m.state.Last, state.Last)
	maps.Copy(m.state.Noticed, state.Noticed)
	if len(state.Last) == 0 {
		return m, nil
	}
	g := m.generation(state.Generation)
	for number, last := range state.Last {
		l, err := g.lane(number, state.Lanes)
		if err != nil {
			return nil, err
		}
		l.last, l.reached, l.ordinal = last, last, state.Ordinals[number]
	}
	return m, nil
}

// State is valid until the next call.
func (m *Merger) State() State { return m.state }

// Held returns how many changes wait.
func (m *Merger) Held() int { return m.held }

// Newest returns the greatest generation seen, and whether an older one is still open.
func (m *Merger) Newest() (number uint64, waiting bool) {
	if len(m.generations) == 0 {
		return 0, false
	}
	return m.generations[len(m.generations)-1].number, len(m.generations) > 1
}

// EndOlder says that all of every generation but the newest has arrived.
func (m *Merger) EndOlder() {
	for i := range len(m.generations) - 1 {
		m.generations[i].over = true
	}
}

func (m *Merger) generation(number uint64) *generation {
	i, found := slices.BinarySearchFunc(m.generations, number, func(g *generation, n uint64) int { return cmp.Compare(g.number, n) })
	if !found {
		m.generations = slices.Insert(m.generations, i, &generation{number: number, tallies: map[uint64]*tally{}})
	}
	return m.generations[i]
}

func (g *generation) lane(number, count int) (*lane, error) {
	g.count = cmp.Or(g.count, count)
	needed := max(g.count, number+1, len(g.lanes))
	if number < 0 || number >= mostLanes || needed > mostLanes || count != 0 && count != g.count || g.count != 0 && needed > g.count {
		return nil, &gateway.Problem{
			Err: fmt.Errorf("lane %d of %d does not belong to a sink with %d lanes", number, cmp.Or(count, g.count), g.count),
			Fix: "give each sink a destination of its own, and each reader its own checkpoint",
		}
	}
	for len(g.lanes) < needed {
		g.lanes = append(g.lanes, &lane{})
	}
	return g.lanes[number], nil
}

// reached reports whether every lane has.
func (g *generation) reached(position gateway.Position) bool {
	return g.count > 0 && !slices.ContainsFunc(g.lanes, func(l *lane) bool { return l.reached.Compare(position) < 0 })
}

// past returns the position just after a transaction, or one between transactions as it is.
func past(p gateway.Position) gateway.Position {
	if p.InTransaction() {
		return gateway.Between(p.Generation, p.Place, 0)
	}
	return p
}

// Add takes the next event of its lane.
func (m *Merger) Add(e *decode.Event) error {
	if e.Position.Generation < m.state.Generation {
		if !m.warned {
			m.log.Warn("dropping events from before a reset that arrived after newer ones", "position", e.Position)
		}
		m.warned = true
		return nil
	}
	g := m.generation(e.Position.Generation)
	l, err := g.lane(e.Lane, e.Lanes)
	if err != nil || e.Kind == format.Begin {
		return err
	}
	reached := e.Position
	if !e.IsChange() {
		// It is held like a change, so that a reader who resumes learns it again.
		if reached = past(reached); reached.Compare(l.reached) <= 0 {
			return nil
		}
	} else if !l.admit(e, &m.names) {
		return nil
	}
	if l.reached == (gateway.Position{}) {
		l.first = e.Position
	}
	if reached.Compare(l.reached) > 0 {
		l.reached = reached
	}
	l.queue = append(l.queue, e)
	e.Message.Held++
	switch {
	case !e.IsChange():
		return nil
	case m.transactions:
		g.tally(e)
	case e.IsBarrier():
		if i, found := slices.BinarySearchFunc(g.barriers, e, byPosition); !found {
			g.barriers = slices.Insert(g.barriers, i, e)
		}
	}
	m.held++
	return nil
}

func byPosition(a, b *decode.Event) int { return a.Position.Compare(b.Position) }

// admit reports whether a change may be a first copy. The rows of a split share a position, so there it goes by key.
func (l *lane) admit(e *decode.Event, names *namer) bool {
	order := e.Position.Compare(l.last)
	if order > 0 {
		l.last, l.split, l.ordinal = e.Position, nil, 0
	}
	switch {
	case isKeylessRead(e):
		return true
	case e.Op != gateway.OpRead || order < 0:
		return order > 0
	case l.ordinal > 0 && ordinalOf(e) <= l.ordinal:
		return false
	case l.split == nil:
		l.split = map[string]bool{}
	}
	key := string(names.key(e))
	seen := l.split[key]
	l.split[key] = true
	return !seen
}

// ordinalOf returns the number that ends a snapshot row's id, or 0. In the consistent
// modes a split is stored before it is sent, so a resend numbers its rows alike.
func ordinalOf(e *decode.Event) uint64 {
	ordinal, _ := strconv.ParseUint(strings.TrimPrefix(e.ID, e.Position.String()+"-"), 10, 64)
	return ordinal
}

// Take returns the rows and DDLs that can be handed over, in order. After an error, those that precede its cause.
func (m *Merger) Take() (events []*decode.Event, err error) {
	for len(m.generations) > 0 {
		g := m.generations[0]
		if len(m.generations) > 1 && m.generations[1].replaces(g) {
			g.over = true
		}
		if m.transactions {
			err = m.takeTransactions(g)
		} else {
			m.takeUpToBarriers(g)
		}
		if !g.over || err != nil {
			break
		}
		m.abandon(g)
		m.generations = m.generations[1:]
		m.enter(m.generations[0])
	}
	events, m.ready = m.ready, nil
	return events, err
}

// replaces reports whether g has shown itself on all of an older generation's lanes.
func (g *generation) replaces(older *generation) bool {
	return g.count == older.count && g.reached(gateway.Position{Generation: g.number})
}

// abandon drops what a reset left unfinished.
func (m *Merger) abandon(g *generation) {
	before := m.held
	for _, l := range g.lanes {
		for len(l.queue) > 0 {
			m.pop(g, l)
		}
	}
	if m.held < before {
		m.log.Warn("dropping transactions that were not sent whole before a reset", "events", before-m.held)
	}
}

func (m *Merger) enter(g *generation) {
	if m.state.Generation != g.number {
		m.state = newState(g.number)
	}
	m.state.Lanes = g.count
}

func (m *Merger) pop(g *generation, l *lane) *decode.Event {
	e := l.queue[0]
	l.queue[0], l.queue = nil, l.queue[1:]
	e.Message.Held--
	if e.IsChange() {
		m.held--
		if m.enter(g); e.Position.Compare(m.state.Last[e.Lane]) > 0 {
			m.state.Last[e.Lane] = e.Position
			delete(m.state.Ordinals, e.Lane)
		}
		if e.Op == gateway.OpRead && e.Position == m.state.Last[e.Lane] {
			m.state.Ordinals[e.Lane] = max(m.state.Ordinals[e.Lane], ordinalOf(e))
		}
	}
	return e
}

// emit hands an event over, unless it is a control event or a barrier's copy.
func (m *Merger) emit(e *decode.Event) {
	// Only a resent row without a key gets here from below a barrier, which it must not cross.
	if !e.IsChange() || e.Position.Compare(m.state.Barrier) <= 0 {
		return
	}
	if e.IsBarrier() {
		if m.state.Barrier = e.Position; e.Op == gateway.OpDDL && m.noticedAgain(e) {
			return
		}
	}
	m.ready = append(m.ready, e)
}

func (m *Merger) noticedAgain(e *decode.Event) bool {
	table, hash := e.Table.String(), xxhash.Sum64(fmt.Appendf(nil, "%q%q", e.Statement, e.Columns))
	again := m.state.Noticed[table] == hash
	if delete(m.state.Noticed, table); !e.Position.InTransaction() {
		m.state.Noticed[table] = hash
	}
	return again
}

// takeUpToBarriers lets each lane run up to the next barrier, and past it once all have arrived there or gone by.
func (m *Merger) takeUpToBarriers(g *generation) {
	for {
		var barrier *decode.Event
		if len(g.barriers) > 0 {
			barrier = g.barriers[0]
		}
		for _, l := range g.lanes {
			for len(l.queue) > 0 && (barrier == nil || byPosition(l.queue[0], barrier) < 0) {
				m.emit(m.pop(g, l))
			}
		}
		if barrier == nil || !g.over && !g.reached(barrier.Position) {
			return
		}
		for _, l := range g.lanes {
			for len(l.queue) > 0 && byPosition(l.queue[0], barrier) <= 0 {
				m.emit(m.pop(g, l))
			}
		}
		g.barriers = g.barriers[1:]
	}
}
