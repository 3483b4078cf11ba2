package term

import (
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

const pendingInterval = time.Second

// catalog tracks the looks at the database's catalog.
type catalog struct {
	// begun counts the looks that have started, and done is the last one that the loop has applied.
	begun atomic.Int64
	done  int
	wake  chan struct{}
	// pending says that the last look found a table that is not ready.
	pending atomic.Bool

	listed int
	// said holds the findings that have been logged and still hold.
	said map[gateway.Finding]bool
}

// openCatalog restores the stored tables that the file still selects, and takes a first look.
func (t *term) openCatalog(book *ledger.Book) error {
	t.catalog.wake = make(chan struct{}, 1)
	now := time.Now()
	for name, record := range book.Tables {
		if !t.Pipeline.Source.Captures(name) {
			t.saver.remove(ledger.TableRecord(name), ledger.ShapeRecord(name))
			t.machine.Drop(now, name, "the table left the pipeline file")
			continue
		}
		tb := t.addTable(name)
		tb.record, tb.shape = record, book.Shapes[name]
	}
	t.machine.KeepSinks(now, func(table gateway.TableName, sink string) bool {
		return t.tables[table] != nil && slices.Contains(t.tables[table].snapshotSinks(), sink)
	})

	found, err := t.look()
	if err != nil {
		return err
	}
	if err := source.Refusal(found.Findings); err != nil {
		return err
	}
	return t.reconcile(found)
}

// vetTables refuses rules that do not fit the tables, before anything is published or sent.
func (t *term) vetTables(book *ledger.Book) error {
	if len(t.Pipeline.Tables) == 0 && t.Pipeline.Semantics != gateway.ExactlyOnce {
		return nil
	}
	tables, err := t.Source.Describe(t.ctx)
	if err != nil {
		return err
	}
	findings := shape.Vet(t.Pipeline, tables, book.Knows)
	for _, finding := range findings {
		if finding.Level == gateway.Warning {
			t.Log.Warn(finding.Message, "fix", finding.Fix)
		}
	}
	return source.Refusal(findings)
}

func (t *term) addTable(name gateway.TableName) *table {
	tb := &table{name: name}
	for _, s := range t.sinks {
		if s.config.TakesTable(name) {
			tb.sinks = append(tb.sinks, s)
		}
	}
	t.tables[name] = tb
	return tb
}

// snapshotSinks names the sinks that take the table's snapshot rows.
func (tb *table) snapshotSinks() []string {
	var names []string
	for _, s := range tb.sinks {
		if s.config.TakesOp(gateway.OpRead) {
			names = append(names, s.config.Name)
		}
	}
	return names
}

// tableOf returns the table that a change belongs to, or nil if it is not
// captured. For a new one it waits for the catalog, because its first snapshot
// decides what becomes of the change.
func (t *term) tableOf(name gateway.TableName) (*table, error) {
	if tb := t.tables[name]; tb != nil || !t.Pipeline.Source.Captures(name) {
		return tb, nil
	}
	look := t.nextLook()
	if err := t.await(func() bool { return t.tables[name] != nil || t.catalog.done >= look }); err != nil {
		return nil, err
	}
	if t.tables[name] == nil {
		t.storeTable(t.addTable(name), ledger.Table{Name: name, Gone: true})
	}
	return t.tables[name], nil
}

// nextLook asks for a look at the catalog, and returns the number of the first that starts after now.
func (t *term) nextLook() int {
	look := int(t.catalog.begun.Load()) + 1
	select {
	case t.catalog.wake <- struct{}{}:
	default:
	}
	return look
}

// doubt keeps new attempts off a table until the catalog has been read again.
func (t *term) doubt(tb *table) { tb.describedBy = t.nextLook() }

func (t *term) describe(name gateway.TableName) *gateway.Table {
	if tb := t.tables[name]; tb != nil && t.catalog.done >= tb.describedBy {
		return tb.described
	}
	return nil
}

func (t *term) look() (source.Catalog, error) {
	found, err := t.Source.Capture(t.ctx, t.reader.owner)
	t.catalog.pending.Store(slices.ContainsFunc(found.Tables, func(c source.Captured) bool { return c.Pending }))
	return found, err
}

func (t *term) watchCatalog() {
	for t.ctx.Err() == nil {
		interval := t.Pipeline.CatalogInterval
		if t.catalog.pending.Load() {
			interval = min(interval, pendingInterval)
		}
		select {
		case <-t.catalog.wake:
		case <-time.After(interval):
		case <-t.ctx.Done():
			return
		}
		look := int(t.catalog.begun.Add(1))
		var found source.Catalog
		err := backoff.Retry(t.ctx, t.Log, "read the catalog", func() (err error) {
			found, err = t.look()
			return err
		})
		t.post(func() error {
			if err != nil {
				return err
			}
			t.catalog.done = look
			return t.reconcile(found)
		})
	}
}

// reconcile schedules what the catalog's tables are owed.
func (t *term) reconcile(found source.Catalog) error {
	t.report(found.Findings)
	now := time.Now()
	listed := make(map[gateway.TableName]bool, len(found.Tables))
	for _, captured := range found.Tables {
		listed[captured.Table.TableName] = true
		if err := t.follow(now, captured); err != nil {
			return err
		}
	}
	for name, tb := range t.tables {
		if !listed[name] && !tb.record.Gone {
			t.Log.Warn("a captured table is gone, or can no longer be captured", "table", name.String())
			record := *tb.record
			record.Gone, tb.described = true, nil
			t.storeTable(tb, record)
			t.machine.Drop(now, name, "the table is gone")
		}
	}
	t.catalog.listed = len(listed)
	t.machine.Prune(now, func(name gateway.TableName) bool { return listed[name] })
	return nil
}

func (t *term) follow(now time.Time, captured source.Captured) error {
	name := captured.Table.TableName
	tb := t.tables[name]
	if tb == nil {
		tb = t.addTable(name)
		tb.record, tb.shape = &ledger.Table{Name: name, Identity: captured.Identity}, ledger.Shape{Table: captured.Table}
		t.saver.put(ledger.ShapeRecord(name), ledger.Encode(&tb.shape))
		t.saver.put(ledger.TableRecord(name), ledger.Encode(tb.record))
	}
	// A snapshot may read the new columns before the log shows them.
	if tb.shape.Table != nil && !tb.shape.Table.SameShape(captured.Table) {
		if err := shape.CheckRename(t.Pipeline.Tables, tb.shape.Table, captured.Table); err != nil {
			return err
		}
	}
	if tb.described, tb.estimate = captured.Table, captured.EstimatedRows; captured.Pending {
		tb.described = nil
	}

	old, sinks := tb.record, tb.snapshotSinks()
	var listeners []string
	for _, s := range tb.sinks {
		if !slices.Contains(sinks, s.config.Name) {
			listeners = append(listeners, s.config.Name)
		}
	}
	if !old.Gone && old.Identity == captured.Identity && slices.Equal(old.Sinks, sinks) && slices.Equal(old.Listeners, listeners) {
		return nil
	}
	t.storeTable(tb, ledger.Table{Name: name, Identity: captured.Identity, Sinks: sinks, Listeners: listeners})
	job := &ledger.Job{Table: name, Sinks: sinks, Needed: true, EstimatedRows: tb.estimate}
	switch {
	case old.Identity != captured.Identity && old.Identity != "", old.Gone && len(old.Sinks) > 0:
		t.Log.Warn("a table was replaced, or was out of the log for a time; sending a TRUNCATE and a new snapshot", "table", name.String())
		job.Clear = true
	case t.Pipeline.Snapshot.SkipInitial && !t.head.Resnapshot:
		return nil
	default:
		job.Sinks = without(sinks, old.Sinks)
		// A sink that may already hold rows of the table must get their deletes.
		if !old.Gone && !t.head.Resnapshot {
			job.Withhold = t.withholding(tb, captured.Table, without(job.Sinks, old.Listeners))
		}
	}
	if len(job.Sinks) > 0 || job.Clear {
		t.machine.Add(now, job)
	}
	return nil
}

func without(names, removed []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(removed, name) })
}

