// Package catalog knows the captured tables. It watches the database's catalog,
// and schedules what each table is owed, which [Owed] decides without any I/O.
//
// A table's record and the snapshot that it is owed are stored in one write.
// No attempt starts on a table whose columns may have changed since the last look.
package catalog

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/loop"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// Records is where a Catalog stores what it knows. A checkpoint.Keeper is one.
type Records interface {
	Put(name string, data []byte)
	PutWhenPassed(name string, data []byte)
	Remove(name string)
}

// Config is what a Catalog is made of.
type Config struct {
	Pipeline *gateway.Pipeline
	// Capture is the source's, for this pipeline's owner.
	Capture func(context.Context) (source.Catalog, error)
	Machine *machine.Machine
	Records Records
	Loop    loop.Loop
	// Await holds the stream where it is, and handles events until done.
	Await   func(done func() bool) error
	Log     *slog.Logger
	Monitor *monitor.Monitor
}

// Catalog belongs to the loop.
type Catalog struct {
	config  Config
	watcher *watcher
	tables  map[gateway.TableName]*Table
	// last is what look number lastLook found.
	last     source.Catalog
	lastLook int
}

// Table is a table that is captured, or once was.
type Table struct {
	record ledger.Table
	// shape is its columns at the stream's place, which may be older than the catalog's.
	shape ledger.Shape
	// described is its shape in the catalog, which counts once look number describedBy is applied.
	described   *gateway.Table
	describedBy int
	estimate    int64
}

// Shape returns the table's columns at the stream's place. They are nil if they are unknown.
func (t *Table) Shape() ledger.Shape { return t.shape }

// New returns a Catalog that knows no table yet.
func New(config Config) *Catalog {
	return &Catalog{
		config: config,
		tables: map[gateway.TableName]*Table{},
		watcher: &watcher{
			loop: config.Loop, log: config.Log, wake: loop.NewSignal(),
			interval: config.Pipeline.CatalogInterval, capture: config.Capture,
		},
	}
}

// Open restores the stored tables that the file still selects, and takes a first look.
func (c *Catalog) Open(ctx context.Context, book *ledger.Book) error {
	now := c.config.Loop.Now()
	for name, record := range book.Tables {
		if c.config.Pipeline.Source.Captures(name) {
			c.tables[name] = &Table{record: *record, shape: book.Shapes[name]}
			continue
		}
		c.config.Records.Remove(ledger.TableRecord(name))
		c.config.Records.Remove(ledger.ShapeRecord(name))
		c.config.Machine.Drop(now, name, "the table left the pipeline file")
	}
	c.config.Machine.KeepSinks(now, func(table gateway.TableName, sink string) bool {
		sinks, _ := audience(c.config.Pipeline, table)
		return c.tables[table] != nil && slices.Contains(sinks, sink)
	})

	found, err := c.config.Capture(ctx)
	if err != nil {
		return err
	}
	if err := source.Refusal(found.Findings); err != nil {
		return err
	}
	return c.apply(found, book.Head.Resnapshot)
}

// Watch takes further looks until the term ends.
func (c *Catalog) Watch(ctx context.Context) {
	first := c.last
	c.config.Loop.Go(func() error {
		return c.watcher.run(ctx, first, func(look int, found source.Catalog) error {
			c.lastLook = look
			return c.apply(found, false)
		})
	})
}

// Listed counts the tables that the last look found.
func (c *Catalog) Listed() int { return len(c.last.Tables) }

// Find returns the table that a change belongs to, or nil if it is not
// captured. For a new one it waits for a look, because its first snapshot
// decides what becomes of the change.
func (c *Catalog) Find(name gateway.TableName) (*Table, error) {
	if table := c.tables[name]; table != nil || !c.config.Pipeline.Source.Captures(name) {
		return table, nil
	}
	look := c.watcher.request()
	if err := c.config.Await(func() bool { return c.tables[name] != nil || c.lastLook >= look }); err != nil {
		return nil, err
	}
	if c.tables[name] == nil {
		c.tables[name] = &Table{}
		c.store(c.tables[name], ledger.Table{Name: name, Gone: true})
	}
	return c.tables[name], nil
}

// Reread keeps new attempts off a known table until the catalog has been read again.
func (c *Catalog) Reread(name gateway.TableName) { c.tables[name].describedBy = c.watcher.request() }

// Describe returns a table's shape in the catalog, or nil if it must not be read now.
func (c *Catalog) Describe(name gateway.TableName) *gateway.Table {
	if table := c.tables[name]; table != nil && c.lastLook >= table.describedBy {
		return table.described
	}
	return nil
}

