package catalog

import (
	"bytes"
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/loop/looptest"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

var orders, items = parttest.Table("orders", "id", "ssn"), parttest.Table("items", "id")

type rig struct {
	*Catalog
	t       *testing.T
	loop    *looptest.Loop
	records *parttest.Records
	log     *bytes.Buffer
	// found is what a look finds.
	found source.Catalog
}

func newRig(t *testing.T, stored []*ledger.Job, tables ...*gateway.Table) *rig {
	r := &rig{t: t, loop: parttest.Loop(t), records: parttest.NewRecords()}
	r.list(tables...)
	config := Config{
		Pipeline: &gateway.Pipeline{
			CatalogInterval: 10 * time.Second, Sinks: []gateway.Sink{{Name: "out"}},
			Source: gateway.Source{Tables: parttest.Patterns(t, "s.*"), ExcludeTables: parttest.Patterns(t, "s.excluded")},
			Tables: []gateway.TableRule{{Table: parttest.Patterns(t, "s.orders")[0], ExcludeColumns: []string{"ssn"}}},
		},
		Capture: func(context.Context) (source.Catalog, error) { return r.found, nil },
		Machine: parttest.Machine(&ledger.Head{}, true, nil, stored...),
		Records: r.records, Loop: r.loop, Await: r.loop.Await, Monitor: &monitor.Monitor{},
	}
	config.Log, r.log = parttest.Log()
	r.Catalog = New(config)
	return r
}

func (r *rig) list(tables ...*gateway.Table) {
	r.found.Tables = nil
	for _, table := range tables {
		r.found.Tables = append(r.found.Tables, source.Captured{Table: table, Identity: "1"})
	}
}

func (r *rig) book() *ledger.Book {
	book, err := ledger.Decode(r.records.Now)
	parttest.Must(r.t, err)
	return book
}

func (r *rig) open() *rig {
	parttest.Must(r.t, r.Open(r.loop.Context, r.book()))
	r.Watch(r.loop.Context)
	return r
}

// look returns how long the next look was in coming.
func (r *rig) look() time.Duration {
	began, last := r.loop.Now(), r.lastLook
	parttest.Must(r.t, r.loop.Await(func() bool { return r.lastLook > last }))
	return r.loop.Now().Sub(began)
}

func (r *rig) wantJobs(want ...string) {
	r.t.Helper()
	var got []string
	for _, job := range r.config.Machine.Jobs.TakeChanges().Jobs {
		got = append(got, strings.TrimSpace(job.Table.Name+" "+string(job.State)+" "+job.Error))
	}
	parttest.Equal(r.t, "the jobs that changed", got, want)
}

func TestATableIsOwedItsSnapshotOnce(t *testing.T) {
	r := newRig(t, nil, orders).open()
	r.wantJobs("orders waiting")
	r.look()
	r.wantJobs()

	restarted := newRig(t, nil, orders)
	restarted.records.Now = r.records.Now
	restarted.open().wantJobs()
}

func TestATableThatGoesLosesItsSnapshotAndReturnsWithANewOne(t *testing.T) {
	r := newRig(t, nil, orders).open()
	r.list()
	r.look()
	r.wantJobs("orders cancelled the table is gone")
	parttest.Equal(t, "gone", r.book().Tables[orders.TableName].Gone, true)
	parttest.Equal(t, "its description", r.Describe(orders.TableName), nil)
	parttest.Equal(t, "snapshots on request", r.Jobs(parttest.Patterns(t, "*.*")), nil)

	r.list(orders)
	r.look()
	parttest.Equal(t, "it is cleared first", r.config.Machine.Jobs.TakeChanges().Jobs[0].Clear, true)
}

func TestATableThatLeftTheFileIsForgotten(t *testing.T) {
	name := parttest.Table("excluded").TableName
	r := newRig(t, []*ledger.Job{{Table: name, Sinks: []string{"out"}, State: ledger.Running}})
	r.records.Put(ledger.TableRecord(name), ledger.Encode(&ledger.Table{Name: name}))
	r.open().wantJobs("excluded cancelled the table left the pipeline file")
	parttest.Equal(t, "the records", r.records.Now, nil)
}

func TestFindWaitsForALookAtANewTable(t *testing.T) {
	r := newRig(t, nil).open()
	r.list(items)
	table, err := r.Find(items.TableName)
	parttest.Must(t, err)
	parttest.Equal(t, "its shape", table.Shape().Table, items)
	r.wantJobs("items waiting")

	_, err = r.Find(orders.TableName)
	parttest.Must(t, err)
	parttest.Equal(t, "one that the look lacks is gone", r.book().Tables[orders.TableName].Gone, true)

	looks := r.lastLook
	if table, err := r.Find(parttest.Table("excluded").TableName); table != nil || err != nil || r.lastLook != looks {
		t.Errorf("an excluded table gave %v and %v, after %d looks", table, err, r.lastLook-looks)
	}
}

func TestNewColumnsKeepAttemptsOffUntilTheNextLook(t *testing.T) {
	r := newRig(t, nil, items).open()
	wider := parttest.Table("items", "id", "price")
	parttest.Must(t, r.Reshape(r.tables[items.TableName], ledger.Shape{Table: wider}))
	parttest.Equal(t, "its description", r.Describe(items.TableName), nil)
	parttest.Equal(t, "the shape at the checkpoint", r.book().Shapes[items.TableName].Table, items)
	parttest.Equal(t, "shapes that wait for it", len(r.records.WhenPassed), 1)

	r.list(wider)
	parttest.Equal(t, "the look came at once", r.look() < time.Second, true)
	parttest.Equal(t, "its description", r.Describe(items.TableName), wider)
}

func TestARenamedHiddenColumnIsAProblemWhoeverSeesItFirst(t *testing.T) {
	renamed := parttest.Table("orders", "id", "tax_id")
	r := newRig(t, nil, orders).open()
	if err := r.Reshape(r.tables[orders.TableName], ledger.Shape{Table: renamed}); !backoff.IsProblem(err) {
		t.Errorf("in the log: %v", err)
	}
	r = newRig(t, nil, orders).open()
	r.list(renamed)
	if err := r.loop.Await(func() bool { return r.lastLook > 1 }); !backoff.IsProblem(err) {
		t.Errorf("in the catalog: %v", err)
	}
}

func TestAPendingTableIsLookedAtSoonAndNotRead(t *testing.T) {
	r := newRig(t, nil, items)
	r.found.Tables[0].Pending = true
	parttest.Equal(t, "its description", r.open().Describe(items.TableName), nil)
	r.list(items)
	parttest.Equal(t, "the look came soon", r.look() < 2*pendingInterval, true)
	parttest.Equal(t, "the next came at the usual time", r.look() >= 10*time.Second, true)
}

func TestAFailureRefusesAStartButIsOnlyReportedLater(t *testing.T) {
	failure := []gateway.Finding{{Level: gateway.Failure, Message: "no identity", Fix: "add a key"}}
	r := newRig(t, nil)
	r.found.Findings = failure
	if err := r.Open(r.loop.Context, r.book()); !backoff.IsProblem(err) {
		t.Errorf("the start gave %v", err)
	}

	r = newRig(t, nil).open()
	r.found.Findings = failure
	r.look()
	r.look()
	parttest.Equal(t, "times logged", strings.Count(r.log.String(), "no identity"), 1)
	parttest.Equal(t, "the gauge", r.config.Monitor.Gauges().TableTrouble, "no identity; fix: add a key")
}
