package simulation

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/rowcodec"
)

// claimTicks is how long a function goes on after its claim stops being renewed.
const claimTicks = 6

type step int

const (
	awaitLowWatermark step = iota
	readRows
	sendRows
	takeHighWatermark
)

// function is one invocation. It outlives the leader that started it, until its claim lapses.
type function struct {
	order *attempt.Order
	// Its low watermark waits for the transactions after startedAt, through passed.
	startedAt, passed uint64
	step              step
	// lapsesAt, if not 0, is when it must stop.
	lapsesAt int

	read, unsent []change
	producers    []*producer
	// outcome is set once it will start no further request.
	outcome *attempt.Outcome
}

// Attempt starts a function, and waits for its outcome.
func (t *term) Attempt(_, abort context.Context, order *attempt.Order) (attempt.Outcome, error) {
	f := &function{order: order, startedAt: t.feed.startedAt, passed: t.feed.passed()}
	if t.loop.Context.Err() != nil {
		return attempt.Outcome{}, t.loop.Context.Err()
	}
	for _, s := range t.sinks {
		if slices.Contains(order.Sinks, s.name) {
			f.producers = append(f.producers, &producer{sink: s})
		}
	}
	t.functions = append(t.functions, f)
	ended := func() bool { return f.outcome != nil }
	_ = t.loop.Until(func() bool { return ended() || abort.Err() != nil }) // the next wait fails as well
	f.revoke(t.world)
	if err := t.loop.Until(ended); err != nil {
		return attempt.Outcome{}, err
	}
	return *f.outcome, nil
}

func (f *function) revoke(w *world) {
	if f.lapsesAt == 0 {
		f.lapsesAt = w.now + 1 + w.random.IntN(claimTicks)
	}
}

// tick returns an outcome once the function will start no further request.
func (f *function) tick(w *world) *attempt.Outcome {
	failed := &attempt.Outcome{Result: attempt.Failed, Rows: int64(len(f.read)), Settled: len(f.producers) == 0 || len(f.unsent) == len(f.read)}
	switch {
	case f.lapsesAt != 0 && w.now >= f.lapsesAt:
		return failed
	case w.fault(40): // killed, so nobody knows what it did
		return &attempt.Outcome{Result: attempt.Failed}
	case len(f.read) > 1 && w.fault(40):
		failed.Result = attempt.TooLarge
		return failed
	case f.step == awaitLowWatermark && w.fault(30):
		return &attempt.Outcome{Result: attempt.Postponed, Settled: true}
	case w.random.IntN(2) == 0: // slow
		return nil
	}

	switch f.step {
	case awaitLowWatermark:
		if !w.db.allVisible(f.startedAt, f.passed) && w.without != visibilityWait {
			return nil
		}
	case readRows:
		if slices.ContainsFunc(w.db.invisible, func(t *transaction) bool { return len(t.changes) > 0 && t.changes[0].op == gateway.OpTruncate }) {
			return nil // the table is locked
		}
		if split := f.order.Split; split.Identity != w.db.relation().Identity() || !split.Table.SameShape(w.db.shape) {
			return &attempt.Outcome{Result: attempt.ColumnsChanged, Settled: true}
		}
		view, err := shape.RulesOf(w.pipeline()).View(f.order.Split.Table, f.order.Past)
		if w.must(err); err == nil && !view.Table.SameShape(visibleTable) {
			w.must(errors.New("an attempt would send the hidden column"))
		}
		f.read = w.db.read(f.order.Split)
		if len(f.producers) > 0 {
			f.unsent = f.read
		}
	case sendRows:
		if !f.send(w) {
			return nil
		}
	case takeHighWatermark:
		outcome := &attempt.Outcome{Result: attempt.Succeeded, Rows: int64(len(f.read)), Settled: true, Watermark: w.db.watermark()}
		if len(f.producers) == 0 {
			outcome.Staged = f.stage(w)
		}
		outcome.Taken = map[string]int64{}
		for _, p := range f.producers {
			outcome.Taken[p.sink.name] = p.tally.Rows
		}
		return outcome
	}
	f.step++
	return nil
}

// send writes one more row, and reports whether all are stored.
func (f *function) send(w *world) bool {
	if len(f.unsent) > 0 {
		row := rowOf(f.unsent[0].key, f.unsent[0].version)[:len(visibleTable.Columns)]
		for _, p := range f.producers {
			p.take(w, &gateway.Change{
				Op: gateway.OpRead, Table: visibleTable, After: row, Position: f.order.Position, Ordinal: uint64(len(f.read) - len(f.unsent) + 1),
			})
		}
		f.unsent = f.unsent[1:]
	}
	done := len(f.unsent) == 0
	for _, p := range f.producers {
		p.tick(w)
		done = done && p.stored(p.written)
	}
	return done
}

func (f *function) stage(w *world) rowcodec.Chunks {
	lost := w.fault(30) // as in a failover
	writer := rowcodec.Writer{Put: func(index int, data []byte) error {
		if !lost {
			w.state.putChunk(f.order.ID, index, data)
		}
		return nil
	}}
	for _, c := range f.read {
		w.must(writer.Write(rowOf(c.key, c.version)[:len(visibleTable.Columns)]))
	}
	staged, err := writer.Flush()
	w.must(err)
	return staged
}
