package catalog

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

func TestOwed(t *testing.T) {
	all, listener := []string{"a", "txn"}, []string{"live"}
	known := ledger.Table{Identity: "1", Sinks: all, Listeners: listener}
	for name, c := range map[string]struct {
		stored                            ledger.Table
		identity                          string
		exactlyOnce, skip, reset, keyless bool

		unchanged bool
		job       *ledger.Job
		warning   string
	}{
		"known":                 {stored: known, identity: "1", unchanged: true},
		"new":                   {job: &ledger.Job{Sinks: all}},
		"new, exactly once":     {exactlyOnce: true, job: &ledger.Job{Sinks: all, Withhold: []string{"a"}}},
		"new, without a key":    {exactlyOnce: true, keyless: true, job: &ledger.Job{Sinks: all}, warning: "has no key"},
		"new, initial is false": {skip: true},
		"after a reset":         {exactlyOnce: true, skip: true, reset: true, job: &ledger.Job{Sinks: all}},
		"published at last":     {stored: ledger.Table{Sinks: all, Listeners: listener}, identity: "1"},
		"replaced": {
			stored: known, identity: "2", exactlyOnce: true, skip: true,
			job: &ledger.Job{Sinks: all, Clear: true}, warning: "was replaced",
		},
		"gone and back": {
			stored: ledger.Table{Identity: "1", Sinks: all, Gone: true}, identity: "1",
			job: &ledger.Job{Sinks: all, Clear: true}, warning: "out of the log",
		},
		"its changes came before the catalog listed it": {
			stored: ledger.Table{Gone: true}, identity: "1", exactlyOnce: true, job: &ledger.Job{Sinks: all},
		},
		"a sink was added": {
			stored: ledger.Table{Sinks: []string{"txn"}, Listeners: listener}, exactlyOnce: true,
			job: &ledger.Job{Sinks: []string{"a"}, Withhold: []string{"a"}},
		},
		"a sink that had changes now takes rows": {
			stored: ledger.Table{Sinks: []string{"txn"}, Listeners: []string{"a", "live"}}, exactlyOnce: true,
			job: &ledger.Job{Sinks: []string{"a"}},
		},
		"a sink was removed": {stored: ledger.Table{Sinks: []string{"a", "old", "txn"}, Listeners: listener}},
	} {
		t.Run(name, func(t *testing.T) {
			pipeline := &gateway.Pipeline{Snapshot: gateway.Snapshot{SkipInitial: c.skip}, Sinks: []gateway.Sink{
				{Name: "a"},
				{Name: "txn", Mode: gateway.TxnConsistent},
				{Name: "live", Ops: []gateway.Op{gateway.OpCreate}},
				{Name: "other", Tables: parttest.Patterns(t, "s.other")},
			}}
			if c.exactlyOnce {
				pipeline.Semantics = gateway.ExactlyOnce
			}
			table := parttest.Table("t", "id")
			if c.keyless {
				table.Key = nil
			}
			debt := Owed(pipeline, c.reset, c.stored, source.Captured{Table: table, Identity: c.identity, EstimatedRows: 7})

			record := &ledger.Table{Name: table.TableName, Identity: c.identity, Sinks: all, Listeners: listener}
			if c.unchanged {
				record = nil
			}
			if c.job != nil {
				c.job.Table, c.job.Needed, c.job.EstimatedRows = table.TableName, true, 7
			}
			parttest.Equal(t, "the record", debt.Record, record)
			parttest.Equal(t, "the job", debt.Job, c.job)
			if !strings.Contains(debt.Warning, c.warning) || c.warning == "" && debt.Warning != "" {
				t.Errorf("the warning is %q, want %q", debt.Warning, c.warning)
			}
		})
	}
}
