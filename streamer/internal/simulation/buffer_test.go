package simulation

import (
	"cmp"
	"errors"

	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
)

// patienceTicks is how long an event waits before its buffer stores it.
const patienceTicks = 12

// buffer keeps the promise of a real one: what a sink does not take goes to segments, and is then as good as stored.
// Its record in the state is the number of the newest segment. Each holds all that was undelivered when it was begun.
type buffer struct {
	sink *sink
	// newest counts from 1, and is 0 while none is needed. It has the events through number upTo.
	newest, upTo int
	// uploadEnds, if not 0, is when the segment of the events in upload, through uploadUpTo, is durable.
	upload                 []event
	uploadUpTo, uploadEnds int
	// waited is how long the first event in the queue, which has the number first, has been there.
	first, waited int
	// eager counts a segment as stored before it is.
	eager bool
}

// openBuffer queues what an earlier leader left.
func openBuffer(w *world, p *producer, record *ledger.Delivery) *buffer {
	b := &buffer{sink: p.sink, eager: w.without == durableSegment}
	if record == nil {
		return b
	}
	for _, e := range p.sink.segments[record.Bytes-1] {
		p.write(e)
	}
	if b.newest, b.upTo = int(record.Bytes), p.written; p.written == 0 {
		w.must(errors.New("the state lists a segment that is gone"))
	}
	return b
}

func (b *buffer) holds(count int) bool {
	return b != nil && (b.upTo >= count || b.eager && b.uploadUpTo >= count)
}

func (b *buffer) tick(w *world, p *producer) {
	if b == nil {
		return
	}
	if b.uploadEnds != 0 && w.now >= b.uploadEnds {
		b.sink.segments = append(b.sink.segments, b.upload)
		b.newest, b.upTo, b.uploadEnds = len(b.sink.segments), b.uploadUpTo, 0
	}
	if p.stored(b.upTo) {
		b.newest = 0
	}
	if b.waited++; len(p.queue) == 0 || p.queue[0].number != b.first {
		if b.waited = 0; len(p.queue) > 0 {
			b.first = p.queue[0].number
		}
	}
	if b.uploadEnds == 0 && (b.waited > patienceTicks || b.newest > 0) && p.written > b.upTo && len(p.queue) > 0 {
		b.upload, b.uploadUpTo, b.uploadEnds = nil, p.written, w.now+1+w.random.IntN(8)
		for _, e := range p.queue {
			b.upload = append(b.upload, e.event)
		}
	}
}

func (s *liveSink) Backlog() wiring.Backlog {
	b := s.buffer
	if b == nil || s.term.without == diversion {
		return wiring.Backlog{}
	}
	return wiring.Backlog{Behind: b.newest > 0 || b.uploadEnds != 0, Failing: s.term.now < b.sink.downUntil}
}

func (s *liveSink) Delivery() (*ledger.Delivery, func()) {
	b := s.buffer
	if b == nil {
		return nil, nil
	}
	obsolete := cmp.Or(b.newest, len(b.sink.segments)+1) - 1
	forget := func() { clear(b.sink.segments[:obsolete]) }
	if b.newest == 0 {
		return nil, forget
	}
	return &ledger.Delivery{Bytes: int64(b.newest)}, forget
}
