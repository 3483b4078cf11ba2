package simulation

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/state/rowcodec"
	"github.com/sluice/sluice/streamer/internal/backfill"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// store is what survives a crash.
type store struct {
	records map[string][]byte
	staged  map[string][]change
	patches map[string][]gateway.Row
}

type mark struct {
	number, written int
	place           uint64
}

// leader performs the machine's effects as a term does, on the models.
type leader struct {
	*world
	head     ledger.Head
	machine  *machine.Machine
	producer producer

	// place is the last whole transaction, and index how many changes of the next have been sent.
	place uint64
	index int
	// startedAt is its first place. It knows nothing of the transactions up to there.
	startedAt uint64

	windows map[*machine.Attempt][]event
	answers []func()
	marks   []mark
	waiting bool
	// unsaved is a write that has been started and is not yet durable.
	unsaved      map[string][]byte
	unsavedBlobs []string
	draining     bool
}

func newLeader(w *world) *leader {
	book, err := ledger.Decode(w.state.records)
	w.must(err)
	l := &leader{world: w, head: book.Head, place: book.Head.Boundary.Place, windows: map[*machine.Attempt][]event{}, unsaved: map[string][]byte{}}
	l.startedAt = l.place
	l.machine = machine.New(machine.Config{
		Snapshot: w.snapshot,
		Direct:   func(*ledger.Job) bool { return w.direct },
		Settle:   func([]string) time.Duration { return time.Duration(w.settle()) * tick },
		Describe: func(gateway.TableName) *gateway.Table { return table },
		NewID: func() string {
			w.ids++
			return fmt.Sprintf("%06d", w.ids)
		},
	}, &l.head, book.Jobs)
	l.machine.Revive()
	if len(book.Jobs) == 0 {
		first := &ledger.Job{Table: table.TableName, Sinks: []string{"sink"}, Needed: true}
		if w.semantics == gateway.ExactlyOnce {
			first.Withhold = first.Sinks
		}
		l.machine.Add(w.clock(), first)
	}
	return l
}

func (l *leader) tick() {
	if len(l.answers) > 0 && l.random.IntN(2) == 0 {
		l.answers[0]()
		l.answers = l.answers[1:]
	}
	for n := l.random.IntN(l.speed); n > 0 && l.place < uint64(len(l.db.log)) && (!l.draining || l.index > 0) && l.readChange(); n-- {
	}
	var at *machine.Point
	if l.index == 0 {
		at = &machine.Point{Place: l.place, Reached: reached(l.place)}
	}
	for effect := l.machine.Next(l.clock(), at); effect != nil; effect = l.machine.Next(l.clock(), at) {
		l.perform(effect)
	}
	l.producer.tick(l.world)
	l.checkpoint()
	if l.machine.Changed() {
		l.save()
	}
	if l.random.IntN(2) == 0 {
		l.makeDurable()
	}
}

// readChange sends the next change of the log, unless it must wait.
func (l *leader) readChange() bool {
	for send, due := l.machine.Due(l.place); due && l.index == 0; send, due = l.machine.Due(l.place) {
		l.perform(send)
	}
	if changes := l.db.log[l.place].changes; l.index < len(changes) {
		e := event{change: changes[l.index], position: gateway.Position{Generation: 1, Place: l.place + 1, Index: uint64(l.index)}}
		if e.op == gateway.OpTruncate {
			if l.machine.Interrupt(table.TableName); l.machine.Writing(table.TableName) {
				return false
			}
			l.producer.write(e)
		} else {
			l.sendRow(e)
		}
		if l.index++; l.index < len(changes) {
			return true
		}
	}
	l.place, l.index = l.place+1, 0
	return true
}

func (l *leader) sendRow(e event) {
	for a := range l.windows {
		if contains(a.Split.Range, e.key) {
			l.windows[a] = append(l.windows[a], e)
		}
	}
	for _, coverage := range l.machine.Coverages(nil, table.TableName) {
		if coverage.Withholds(rank(coverage.Bounds, e.key), e.position.Place) {
			return
		}
	}
	l.producer.write(e)
}

