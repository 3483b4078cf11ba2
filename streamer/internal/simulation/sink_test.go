package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shaper"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/loop/looptest"
)

// settleTicks is how late a request may land.
const settleTicks = 16

type event struct {
	change
	position gateway.Position
	ordinal  int
	// group is 0 in a sink without groups.
	group int
	// sweepBelow is the end's of a whole snapshot.
	sweepBelow gateway.Position
}

// isRow reports whether it is about one key.
func (e event) isRow() bool { return e.op != gateway.OpTruncate && !e.op.IsMarker() }

func (e event) isRepair() bool { return e.op == gateway.OpDelete && !e.position.InTransaction() }

type landing struct {
	event
	at int
}

// sink stores events in the order in which they land.
type sink struct {
	name string
	// joinedAt is the checkpoint at which it came into the file.
	joinedAt uint64
	stored   []event
	inFlight []landing
	// ordered says that it must get all events in the stream's order.
	ordered bool
	// shaped says that it takes no row of tenant 0, and groups the others by tenant.
	shaped bool
	// downUntil is when an outage ends. Segments is its buffer's store, if it is buffered.
	downUntil int
	buffered  bool
	segments  [][]event
	wasReset  bool
	// live has, by the position of an end, the rows that its sweep must spare.
	live map[gateway.Position]rows
}

func newSink(random *rand.Rand, db *database, name string, joinedAt uint64) *sink {
	shaped := db.logsOldRows && random.IntN(4) > 0
	return &sink{
		name: name, joinedAt: joinedAt, shaped: shaped, ordered: shaped || random.IntN(3) == 0, buffered: random.IntN(2) == 0,
		live: map[gateway.Position]rows{},
	}
}

func (s *sink) config(tables gateway.Pattern, markers bool) gateway.Sink {
	config := gateway.Sink{Name: s.name, Mode: gateway.LowLatency, SnapshotMarkers: markers}
	if s.shaped {
		config.Rules = []gateway.SinkRule{{
			TableRule: gateway.TableRule{Table: tables},
			Where:     &gateway.Expression{Text: "row.tenant != 0", Columns: []string{"tenant"}},
			Group:     &gateway.Expression{Text: "row.tenant", Columns: []string{"tenant"}},
		}}
	}
	return config
}

// holds reports whether a row belongs in a group of the sink. Version 0 is no row.
func (s *sink) holds(group, version int) bool {
	return version != 0 && (!s.shaped && group == 0 || s.shaped && group != 0 && tenantOf(version) == group)
}

func (s *sink) tick(w *world) {
	now := w.now
	if now >= s.downUntil && w.fault(150) {
		s.downUntil = now + w.random.IntN(120)
	}
	s.inFlight = slices.DeleteFunc(s.inFlight, func(l landing) bool {
		if l.at <= now {
			s.store(w, l.event)
		}
		return l.at <= now
	})
}

// liveSink is a sink as one leader writes to it. A leader calls no other method of a sink.
type liveSink struct {
	wiring.Sink
	term     *term
	producer producer
	// buffer is nil unless the sink has one.
	buffer   *buffer
	resolved gateway.Position
	started  bool
	// replays has each key's last, in a run that sends no others.
	replays [keyCount]*gateway.Change
}

func (s *liveSink) Ordered() bool { return s.producer.sink.ordered }

func (s *liveSink) Tally() wiring.Tally { return s.producer.tally }

func (s *liveSink) Start() { s.started = true }

func (s *liveSink) InProcess() bool { return !s.term.direct }

func (s *liveSink) SettleTime() time.Duration {
	if s.term.without == settleTime {
		return 0
	}
	return settleTicks * looptest.Tick
}

func (s *liveSink) Write(_ context.Context, c *gateway.Change) error {
	if !c.Table.SameShape(visibleTable) || max(len(c.Before), len(c.After)) > len(visibleTable.Columns) || c.Op == gateway.OpDDL {
		return fmt.Errorf("a hidden column, or a DDL that never happened, reached the sink: %v", c)
	}
	switch {
	case c.Replay && s.term.without == replay:
	case c.Replay && s.term.without == wholeReplay:
		kept := *c
		kept.Before, kept.After = slices.Clone(c.Before), slices.Clone(c.After)
		s.replays[changeOf(c.Op, c.KeyRow()).key] = &kept
	default:
		s.sendReplays()
		s.producer.take(s.term.world, c)
	}
	return nil
}

