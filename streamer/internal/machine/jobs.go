package machine

import (
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

// keepEnded is how long a job stays after a later one of its table was added, so that whoever waits for it sees its end.
const keepEnded = 10 * time.Minute

// Jobs holds the snapshots, and what has changed in them since they were last stored.
type Jobs struct {
	// live holds, oldest first, the jobs that are owed or still have a cut.
	live   []*job
	tables map[gateway.TableName][]*job

	changed map[*job]bool
	changes Changes
}

// Changes is what must be stored, in one atomic write with the head.
type Changes struct {
	Jobs    []*ledger.Job
	Removed []string
	// Blobs may be dropped once that write is durable.
	Blobs []string
	// Restarts lists the jobs among Jobs that lost their progress.
	Restarts []Restart
}

// Restart is a snapshot that starts over, and why.
type Restart struct {
	Table  gateway.TableName
	Reason string
}

func (s *Jobs) track(stored *ledger.Job) *job {
	j := &job{Job: stored, pieces: map[*ledger.Piece]*work{}}
	s.tables[j.Table] = append(s.tables[j.Table], j)
	if j.Owed() || j.hasCut() {
		s.live = append(s.live, j)
	}
	return j
}

func (s *Jobs) touch(j *job) {
	j.coverage = nil
	if !s.changed[j] {
		s.changed[j] = true
		s.changes.Jobs = append(s.changes.Jobs, j.Job)
	}
}

func (s *Jobs) dropBlob(blob string) { s.changes.Blobs = append(s.changes.Blobs, blob) }

// Changed reports whether TakeChanges has anything.
func (s *Jobs) Changed() bool {
	return len(s.changed)+len(s.changes.Removed)+len(s.changes.Blobs) > 0
}

// TakeChanges returns what has changed since the last call. The jobs must be encoded at once.
func (s *Jobs) TakeChanges() Changes {
	changes := s.changes
	s.changes = Changes{}
	clear(s.changed)
	return changes
}

// Revive tries the failed snapshots that are still owed again.
func (s *Jobs) Revive() {
	for _, j := range s.live {
		if j.State == ledger.Failed && j.Needed {
			s.revive(j)
		}
	}
}

func (s *Jobs) revive(j *job) {
	j.State, j.EndedAt, j.tries, j.permanent = ledger.Waiting, time.Time{}, tries{}, false
	for _, work := range j.pieces {
		work.tries = tries{}
	}
	s.touch(j)
}

// Mends reports whether Sluice itself owes a sink all of a table's rows, read after the table last became stale.
func (s *Jobs) Mends(table gateway.TableName, sink string) bool {
	return slices.ContainsFunc(s.tables[table], func(j *job) bool { return j.mends(sink) })
}

// Awaits is Mends for a snapshot that has not begun.
func (s *Jobs) Awaits(table gateway.TableName, sink string) bool {
	return slices.ContainsFunc(s.tables[table], func(j *job) bool { return j.mends(sink) && !j.begun() })
}

// Outdate notes that the snapshots of a table that have begun, for any of the sinks, may have read rows that have changed since.
func (s *Jobs) Outdate(table gateway.TableName, sinks []string) {
	for _, j := range s.tables[table] {
		if j.Owed() && j.begun() && slices.ContainsFunc(j.Sinks, func(sink string) bool { return slices.Contains(sinks, sink) }) {
			j.Outdated = true
			s.touch(j)
		}
	}
}

// hasTurn reports whether j is the one snapshot of its table that may run.
func (s *Jobs) hasTurn(j *job) bool {
	if j.State != ledger.Waiting {
		return j.State == ledger.Running
	}
	earlier := true
	for _, other := range s.tables[j.Table] {
		earlier = earlier && other != j
		if other.State == ledger.Running || earlier && (other.Active() || other.withholds()) {
			return false
		}
	}
	return true
}

func (s *Jobs) addPiece(j *job, bound gateway.Key) {
	piece := &ledger.Piece{Index: j.NextIndex, Range: gateway.Range{After: j.Planned, Through: bound}}
	if j.Planned, j.PlannedAll = bound, bound == nil; j.PlannedAll {
		piece.Range.Through = j.End
	}
	j.Pieces = slices.Insert(j.Pieces, firstOfTail(j.Job), piece)
	j.NextIndex++
	s.touch(j)
}

// setEnd leaves the keys above last to the log. If some of their changes may have been withheld,
// they are a piece of their own, the tail, which is read first.
func (s *Jobs) setEnd(j *job, last gateway.Key) {
	if j.End = last; j.withholds() {
		j.Pieces = append(j.Pieces, &ledger.Piece{Index: tailIndex, Range: gateway.Range{After: last}})
	}
	s.touch(j)
}

const tailIndex = -1

// firstOfTail returns how many pieces lie below the job's End.
func firstOfTail(j *ledger.Job) int {
	i := len(j.Pieces)
	for i > 0 && j.Pieces[i-1].Index == tailIndex {
		i--
	}
	return i
}

func (s *Jobs) retire(j *job) {
	if !j.Owed() && !j.hasCut() {
		s.live = slices.DeleteFunc(s.live, func(other *job) bool { return other == j })
	}
}

// Prune removes the jobs that ended a while ago, except the latest of each table that keep accepts.
func (s *Jobs) Prune(now time.Time, keep func(gateway.TableName) bool) {
	for table, jobs := range s.tables {
		latest := jobs[len(jobs)-1]
		s.tables[table] = slices.DeleteFunc(jobs, func(j *job) bool {
			if j.Owed() || j.hasCut() || s.changed[j] || now.Sub(j.EndedAt) < keepEnded || j == latest && keep(table) {
				return false
			}
			s.changes.Removed = append(s.changes.Removed, j.ID)
			return true
		})
		if len(s.tables[table]) == 0 {
			delete(s.tables, table)
		}
	}
}

// Tally counts the unfinished snapshots, and the failed ones that no later snapshot has made up for.
func (s *Jobs) Tally() (active, failed int) {
	for table, jobs := range s.tables {
		for i, j := range jobs {
			if j.Active() {
				active++
			} else if j.State == ledger.Failed && table.Name != "" && (j.Needed || i == len(jobs)-1) {
				failed++
			}
		}
	}
	return active, failed
}

// FailedSince lists the snapshots and requests that failed at or after a time.
func (s *Jobs) FailedSince(since time.Time) []*ledger.Job {
	var failed []*ledger.Job
	for _, jobs := range s.tables {
		for _, j := range jobs {
			if j.State == ledger.Failed && !j.EndedAt.Before(since) {
				failed = append(failed, j.Job)
			}
		}
	}
	return failed
}
