package machine

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

// keepEnded is how long a job stays after a later one of its table was added, so that whoever waits for it sees its end.
const keepEnded = 10 * time.Minute

// job is a stored job and what only this leader knows of it.
type job struct {
	*ledger.Job
	// epoch rises when the pieces are thrown away, which makes late answers void.
	epoch  int
	pieces map[*ledger.Piece]*work
	// asking is set while a Plan or TakeWatermark is unanswered, and tries counts their failures.
	asking bool
	tries  tries
	// hopeless says that time alone will not mend its failure.
	hopeless bool
	// splitRows, if not 0, is a smaller size that the table has proved to need.
	splitRows int
	// watermark is where the TRUNCATE belongs, and clearMark the first mark after it.
	watermark []byte
	clearMark int
	coverage  *Coverage
	// described is the shape under which KeyOrder was last checked.
	described *gateway.Table
}

// work is what only this leader knows of a piece.
type work struct {
	tries tries
	// taken is set while an attempt or a Plan has the piece.
	taken bool
	// oversize is set until the piece is cut to the job's split size. If that
	// proves impossible, failure is why an attempt at it failed.
	oversize bool
	failure  string
	// fresh says that this leader made the cut, so nobody else has sent its rows.
	fresh    bool
	sentMark int
	sentRows int64
}

func (j *job) work(piece *ledger.Piece) *work {
	if j.pieces[piece] == nil {
		j.pieces[piece] = &work{}
	}
	return j.pieces[piece]
}

func (j *job) withholds() bool { return j.Owed() && len(j.Withhold) > 0 }

func (j *job) hasCut() bool {
	return slices.ContainsFunc(j.Pieces, func(p *ledger.Piece) bool { return p.Cut != nil })
}

func (m *Machine) track(stored *ledger.Job) *job {
	j := &job{Job: stored, pieces: map[*ledger.Piece]*work{}}
	m.tables[j.Table] = append(m.tables[j.Table], j)
	if j.Owed() || j.hasCut() {
		m.live = append(m.live, j)
	}
	return j
}

// Add schedules a snapshot. A request joins a snapshot that will read the same
// rows for the same sinks, and revives one that failed and is still owed. A job
// that clears the table replaces all others.
func (m *Machine) Add(now time.Time, added *ledger.Job) {
	for _, j := range m.tables[added.Table] {
		if !j.Owed() {
			continue
		}
		if added.Clear {
			m.end(now, j, ledger.Cancelled, "the table was replaced")
			continue
		}
		revived := j.State == ledger.Failed
		if revived {
			m.revive(j)
		}
		covers := !slices.ContainsFunc(added.Sinks, func(sink string) bool { return !slices.Contains(j.Sinks, sink) })
		if !added.Needed && covers && j.Where == added.Where && (revived || j.StartedAt.IsZero()) {
			j.Requests = append(j.Requests, added.Requests...)
			m.touch(j)
			return
		}
	}
	added.ID = m.config.NewID()
	if added.State == "" {
		added.State = ledger.Waiting
	}
	m.touch(m.track(added))
}

// Revive tries the failed snapshots that are still owed again.
func (m *Machine) Revive() {
	for _, j := range m.live {
		if j.State == ledger.Failed && j.Needed {
			m.revive(j)
		}
	}
}

func (m *Machine) revive(j *job) {
	j.State, j.EndedAt, j.tries, j.hopeless = ledger.Waiting, time.Time{}, tries{}, false
	for _, work := range j.pieces {
		work.tries = tries{}
	}
	m.touch(j)
}

// Cancel ends the selected snapshots that are unfinished or failed, for one sink
// or, if that is "", for all. One that withholds changes, or has yet to clear its table, goes on.
func (m *Machine) Cancel(now time.Time, sink string, selected func(*ledger.Job) bool) {
	for _, jobs := range m.tables {
		for _, j := range jobs {
			if !j.Active() && j.State != ledger.Failed || j.withholds() || j.Clear || !selected(j.Job) {
				continue
			}
			if rest := slices.DeleteFunc(slices.Clone(j.Sinks), func(s string) bool { return sink == "" || s == sink }); len(rest) == 0 {
				m.end(now, j, ledger.Cancelled, "on request")
			} else if len(rest) < len(j.Sinks) {
				j.Sinks = rest
				m.touch(j)
			}
		}
	}
}

// Drop ends a table's snapshots, whatever they owe.
func (m *Machine) Drop(now time.Time, table gateway.TableName, reason string) {
	for _, j := range m.tables[table] {
		if j.Owed() || j.State == ledger.Failed {
			m.end(now, j, ledger.Cancelled, reason)
		}
	}
}

