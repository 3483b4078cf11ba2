// Package catalog knows the captured tables, as of the stream's place. It follows
// them through the log's steps and through looks at the database's catalog, and
// schedules what each is owed, which [Owed] decides without any I/O.
//
// A look takes effect only once the stream has reached it, and not for a table of
// which the log has told more since it began. So no snapshot reads a table whose
// past is still unread. A table's record and its snapshot are stored in one write.
package catalog

import (
	"context"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/lineage"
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
}

// Source is what a Catalog asks of the database.
type Source interface {
	Capture(ctx context.Context, owner string) (source.Catalog, error)
	HighWatermark(ctx context.Context) ([]byte, error)
	HasRows(ctx context.Context, split gateway.Split) (bool, error)
	Inspect(ctx context.Context, id, xid uint32) (*source.Relation, error)
}

// Config is what a Catalog is made of.
type Config struct {
	Pipeline *gateway.Pipeline
	Shaping  lineage.Shaping
	Source   Source
	Machine  *machine.Machine
	Records  Records
	Loop     loop.Loop
	// Await holds the stream where it is, and handles events until done.
	Await func(done func() bool) error
	// Reached reports whether the boundary where the stream stands is at or past a high watermark.
	Reached func(watermark []byte) bool
	// Changed is told when what Admit returned for a name no longer holds.
	Changed func(gateway.TableName)
	Log     *slog.Logger
	Monitor *monitor.Monitor
}

// Catalog belongs to the loop.
type Catalog struct {
	*registry
	looks   *looks
	lineage *lineage.Trackers
	// numbered says that the database numbers its tables, rather than log their DDL.
	numbered bool
	// partitions has those that the log has announced for the change that comes next.
	partitions []source.Step
	// roots has the name under which the log sends each partitioned table. Misnamed says that one has another now.
	roots    map[uint32]gateway.TableName
	misnamed bool
	// vetted is what the rules' last test found.
	vetted []gateway.Finding
}

// Table is a name that is captured, or once was.
type Table struct {
	record ledger.Table
	// recorded is false until a row or a look shows the table. Fresh says that only this leader's first look has.
	recorded, fresh bool
	// awaited says that a table that has no record yet was renamed to it.
	// Newborn says that this leader has seen it created, and that it needs no look.
	awaited, newborn bool
	// accounted is the record's Through as it was stored. The log before that is being read again.
	accounted gateway.Position

	// shape is its columns at the stream's place, which may be older than the catalog's.
	shape ledger.Shape
	// seen is what the log last announced under the name, on a database that numbers its tables.
	seen announcement
	// recreated says that a TRUNCATE is to follow the next DDL.
	recreated bool

	// found is how the last look listed it, or nil.
	found *source.Captured
	// suspicion is what one look showed, and the next must confirm.
	suspicion string
}

type announcement struct {
	id      uint32
	columns []string
	past    shape.Past
	doubt   lineage.Doubt
}

// Shape returns the table's columns at the stream's place. They are nil if they are unknown.
func (t *Table) Shape() ledger.Shape { return t.shape }

// TakeRecreated reports, once, that the DDL at hand creates a table under a name of which consumers may hold rows.
func (t *Table) TakeRecreated() bool {
	recreated := t.recreated
	t.recreated = false
	return recreated
}

func (t *Table) live() bool { return t.recorded && !t.record.Gone }

// unfamiliar reports whether the name may have come to a table that no look has shown.
func (t *Table) unfamiliar() bool {
	return !t.recorded || t.record.Late || t.record.Gap != "" && t.record.Gap != keyChanged || t.shape.Table == nil
}

// New returns a Catalog that knows no table yet.
func New(config Config) *Catalog {
	return &Catalog{
		registry: &registry{config: config, tables: map[gateway.TableName]*Table{}, stale: map[*Table]bool{}},
		looks:    newLooks(config),
		roots:    map[uint32]gateway.TableName{},
	}
}

