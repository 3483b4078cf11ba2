package simulation

import (
	"fmt"
	"maps"
	"strconv"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/loop/looptest"
)

// losePosition leaves the state as a reset and the next start do. The log up to here is never read.
func (w *world) losePosition() {
	old := w.state.book(w).Head
	head := ledger.Head{Phase: ledger.Streaming, Generation: uint64(w.clock().UnixMilli()), Unsettled: true, Resnapshot: true}
	head.Boundary.Place = uint64(len(w.db.log))
	if old.Selection == nil {
		return // no rule has found its column yet
	}
	maps.DeleteFunc(w.state.records, func(name string, _ []byte) bool { return !ledger.OutlastsReset(name) })
	w.state.records[ledger.HeadRecord], w.state.requests, w.state.saves = ledger.Encode(&head), nil, w.state.saves+1
	w.db.unlogged = true
}

func (w *world) resetSink() {
	// It gives up its buffer, whose deletes only a sweep makes up for.
	if s := w.sinks[w.random.IntN(len(w.sinks))]; w.markers || !s.buffered {
		s.wasReset = true
		w.state.request(w, ledger.Request{Sink: s.name, Reset: ledger.Layout(0, "", nil)})
	}
}

// repair asks for any keys, since it must do no harm where consumers are right.
func (w *world) repair() {
	s := w.sinks[w.random.IntN(len(w.sinks))]
	request := ledger.Request{Sink: s.name}
	for _, key := range w.random.Perm(keyCount)[:1+w.random.IntN(keyCount)] {
		suspect := ledger.Suspect{Key: keyOf(key), Held: w.random.IntN(3) > 0}
		if s.shaped {
			suspect.Group = []byte(strconv.Itoa(1 + w.random.IntN(tenants-1)))
		}
		request.Keys = append(request.Keys, suspect)
	}
	w.state.request(w, request)
}

// store notes, with the end of a snapshot, the rows that have been there ever since its begin.
func (s *sink) store(w *world, e event) {
	if s.stored = append(s.stored, e); e.sweepBelow == (gateway.Position{}) {
		return
	}
	began := int(time.UnixMicro(int64(e.sweepBelow.Index<<1>>1)).Sub(time.Unix(1e9, 0)) / looptest.Tick)
	live := w.db.logged
	for key := range live {
		if w.db.movedAt[key] >= began {
			live[key] = 0
		}
	}
	if _, resent := s.live[e.position]; !resent {
		s.live[e.position] = live
	}
}

// checkSwept is given the keys that an end takes from a consumer of one group.
func (s *sink) checkSwept(end event, group int, keys []int) error {
	for _, key := range keys {
		if s.holds(group, s.live[end.position][key]) {
			return fmt.Errorf("the sweep below %s removes key %d, which has been in the table all along", end.sweepBelow, key)
		}
	}
	return nil
}
