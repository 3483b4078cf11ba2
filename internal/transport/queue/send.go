package queue

import (
	"container/heap"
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
	maxRequestBytes = 5 << 20
	// hotChain is the number of messages behind one key that is worth a warning.
	hotChain = 500
)

var errUnanswered = errors.New("the answer did not mention the message")

type request struct {
	entries []*Entry
	parts   []part
	size    int
	partial bool
	started time.Time
	// unframed and framed are the sizes of the entries that this request framed.
	unframed, framed int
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
	r := &request{started: now}
	q.fill(r)
	if q.stalled = len(r.entries) == 0; q.stalled {
		q.setTimer(now)
		return nil
	}
	r.partial = partial && 2*r.size < q.transport.BatchBytes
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
			if !e.framed {
				q.frame(e)
				r.unframed, r.framed = r.unframed+e.size, r.framed+len(e.Body)+e.labels
			}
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

// report acts on the results of a request.
func (q *Queue) report(r *request) {
	q.count(r, -1)
	if q.err != nil {
		return
	}
	// One draw for the whole request lets its entries come due, and leave, together.
	now, jitter := time.Now(), backoff.Jitter()
	if q.learn(r, now); r.framed > 0 {
		// Weighted by size, since a lone event hardly shrinks.
		weight := min(float64(r.unframed)/chunkBytes, 1) / 2
		q.shrink += weight * (float64(r.framed)/float64(r.unframed) - q.shrink)
	}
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
		q.measure(e)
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
	chain := q.chains[e.key]
	chain.length--
	q.chains[e.key] = chain
	if chain.length >= hotChain && !q.options.Pack {
		q.options.Observer.Hot(e.successor.Table, chain.length)
	}
	q.enlist(e.successor, true)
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
	for _, end := range [...]time.Time{q.resumes, q.paused} {
		if end.After(now) {
			next = earlier(next, end)
		}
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
				q.enlist(e, true)
			}
		}
		q.closeEpochs()
		q.dispatch()
		q.setTimer(now)
		q.mu.Unlock()
	}
}
