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
	// Dismiss ends the staleness of the tables that the patterns match, for one sink or for all.
	Dismiss func(patterns gateway.Patterns, sink string) error
	// Look asks for a look at the catalog. A request waits for it, so that it comes after the migrations before it.
	Look func() (done func() bool)
	// Reset is told of a request to reset a sink, which stays in the state for a leader's start to carry out.
	Reset func(ledger.Request)
	// Handled removes a request in the write that stores its jobs, so that none is lost or taken twice.
	Handled func(id string)
	Log     *slog.Logger

	// noted holds the requests that wait or were taken up, which the state may list a little longer.
	noted   map[string]bool
	waiting []waiting
}

type waiting struct {
	id      string
	request ledger.Request
	err     error
	due     func() bool
}

// Note takes those of the listed requests that are new. One that cancels, pauses or resumes waits for nothing.
func (r *Requests) Note(now time.Time, listed []state.Request) {
	noted := map[string]bool{}
	for _, stored := range listed {
		noted[stored.ID] = true
		if r.noted[stored.ID] {
			continue
		}
		next := waiting{id: stored.ID}
		if err := json.Unmarshal(stored.Body, &next.request); err != nil {
			next.err = fmt.Errorf("the request cannot be read: %w", err)
		}
		if next.err == nil && next.request.Reset != "" {
			r.Reset(next.request)
			continue
		}
		if next.err == nil && !next.request.Cancel && !next.request.Pause && !next.request.Resume {
			next.due = r.Look()
		}
		if r.waiting = append(r.waiting, next); next.due == nil {
			r.takeUp(now, len(r.waiting))
		}
	}
	r.noted = noted
}

// TakeDue takes up the requests whose look has taken effect.
func (r *Requests) TakeDue(now time.Time) {
	for len(r.waiting) > 0 && r.waiting[0].due() {
		r.takeUp(now, 1)
	}
}

// Waiting reports whether a request has yet to be taken up.
func (r *Requests) Waiting() bool { return len(r.waiting) > 0 }

func (r *Requests) takeUp(now time.Time, count int) {
	for _, next := range r.waiting[:count] {
		r.Handled(next.id)
		err := next.err
		if err == nil {
			err = r.take(now, next.id, next.request)
		}
		if err != nil {
			r.Log.Error("a snapshot request was refused", "error", err)
			r.Machine.Add(now, &ledger.Job{Requests: []string{next.id}, State: ledger.Failed, Error: err.Error(), EndedAt: now})
		}
	}
	r.waiting = r.waiting[count:]
}

func (r *Requests) take(now time.Time, id string, request ledger.Request) error {
	patterns, err := request.Patterns()
	if err != nil {
		return err
	}
	if request.Dismiss {
		return r.Dismiss(patterns, request.Sink)
	}
	if request.Cancel {
		r.Machine.Cancel(now, request.Sink, func(job *ledger.Job) bool { return patterns.Match(job.Table) })
		return nil
	}
	if request.Pause || request.Resume {
		r.Machine.Hold(request.Pause, func(job *ledger.Job) bool {
			return patterns.Match(job.Table) && (request.Sink == "" || slices.Contains(job.Sinks, request.Sink))
		})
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
		job.Where, job.Requests = request.Where, []string{id}
		if request.Sink != "" {
			job.Sinks = []string{request.Sink}
		}
		if request.Where != "" {
			job.EstimatedRows = 0
		}
		if len(request.Keys) > 0 {
			job.Repair, job.Keys, job.EstimatedRows = true, request.Keys, 0
		}
		r.Machine.Add(now, job)
	}
	return nil
}
