package machine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/attempt"
)

// notice is an event about a whole snapshot on its way: the TRUNCATE before it, or a marker.
//
// It is sent past a high watermark, and so after the last change of a table that was replaced, and above all
// that an earlier leader sent. The job goes on once the checkpoint has passed it. Until then a restart sends another.
type notice struct {
	watermark []byte
	// mark, if not 0, is the first mark after sent.
	mark int
	sent Notify
}

// owedNotice returns the op of the notice that a job must send next, or 0.
func (m *Machine) owedNotice(j *job) (gateway.Op, []string) {
	switch {
	case j.Clear:
		return gateway.OpTruncate, j.Sinks
	case len(j.Marked) > 0 && j.allStored():
		return gateway.OpSnapshotEnd, slices.DeleteFunc(slices.Clone(j.Marked), func(sink string) bool { return !slices.Contains(j.Sinks, sink) })
	case len(j.Marked) > 0 || !j.StartedAt.IsZero() || m.config.Markers == nil || !slices.ContainsFunc(j.Sinks, m.config.Markers):
		return 0, nil
	}
	return gateway.OpSnapshotBegin, slices.DeleteFunc(slices.Clone(j.Sinks), func(sink string) bool { return !m.config.Markers(sink) })
}

// notify takes a notice one step further, or returns nil while it waits.
func (m *Machine) notify(now time.Time, at *Point, j *job, owed Notify) Effect {
	switch n := &j.notice; {
	case n.mark > 0 || j.asking || !j.tries.due(now):
	case n.watermark == nil:
		j.asking = true
		return TakeWatermark{job: j}
	case at.Reached(n.watermark) && !m.Writing(j.Table):
		owed.Position, owed.Job = m.nextPosition(now, at.Place), j.Job
		if owed.Op == gateway.OpSnapshotEnd && j.Whole() && len(owed.Table.Key) > 0 {
			owed.SweepBelow = j.Begin
		}
		n.mark, n.sent = m.Marks.want(), owed
		return owed
	}
	return nil
}

// Watermarked answers TakeWatermark.
func (m *Machine) Watermarked(now time.Time, asked TakeWatermark, watermark []byte, outcome attempt.Outcome) {
	j := asked.job
	j.asking = false
	if outcome.Result == attempt.Succeeded {
		j.notice.watermark, j.tries = watermark, tries{}
	} else {
		m.setBack(now, j, &j.tries, outcome)
	}
}

// noticed says that the checkpoint has passed a job's notice. Its watermark serves the next one too.
func (m *Machine) noticed(now time.Time, j *job) {
	switch sent := j.notice.sent; sent.Op {
	case gateway.OpSnapshotBegin:
		j.Marked, j.Begin = sent.Sinks, sent.Position
	case gateway.OpSnapshotEnd:
		j.Marked = nil
	default:
		j.Clear = false
	}
	j.notice.mark = 0
	m.Jobs.touch(j)
	m.finishIfDone(now, j)
}