func (l *leader) perform(effect machine.Effect) {
	switch effect := effect.(type) {
	case machine.Plan:
		l.answers = append(l.answers, func() {
			var bound gateway.Key
			if found := l.db.read(effect.Split.Range); len(found) > effect.Rows {
				bound = keyOf(found[effect.Rows-1].key)
			}
			outcome := attempt.Outcome{Result: attempt.Succeeded}
			if l.fault(15) {
				outcome.Result = attempt.Failed
			}
			l.machine.Planned(l.clock(), effect, bound, outcome)
		})
	case machine.Open:
		l.windows[effect.Attempt] = nil
		l.functions = append(l.functions, &function{attempt: effect.Attempt, leader: l, passed: l.place})
	case machine.Abort:
		for _, f := range l.functions {
			if f.attempt == effect.Attempt {
				f.revoke(l.world)
			}
		}
	case machine.Discard:
		delete(l.windows, effect.Attempt)
	case machine.Replay:
		for _, e := range l.windows[effect.Attempt] {
			if l.without != replay {
				l.producer.write(e)
			}
		}
		delete(l.windows, effect.Attempt)
	case machine.Backfill:
		l.backfill(effect.Attempt)
		delete(l.windows, effect.Attempt)
	case machine.Send:
		l.send(effect)
	default:
		l.must(fmt.Errorf("unexpected effect %T", effect))
	}
}

func (l *leader) backfill(a *machine.Attempt) {
	patch := backfill.New(table)
	for _, e := range l.windows[a] {
		patch.Apply(&gateway.Change{Op: e.op, After: rowOf(e.change)})
	}
	l.must(patch.Store(func(row gateway.Row) error {
		l.state.patches[a.ID] = append(l.state.patches[a.ID], rowcodec.Clone(row))
		return nil
	}))
	l.machine.Cut(a, table, rowcodec.Chunks{})
}

func (l *leader) send(send machine.Send) {
	l.save()
	l.makeDurable()
	staged, found := l.state.staged[send.Cut.Blob]
	if !found {
		l.restarted = l.machine.Missing(l.clock(), send) || l.restarted
		l.save()
		l.makeDurable()
		return
	}
	patch, sent := backfill.New(table), 0
	for _, row := range l.state.patches[send.Cut.Blob] {
		l.must(patch.Load(row))
	}
	l.must(patch.Merge(func(visit func(gateway.Row) error) error {
		for _, c := range staged {
			l.must(visit(rowOf(c)))
		}
		return nil
	}, true, func(row gateway.Row) error {
		sent++
		l.producer.write(event{readOf(row), send.Cut.Position, sent})
		return nil
	}))
	l.machine.Sent(send, int64(sent))
}

func (l *leader) checkpoint() {
	if l.waiting {
		last := l.marks[len(l.marks)-1]
		if !l.producer.stored(last.written) || !l.db.allVisible(l.startedAt, last.place) && l.without != visibleCheckpoint {
			return
		}
		l.waiting = false
		upTo, moved := l.machine.Stored(l.clock(), last.number)
		if l.without == checkpointHold {
			upTo, moved = last.number, true
		}
		if moved {
			l.head.Boundary.Place = l.marks[slices.IndexFunc(l.marks, func(m mark) bool { return m.number == upTo })].place
			l.save()
		}
	}
	if l.index == 0 && (l.machine.WantsMark() || l.random.IntN(4) == 0) {
		l.marks, l.waiting = append(l.marks, mark{l.machine.Mark(), l.producer.written, l.place}), true
	}
}

func (l *leader) save() {
	changes := l.machine.TakeChanges()
	for _, job := range changes.Jobs {
		l.unsaved[ledger.JobRecord(job.ID)] = ledger.Encode(job)
	}
	l.unsaved[ledger.HeadRecord] = ledger.Encode(&l.head)
	l.unsavedBlobs = append(l.unsavedBlobs, changes.Blobs...)
}

func (l *leader) makeDurable() {
	maps.Copy(l.state.records, l.unsaved)
	clear(l.unsaved)
	for _, blob := range l.unsavedBlobs {
		delete(l.state.staged, blob)
	}
	l.unsavedBlobs = nil
}

// drained reports whether the checkpoint has passed all that was sent, and nothing is in flight.
func (l *leader) drained() bool {
	return l.index == 0 && l.machine.Quiet() && !l.machine.WantsMark() && !l.waiting &&
		len(l.producer.queue) == 0 && l.head.Boundary.Place == l.place
}