// Open restores the stored tables, takes a first look, and schedules what the changes to the file call for.
// It keeps the book's head up to date.
func (c *Catalog) Open(ctx context.Context, book *ledger.Book) error {
	first, err := c.looks.first(ctx, book.Head.Owner)
	if err != nil {
		return err
	}
	c.at, c.retired, c.numbered = book.Head.Position(), book.Retired, first.Numbering != ""
	isNew := lineage.Newness(book)
	c.lineage = lineage.Open(c.config.Pipeline, c.config.Shaping, book, first)
	for name, stored := range book.Shapes {
		if past := c.lineage.Inherit(stored.Past); !reflect.DeepEqual(past, stored.Past) {
			stored.Past = past
			book.Shapes[name] = stored
			c.config.Records.Put(ledger.ShapeRecord(name), ledger.Encode(&stored))
		}
	}

	now, known := c.config.Loop.Now(), map[uint32]bool{}
	for name, record := range book.Tables {
		c.restore(record, book.Shapes[name])
		known[record.ID()] = true
	}
	for name, stored := range book.Shapes {
		if c.tables[name] == nil { // a DDL named it, and no row or look has
			c.entry(name).shape, c.tables[name].awaited = stored, len(stored.Table.Columns) > 0
		}
	}
	unfinished := owedSinks(book.Jobs)
	c.config.Machine.KeepSinks(now, func(name gateway.TableName, sink string) bool {
		sinks, _ := audience(c.config.Pipeline, name)
		return c.tables[name] != nil && c.tables[name].live() && slices.Contains(sinks, sink)
	})
	keyed := map[gateway.TableName]bool{}
	for _, captured := range first.Tables {
		keyed[captured.Table.TableName] = len(captured.Table.Key) > 0
	}
	for _, table := range c.sorted() {
		if name := table.record.Name; table.live() {
			clearing := slices.ContainsFunc(book.Jobs, func(job *ledger.Job) bool { return job.Table == name && job.Clear })
			edits := c.lineage.Edits(book.Head.Blocks, &table.record)
			c.settle(table, Occasion{Keyless: table.record.Key == keyless || !keyed[name], Clearing: clearing})
			for _, edit := range edits {
				c.markStale(table, edit.Sinks, edit.Drift)
			}
			c.markStale(table, among(table.record.Listeners, unfinished[name]), source.Drift{Reason: "the sink's ops lost \"r\" before its snapshot was through"})
			c.mendIfAsked(table)
		}
	}
	for _, captured := range first.Tables {
		name, id := captured.Table.TableName, captured.ID()
		// One that came after the first start may be in the unread log, which then tells how.
		late := !book.Head.Resnapshot && (book.Head.Selection.Had(name) || isNew(name, id) || id != 0 && known[id])
		if c.tables[name] == nil && !late {
			// After an adoption consumers hold another tool's rows, as they hold Sluice's after a reset.
			adopted := book.Head.Adopted
			c.record(captured, Occasion{Reset: book.Head.Resnapshot || adopted != nil, Adopted: adopted.Has(name, captured.Identity)})
			if table := c.tables[name]; adopted != nil && adopted.Stale[name.String()].Reason != "" {
				c.markStale(table, takers(&table.record), adopted.Stale[name.String()])
			}
		}
	}
	c.noteSelection(&book.Head, first)
	book.Head.Blocks, book.Head.Adopted = c.config.Shaping.Blocks, nil
	c.takeNews()
	c.arrived(ctx, c.looks.pending[0])
	return nil
}

func (c *Catalog) restore(record *ledger.Table, stored ledger.Shape) {
	table := &Table{record: *record, recorded: true, accounted: record.Through, shape: stored}
	c.tables[record.Name] = table
	if record.Key == "" && !record.Empty && stored.Table != nil && !stored.Announced && record.Through == (gateway.Position{}) {
		table.record.Key = machine.KeyShape(stored.Table) // format 1 has none
	}
	c.count(table)
	switch {
	case !c.config.Pipeline.Source.Captures(record.Name):
		c.lose(table, "the table left the pipeline file")
	case record.Gone:
		c.leaving = append(c.leaving, table)
	}
}

// record enters a table that was there before the file selected it.
func (c *Catalog) record(captured source.Captured, occasion Occasion) {
	table := c.entry(captured.Table.TableName)
	table.fresh, table.shape = true, ledger.Shape{Table: captured.Table, Past: c.Past(captured.Table.TableName, captured.Relation)}
	c.config.Records.Put(ledger.ShapeRecord(table.record.Name), ledger.Encode(&table.shape))
	table.record.Identity = captured.Identity
	occasion.EstimatedRows = captured.EstimatedRows
	c.welcome(table, captured.Table, occasion)
}

