package machine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/state/rowcodec"
)

// Cuts holds the cuts that the checkpoint has not passed.
type Cuts struct {
	// unsent lists, by position, an earlier leader's that the stream has not got to. Sent has those that are on their way too.
	unsent []Send
	sent   []Send
}

func (c *Cuts) add(j *job, piece *ledger.Piece) {
	byPosition := func(s Send, p gateway.Position) int { return s.Cut.Position.Compare(p) }
	i, _ := slices.BinarySearchFunc(c.unsent, piece.Cut.Position, byPosition)
	c.unsent = slices.Insert(c.unsent, i, Send{Job: j.Job, Cut: piece.Cut, Suspects: j.Suspects(piece), job: j, piece: piece})
}

// Unsent reports whether the stream has yet to get to one of an earlier leader's.
func (c *Cuts) Unsent() bool { return len(c.unsent) > 0 }

func (c *Cuts) remove(selected func(Send) bool) {
	c.unsent = slices.DeleteFunc(c.unsent, selected)
	c.sent = slices.DeleteFunc(c.sent, selected)
}

// Due returns the first of an earlier leader's cuts that lies at or before a boundary. The caller
// must keep its place there, and answer as for any Send. A restarted leader asks before each transaction.
func (m *Machine) Due(place uint64) (Send, bool) {
	c := &m.Cuts
	if len(c.unsent) == 0 || c.unsent[0].Cut.Position.Place > place {
		return Send{}, false
	}
	send := c.unsent[0]
	c.unsent, c.sent = c.unsent[1:], append(c.sent, send)
	send.job.work(send.piece).sentMark = m.Marks.want()
	return send, true
}

// Stands reports whether a cut's rows are still wanted.
func (s Send) Stands() bool { return s.job.pieces[s.piece] != nil && s.piece.Cut == s.Cut }

// Cut answers Backfill: the patch follows the staged rows in the attempt's blob. The cut says how
// the rows were masked, and the machine fills in the rest. It returns false if they are no longer wanted.
func (m *Machine) Cut(a *Attempt, cut ledger.Cut, patch rowcodec.Chunks) (Send, bool) {
	if m.release(a); a.epoch != a.job.epoch {
		m.Jobs.dropBlob(a.ID)
		return Send{}, false
	}
	cut.Position, cut.Blob, cut.Staged, cut.Patch, cut.Table = a.Position, a.ID, a.Outcome.Staged, patch, a.Split.Table
	cut.Deletes = len(a.Split.Keys)
	a.piece.Cut, a.job.interruptions = &cut, 0
	work, send := a.job.work(a.piece), Send{Job: a.Job, Cut: &cut, Suspects: a.Job.Suspects(a.piece), job: a.job, piece: a.piece}
	work.fresh, work.sentMark = true, a.closeMark
	m.Jobs.touch(a.job)
	m.Cuts.sent = append(m.Cuts.sent, send)
	return send, true
}

// Sent answers a Send that stands, with its rows and, by sink, how many of them passed the filters.
func (s Send) Sent(rows int64, taken map[string]int64) {
	work := s.job.work(s.piece)
	work.sentRows, work.takenRows = rows, taken
}

// Missing answers a Send that stands, when the stored rows fail their check. The snapshot
// starts over if they may have been sent before. The changes must be durable
// before anything after the cut is sent.
func (m *Machine) Missing(now time.Time, send Send) {
	j, work := send.job, send.job.work(send.piece)
	if !work.fresh {
		m.Restart("its stored rows are missing from the state, or were masked under other rules", func(job *ledger.Job) bool { return job == j.Job })
		return
	}
	m.Cuts.remove(func(other Send) bool { return other.piece == send.piece })
	m.Jobs.dropBlob(send.Cut.Blob)
	send.piece.Cut, work.fresh = nil, false
	m.Jobs.touch(j)
	m.setBack(now, j, &work.tries, attempt.Outcome{Result: attempt.Failed, Error: "the state lost the staged rows"})
}
