// Package lineage follows the tables and columns that the rules concern, so that
// a rule outlasts any change of their names. It performs no I/O.
//
// Where the database numbers them, it goes by those numbers, and learns from the
// log and the catalog in any order. Elsewhere it goes by the log's DDL, in order.
// Where it cannot tell whether a column is a hidden one, it hides it, and says so.
package lineage

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// mostSpare bounds the lineages that are kept of tables that are gone, and of copies in other databases.
const mostSpare = 256

// Tracker serves one set of rules. It is not safe for concurrent use.
type Tracker struct {
	heredity
	shelf
	selection *gateway.Source
	numbering string
	// held has the columns whose treatment waits for the stream to reach the first look, and what it is until then.
	held map[*column]shape.Treatment
	// aged counts the names in each column's Lately that a look has passed.
	aged     map[*column]int
	revealed []Revealed
}

type (
	table  = ledger.Lineage
	column = ledger.LineageColumn
)

// News is what a Tracker has come to since it was last asked.
type News struct {
	// Now has the records to store at once, and WhenPassed those that hold from the stream's place on. Nil removes one.
	Now, WhenPassed map[string][]byte
	// Warnings say what is hidden on a guess, and what is no longer hidden.
	Warnings []gateway.Finding
	// Revealed has the columns that consumers lack, or hold under another mask.
	Revealed []Revealed
}

// Revealed is a column that is sent with more of its value than before.
type Revealed struct {
	Table  gateway.TableName
	Reason string
	// Sinks are those whose own rules hid it, or nil if the pipeline's did.
	Sinks []string
}

// IsNew reports whether a table, whose id may be 0, may have been made since the tables were last listed.
type IsNew func(name gateway.TableName, id uint32) bool

// newTracker takes over a book's lineages, and brings them together with a first look at the catalog.
func newTracker(rules shape.Rules, selection *gateway.Source, book *ledger.Book, first source.Catalog) *Tracker {
	t := &Tracker{
		heredity: heredity{rules: rules}, shelf: newShelf(book.Lineages),
		selection: selection, numbering: first.Numbering, held: map[*column]shape.Treatment{},
	}
	checkpoint, isNew := book.Head.Position(), Newness(book)
	for _, tb := range t.all() {
		tb.Columns = slices.DeleteFunc(tb.Columns, func(c *column) bool { return passed(c, checkpoint) })
		if tb.ID != 0 && tb.Numbering != t.numbering {
			t.remove(tb)
			tb.ID, tb.Numbering, tb.GoneAt = 0, "", checkpoint
			t.add(tb)
		}
	}
	// A table that had no rule, or a state of format 1, has only its shape to tell of its past.
	for name, stored := range book.Shapes {
		if record := book.Tables[name]; record != nil && (record.ID() != 0) == (t.numbering != "") && t.find(record.ID(), name) == nil {
			t.keepIfRuled(t.fresh(record.ID(), name, namesOf(stored.Table)))
		}
	}
	if t.numbering == "" {
		t.openNamed(first, book, isNew)
	} else {
		t.openNumbered(first, isNew)
	}
	t.noteLookalikes(first, isNew)
	for _, tb := range t.all() {
		t.settle(tb)
	}
	return t
}

// Take returns the news, and starts afresh.
func (t *Tracker) Take() News {
	news := News{Warnings: t.warnings, Revealed: t.revealed}
	news.Now, news.WhenPassed = t.takeChanges()
	t.warnings, t.revealed = nil, nil
	return news
}

// Past returns a table's past: that of a relation's columns or, if that is nil, that of the name at the stream's place.
func (t *Tracker) Past(name gateway.TableName, relation *source.Relation) shape.Past {
	if relation == nil {
		return t.pastOf(t.find(0, name))
	}
	tb := t.find(relation.ID, name)
	if tb == nil {
		return shape.Past{}
	}
	past := t.frame(tb, name)
	for _, a := range relation.Attributes {
		if c := numbered(tb, a.Number); c != nil && a.Name != "" {
			past.Columns = appendTelling(past.Columns, t.under(tb, a.Name, c))
		}
	}
	return past
}

// Reach says that the stream has got to a look, at a position. Gone reports whether a table that the look lacks is older than it.
func (t *Tracker) Reach(found source.Catalog, at gateway.Position, gone func(id uint32) bool) {
	if len(t.tables) == 0 {
		return
	}
	relations := byID(found)
	for _, tb := range t.all() {
		switch r := relations[tb.ID]; {
		case r != nil:
			t.pass(tb, r, at)
		case tb.ID != 0 && alive(tb) && gone(tb.ID):
			t.bury(tb, at)
		}
	}
	t.release()
}

// hold leaves a column as hidden as it was, since the file may have been changed for a DDL that is still unread.
func (t *Tracker) hold(tb *table, c *column) {
	if t.treat(tb, c.Column) != c.Was {
		floored := c.Column
		floored.Floor = c.Was
		t.held[c] = t.treat(tb, floored)
	}
}

