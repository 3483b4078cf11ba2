package machine

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/ledger"
)

const (
	firstPause   = 250 * time.Millisecond
	longestPause = 10 * time.Second
	// reviveAfter is when a failed snapshot that is still owed is tried again.
	reviveAfter = 5 * time.Minute
)

// tries is the recent history of one piece of work.
type tries struct {
	// setbacks lengthen the pause. Only failures, which are some of them, end the job.
	setbacks, failures int
	notBefore          time.Time
}

func (t *tries) due(now time.Time) bool { return !now.Before(t.notBefore) }

// retry prepares the next attempt at a piece.
func (m *Machine) retry(now time.Time, a *Attempt) {
	j, work, outcome := a.job, a.job.work(a.piece), a.Outcome
	outcome.Error = fmt.Sprintf("split %d: %s", a.Split.Index, outcome.Error)
	if outcome.Result == attempt.TooLarge && len(a.Split.Table.Key) == 0 {
		// Each try would send the same first rows again.
		j.permanent = true
		outcome.Fix = "a table without a key is read in one attempt: give it a primary key, or raise attempt_timeout, the function's timeout or rows_per_second"
	}
	if outcome.Result != attempt.TooLarge || outcome.Fix != "" {
		m.setBack(now, j, &work.tries, outcome)
		return
	}
	j.splitRows = max(1, min(j.nextSplitRows(m.config.Snapshot), int(outcome.Rows/2)))
	work.failure = outcome.Error
	// Those planned at the old size would fail in the same way.
	for _, piece := range j.Pieces {
		if work := j.work(piece); piece.Cut == nil && !work.taken {
			work.oversize = true
		}
	}
}

func (m *Machine) setBack(now time.Time, j *job, t *tries, outcome attempt.Outcome) {
	if !j.Active() {
		return
	}
	t.notBefore = now.Add(min(firstPause<<min(t.setbacks, 10), longestPause))
	t.setbacks++
	if outcome.Result == attempt.Failed || outcome.Result == attempt.TooLarge {
		t.failures++
	}
	switch {
	case outcome.Fix != "":
		m.end(now, j, ledger.Failed, outcome.Error+"; fix: "+outcome.Fix)
	case t.failures >= m.config.Snapshot.MaxAttempts:
		m.end(now, j, ledger.Failed, fmt.Sprintf("%s (failed attempts: %d)", outcome.Error, t.failures))
	default:
		j.Error = outcome.Error
		m.Jobs.touch(j)
	}
}
