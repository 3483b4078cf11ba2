package verify

import (
	"context"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/state/ledger"
)

// replica follows the sink as a consumer would, but keeps its rows in records.
type replica struct {
	tables   map[gateway.TableName]*table
	arrivals uint64
	oldest   mark

	label, digest []byte
}

// readSink reads on to the sink's present end.
func (v *verifier) readSink(ctx context.Context, set *records) error {
	progress := Progress{Step: "reading sink " + v.Sink.Name, Unit: "event"}
	for v.Reader.MoveEnd(); !v.Reader.Drained(); {
		v.Progress(progress)
		messages, err := v.Reader.Read(ctx, false)
		if err != nil {
			return err
		}
		for _, message := range messages {
			events, err := v.Decoder.Decode(ctx, message)
			for i := 0; i < len(events) && err == nil; i++ {
				err = v.replica.take(events[i], set)
			}
			if progress.Done += int64(len(events)); err != nil {
				return err
			}
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

func (r *replica) take(e *decode.Event, set *records) error {
	r.arrivals++
	r.oldest.lower(e)
	t := r.tables[e.Table]
	switch {
	case t == nil:
	case e.Op == gateway.OpTruncate:
		t.cleared.raise(e, e.Position, r.arrivals)
	case e.Kind == format.SnapshotEnd:
		t.cleared.raise(e, e.Summary.SweepBelow, r.arrivals)
	case e.Kind == format.Row && len(e.Key) > 0:
		if r.label, r.digest = t.appendLabel(r.label[:0], e.Key), r.digest[:0]; e.Op != gateway.OpDelete {
			r.digest = t.appendDigest(r.digest, e.After)
		}
		switch e.Op {
		case gateway.OpRead:
			t.reads++
			t.guess++
		case gateway.OpCreate:
			t.guess++
		case gateway.OpDelete:
			t.guess--
		}
		return set.addEvent(t, r.label, &event{image: image{e.Group, r.digest}, position: e.Position, arrival: r.arrivals, lane: e.Lane})
	}
	return nil
}

// floors are the positions up to which TRUNCATEs and sweeps have removed a table's rows.
type floors struct {
	lanes map[int]gateway.Position
	// all is the floor that every lane has reached. It also holds for lanes that the sink no longer has.
	all gateway.Position
	// arrival is when one last rose.
	arrival uint64
}

func (f *floors) raise(e *decode.Event, to gateway.Position, arrival uint64) {
	if to == (gateway.Position{}) || f.covers(e.Lane, to) {
		return
	}
	if f.lanes == nil {
		f.lanes = map[int]gateway.Position{}
	}
	f.lanes[e.Lane], f.arrival = to, arrival
	for lane := range max(e.Lanes, 1) {
		if !f.covers(lane, to) {
			return
		}
	}
	f.all = to
}

func (f *floors) covers(lane int, position gateway.Position) bool {
	return position.Compare(f.all) <= 0 || position.Compare(f.lanes[lane]) <= 0
}

// mark is the least of a sink's events. It is zero if there is none.
type mark struct {
	position gateway.Position
	ordinal  uint64
}

// lostRows is how many rows may lack at the very start of a snapshot, and be taken for lost rather than expired.
const lostRows = 16

func (m *mark) lower(e *decode.Event) {
	order := e.Position.Compare(m.position)
	if order > 0 && m.position != (gateway.Position{}) {
		return
	}
	var ordinal uint64
	if e.Op == gateway.OpRead {
		ordinal, _ = strconv.ParseUint(e.ID[strings.LastIndexByte(e.ID, '-')+1:], 10, 64) // 0 if the id has none
	}
	if order != 0 || ordinal < m.ordinal {
		*m = mark{e.Position, ordinal}
	}
}

// holds reports whether a sink with this oldest event still has all that follows a basis. First is the
// first event that the streamer itself sent it. Filtered says that the snapshot's first rows may never have been sent.
func (m mark) holds(basis ledger.Basis, first gateway.Position, filtered bool) bool {
	none := gateway.Position{}
	switch order := m.position.Compare(basis.Position); {
	case m.position == none:
		return basis.Empty && first == none
	case order < 0:
		return true
	case basis.Empty:
		return first == none || order == 0 || m.position.Compare(first) <= 0 || m.position.Generation == first.Generation && m.position.Place == first.Place
	default:
		return order == 0 && (filtered || m.ordinal <= lostRows+1)
	}
}