// KeepSinks takes the sinks that fail keep out of every unfinished job.
func (m *Machine) KeepSinks(now time.Time, keep func(table gateway.TableName, sink string) bool) {
	for _, j := range slices.Clone(m.live) {
		removed := func(sink string) bool { return !keep(j.Table, sink) }
		if !slices.ContainsFunc(j.Sinks, removed) {
			continue
		}
		j.Sinks = slices.DeleteFunc(slices.Clone(j.Sinks), removed)
		j.Withhold = slices.DeleteFunc(slices.Clone(j.Withhold), removed)
		m.touch(j)
		if len(j.Sinks) == 0 && !j.Clear {
			m.end(now, j, ledger.Cancelled, "its sinks left the pipeline file")
		}
	}
}

// Restart makes the selected unfinished snapshots read their tables from the
// start, and returns them. They withhold nothing from then on: some rows may
// have been sent, and a delete of one of those must not be left out.
func (m *Machine) Restart(selected func(*ledger.Job) bool) []*ledger.Job {
	var restarted []*ledger.Job
	for _, j := range slices.Clone(m.live) {
		if selected(j.Job) {
			m.restart(j)
			restarted = append(restarted, j.Job)
		}
	}
	return restarted
}

func (m *Machine) restart(j *job) {
	m.dropPieces(j)
	j.Withhold, j.KeyOrder, j.Planned, j.PlannedAll = nil, "", nil, false
	j.NextIndex, j.Rows, j.Splits, j.described = 0, 0, 0, nil
	m.retire(j)
}

func (m *Machine) dropPieces(j *job) {
	j.epoch++
	m.abort(func(a *Attempt) bool { return a.job == j })
	for _, piece := range j.Pieces {
		if piece.Cut != nil {
			m.changes.Blobs = append(m.changes.Blobs, piece.Cut.Blob)
		}
	}
	ofJob := func(s Send) bool { return s.job == j }
	m.unsent, m.sent = slices.DeleteFunc(m.unsent, ofJob), slices.DeleteFunc(m.sent, ofJob)
	j.Pieces = nil
	clear(j.pieces)
	m.touch(j)
}

// deliver notes that a piece's rows will never have to be sent again.
func (m *Machine) deliver(now time.Time, j *job, piece *ledger.Piece, rows int64) {
	if piece.Cut != nil {
		m.changes.Blobs = append(m.changes.Blobs, piece.Cut.Blob)
		m.sent = slices.DeleteFunc(m.sent, func(s Send) bool { return s.piece == piece })
	}
	j.Pieces = slices.DeleteFunc(j.Pieces, func(other *ledger.Piece) bool { return other == piece })
	delete(j.pieces, piece)
	j.Rows += rows
	j.Splits++
	m.touch(j)
	m.finishIfDone(now, j)
	m.retire(j)
}

func (m *Machine) finishIfDone(now time.Time, j *job) {
	if j.Active() && !j.Clear && len(j.Pieces) == 0 && (j.PlannedAll || len(j.Sinks) == 0) {
		m.end(now, j, ledger.Done, "")
	}
}

func (m *Machine) end(now time.Time, j *job, state ledger.JobState, reason string) {
	j.State, j.Error, j.EndedAt = state, reason, now
	if j.Owed() {
		// Its pieces stay, so that it can go on where it stopped.
		m.abort(func(a *Attempt) bool { return a.job == j })
		m.touch(j)
	} else {
		m.dropPieces(j)
		j.Withhold, j.Clear, j.Planned = nil, false, nil
	}
	m.retire(j)
	if j.withholds() {
		// Rows sent now would miss the changes that j withholds.
		for _, behind := range m.tables[j.Table] {
			if behind.Active() && !behind.Needed {
				m.end(now, behind, ledger.Failed, fmt.Sprintf("the table's first snapshot must finish first, and it failed: %s", reason))
			}
		}
	}
}

func (m *Machine) retire(j *job) {
	if !j.Owed() && !j.hasCut() {
		m.live = slices.DeleteFunc(m.live, func(other *job) bool { return other == j })
	}
}

// Prune removes the jobs that ended a while ago, except the latest of each table that keep accepts.
func (m *Machine) Prune(now time.Time, keep func(gateway.TableName) bool) {
	for table, jobs := range m.tables {
		latest := jobs[len(jobs)-1]
		m.tables[table] = slices.DeleteFunc(jobs, func(j *job) bool {
			if j.Owed() || j.hasCut() || m.changed[j] || now.Sub(j.EndedAt) < keepEnded || j == latest && keep(table) {
				return false
			}
			m.changes.Removed = append(m.changes.Removed, j.ID)
			return true
		})
		if len(m.tables[table]) == 0 {
			delete(m.tables, table)
		}
	}
}

// Tally counts the unfinished snapshots, and the failed ones that no later snapshot has made up for.
func (m *Machine) Tally() (active, failed int) {
	for table, jobs := range m.tables {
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
func (m *Machine) FailedSince(since time.Time) []*ledger.Job {
	var failed []*ledger.Job
	for _, jobs := range m.tables {
		for _, j := range jobs {
			if j.State == ledger.Failed && !j.EndedAt.Before(since) {
				failed = append(failed, j.Job)
			}
		}
	}
	return failed
}
