package catalog

import (
	"bytes"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/loop/looptest"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

var orders, items = parttest.Table("orders", "id", "ssn"), parttest.Table("items", "id", "price")

// rig has the sinks out, and live, which takes no snapshot rows. The ssn of orders is hidden.
type rig struct {
	*Catalog
	t        *testing.T
	loop     *looptest.Loop
	pipeline *gateway.Pipeline
	db       *parttest.Database
	records  *parttest.Records
	log      *bytes.Buffer
	// place is where the stream stands, and checkpoint where a restart finds it. While behind, it reaches no look.
	place, checkpoint uint64
	behind            bool
	selection         *ledger.Selection
}

func newRig(t *testing.T, tables ...*gateway.Table) *rig {
	return &rig{t: t, db: parttest.Listing(tables...), records: parttest.NewRecords(), pipeline: &gateway.Pipeline{
		CatalogInterval: 10 * time.Second,
		Sinks:           []gateway.Sink{{Name: "out"}, {Name: "live", Ops: []gateway.Op{gateway.OpCreate, gateway.OpDelete}}},
		Source:          gateway.Source{Tables: parttest.Patterns(t, "s.*")},
		Tables:          []gateway.TableRule{{Table: parttest.Patterns(t, "s.orders")[0], ExcludeColumns: []string{"ssn"}}},
	}}
}

// running returns a rig whose tables have had their first snapshots.
func running(t *testing.T, tables ...*gateway.Table) *rig { return newRig(t, tables...).settled() }

func (r *rig) settled() *rig {
	r.pipeline.Snapshot.SkipInitial = true
	r.start()
	r.pass()
	return r
}

// number lists a table as a database does that numbers them. Its traits report the drifts once they change.
func (r *rig) number(table *gateway.Table, id uint32, stored traits) *rig {
	relation := &source.Relation{ID: id, Name: table.TableName}
	for i, column := range table.Columns {
		relation.Attributes = append(relation.Attributes, source.Attribute{Number: i + 1, Name: column.Name})
	}
	r.db.Found = source.Catalog{Numbering: "n", Relations: []*source.Relation{relation}, Tables: []source.Captured{
		{Table: table, Relation: relation, Traits: stored, Identity: fmt.Sprint(id, "/1")},
	}}
	return r
}

type traits struct {
	drifts   []source.Drift
	attached []string
}

func (t traits) Encode() []byte { return fmt.Append(nil, 10*len(t.drifts)+len(t.attached)) }

func (t traits) Since(earlier []byte, _ source.Logged) ([]source.Drift, []string) {
	if bytes.Equal(earlier, t.Encode()) {
		return nil, nil
	}
	return t.drifts, t.attached
}

func (r *rig) book() *ledger.Book {
	book, err := ledger.Decode(r.records.Now)
	parttest.Must(r.t, err)
	book.Head.Boundary.Place, book.Head.Selection = r.checkpoint, r.selection
	return book
}

// open starts a leader from the checkpoint.
func (r *rig) open() error {
	if r.loop != nil {
		r.loop.Close()
	}
	clear(r.records.WhenPassed)
	r.loop, r.place = parttest.Loop(r.t), r.checkpoint
	describe := func(name gateway.TableName) *gateway.Table { return r.Describe(name) }
	config := Config{
		Pipeline: r.pipeline, Source: r.db, Machine: parttest.Machine(&ledger.Head{}, true, describe),
		Records: r.records, Loop: r.loop, Await: r.loop.Await, Monitor: &monitor.Monitor{},
		Reached: func([]byte) bool { return !r.behind }, Changed: func(gateway.TableName) {},
	}
	config.Log, r.log = parttest.Log()
	r.Catalog = New(config)
	book := r.book()
	err := r.Open(r.loop.Context, book)
	if err == nil {
		r.selection = book.Head.Selection
		r.Watch(r.loop.Context)
	}
	return err
}

func (r *rig) start() *rig {
	parttest.Must(r.t, r.open())
	if !r.behind {
		r.until(r.Settled)
	}
	return r
}

func (r *rig) until(done func() bool) {
	r.t.Helper()
	parttest.Must(r.t, r.loop.Await(func() bool {
		parttest.Must(r.t, r.Reach(gateway.Between(0, r.place, 0)))
		return done()
	}))
}

// look waits for the next look and those that it calls for, and returns how long it was in coming.
func (r *rig) look() time.Duration {
	began, last := r.loop.Now(), r.looks.applied
	r.until(func() bool { return r.looks.applied > last })
	took := r.loop.Now().Sub(began)
	r.until(r.Settled)
	return took
}

func (r *rig) pass() {
	r.until(func() bool { return true })
	r.records.Pass()
	r.checkpoint = r.place
}

// step is a transaction of its own.
func (r *rig) step(steps ...source.Step) {
	r.place++
	for _, step := range steps {
		step.Position = gateway.Position{Place: r.place}
		parttest.Must(r.t, r.Step(r.loop.Context, step))
	}
}

func (r *rig) row(table *gateway.Table) {
	r.place++
	r.Admit(r.Find(table.TableName), table, gateway.Position{Place: r.place})
}

func seen(table *gateway.Table, id uint32) source.Step {
	step := source.Step{Kind: source.Seen, Table: table.TableName, ID: id}
	for _, column := range table.Columns {
		step.Columns = append(step.Columns, column.Name)
	}
	return step
}

func (r *rig) wantJobs(want ...string) {
	r.t.Helper()
	var got []string
	for _, job := range r.config.Machine.Jobs.TakeChanges().Jobs {
		text := fmt.Sprint(job.Table.Name, " ", job.State, " ", job.Sinks, " ", job.Part)
		if job.Clear {
			text += "cleared"
		}
		got = append(got, strings.TrimSpace(text))
	}
	parttest.Equal(r.t, "the jobs that changed", got, want)
}

func (r *rig) wantStale(table *gateway.Table, sinks ...string) {
	r.t.Helper()
	parttest.Equal(r.t, "the stale sinks", slices.Sorted(maps.Keys(r.book().Tables[table.TableName].Stale)), sinks)
	parttest.Equal(r.t, "the gauge", r.config.Monitor.Gauges().StaleTables, min(len(sinks), 1))
}