// noteSelection notes in the head which tables this start has dealt with.
func (c *Catalog) noteSelection(head *ledger.Head, first source.Catalog) {
	selection := &ledger.Selection{}
	if head.Selection != nil {
		selection.Newest = head.Selection.Newest
	} else {
		for _, relation := range first.Relations {
			selection.Newest = max(selection.Newest, relation.ID)
		}
	}
	for _, pattern := range c.config.Pipeline.Source.Tables {
		selection.Tables = append(selection.Tables, pattern.String())
	}
	for _, pattern := range c.config.Pipeline.Source.ExcludeTables {
		selection.Excluded = append(selection.Excluded, pattern.String())
	}
	head.Selection = selection
}

// Watch takes further looks until the term ends.
func (c *Catalog) Watch(ctx context.Context) {
	c.looks.watch(ctx, func(l *look) { c.arrived(ctx, l) })
}

// Listed counts the tables that the last look found.
func (c *Catalog) Listed() int { return len(c.looks.latest.Tables) }

// Look asks for a look, and returns a test of whether one that began after now has taken effect.
func (c *Catalog) Look() (done func() bool) {
	number := c.looks.ask(c.looks.next())
	return func() bool { return c.looks.applied >= number }
}

// Settled reports whether every look that was asked for has taken effect.
func (c *Catalog) Settled() bool { return c.looks.applied >= int(c.looks.wanted.Load()) }

// Misnamed reports whether the log sends a table under a name that it has lost. Postgres does that to a
// partitioned one for as long as the connection lasts, so no snapshot may start before there is a new one.
func (c *Catalog) Misnamed() bool { return c.misnamed }

// Reread keeps new attempts off a table until the catalog has been read again.
func (c *Catalog) Reread(name gateway.TableName) { c.looks.outdate(name) }

// Describe returns a table's shape in the catalog, or nil if it must not be read now. It then asks for the look that it needs.
func (c *Catalog) Describe(name gateway.TableName) *gateway.Table {
	table := c.tables[name]
	if needed := c.looks.outdated[name]; needed > c.looks.applied {
		c.looks.ask(needed)
	} else if table != nil && table.found != nil {
		return table.found.Table
	}
	return nil
}

// Relation returns that of the shape that Describe has just returned, or nil if it has none.
func (c *Catalog) Relation(name gateway.TableName) *source.Relation {
	if table := c.tables[name]; table != nil && table.found != nil {
		return table.found.Relation
	}
	return nil
}

// Past returns that of a relation or, if that is nil, that of the name at the stream's place.
func (c *Catalog) Past(name gateway.TableName, relation *source.Relation) shape.Past {
	return c.lineage.Past(name, relation)
}

// Jobs returns, by name, a whole snapshot of each listed table that the patterns match and some sink takes.
func (c *Catalog) Jobs(patterns gateway.Patterns) []*ledger.Job {
	var jobs []*ledger.Job
	for _, table := range c.sorted() {
		if record := &table.record; patterns.Match(record.Name) && table.live() && !record.Unlisted && len(record.Sinks) > 0 {
			jobs = append(jobs, &ledger.Job{Table: record.Name, Sinks: record.Sinks, EstimatedRows: table.estimate()})
		}
	}
	return jobs
}

func (t *Table) estimate() int64 {
	if t.found == nil {
		return 0
	}
	return t.found.EstimatedRows
}

func (r *registry) sorted() []*Table {
	return slices.SortedFunc(maps.Values(r.tables), func(a, b *Table) int {
		return strings.Compare(a.record.Name.String(), b.record.Name.String())
	})
}

// takeNews acts on what the lineages have come to.
func (c *Catalog) takeNews() {
	news := c.lineage.Take()
	for name, data := range news.Now {
		c.config.Records.Put(name, data)
	}
	for name, data := range news.WhenPassed {
		c.config.Records.PutWhenPassed(name, data)
	}
	for _, warning := range news.Warnings {
		c.config.Log.Warn(warning.Message, "fix", warning.Fix)
	}
	for _, revealed := range news.Revealed {
		if table := c.tables[revealed.Table]; table != nil && table.live() {
			doubt := lineage.Doubt{All: revealed.Sinks == nil, Sinks: revealed.Sinks}
			c.markStale(table, doubt.Among(takers(&table.record)), source.Drift{Reason: revealed.Reason})
			table.seen.doubt = table.seen.doubt.With(doubt) // so that a look replaces what was worked out
			c.config.Changed(revealed.Table)
		}
	}
}
