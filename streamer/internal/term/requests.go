package term

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

const requestInterval = 500 * time.Millisecond

func (t *term) watchRequests() {
	for backoff.Sleep(t.ctx, min(requestInterval, t.Pipeline.CheckpointInterval)) == nil {
		requests, err := t.lease.Requests(t.ctx)
		if err != nil {
			t.fail(err)
		} else if len(requests) > 0 {
			t.post(func() error {
				t.takeRequests(requests)
				return nil
			})
		}
	}
}

// takeRequests turns requests into jobs. Both are stored in one write, so none is lost or taken twice.
func (t *term) takeRequests(requests []state.Request) {
	now, handled := time.Now(), map[string]bool{}
	for _, request := range requests {
		if handled[request.ID] = true; t.handled[request.ID] {
			continue
		}
		t.saver.handle(request.ID)
		if err := t.takeRequest(now, request); err != nil {
			t.Log.Error("a snapshot request was refused", "error", err)
			t.machine.Add(now, &ledger.Job{Requests: []string{request.ID}, State: ledger.Failed, Error: err.Error(), EndedAt: now})
		}
	}
	t.handled = handled
}

func (t *term) takeRequest(now time.Time, stored state.Request) error {
	var request ledger.Request
	if err := json.Unmarshal(stored.Body, &request); err != nil {
		return fmt.Errorf("the request cannot be read: %w", err)
	}
	patterns, err := request.Patterns()
	if err != nil {
		return err
	}
	if request.Cancel {
		t.machine.Cancel(now, request.Sink, func(job *ledger.Job) bool { return patterns.Match(job.Table) })
		return nil
	}

	var jobs []*ledger.Job
	byName := func(a, b gateway.TableName) int { return strings.Compare(a.String(), b.String()) }
	for _, name := range slices.SortedFunc(maps.Keys(t.tables), byName) {
		tb := t.tables[name]
		sinks := slices.DeleteFunc(tb.snapshotSinks(), func(sink string) bool { return request.Sink != "" && sink != request.Sink })
		if !patterns.Match(name) || tb.record.Gone || len(sinks) == 0 {
			continue
		}
		job := &ledger.Job{Table: name, Sinks: sinks, Where: request.Where, Requests: []string{stored.ID}}
		if request.Where == "" {
			job.EstimatedRows = tb.estimate
		}
		jobs = append(jobs, job)
	}
	for _, pattern := range patterns {
		if !slices.ContainsFunc(jobs, func(job *ledger.Job) bool { return pattern.Match(job.Table) }) {
			return fmt.Errorf("%s matches no captured table whose rows the sinks take; check its spelling, and the sinks' tables and ops", pattern)
		}
	}
	for _, job := range jobs {
		t.machine.Add(now, job)
	}
	return nil
}
