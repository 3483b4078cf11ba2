package machine

import (
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

const (
	// answerLasts is how long reads may start on one answer of pause_when, and askAgain how long they wait after one that forbids it.
	answerLasts = 250 * time.Millisecond
	askAgain    = time.Second
	// reviewInterval is how often the sinks' reasons to wait are looked at.
	reviewInterval = 250 * time.Millisecond

	onRequest = "it was paused on request; `sluice snapshot` with --resume lets it go on"
)

// brake is what keeps reads from starting.
type brake struct {
	// reason is pause_when's last answer, which holds until expires.
	reason  string
	expires time.Time
	asking  bool
	// reviewAt is when the jobs' Paused must be worked out again.
	reviewAt time.Time
	// rests has, for each worker that load_limit keeps idle, until when.
	rests []time.Time
}

func (j *job) held() bool { return j.Held && j.Owed() }

// Hold pauses the selected snapshots that are unfinished, and ends their attempts, or lets them go on.
func (m *Machine) Hold(held bool, selected func(*ledger.Job) bool) {
	for _, j := range m.Jobs.live {
		if j.Owed() && j.Held != held && selected(j.Job) {
			j.Held = held
			m.Jobs.touch(j)
		}
	}
	m.abort(func(a *Attempt) bool { return a.Job.Held })
	m.review()
}

// Held lists the snapshots that are paused on request.
func (s *Jobs) Held() (held []*ledger.Job) {
	for _, j := range s.live {
		if j.held() {
			held = append(held, j.Job)
		}
	}
	return held
}

// Asked answers Ask, with why no split may start or with "".
func (m *Machine) Asked(now time.Time, reason string) {
	b := &m.brake
	changed := reason != b.reason
	if b.reason, b.asking, b.expires = reason, false, now.Add(answerLasts); reason != "" {
		b.expires = now.Add(askAgain)
	}
	if changed {
		m.review()
	}
}

// review notes in each job why it is paused.
func (m *Machine) review() {
	for _, j := range m.Jobs.live {
		reason := m.brake.reason
		switch {
		case !j.Owed():
			reason = ""
		case j.Held:
			reason = onRequest
		case reason == "" && m.config.Waits != nil:
			reason = m.config.Waits(j.Job)
		}
		if reason != j.Paused {
			j.Paused = reason
			m.Jobs.touch(j)
		}
	}
}

// mayRead reports whether a read may start now. If that is not known, it may return an Ask.
func (b *brake) mayRead(now time.Time, query string) (bool, Effect) {
	switch {
	case query == "":
		return true, nil
	case now.Before(b.expires):
		return b.reason == "", nil
	case b.asking:
		return false, nil
	}
	b.asking = true
	return false, Ask{}
}

// throttled leaves only load_limit's share of the workers. They would all start together, and rest together.
func throttled(snapshot gateway.Snapshot) gateway.Snapshot {
	if snapshot.LoadLimit > 0 && snapshot.LoadLimit < 1 {
		snapshot.Concurrency = int(math.Ceil(snapshot.LoadLimit * float64(snapshot.Concurrency)))
	}
	return snapshot
}

// rest keeps a worker idle for long enough that the reading which it began is within load_limit.
func (m *Machine) rest(began time.Time, reading time.Duration) {
	if limit := m.config.Snapshot.LoadLimit; limit > 0 && limit < 1 && reading > 0 {
		m.brake.rests = append(m.brake.rests, began.Add(time.Duration(float64(reading)/limit)))
	}
}

func (b *brake) resting(now time.Time) int {
	b.rests = slices.DeleteFunc(b.rests, func(until time.Time) bool { return !now.Before(until) })
	return len(b.rests)
}
