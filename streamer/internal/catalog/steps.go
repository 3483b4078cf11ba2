package catalog

import (
	"context"
	"fmt"
	"reflect"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/lineage"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/loop"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// keptTruncates is how many of a table's latest truncates are remembered for the next look.
const keptTruncates = 16

// Find returns the table of a name, or nil if the file does not select it.
func (c *Catalog) Find(name gateway.TableName) *Table {
	if !c.config.Pipeline.Source.Captures(name) {
		return nil
	}
	return c.entry(name)
}

// Logged returns the past of the columns that the log has for a table at the stream's place.
func (c *Catalog) Logged(table *Table) shape.Past {
	if c.numbered {
		return table.seen.past
	}
	return c.Past(table.record.Name, nil)
}

// Admit takes note of the columns that a table's rows have from a position on.
func (c *Catalog) Admit(table *Table, columns *gateway.Table, at gateway.Position) {
	c.at = at
	name, record := table.record.Name, &table.record
	if !c.numbered {
		c.lineage.Sight(columns, table.unfamiliar())
		c.takeNews()
	}
	switch key := machine.KeyShape(columns); {
	case !table.recorded:
		// Its first snapshot decides what becomes of the row.
		if c.numbered {
			record.Identity = fmt.Sprint(table.seen.id, "/")
		}
		c.welcome(table, columns, Occasion{Late: true})
		c.looks.ask(c.looks.outdate(name))
	case !c.news(table):
	case record.Gone:
		record.Key = key
		c.gap(table, "it was gone for a time")
	case record.Key == "":
		record.Key, record.Empty = key, false
		c.store(table)
	case record.Key != key:
		record.Key = key
		c.gap(table, keyChanged)
	}
	table.fresh = false
	if table.seen.doubt.Any() && c.news(table) {
		c.markStale(table, table.seen.doubt.Among(takers(record)), source.Drift{Reason: "a column was left out of some changes, since it may have been a hidden one"})
	}
}

// Reshape records the shape that a table has from the stream's place on.
func (c *Catalog) Reshape(table *Table, next ledger.Shape) {
	old, name := table.shape.Table, table.record.Name
	table.shape = next
	c.config.Records.PutWhenPassed(ledger.ShapeRecord(name), ledger.Encode(&next))
	if next.Announced || old != nil && !old.SameShape(next.Table) {
		needed, record := c.looks.outdate(name), &table.record
		reused := slices.ContainsFunc(next.Table.Columns, func(c gateway.Column) bool {
			return slices.ContainsFunc(record.Names.Dropped, sameName(next.Table, c.Name))
		})
		if table.live() && (reused || record.Key != "" && record.Key != machine.KeyShape(next.Table)) {
			table.newborn = false
			c.looks.ask(needed)
		}
	}
}

// Truncated notes a TRUNCATE in the log, which explains why the next look finds the table stored anew.
func (c *Catalog) Truncated(table *Table, xid uint32) {
	logged := &table.record.Logged
	if table.fresh = false; c.numbered && table.recorded && !slices.Contains(logged.Truncates, xid) {
		logged.Truncates = append(logged.Truncates[max(0, len(logged.Truncates)-keptTruncates+1):], xid)
		c.store(table)
	}
}

// gap notes why consumers' rows no longer fit. Only a later look tells whether the table is still there to be sent again.
func (c *Catalog) gap(table *Table, cause string) {
	record := &table.record
	if table.newborn, record.Gone = false, false; record.Gap == "" {
		record.Gap = cause
	}
	c.store(table)
	c.looks.ask(c.looks.outdate(record.Name))
}

// Step follows what the log tells of a table. The step's position is that of the stream.
func (c *Catalog) Step(ctx context.Context, step source.Step) error {
	c.at = step.Position
	if step.Kind == source.Seen {
		return c.see(ctx, step)
	}
	c.lineage.Follow(step)
	c.takeNews()
	table, from := c.stepOn(step.Table), c.stepOn(step.From)
	switch step.Kind {
	case source.Created:
		c.create(table, step.IfNotExists)
	case source.Renamed:
		c.leave(from, "the table was renamed")
		c.renameInto(table)
	case source.Altered:
		c.alter(table, step)
	case source.Exchanged:
		for _, table := range []*Table{table, from} {
			if table != nil && !table.recorded {
				c.looks.ask(c.looks.next())
			}
		}
	case source.Dropped:
		c.leave(table, "the table is gone")
		for name, table := range c.tables {
			if step.Table.Name == "" && name.Schema == step.Table.Schema {
				c.leave(c.stepOn(table.record.Name), "the table is gone")
			}
		}
	case source.Seen:
	}
	return nil
}

// stepOn returns the table that a step names, if the file selects it, and voids what is known of it.
func (c *Catalog) stepOn(name gateway.TableName) *Table {
	if name.Name == "" || c.Find(name) == nil {
		return nil
	}
	c.looks.outdate(name)
	c.config.Changed(name)
	c.tables[name].suspicion = ""
	return c.tables[name]
}

func (c *Catalog) renameInto(table *Table) {
	if table == nil || !c.news(table) {
		return
	}
	if table.fresh {
		c.forget(table, "the table got its name after the checkpoint")
	}
	if !table.recorded {
		table.awaited = true
		c.looks.ask(c.looks.next())
		return
	}
	table.record.Key, table.record.Empty = "", false
	c.gap(table, "it was replaced by another table")
}

func (c *Catalog) alter(table *Table, step source.Step) {
	if table == nil || !table.live() || !c.news(table) {
		return
	}
	drifts := slices.Clone(step.Drifts)
	c.update(table, func(record *ledger.Table) {
		if record.Empty {
			drifts = slices.DeleteFunc(drifts, func(drift source.Drift) bool { return drift.Column != "" })
			record.Empty = len(drifts) == 0
		} else {
			drifts = append(noteRenames(&record.Names, step.Renames), drifts...)
		}
	})
	c.drift(table, nil, drifts)
}

// see follows the log's word on which table a name means.
func (c *Catalog) see(ctx context.Context, step source.Step) error {
	var partitions []source.Step
	if step.Root == 0 {
		partitions = slices.DeleteFunc(c.partitions, func(partition source.Step) bool { return partition.Root != step.ID })
		c.partitions = nil
		if _, known := c.roots[step.ID]; known || len(partitions) > 0 {
			c.roots[step.ID] = step.Table
		}
	} else {
		c.partitions = append(c.partitions, step)
	}
	seen, err := c.resolve(ctx, step, partitions)
	if err != nil || step.Root != 0 {
		return err
	}
	for name, other := range c.tables {
		if other.live() && name != step.Table && c.news(other) && other.record.Gap == "" && other.record.ID() == step.ID {
			c.gap(other, "its changes were logged under another name for a time")
		}
	}
	table := c.Find(step.Table)
	if table == nil {
		return nil
	}
	if !reflect.DeepEqual(seen, table.seen) {
		c.config.Changed(step.Table)
	}
	if table.seen = seen; seen.doubt.Any() {
		c.looks.ask(c.looks.outdate(step.Table))
	}
	if record := &table.record; table.recorded && c.news(table) && record.ID() != step.ID {
		replaced := record.ID() != 0
		record.Identity = fmt.Sprint(step.ID, "/")
		if c.store(table); replaced {
			c.gap(table, "it was replaced by another table")
		}
	}
	if c.news(table) && noteLogged(&table.record.Names, step.Columns) {
		c.looks.outdate(step.Table)
		c.store(table)
	}
	c.notePartitions(table, partitions)
	return nil
}

// notePartitions remembers which were written, since one may come and go between two looks.
func (c *Catalog) notePartitions(table *Table, partitions []source.Step) {
	logged := &table.record.Logged
	for _, partition := range partitions {
		if _, noted := logged.Partitions[partition.ID]; noted || !c.news(table) {
			continue
		}
		if logged.Partitions == nil {
			logged.Partitions = map[uint32]uint32{}
		}
		logged.Partitions[partition.ID] = partition.XID
		c.looks.outdate(table.record.Name)
		if table.recorded {
			c.store(table)
		}
	}
}

// resolve asks the database only about a table that may have a hidden column.
func (c *Catalog) resolve(ctx context.Context, step source.Step, partitions []source.Step) (announcement, error) {
	seen := announcement{id: step.ID, columns: step.Columns}
	var ids []uint32
	for _, partition := range partitions {
		ids = append(ids, partition.ID)
	}
	age := lineage.Examined
	if table := c.tables[step.Table]; table != nil && table.record.ID() == step.ID {
		age = lineage.Settled
	} else if c.looks.isNew(step.Table, step.ID) {
		age = lineage.New
	}
	// It may be a copy of a table that has changed since the last look.
	if _, listed := c.looks.examined[step.ID]; age == lineage.New && !listed && step.Root == 0 && !c.lineage.Idle() {
		if err := c.config.Await(c.looks.overtake()); err != nil {
			return seen, err
		}
	}
	if !c.lineage.Concerns(step, ids) {
		return seen, nil
	}
	var relation *source.Relation
	answered := false
	loop.Background(c.config.Loop, func() func() error {
		var found *source.Relation
		err := backoff.Retry(ctx, c.config.Log, "look up a table's columns", func() (err error) {
			found, err = c.config.Source.Inspect(ctx, step.ID, step.XID)
			return err
		})
		return func() error {
			relation, answered = found, true
			return err
		}
	})
	if err := c.config.Await(func() bool { return answered }); err != nil {
		return seen, err
	}
	c.looks.outdatedIDs[step.ID] = c.looks.next()
	seen.past, seen.doubt = c.lineage.Resolve(step, relation, ids, age)
	c.takeNews()
	return seen, nil
}