func (t *Tracker) release() {
	if len(t.held) == 0 {
		return
	}
	held := t.held
	t.held = map[*column]shape.Treatment{}
	for _, tb := range t.all() {
		for _, c := range tb.Columns {
			if meanwhile, was := held[c]; was && alive(tb) {
				c.Was, t.changed[recordOf(tb)] = meanwhile, true
			}
		}
		t.settle(tb)
	}
}

func recordOf(tb *table) string { return ledger.LineageRecord(tb.ID, tb.Name) }

func alive(tb *table) bool { return tb.GoneAt == gateway.Position{} }

func passed(c *column, at gateway.Position) bool {
	return c.PassedAt != gateway.Position{} && c.PassedAt.Compare(at) <= 0
}

func namesOf(table *gateway.Table) []string {
	names := make([]string, len(table.Columns))
	for i, column := range table.Columns {
		names[i] = column.Name
	}
	return names
}

// fresh returns a lineage that is not kept yet.
func (t *Tracker) fresh(id uint32, name gateway.TableName, columns []string) *table {
	tb := &table{ID: id, Name: name}
	if id != 0 {
		tb.Numbering = t.numbering
	}
	for _, name := range columns {
		tb.Columns = append(tb.Columns, &column{Column: shape.Column{Name: name}})
	}
	return tb
}

// keepIfRuled keeps a lineage that is kept already, or that a rule has a use for.
func (t *Tracker) keepIfRuled(tb *table) {
	if t.tables[recordOf(tb)] == tb || t.worthKeeping(tb) || slices.ContainsFunc(tb.Columns, t.hiddenIn(tb)) {
		t.add(tb)
		t.settle(tb)
	}
}

// bury notes that a table is gone. A copy of it may yet turn up, which any other of its kind would show as well.
func (t *Tracker) bury(tb *table, at gateway.Position) {
	sameKind := func(other *table) bool {
		return other != tb && slices.EqualFunc(tb.Columns, other.Columns, func(a, b *column) bool { return a.Name == b.Name && a.Was == b.Was })
	}
	if !t.worthKeeping(tb) && (!slices.ContainsFunc(tb.Columns, t.hiddenIn(tb)) || slices.ContainsFunc(t.all(), sameKind)) {
		t.remove(tb)
		return
	}
	tb.GoneAt = at
	t.add(tb)
	if gone := slices.DeleteFunc(t.all(), alive); len(gone) > mostSpare {
		t.remove(slices.MinFunc(gone, func(a, b *table) int { return a.GoneAt.Compare(b.GoneAt) }))
	}
}

// frame returns the past of a table, without that of its columns, for a time when it had the name.
func (t *Tracker) frame(tb *table, name gateway.TableName) shape.Past {
	past := shape.Past{Names: slices.Clone(tb.Names), Copies: slices.Clone(tb.Copies)}
	if name != tb.Name {
		past.Names = t.learn(past.Names, tb.Name)
	}
	return past
}

func (t *Tracker) pastOf(tb *table) shape.Past {
	if tb == nil {
		return shape.Past{}
	}
	past := t.frame(tb, tb.Name)
	for _, c := range tb.Columns {
		if !c.Dropped {
			past.Columns = appendTelling(past.Columns, t.floored(tb, c))
		}
	}
	return past
}

func telling(c shape.Column) bool {
	return len(c.Formerly) > 0 || c.UnlistedAs != "" || c.Floor != shape.Sent || c.Guessed
}

func appendTelling(columns []shape.Column, c shape.Column) []shape.Column {
	if !telling(c) {
		return columns
	}
	c.Formerly = slices.Clone(c.Formerly)
	return append(columns, c)
}

// floored keeps a column hidden for the unread log, even if its rule has left the file.
func (t *Tracker) floored(tb *table, c *column) shape.Column {
	past := c.Column
	if _, held := t.held[c]; held || c.Dropped || !alive(tb) {
		past.Floor = c.Was
	}
	return past
}

func (t *Tracker) hiddenIn(tb *table) func(*column) bool {
	return func(c *column) bool { return t.treat(tb, t.floored(tb, c)) != shape.Sent }
}

// settle records what is done to each column now.
func (t *Tracker) settle(tb *table) {
	for _, c := range tb.Columns {
		if _, held := t.held[c]; held || c.Dropped || !alive(tb) {
			continue
		}
		now := t.treat(tb, c.Column)
		if now != c.Was && c.Was != shape.Sent && now != shape.Excluded {
			t.reveal(tb, c, c.Was, now)
		}
		if now != c.Was {
			c.Was, t.changed[recordOf(tb)] = now, true
		}
	}
}

func (t *Tracker) reveal(tb *table, c *column, was, now shape.Treatment) {
	t.revealed = append(t.revealed, Revealed{Table: tb.Name, Reason: fmt.Sprintf("column %q was %s for a time", c.Name, was)})
	t.warn("if it must stay as it was, stop the streamer and name it in a table block",
		"column %q of %s was %s, and is now %s", c.Name, tb.Name, was, now)
}