func (s *liveSink) sendReplays() {
	for key, c := range s.replays {
		if s.replays[key] = nil; c != nil {
			s.producer.take(s.term.world, c)
		}
	}
}

func (s *liveSink) Resolve(_ context.Context, position gateway.Position) error {
	s.sendReplays()
	s.resolved = position
	return nil
}

func (s *liveSink) Seal(context.Context) (func(context.Context) error, []byte, error) {
	s.sendReplays()
	t, written, place := s.term, s.producer.written, s.resolved.Place
	return func(context.Context) error {
		err := t.loop.Until(func() bool { return s.producer.stored(written) || s.buffer.holds(written) })
		if err == nil && s == t.open[len(t.open)-1] {
			t.storedPlace = max(t.storedPlace, place)
		}
		return err
	}, nil, nil
}

// producer keeps the promise of a real one: an event is not sent while an
// earlier one of its key, or of its group, is unacknowledged or may still land.
type producer struct {
	sink    *sink
	shaper  *shaper.Shaper
	queue   []*entry
	written int
	tally   wiring.Tally
}

type entry struct {
	event
	number int
	acked  bool
	// settledAt is when its last unanswered copy can no longer land.
	settledAt int
}

// take passes a change through the real shaper.
func (p *producer) take(w *world, c *gateway.Change) {
	var err error
	if p.shaper == nil {
		pipeline := w.pipeline()
		p.shaper, err = shaper.New(pipeline, &pipeline.Sinks[slices.Index(w.sinks, p.sink)])
		w.must(err)
	}
	events, err := p.shaper.Shape(c)
	w.must(err)
	for _, e := range events {
		group, _ := strconv.Atoi(string(e.Group))
		if e.Op == gateway.OpUpdate && e.Before != nil && !p.sink.holds(group, changeOf(e.Op, e.Before).version) {
			w.must(errors.New("an update has an old row from outside its group"))
		}
		next := event{change: changeOf(e.Op, e.KeyRow()), position: e.Position, ordinal: int(e.Ordinal), group: group}
		if e.Summary != nil && w.without != sweep {
			next.sweepBelow = e.Summary.SweepBelow
		}
		p.tally.Count(&e)
		p.write(next)
	}
}

func (p *producer) write(e event) {
	p.written++
	p.queue = append(p.queue, &entry{event: e, number: p.written})
}

// stored reports whether the first count events are acknowledged and settled.
func (p *producer) stored(count int) bool { return len(p.queue) == 0 || p.queue[0].number > count }

func (p *producer) tick(w *world) {
	p.queue = slices.DeleteFunc(p.queue, func(e *entry) bool { return e.acked && e.settledAt <= w.now })
	if w.now < p.sink.downUntil {
		return
	}
	var busy [keyCount + 1]bool
	for i, e := range p.queue {
		barrier, order := e.op == gateway.OpTruncate, cmp.Or(e.group, e.key)
		if e.op.IsMarker() {
			barrier, order = p.sink.buffered && w.without != lateEnd, keyCount
		}
		if !e.acked && (barrier && i == 0 || !barrier && !busy[order]) {
			switch {
			case w.fault(4): // this entry of the batch is refused
			case w.fault(12), w.without == settleTime && w.fault(2): // no answer
				e.settledAt = w.now + settleTicks
				if w.random.IntN(4) > 0 {
					// The latest landings are the most dangerous, so they are common.
					late := min(1+w.random.IntN(2*settleTicks), settleTicks-1)
					p.sink.inFlight = append(p.sink.inFlight, landing{e.event, w.now + late})
				}
			default:
				e.acked = true
				p.sink.store(w, e.event)
			}
		}
		busy[order] = true
		if barrier {
			return
		}
	}
}
