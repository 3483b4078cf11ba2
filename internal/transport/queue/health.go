package queue

import (
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/transport"
)

const (
	// downAfter is the number of rounds without success after which one request
	// at a time probes the service, in place of every entry trying by itself.
	downAfter = 3
	// stuckAfter is how long one entry may fail, while others pass, before the queue counts as failing.
	stuckAfter = 30 * time.Second
)

// health follows failures across requests.
type health struct {
	// rounds counts the failures since anything was stored. Requests that were
	// in flight together make one round, so that one blip is not a long streak.
	rounds             int
	began, latestRound time.Time
	resumes            time.Time
	stuckEntries       int
	failing            bool
}

func (h *health) down() bool { return h.rounds >= downAfter }

func (q *Queue) entryFailed(e *Entry, now time.Time) {
	if e.failures++; e.failures == 1 {
		e.failedAt = now
	}
	// A background queue is meant to starve while others are busy.
	if !e.stuck && !q.options.Background && now.Sub(e.failedAt) >= stuckAfter {
		e.stuck = true
		q.stuckEntries++
	}
}

func (q *Queue) entryStored(e *Entry) {
	if e.stuck {
		q.stuckEntries--
	}
}

func (q *Queue) requestEnded(r *request, progress bool, cause error, now time.Time) {
	switch {
	case progress:
		q.rounds = 0
	case q.rounds == 0:
		q.rounds, q.began, q.latestRound = 1, r.started, now
	case !r.started.Before(q.latestRound):
		q.rounds, q.latestRound = q.rounds+1, now
		q.resumes = now.Add(q.backoff.After(q.rounds, backoff.Jitter()))
	}
	if q.stuckEntries == 0 && (q.rounds == 0 || now.Sub(q.began) < transport.FailingAfter) {
		q.reportHealth(nil)
	} else if cause != nil {
		q.reportHealth(cause)
	}
}

func (q *Queue) reportHealth(cause error) {
	if cause != nil || q.failing {
		q.failing = cause != nil
		q.options.Observer.Failing(cause)
	}
}
