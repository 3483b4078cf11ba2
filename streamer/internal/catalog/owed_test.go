package catalog

import (
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

func TestOwed(t *testing.T) {
	all, listener, omits := []string{"a", "txn"}, []string{"live"}, map[string]string{"live": "ut"}
	known := ledger.Table{Sinks: all, Listeners: listener, Omits: omits}
	for name, c := range map[string]struct {
		stored            ledger.Table
		occasion          Occasion
		exactlyOnce, skip bool

		jobs          []*ledger.Job
		stale, former []string
	}{
		"known":                  {stored: known},
		"new":                    {jobs: []*ledger.Job{{Sinks: all}}},
		"new, exactly once":      {exactlyOnce: true, jobs: []*ledger.Job{{Sinks: all, Withhold: []string{"a"}}}},
		"new, without a key":     {exactlyOnce: true, occasion: Occasion{Keyless: true}, jobs: []*ledger.Job{{Sinks: all}}},
		"new, initial is false":  {skip: true},
		"late, initial is false": {skip: true, occasion: Occasion{Late: true}, jobs: []*ledger.Job{{Sinks: all}}},
		"after a reset":          {exactlyOnce: true, skip: true, occasion: Occasion{Reset: true}, jobs: []*ledger.Job{{Sinks: all}}},
		"after a gap": {
			stored: known, occasion: Occasion{Gap: "why"}, exactlyOnce: true, skip: true,
			jobs: []*ledger.Job{{Sinks: all, Clear: true}}, stale: listener,
		},
		"a sink was added": {
			stored: ledger.Table{Sinks: []string{"txn"}, Listeners: listener}, exactlyOnce: true,
			jobs: []*ledger.Job{{Sinks: []string{"a"}, Withhold: []string{"a"}}},
		},
		"a sink that had changes now takes rows": {
			stored: ledger.Table{Sinks: []string{"txn"}, Listeners: []string{"a", "live"}}, exactlyOnce: true,
			jobs: []*ledger.Job{{Sinks: []string{"a"}}},
		},
		"a sink no longer takes it": {stored: ledger.Table{Sinks: []string{"a", "other", "txn"}, Listeners: listener}, former: []string{"other"}},
		"sinks take it again": {
			stored: ledger.Table{Sinks: []string{"txn"}, Former: []string{"a", "live"}}, skip: true,
			jobs: []*ledger.Job{{Sinks: []string{"a"}, Clear: true}}, stale: listener,
		},
		"a sink takes more operations": {
			stored: ledger.Table{Sinks: all, Listeners: listener, Omits: map[string]string{"live": "udt"}}, stale: listener,
		},
		"a sink was added before a TRUNCATE": {
			stored: ledger.Table{Sinks: []string{"txn"}, Listeners: listener}, occasion: Occasion{Clearing: true},
			jobs: []*ledger.Job{{Sinks: []string{"a"}, Clear: true}},
		},
		"a sink takes fewer": {stored: ledger.Table{Sinks: all, Listeners: listener}},
	} {
		t.Run(name, func(t *testing.T) {
			pipeline := &gateway.Pipeline{Snapshot: gateway.Snapshot{SkipInitial: c.skip}, Sinks: []gateway.Sink{
				{Name: "a"},
				{Name: "txn", Mode: gateway.TxnConsistent},
				{Name: "live", Ops: []gateway.Op{gateway.OpCreate, gateway.OpDelete}},
				{Name: "other", Tables: parttest.Patterns(t, "s.other")},
			}}
			if c.exactlyOnce {
				pipeline.Semantics = gateway.ExactlyOnce
			}
			c.stored.Name = items.TableName
			debt := Owed(pipeline, c.stored, c.occasion)

			for _, job := range c.jobs {
				job.Table, job.Needed = items.TableName, true
			}
			var stale []string
			for _, s := range debt.Stale {
				stale = append(stale, s.Sinks...)
			}
			record := ledger.Table{Name: items.TableName, Sinks: all, Listeners: listener, Omits: omits, Former: c.former}
			parttest.Equal(t, "the record", debt.Record, record)
			parttest.Equal(t, "the jobs", debt.Jobs, c.jobs)
			parttest.Equal(t, "the stale sinks", stale, c.stale)
		})
	}
}

func TestNothingIsWithheldFromAnOutbox(t *testing.T) {
	inserts := []gateway.Op{gateway.OpRead, gateway.OpCreate}
	pipeline := &gateway.Pipeline{Semantics: gateway.ExactlyOnce, Sinks: []gateway.Sink{
		{Name: "outbox", Format: gateway.Custom, Ops: inserts}, {Name: "custom", Format: gateway.Custom}, {Name: "json", Ops: inserts},
	}}
	debt := Owed(pipeline, ledger.Table{Name: items.TableName}, Occasion{})
	parttest.Equal(t, "the sinks that changes are withheld from", debt.Jobs[0].Withhold, []string{"custom", "json"})
}
