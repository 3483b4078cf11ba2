package queue

import (
	"time"

	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/transport/pace"
)

// line is the entries for one shard that their order lets go. Each line keeps its shard's pace, and holds up no other.
type line struct {
	shard *pace.Shard
	// Those that have already waited go first.
	overdue, fresh list
	inFlight       pace.Load
	// parts counts the requests that make up inFlight.
	parts int
}

func (l *line) next() *list {
	if l.overdue.first != nil {
		return &l.overdue
	}
	return &l.fresh
}

// part is one line's entries in a request.
type part struct {
	line    *line
	entries int
	// charged is an estimate, where entries are yet to be compressed.
	charged  pace.Load
	heldBack bool
}

func (q *Queue) enlist(e *Entry, overdue bool) {
	shard := q.transport.Shards.Of(e.Route)
	l := q.lines[shard]
	if l == nil {
		l = &line{shard: shard}
		q.lines[shard] = l
	}
	if l.next().first == nil {
		q.turns = append(q.turns, l)
	}
	if overdue {
		l.overdue.push(e)
	} else {
		l.fresh.push(e)
	}
	e.listed = true
	q.listedCount++
	q.listedBytes += e.size
}

// fill gives each line a turn, until the request is full.
func (q *Queue) fill(r *request) {
	q.paused = time.Time{}
	for turns := len(q.turns); turns > 0; turns-- {
		l := q.turns[0]
		budget, retry, ok := l.shard.Allow(r.started, q.writer, l.inFlight)
		if q.paused = earlier(q.paused, retry); ok && !q.takeFrom(l, budget, r) {
			return
		}
		if q.turns = q.turns[1:]; l.next().first != nil {
			q.turns = append(q.turns, l)
		}
	}
}

// takeFrom adds a line's part to a request. It reports false if the request has no room for any.
func (q *Queue) takeFrom(l *line, budget pace.Load, r *request) bool {
	p := part{line: l}
	for from := l.next(); from.first != nil && len(r.entries) < q.transport.BatchEntries; from = l.next() {
		e := from.first
		room := budget.Minus(p.charged)
		if p.entries > 0 && (room.Bytes <= 0 || room.Count <= 0 && !q.transport.CountsRequests) {
			p.heldBack = true
			break
		}
		p.heldBack = q.absorb(e, int(min(room.Bytes/q.shrink, float64(q.packedBody)))) || p.heldBack
		if len(r.entries) > 0 && r.size+e.size > q.transport.BatchBytes {
			break
		}
		from.pop()
		e.listed, e.joinable, e.Delivery = false, false, transport.Delivery{Err: errUnanswered}
		q.listedCount--
		q.listedBytes -= e.size
		r.entries, r.size = append(r.entries, e), r.size+e.size
		size := float64(e.size)
		if !e.framed {
			size *= q.shrink
		}
		p.entries++
		p.charged = q.add(p.charged, size)
	}
	if p.entries == 0 {
		return false
	}
	p.heldBack = p.heldBack || l.next().first != nil
	l.inFlight, l.parts = l.inFlight.Plus(p.charged), l.parts+1
	l.shard.Charge(r.started, q.writer, p.charged)
	r.parts = append(r.parts, p)
	return true
}

// add returns the load of a part that has one more entry.
func (q *Queue) add(load pace.Load, size float64) pace.Load {
	if q.transport.CountsRequests {
		load.Count = 0
	}
	return load.Plus(pace.Load{Bytes: size, Count: 1})
}

// learn tells each shard of a request how its part fared.
func (q *Queue) learn(r *request, now time.Time) {
	entries := r.entries
	for _, p := range r.parts {
		answer := pace.Answer{Sent: r.started, HeldBack: p.heldBack}
		var sent pace.Load
		for _, e := range entries[:p.entries] {
			size := float64(len(e.Body) + e.labels)
			if sent = q.add(sent, size); e.Delivery.Throttled {
				answer.Throttled = q.add(answer.Throttled, size)
			} else if e.Delivery.Status == transport.Stored {
				answer.Stored = q.add(answer.Stored, size)
			}
		}
		entries = entries[p.entries:]
		q.release(p)
		p.line.shard.Charge(now, q.writer, sent.Minus(p.charged))
		p.line.shard.Learn(now, q.writer, answer)
	}
}

// release ends a part's flight. An idle line is forgotten, since its shard may have closed.
func (q *Queue) release(p part) {
	l := p.line
	l.inFlight = l.inFlight.Minus(p.charged)
	if l.parts--; l.parts == 0 && l.next().first == nil {
		delete(q.lines, l.shard)
	}
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
