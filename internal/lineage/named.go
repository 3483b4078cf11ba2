package lineage

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// openNamed meets the first look of a database that logs its DDL. That look may be far ahead of the checkpoint.
func (t *Tracker) openNamed(first source.Catalog, book *ledger.Book, isNew IsNew) {
	listed := map[gateway.TableName][]string{}
	for _, captured := range first.Tables {
		listed[captured.Table.TableName] = namesOf(captured.Table)
	}
	for _, tb := range t.all() {
		for _, c := range tb.Columns {
			if !t.rules.Among(listed[tb.Name], c.Name) {
				t.hold(tb, c)
			}
		}
	}
	for _, captured := range first.Tables {
		name := captured.Table.TableName
		if book.Shapes[name].Table == nil {
			t.anticipate(name, book, listed)
		}
		if fresh := isNew(name, 0); book.Head.Resnapshot || !fresh && t.find(0, name) == nil {
			t.Sight(captured.Table, fresh)
		}
	}
}

// anticipate applies the rules for a table that the state lacks to each that the catalog lacks, if they
// hide one of its columns by name, or choose its rows. An unread RENAME may make the one the other.
func (t *Tracker) anticipate(name gateway.TableName, book *ledger.Book, listed map[gateway.TableName][]string) {
	for old, stored := range book.Shapes {
		if listed[old] == nil && t.rules.Shapes(name) && slices.Equal(listed[name], namesOf(stored.Table)) {
			tb := t.lineageOf(old)
			t.addColumns(tb, t.fresh(0, old, listed[name]))
			tb.Copies = t.learn(tb.Copies, name)
			t.add(tb)
		}
		// From format 2 on, this serves only a rule that is new to the file, so it can ask for more.
		if listed[old] != nil || t.find(0, old) != nil || book.Head.Selection != nil && !slices.Equal(listed[name], namesOf(stored.Table)) {
			continue
		}
		tb := t.fresh(0, old, namesOf(stored.Table))
		tb.Copies = t.learn(nil, name)
		if slices.ContainsFunc(tb.Columns, func(c *column) bool { return t.rules.Mentions(c.Name) && t.hiddenIn(tb)(c) }) {
			t.keepIfRuled(tb)
		}
	}
}

// Sight takes note of a table's true columns at the stream's place, on a database that logs its DDL.
// They differ from what the steps told only by new columns, unless a DDL was kept out of the log.
func (t *Tracker) Sight(columns *gateway.Table, isNew bool) {
	if len(t.rules.List) == 0 {
		return
	}
	now := t.fresh(0, columns.TableName, namesOf(columns))
	tb := t.find(0, now.Name)
	if tb == nil {
		t.arrive(now, isNew)
		return
	}
	now.Names, now.Copies = tb.Names, tb.Copies
	for i, c := range now.Columns {
		if known := t.named(tb, c.Name); known != nil {
			known.Name, now.Columns[i] = c.Name, known
		}
	}
	t.guess(now, tb)
	tb.Columns = now.Columns
	t.keepIfRuled(tb)
}

// arrive keeps a table that has just got its name.
func (t *Tracker) arrive(tb *table, isNew bool) {
	if isNew {
		t.copyFromLookalikes(tb)
	}
	earlier := t.vacated()[tb.Name]
	if len(tb.Columns) == 0 {
		for _, from := range earlier {
			t.addColumns(tb, from) // until its own are seen
		}
	}
	t.succeed(tb, earlier)
	t.keepIfRuled(tb)
}

// Follow takes a step of a database that logs its DDL.
func (t *Tracker) Follow(step source.Step) {
	if t.Idle() {
		return
	}
	switch step.Kind {
	case source.Created:
		if !step.IfNotExists || t.find(0, step.Table) == nil {
			t.create(step)
		}
	case source.Renamed:
		t.rename(step)
	case source.Altered:
		t.alter(step)
	case source.Exchanged:
		a, b := t.lineageOf(step.Table), t.lineageOf(step.From)
		t.exchange(a, b)
		t.exchange(b, a)
	case source.Dropped:
		t.drop(step.Table, step.Position)
	case source.Seen:
	}
}

// lineageOf returns the lineage under a name, or one that knows no column yet.
func (t *Tracker) lineageOf(name gateway.TableName) *table {
	if tb := t.find(0, name); tb != nil {
		return tb
	}
	return t.fresh(0, name, nil)
}

func (t *Tracker) drop(name gateway.TableName, at gateway.Position) {
	for _, tb := range t.all() {
		if alive(tb) && tb.Name.Schema == name.Schema && (name.Name == "" || name.Name == tb.Name.Name) {
			t.bury(tb, at)
		}
	}
}

func (t *Tracker) create(step source.Step) {
	t.drop(step.Table, step.Position)
	tb := t.fresh(0, step.Table, step.Columns)
	if step.From.Name != "" {
		from := t.lineageOf(step.From)
		t.addColumns(tb, from)
		if len(from.Columns) == 0 {
			tb.Copies = t.learn(nil, step.From)
		}
		t.copyFrom(tb, from)
	}
	t.arrive(tb, true)
	if len(tb.Copies) > 0 {
		t.add(tb)
	}
}

func (t *Tracker) exchange(tb, other *table) {
	t.addColumns(tb, other)
	t.share(tb, other)
	t.keepIfRuled(tb)
}

func (t *Tracker) rename(step source.Step) {
	tb := t.lineageOf(step.From)
	// MariaDB also logs a RENAME IF EXISTS that did nothing.
	if there := t.find(0, step.Table); there != nil {
		t.addColumns(tb, there)
		t.share(tb, there)
		t.remove(there)
		defer t.add(tb)
	}
	kept := t.find(0, step.From) != nil
	t.remove(tb)
	ruled := t.rules.Any(tb.Name, shape.Past{Names: tb.Names, Copies: tb.Copies}) || slices.ContainsFunc(tb.Columns, t.hiddenIn(tb))
	if t.renameTable(tb, step.Table); !ruled {
		tb.Left = gateway.TableName{} // what it inherits with its new name is nothing to pass on with the old
	}
	t.arrive(tb, false)
	if kept {
		t.add(tb)
	}
}

func (t *Tracker) alter(step source.Step) {
	if len(step.Renames)+len(step.Columns) == 0 {
		return
	}
	tb := t.lineageOf(step.Table)
	renamed := map[*column]string{}
	for from, to := range step.Renames {
		c := t.named(tb, from)
		if c == nil {
			c = &column{Column: shape.Column{Name: from}}
			c.Was = t.treat(tb, c.Column)
			tb.Columns = append(tb.Columns, c)
		}
		renamed[c] = to
	}
	for c, to := range renamed {
		if to == "" {
			continue
		}
		// A lineage that began from the catalog may have the new name already.
		twin := t.named(tb, to)
		if _, moves := renamed[twin]; twin != nil && !moves {
			t.recall(tb, c, *twin)
			renamed[twin] = ""
		}
	}
	tb.Columns = slices.DeleteFunc(tb.Columns, func(c *column) bool {
		to, changes := renamed[c]
		if changes && to != "" {
			t.renameColumn(tb, c, to)
		}
		return changes && to == ""
	})
	t.addColumns(tb, t.fresh(0, step.Table, step.Columns)) // an allow-list hides them, so a copy must know
	t.keepIfRuled(tb)
}
