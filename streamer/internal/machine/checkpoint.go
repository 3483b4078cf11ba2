package machine

import (
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
)

// Marks numbers the candidate checkpoints, from 1. Mark 0 is the checkpoint that the leader started from.
type Marks struct {
	last, wanted       int
	stored, checkpoint int
}

// Add notes a mark at the current boundary, after all that has been sent so far, and returns its number.
func (k *Marks) Add() int {
	k.last++
	return k.last
}

// Wanted reports whether a snapshot waits for the next mark.
func (k *Marks) Wanted() bool { return k.wanted > k.last }

// want asks for the next mark, and returns the number that it will have.
func (k *Marks) want() int {
	k.wanted = k.last + 1
	return k.wanted
}

// Fence says that a table's rows have changed unlogged. It is not read until the checkpoint has
// passed its changes so far, which a restart would otherwise send again after the newer rows.
func (m *Machine) Fence(table gateway.TableName) { m.fences[table] = m.Marks.want() }

// Stored says that every sink has stored all that came before a mark, and that
// every transaction before it is visible in the database. If the checkpoint
// can now move, it returns the mark to move it to, which must be stored in one
// write with the machine's changes.
func (m *Machine) Stored(now time.Time, mark int) (checkpoint int, moved bool) {
	m.Marks.stored = max(m.Marks.stored, mark)
	for _, a := range slices.Clone(m.attempts) {
		if a.step == replayed && a.closeMark <= m.Marks.stored {
			m.close(now, a)
		}
	}

	limit := m.Marks.stored
	for _, a := range m.attempts {
		if a.Direct {
			// A leader that starts from here sends the window's changes again, which is its replay.
			limit = min(limit, a.openMark)
		}
	}
	if limit <= m.Marks.checkpoint {
		return 0, false
	}
	m.Marks.checkpoint = limit
	maps.DeleteFunc(m.fences, func(_ gateway.TableName, mark int) bool { return mark <= limit })

	for _, send := range slices.Clone(m.Cuts.sent) {
		if work := send.job.work(send.piece); work.sentMark <= limit { // the mark waited behind its rows
			send.job.Credit(send.Cut.At(send.Cut.Deletes), work.takenRows)
			m.deliver(now, send.job, send.piece, work.sentRows)
		}
	}
	for _, j := range slices.Clone(m.Jobs.live) {
		if j.notice.mark > 0 && j.notice.mark <= limit {
			m.noticed(now, j)
		}
	}
	return limit, true
}