// Reshape records the shape that a known table has from the stream's place on.
func (c *Catalog) Reshape(table *Table, next ledger.Shape) error {
	old, name := table.shape.Table, table.record.Name
	table.shape = next
	c.config.Records.PutWhenPassed(ledger.ShapeRecord(name), ledger.Encode(&next))
	if old == nil || old.SameShape(next.Table) {
		return nil
	}
	if err := shape.CheckRename(c.config.Pipeline.Tables, old, next.Table); err != nil {
		return err
	}
	c.Reread(name)
	if columns := newColumns(old, next.Table); len(columns) > 0 && len(old.Columns) > 0 {
		c.config.Log.Warn("a table has new or retyped columns, and the database logs no change for its existing rows; "+
			"to send them again, run `sluice snapshot` with --table", "table", name.String(), "columns", columns)
	}
	return nil
}

func newColumns(old, next *gateway.Table) []string {
	var names []string
	for _, column := range next.Columns {
		same := func(c gateway.Column) bool { return c.Name == column.Name && c.Type == column.Type }
		if !slices.ContainsFunc(old.Columns, same) {
			names = append(names, column.Name)
		}
	}
	return names
}

// Jobs returns, by name, a whole snapshot of each listed table that the patterns match and some sink takes.
func (c *Catalog) Jobs(patterns gateway.Patterns) []*ledger.Job {
	var jobs []*ledger.Job
	byName := func(a, b gateway.TableName) int { return strings.Compare(a.String(), b.String()) }
	for _, name := range slices.SortedFunc(maps.Keys(c.tables), byName) {
		table := c.tables[name]
		sinks, _ := audience(c.config.Pipeline, name)
		if patterns.Match(name) && !table.record.Gone && len(sinks) > 0 {
			jobs = append(jobs, &ledger.Job{Table: name, Sinks: sinks, EstimatedRows: table.estimate})
		}
	}
	return jobs
}

// apply schedules what the tables of one look are owed.
func (c *Catalog) apply(found source.Catalog, resnapshot bool) error {
	c.report(found.Findings)
	c.last = found
	listed := make(map[gateway.TableName]bool, len(found.Tables))
	for _, captured := range found.Tables {
		listed[captured.Table.TableName] = true
		if err := c.follow(captured, resnapshot); err != nil {
			return err
		}
	}
	now := c.config.Loop.Now()
	for name, table := range c.tables {
		if listed[name] || table.record.Gone {
			continue
		}
		c.config.Log.Warn("a captured table is gone, or can no longer be captured", "table", name.String())
		record := table.record
		record.Gone, table.described = true, nil
		c.store(table, record)
		c.config.Machine.Drop(now, name, "the table is gone")
	}
	c.config.Machine.Jobs.Prune(now, func(name gateway.TableName) bool { return listed[name] })
	return nil
}

func (c *Catalog) follow(captured source.Captured, resnapshot bool) error {
	name := captured.Table.TableName
	table := c.tables[name]
	if table == nil {
		table = &Table{shape: ledger.Shape{Table: captured.Table}}
		c.tables[name] = table
		c.config.Records.Put(ledger.ShapeRecord(name), ledger.Encode(&table.shape))
		c.store(table, ledger.Table{Name: name, Identity: captured.Identity})
	}
	// A snapshot may read the new columns before the log shows them.
	if logged := table.shape.Table; logged != nil && !logged.SameShape(captured.Table) {
		if err := shape.CheckRename(c.config.Pipeline.Tables, logged, captured.Table); err != nil {
			return err
		}
	}
	table.described, table.estimate = captured.Table, captured.EstimatedRows
	if captured.Pending {
		table.described = nil
	}

	debt := Owed(c.config.Pipeline, resnapshot, table.record, captured)
	if debt.Warning != "" {
		c.config.Log.Warn(debt.Warning, "table", name.String())
	}
	if debt.Record != nil {
		c.store(table, *debt.Record)
	}
	if debt.Job != nil {
		c.config.Machine.Add(c.config.Loop.Now(), debt.Job)
	}
	return nil
}

func (c *Catalog) store(table *Table, record ledger.Table) {
	table.record = record
	c.config.Records.Put(ledger.TableRecord(record.Name), ledger.Encode(&record))
}

// report logs each finding once for as long as it holds.
func (c *Catalog) report(findings []gateway.Finding) {
	said := make(map[gateway.Finding]bool, len(c.last.Findings))
	for _, finding := range c.last.Findings {
		said[finding] = true
	}
	var trouble []string
	for _, finding := range findings {
		if finding.Level == gateway.Failure {
			trouble = append(trouble, fmt.Sprintf("%s; fix: %s", finding.Message, finding.Fix))
		}
		if finding.Level != gateway.OK && !said[finding] {
			c.config.Log.Warn(finding.Message, "fix", finding.Fix)
		}
	}
	c.config.Monitor.Update(func(g *monitor.Gauges) { g.TableTrouble = strings.Join(trouble, "\n") })
}
