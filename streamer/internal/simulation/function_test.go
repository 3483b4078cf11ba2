package simulation

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/streamer/internal/machine"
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
	attempt *machine.Attempt
	leader  *leader
	passed  uint64
	step    step
	// lapsesAt, if not 0, is when it must stop.
	lapsesAt int

	read, unsent []change
	producer     producer
}

func (f *function) revoke(w *world) {
	if f.lapsesAt == 0 {
		f.lapsesAt = w.now + 1 + w.random.IntN(claimTicks)
	}
}

// tick returns an outcome once the function will start no further request.
func (f *function) tick(w *world) *attempt.Outcome {
	failed := &attempt.Outcome{Result: attempt.Failed, Rows: int64(len(f.read)), Settled: f.producer.written == 0}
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
		if !w.db.allVisible(f.leader.startedAt, f.passed) && w.without != visibilityWait {
			return nil
		}
	case readRows:
		if slices.ContainsFunc(w.db.invisible, func(t *transaction) bool { return len(t.changes) > 0 && t.changes[0].op == gateway.OpTruncate }) {
			return nil // the table is locked
		}
		if f.read = w.db.read(f.attempt.Split.Range); f.attempt.Direct {
			f.unsent = f.read
		}
	case sendRows:
		if len(f.unsent) > 0 {
			f.producer.write(event{f.unsent[0], f.attempt.Position, f.producer.written + 1})
			f.unsent = f.unsent[1:]
		}
		if f.producer.tick(w); len(f.unsent) > 0 || !f.producer.stored(f.producer.written) {
			return nil
		}
	case takeHighWatermark:
		if !f.attempt.Direct && !w.fault(30) { // a failover may lose the staged rows
			w.state.staged[f.attempt.ID] = f.read
		}
		return &attempt.Outcome{Result: attempt.Succeeded, Rows: int64(len(f.read)), Settled: true, Watermark: w.watermark()}
	}
	f.step++
	return nil
}

func (w *world) watermark() []byte { return []byte{byte(len(w.db.log) >> 8), byte(len(w.db.log))} }

func reached(place uint64) func([]byte) bool {
	return func(watermark []byte) bool { return place >= uint64(watermark[0])<<8|uint64(watermark[1]) }
}
