package lineage

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
)

func byID(found source.Catalog) map[uint32]*source.Relation {
	relations := make(map[uint32]*source.Relation, len(found.Relations))
	for _, r := range found.Relations {
		relations[r.ID] = r
	}
	return relations
}

func (t *Tracker) openNumbered(first source.Catalog, isNew IsNew) {
	relations := byID(first)
	for _, tb := range t.tables {
		r := relations[tb.ID]
		for _, c := range tb.Columns {
			if r == nil || r.Name != tb.Name || !slices.ContainsFunc(r.Attributes, func(a source.Attribute) bool { return a.Number == c.Number && a.Name == c.Name }) {
				t.hold(tb, c)
			}
		}
	}
	t.Look(first, isNew)
	for _, tb := range t.tables {
		for _, c := range tb.Columns {
			if _, held := t.held[c]; held {
				t.held[c] = t.treat(tb, t.floored(tb, c)) // the rules may know it by its new name
			}
		}
	}
}

// Look learns from a look at the catalog of a database that numbers its tables, however far ahead of the stream that is.
func (t *Tracker) Look(found source.Catalog, isNew IsNew) {
	if t.Idle() || t.numbering == "" {
		return
	}
	tables := make(map[uint32]*table, len(found.Relations))
	var arrivals []*table
	for _, r := range found.Relations {
		tables[r.ID] = t.find(r.ID, r.Name)
		if tables[r.ID] == nil && r.Attributes != nil {
			tables[r.ID] = t.fresh(r.ID, r.Name, nil)
			t.merge(tables[r.ID], r)
			if r.Root == 0 && isNew(r.Name, r.ID) {
				arrivals = append(arrivals, tables[r.ID])
			}
		}
	}
	// A copy has the names that its source had when it was made: those before this look, or those in it.
	for _, tb := range arrivals {
		t.copyFromLookalikes(tb)
	}
	for _, r := range found.Relations {
		if tb := tables[r.ID]; tb != nil {
			t.merge(tb, r)
		}
	}
	// Only now, or a table that has left a name would take this look's for a successor that has inherited already.
	for _, r := range found.Relations {
		if tb := tables[r.ID]; tb != nil {
			t.keepIfRuled(tb)
		}
	}
	vacated := t.vacated()
	for _, tb := range t.tables {
		if _, exists := tables[tb.ID]; !exists && alive(tb) {
			vacated[tb.Name] = append(vacated[tb.Name], tb)
		}
	}
	for _, tb := range arrivals {
		t.copyFromLookalikes(tb)
	}
	for _, r := range found.Relations {
		if tb := tables[r.ID]; r.Attributes != nil {
			t.succeedNumbered(tb, vacated[r.Name])
			t.keepIfRuled(tb)
		}
	}
	t.joinPartitions(found.Relations, tables)

	// A name is kept for two looks, since the first may have begun before a copy was made.
	aged := map[*column]int{}
	for _, tb := range t.tables {
		for _, c := range tb.Columns {
			if c.Lately = c.Lately[t.aged[c]:]; t.aged[c] > 0 {
				t.changed[recordOf(tb)] = true
			}
			if len(c.Lately) > 0 {
				aged[c] = len(c.Lately)
			}
		}
	}
	t.aged = aged
}

// succeedNumbered leaves a dropped table's lineage in place until the stream has passed its last change.
func (t *Tracker) succeedNumbered(heir *table, earlier []*table) {
	for _, from := range earlier {
		if alive(from) && from.Left != heir.Name {
			t.replace(heir, from)
		} else {
			t.succeed(heir, []*table{from})
		}
	}
}

// joinPartitions goes both ways, since a partition's rows are its table's, and stay its own once it is detached.
func (t *Tracker) joinPartitions(relations []*source.Relation, tables map[uint32]*table) {
	for _, up := range []bool{true, false} {
		for _, r := range relations {
			heir, from := tables[r.ID], tables[r.Root]
			if up {
				heir, from = from, heir
			}
			if heir != nil && from != nil && t.find(from.ID, from.Name) != nil {
				t.share(heir, from)
				t.keepIfRuled(heir)
			}
		}
	}
}

func numbered(tb *table, number int) *column {
	for _, c := range tb.Columns {
		if c.Number == number {
			return c
		}
	}
	return nil
}

// merge brings a lineage up to what the catalog says.
func (t *Tracker) merge(tb *table, r *source.Relation) {
	if tb.Name != r.Name {
		t.renameTable(tb, r.Name)
		if slices.ContainsFunc(t.all(), func(other *table) bool { return other != tb && other.Name == tb.Left && other.ID > tb.ID }) {
			tb.Left = gateway.TableName{} // the log has shown its successor already
		}
	}
	if r.Attributes == nil {
		return
	}
	if len(tb.Columns) > 0 && tb.Columns[0].Number == 0 {
		t.number(tb, r)
	}
	for _, a := range r.Attributes {
		switch c := numbered(tb, a.Number); {
		case c == nil && a.Name != "":
			tb.Columns = append(tb.Columns, &column{Column: shape.Column{Name: a.Name}, Number: a.Number})
		case c == nil || c.Dropped:
		case a.Name == "":
			c.Dropped = true
		case a.Name != c.Name:
			t.renameColumn(tb, c, a.Name)
		}
		if c := numbered(tb, a.Number); c != nil {
			c.Unsent = a.Unsent
		}
	}
}

// number gives numbers to the columns of a lineage that began from a stored shape.
func (t *Tracker) number(tb *table, r *source.Relation) {
	sent := slices.DeleteFunc(slices.Clone(r.Attributes), func(a source.Attribute) bool { return a.Unsent })
	if len(sent) >= len(tb.Columns) && !slices.ContainsFunc(sent, func(a source.Attribute) bool { return a.Name == "" }) {
		for i, c := range tb.Columns {
			c.Number = sent[i].Number
		}
		return
	}
	now := t.fresh(tb.ID, tb.Name, nil)
	now.Names, now.Copies = tb.Names, tb.Copies
	for _, a := range sent {
		if a.Name != "" {
			now.Columns = append(now.Columns, &column{Column: shape.Column{Name: a.Name}, Number: a.Number})
		}
	}
	t.guessByOrder(now, tb)
	// The unread log may have a hidden one that was dropped, under any name.
	for i, c := range tb.Columns {
		for _, a := range sent {
			dropped := &column{Column: c.Column, Number: a.Number, Dropped: true, Was: t.treat(tb, c.Column)}
			if a.Name == "" && dropped.Was != shape.Sent && numbered(now, a.Number) == nil && fits(now, dropped, i) {
				now.Columns = append(now.Columns, dropped)
			}
		}
	}
	slices.SortFunc(now.Columns, func(a, b *column) int { return a.Number - b.Number })
	tb.Columns = now.Columns
}
