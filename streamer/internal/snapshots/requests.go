package snapshots

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// Requests turns the requests in the state into jobs. It belongs to the loop.
type Requests struct {
	Machine *machine.Machine
	// Jobs returns a whole snapshot of each table that the patterns match.
	Jobs func(gateway.Patterns) []*ledger.Job
	// Handled removes a request in the write that stores its jobs, so that none is lost or taken twice.
	Handled func(id string)
	Log     *slog.Logger

	// taken holds the requests that were taken up, which the state may list a little longer.
	taken map[string]bool
}

// Take takes up those of the listed requests that are new.
func (r *Requests) Take(now time.Time, listed []state.Request) {
	taken := map[string]bool{}
	for _, request := range listed {
		taken[request.ID] = true
		if r.taken[request.ID] {
			continue
		}
		r.Handled(request.ID)
		if err := r.take(now, request); err != nil {
			r.Log.Error("a snapshot request was refused", "error", err)
			r.Machine.Add(now, &ledger.Job{Requests: []string{request.ID}, State: ledger.Failed, Error: err.Error(), EndedAt: now})
		}
	}
	r.taken = taken
}

func (r *Requests) take(now time.Time, stored state.Request) error {
	var request ledger.Request
	if err := json.Unmarshal(stored.Body, &request); err != nil {
		return fmt.Errorf("the request cannot be read: %w", err)
	}
	patterns, err := request.Patterns()
	if err != nil {
		return err
	}
	if request.Cancel {
		r.Machine.Cancel(now, request.Sink, func(job *ledger.Job) bool { return patterns.Match(job.Table) })
		return nil
	}

	jobs := r.Jobs(patterns)
	if request.Sink != "" {
		jobs = slices.DeleteFunc(jobs, func(job *ledger.Job) bool { return !slices.Contains(job.Sinks, request.Sink) })
	}
	for _, pattern := range patterns {
		if !slices.ContainsFunc(jobs, func(job *ledger.Job) bool { return pattern.Match(job.Table) }) {
			return fmt.Errorf("%s matches no captured table whose rows the sinks take; check its spelling, and the sinks' tables and ops", pattern)
		}
	}
	for _, job := range jobs {
		job.Where, job.Requests = request.Where, []string{stored.ID}
		if request.Sink != "" {
			job.Sinks = []string{request.Sink}
		}
		if request.Where != "" {
			job.EstimatedRows = 0
		}
		r.Machine.Add(now, job)
	}
	return nil
}
