package queue

import (
	"container/heap"
	"encoding/base64"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/transport"
)

const (
	// maxPartial bounds the requests in flight that left before they were full.
	// A lone message leaves at once, and under load the rest gather into full requests.
	maxPartial = 4
	// maxRequestBytes bounds what is in flight, which the SDK holds several copies of.
	maxRequestBytes = 6 << 20
	// hotChain is the number of messages behind one key that is worth a warning.
	hotChain = 500
)

var errUnanswered = errors.New("the answer did not mention the message")

type request struct {
	entries []*Entry
	size    int
	partial bool
	started time.Time
}

func (q *Queue) enlist(to *list, e *Entry) {
	to.push(e)
	e.listed = true
	q.listedCount++
	q.listedBytes += e.size
}

func (q *Queue) full() bool {
	return q.listedCount >= q.transport.BatchEntries || q.listedBytes >= q.transport.BatchBytes
}

// dispatch starts every request that may start.
func (q *Queue) dispatch() {
	for r := q.take(); r != nil; r = q.take() {
		q.goroutines.Go(func() { q.work(r) })
	}
}

// take returns the next request, or nil if none may start.
func (q *Queue) take() *request {
	partial := !q.full()
	if q.err != nil || q.listedCount == 0 || q.requests >= q.transport.Requests ||
		q.requestBytes >= maxRequestBytes || partial && q.partialRequests >= maxPartial {
		return nil
	}
	now := time.Now()
	if q.down() && (q.requests > 0 || now.Before(q.resumes)) {
		return nil
	}
	r := &request{entries: make([]*Entry, 0, min(q.listedCount, q.transport.BatchEntries)), partial: partial, started: now}
	for q.listedCount > 0 && len(r.entries) < q.transport.BatchEntries {
		from := &q.overdue
		if from.first == nil {
			from = &q.fresh
		}
		e := from.first
		if len(r.entries) > 0 && r.size+e.size > q.transport.BatchBytes {
			break
		}
		from.pop()
		e.listed, e.joinable, e.Delivery = false, false, transport.Delivery{Err: errUnanswered}
		q.listedCount--
		q.listedBytes -= e.size
		r.entries, r.size = append(r.entries, e), r.size+e.size
	}
	q.count(r, +1)
	return r
}

func (q *Queue) count(r *request, sign int) {
	q.requests += sign
	q.requestBytes += sign * r.size
	if r.partial {
		q.partialRequests += sign
	}
}

// work makes requests while there are any. Until it reports, the entries' bodies and results are its own.
func (q *Queue) work(r *request) {
	for r != nil {
		for _, e := range r.entries {
			q.frame(e)
		}
		q.transport.Send(q.ctx, q.guard, r.entries, r.size)
		q.mu.Lock()
		q.report(r)
		r = q.take()
		q.dispatch()
		q.mu.Unlock()
	}
}

func (q *Queue) guard() error {
	if err := q.ctx.Err(); err != nil {
		return err
	}
	return q.options.Guard()
}

func (q *Queue) frame(e *Entry) {
	if e.framed {
		return
	}
	e.framed = true
	if framing := q.options.Framing; framing.Frame != nil {
		e.Body = framing.Frame(make([]byte, 0, len(e.Body)+framing.Overhead), e.Body)
	}
	if q.inBase64() {
		e.Body = base64.StdEncoding.AppendEncode(nil, e.Body)
	}
}

// report acts on the results of a request.
func (q *Queue) report(r *request) {
	q.count(r, -1)
	if q.err != nil {
		return
	}
	// One draw for the whole request lets its entries come due, and leave, together.
	now, jitter := time.Now(), backoff.Jitter()
	var stored, bytes int
	var cause error
	for _, e := range r.entries {
		switch e.Delivery.Status {
		case transport.Fatal:
			q.stop(e.Delivery.Err)
			return
		case transport.Stored:
			stored, bytes = stored+1, bytes+len(e.Body)
			q.entryStored(e)
			if now.Before(e.settles) {
				q.postpone(e, e.settles)
			} else {
				q.finish(e)
			}
			continue
		case transport.Unknown:
			e.settles = now.Add(q.options.SettleTime)
		}
		cause = e.Delivery.Err
		q.entryFailed(e, now)
		q.postpone(e, now.Add(q.backoff.After(e.failures, jitter)))
	}
	if stored > 0 {
		q.options.Observer.Stored(stored, bytes)
	}
	if cause != nil {
		q.options.Observer.Retried(len(r.entries)-stored, cause)
	}
	q.requestEnded(r, stored > 0, cause, now)
	q.closeEpochs()
	q.setTimer(now)
}

// finish lets the next entry of a key go.
func (q *Queue) finish(e *Entry) {
	e.epoch.unfinished--
	q.hold(-e.cost)
	recycle(e.Body)
	e.Body = nil
	if e.successor == nil {
		delete(q.chains, e.key)
		return
	}
	line := q.chains[e.key]
	line.length--
	q.chains[e.key] = line
	if line.length >= hotChain && !q.options.Pack {
		q.options.Observer.Hot(e.successor.Table, line.length)
	}
	q.enlist(&q.overdue, e.successor)
}

func (q *Queue) postpone(e *Entry, until time.Time) {
	e.due = until
	heap.Push(&q.waiting, e)
}

// setTimer wakes keepTime for the first waiting entry or the end of a pause.
func (q *Queue) setTimer(now time.Time) {
	var next time.Time
	if len(q.waiting) > 0 {
		next = q.waiting[0].due
	}
	if q.resumes.After(now) && (next.IsZero() || q.resumes.Before(next)) {
		next = q.resumes
	}
	if !next.IsZero() {
		q.timer.Reset(next.Sub(now))
	}
}

func (q *Queue) keepTime() {
	defer q.timer.Stop()
	for {
		select {
		case <-q.ctx.Done():
			return
		case <-q.timer.C:
		}
		q.mu.Lock()
		now := time.Now()
		for len(q.waiting) > 0 && !q.waiting[0].due.After(now) {
			if e := heap.Pop(&q.waiting).(*Entry); e.Delivery.Status == transport.Stored {
				q.finish(e)
			} else {
				q.enlist(&q.overdue, e)
			}
		}
		q.closeEpochs()
		q.dispatch()
		q.setTimer(now)
		q.mu.Unlock()
	}
}