// withholding picks the sinks that get no change of a range before its rows, in a first snapshot.
func (t *term) withholding(tb *table, shape *gateway.Table, sinks []string) []string {
	if t.Pipeline.Semantics != gateway.ExactlyOnce {
		return nil
	}
	if len(shape.Key) == 0 {
		t.Log.Warn("a new table has no key, so its snapshot is at least once; give it a primary key, or list it in exclude_tables", "table", tb.name.String())
		return nil
	}
	var names []string
	for _, s := range tb.sinks {
		if s.config.Mode != gateway.TxnConsistent && slices.Contains(sinks, s.config.Name) {
			names = append(names, s.config.Name)
		}
	}
	return names
}

func (t *term) storeTable(tb *table, record ledger.Table) {
	tb.record = &record
	t.saver.put(ledger.TableRecord(tb.name), ledger.Encode(&record))
}

// report logs each finding once for as long as it holds.
func (t *term) report(findings []gateway.Finding) {
	said := map[gateway.Finding]bool{}
	var trouble []string
	for _, finding := range findings {
		if finding.Level == gateway.Failure {
			trouble = append(trouble, fmt.Sprintf("%s; fix: %s", finding.Message, finding.Fix))
		}
		if said[finding] = true; !t.catalog.said[finding] && finding.Level != gateway.OK {
			t.Log.Warn(finding.Message, "fix", finding.Fix)
		}
	}
	t.catalog.said = said
	t.Monitor.Update(func(g *monitor.Gauges) { g.TableTrouble = strings.Join(trouble, "\n") })
}
