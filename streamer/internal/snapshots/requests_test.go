package snapshots

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

func TestRequestsBecomeJobsOnce(t *testing.T) {
	m := parttest.Machine(&ledger.Head{}, true, nil)
	log, logged := parttest.Log()
	progress := &Progress{Jobs: &m.Jobs, Log: log, Monitor: &monitor.Monitor{}}
	var handled []string
	looked := true
	requests := &Requests{
		Machine: m, Log: log, Handled: func(id string) { handled = append(handled, id) },
		Look: func() func() bool { return func() bool { return looked } },
		Jobs: func(patterns gateway.Patterns) []*ledger.Job {
			if !patterns.Match(items.TableName) {
				return nil
			}
			return []*ledger.Job{{Table: items.TableName, Sinks: []string{"a", "b"}, EstimatedRows: 9}}
		},
	}
	take := func(id, body string) []*ledger.Job {
		requests.Note(time.Now(), []state.Request{{ID: id, Body: []byte(body)}})
		requests.TakeDue(time.Now())
		changes := m.Jobs.TakeChanges()
		progress.Report(changes)
		return changes.Jobs
	}

	const some = `{"sink": "b", "where": "id < 5"}`
	parttest.Equal(t, "the jobs", take("r1", some), []*ledger.Job{{
		ID: "1", Table: items.TableName, Sinks: []string{"b"}, Where: "id < 5", Requests: []string{"r1"}, State: ledger.Waiting,
	}})
	parttest.Equal(t, "jobs of a request that is still listed", take("r1", some), nil)
	parttest.Equal(t, "handled", handled, []string{"r1"})
	parttest.Equal(t, "active snapshots", progress.Monitor.Gauges().ActiveSnapshots, 1)

	for body, cause := range map[string]string{
		`{"tables": ["s.items", "s.misspelt"]}`: "s.misspelt matches no captured table",
		`{"sink": "c"}`:                         "*.* matches no captured table",
		`{"tables": ["items"]}`:                 "needs two parts",
		`{`:                                     "cannot be read",
	} {
		if jobs := take(body, body); len(jobs) != 1 || jobs[0].State != ledger.Failed || !strings.Contains(jobs[0].Error, cause) {
			t.Errorf("%s gave %+v", body, jobs)
		}
	}

	parttest.Equal(t, "after a cancellation", take("r2", `{"cancel": true, "tables": ["s.items"]}`)[0].State, ledger.Cancelled)
	parttest.Equal(t, "active snapshots", progress.Monitor.Gauges().ActiveSnapshots, 0)
	parttest.Equal(t, "times logged", strings.Count(logged.String(), "snapshot cancelled"), 1)

	looked = false
	parttest.Equal(t, "jobs before the look", take("r3", `{}`), nil)
	parttest.Equal(t, "after a cancellation, which waits for none", take("r4", `{"cancel": true}`)[0].State, ledger.Cancelled)
}
