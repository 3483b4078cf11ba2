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
	// unsent lists those that this leader has not sent, by position.
	unsent []Send
	sent   []Send
}

func (c *Cuts) add(j *job, piece *ledger.Piece) {
	byPosition := func(s Send, p gateway.Position) int { return s.Cut.Position.Compare(p) }
	i, _ := slices.BinarySearchFunc(c.unsent, piece.Cut.Position, byPosition)
	c.unsent = slices.Insert(c.unsent, i, Send{Job: j.Job, Cut: piece.Cut, job: j, piece: piece})
}

func (c *Cuts) remove(selected func(Send) bool) {
	c.unsent = slices.DeleteFunc(c.unsent, selected)
	c.sent = slices.DeleteFunc(c.sent, selected)
}

// Due returns the first cut that lies at or before a boundary and has not been
// sent. A restarted leader asks before each transaction.
func (c *Cuts) Due(place uint64) (Send, bool) {
	if len(c.unsent) == 0 || c.unsent[0].Cut.Position.Place > place {
		return Send{}, false
	}
	return c.unsent[0], true
}

// Cut answers Backfill: the patch follows the staged rows in the attempt's blob.
// The cut says how the rows were masked, and the machine fills in the rest.
func (m *Machine) Cut(a *Attempt, cut ledger.Cut, patch rowcodec.Chunks) {
	m.release(a)
	cut.Position, cut.Blob, cut.Staged, cut.Patch, cut.Table = a.Position, a.ID, a.Outcome.Staged, patch, a.Split.Table
	a.piece.Cut = &cut
	a.job.work(a.piece).fresh = true
	m.Jobs.touch(a.job)
	m.Cuts.add(a.job, a.piece)
}

// Sent answers Send.
func (m *Machine) Sent(send Send, rows int64) {
	m.Cuts.unsent = m.Cuts.unsent[1:]
	m.Cuts.sent = append(m.Cuts.sent, send)
	work := send.job.work(send.piece)
	work.sentMark, work.sentRows = m.Marks.want(), rows
}

// Missing answers Send when the stored rows fail their check. The snapshot
// starts over if they may have been sent before. The changes must be durable
// before the stream goes on.
func (m *Machine) Missing(now time.Time, send Send) {
	j, work := send.job, send.job.work(send.piece)
	if !work.fresh {
		m.Restart("its stored rows are missing from the state, or were masked under other rules", func(job *ledger.Job) bool { return job == j.Job })
		return
	}
	m.Cuts.unsent = m.Cuts.unsent[1:]
	m.Jobs.dropBlob(send.Cut.Blob)
	send.piece.Cut, work.fresh = nil, false
	m.Jobs.touch(j)
	m.setBack(now, j, &work.tries, attempt.Outcome{Result: attempt.Failed, Error: "the state lost the staged rows"})
}
