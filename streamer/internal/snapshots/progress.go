package snapshots

import (
	"fmt"
	"log/slog"

	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// Progress shows the snapshots' states in the log and the gauges. It belongs to the loop.
type Progress struct {
	Jobs    *machine.Jobs
	Log     *slog.Logger
	Monitor *monitor.Monitor

	// logged has the last logged state of each job that is under way. It is nil until the first Report.
	logged map[*ledger.Job]ledger.JobState
}

// Report shows what is new in the changes.
func (p *Progress) Report(changes machine.Changes) {
	recount := p.logged == nil || len(changes.Removed) > 0
	if p.logged == nil {
		p.logged = map[*ledger.Job]ledger.JobState{}
	}
	for _, restart := range changes.Restarts {
		const message = "a snapshot starts over, because %s; its rows may arrive more than once, and no change is left out"
		p.Log.Warn(fmt.Sprintf(message, restart.Reason), "table", restart.Table.String())
	}
	for _, job := range changes.Jobs {
		if p.logged[job] == job.State {
			continue
		}
		recount = true
		p.log(job)
		p.logged[job] = job.State
		if !job.Owed() {
			delete(p.logged, job)
		}
	}
	if recount {
		active, failed := p.Jobs.Tally()
		p.Monitor.Update(func(g *monitor.Gauges) { g.ActiveSnapshots, g.FailedSnapshots = active, failed })
	}
}

func (p *Progress) log(job *ledger.Job) {
	table := job.Table.String()
	switch job.State {
	case ledger.Running:
		p.Log.Info("snapshot running", "table", table, "sinks", job.Sinks)
	case ledger.Done:
		p.Log.Info("snapshot done", "table", table, "rows", job.Rows, "splits", job.Splits)
	case ledger.Cancelled:
		p.Log.Warn("snapshot cancelled", "table", table, "reason", job.Error)
	case ledger.Failed:
		p.Log.Error("snapshot failed; the live stream goes on", "table", table, "error", job.Error,
			"changes_withheld", len(job.Withhold) > 0)
	case ledger.Waiting:
	}
}
