package lineage

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
)

// Age is how long a table that the log shows has been known.
type Age int

const (
	// New says that no look has examined it.
	New Age = iota
	// Examined says that one has, perhaps under another name.
	Examined
	// Settled says that its rows were sent under this name before, so it inherits nothing.
	Settled
)

// Idle reports whether there is nothing to hide.
func (t *Tracker) Idle() bool { return len(t.rules.List) == 0 && len(t.tables) == 0 }

// Concerns reports whether a Seen step may be of a table that has a hidden column, so that Resolve needs its relation.
// Partitions are those that were announced with it.
func (t *Tracker) Concerns(step source.Step, partitions []uint32) bool {
	if t.Idle() {
		return false
	}
	if len(t.family(step, partitions)) > 0 || t.find(step.ID, step.Table) != nil {
		return true
	}
	seen := t.fresh(step.ID, step.Table, step.Columns)
	for _, tb := range t.tables {
		if tb.Name == step.Table || tb.Left == step.Table || t.resembles(seen, tb) {
			return true
		}
	}
	return t.worthKeeping(seen) || slices.ContainsFunc(seen.Columns, t.hiddenIn(seen))
}

// family returns the lineages of a step's root, or of its partitions.
func (t *Tracker) family(step source.Step, partitions []uint32) (family []*table) {
	for _, id := range append(slices.Clone(partitions), step.Root) {
		if tb := t.find(id, gateway.TableName{}); tb != nil {
			family = append(family, tb)
		}
	}
	return family
}

// Resolve learns from a Seen step and the table's relation, which is nil if it is gone. It returns the past
// of the step's columns. Doubt says that it hides one of them that may well be another.
func (t *Tracker) Resolve(step source.Step, r *source.Relation, partitions []uint32, age Age) (past shape.Past, doubt bool) {
	seen := t.fresh(step.ID, step.Table, step.Columns)
	tb := t.find(step.ID, step.Table)
	if tb == nil {
		tb = t.meet(step, r, seen, age)
	} else if age != Settled && tb.Name != step.Table && tb.Left != step.Table {
		t.takeName(tb, step.Table)
	}
	if r != nil {
		for _, a := range r.Attributes {
			if c := numbered(tb, a.Number); c != nil && c.Was != shape.Sent && c.Name != a.Name && !slices.Contains(c.Lately, c.Name) {
				c.Lately = append(c.Lately, c.Name)
			}
		}
		renamed := tb.Name != r.Name
		if t.merge(tb, r); renamed {
			t.takeName(tb, r.Name)
		}
	}
	if step.Table != tb.Name {
		tb.Names = t.learn(tb.Names, step.Table)
	}
	for _, other := range t.family(step, partitions) {
		t.share(tb, other)
	}
	var aligned []source.Attribute
	if r != nil {
		aligned = r.Align(step.Columns, step.XID)
	}
	t.learnNames(tb, step, aligned)
	t.keepIfRuled(tb)

	past = t.frame(tb, step.Table)
	if aligned == nil {
		seen.Names, seen.Copies = past.Names, past.Copies
		t.guessByOrder(seen, tb)
	}
	for i, name := range step.Columns {
		candidates := t.candidates(tb, step, i, aligned)
		joined := seen.Columns[i].Column
		visible, sure := false, t.treat(tb, joined) != shape.Sent && !joined.Guessed
		for _, c := range candidates {
			one := t.under(tb, name, c)
			one.Guessed = one.Guessed || aligned == nil && !c.Dropped && c.Name != name
			treatment := t.treat(tb, one)
			joined.Formerly, joined.Floor = append(joined.Formerly, one.Formerly...), max(joined.Floor, treatment)
			joined.Guessed, sure = joined.Guessed || one.Guessed, sure || treatment != shape.Sent && !one.Guessed
			visible = visible || !c.Dropped && treatment == shape.Sent
		}
		joined.Guessed = joined.Guessed && !sure
		doubt = doubt || visible && t.treat(tb, joined) != shape.Sent
		past.Columns = appendTelling(past.Columns, joined)
	}
	return past, doubt
}

// meet begins the lineage of a table that the log shows before any look has.
func (t *Tracker) meet(step source.Step, r *source.Relation, seen *table, age Age) *table {
	tb := clone(seen)
	if age == New && step.Root == 0 {
		t.copyFromLookalikes(tb)
	}
	if age != Settled {
		t.takeName(tb, step.Table)
	}
	for _, root := range t.family(step, nil) {
		t.share(tb, root)
	}
	for _, c := range tb.Columns {
		c.Was = t.treat(tb, c.Column)
	}
	if r != nil {
		for i, a := range r.Align(step.Columns, step.XID) {
			tb.Columns[i].Number = a.Number
		}
	}
	return tb
}

// takeName gives a table the rules of the others that have, or had, a name.
func (t *Tracker) takeName(heir *table, name gateway.TableName) {
	for _, from := range t.all() {
		if from != heir && (from.Name == name || from.Left == name) {
			t.replace(heir, from)
		}
	}
}

// under returns a column's past for a time when it had the name.
func (t *Tracker) under(tb *table, name string, c *column) shape.Column {
	past := t.floored(tb, c)
	if name == c.Name {
		return past
	}
	return shape.Column{Name: name, Formerly: append(slices.Clone(c.Formerly), c.Name), Floor: t.treat(tb, past), Guessed: c.Guessed}
}

// candidates returns the columns that the step's column i may be: the one in its place, and where the
// place is not sure, any that has its name, or that is hidden and may have had it.
func (h *heredity) candidates(tb *table, step source.Step, i int, aligned []source.Attribute) (candidates []*column) {
	name := step.Columns[i]
	unknown := h.namesake(tb, name) == nil
	sure := aligned != nil && aligned[i].Name == name
	for _, c := range tb.Columns {
		switch {
		case aligned != nil && c.Number == aligned[i].Number:
		case passed(c, step.Position):
			continue
		case c.Name == name && (c.Dropped || !sure):
		case (unknown && c.Dropped || aligned == nil && !c.Dropped) && fits(tb, c, i) && c.Was != shape.Sent && !slices.Contains(step.Columns, c.Name):
		default:
			continue
		}
		candidates = append(candidates, c)
	}
	return candidates
}

// fits reports whether a column can have stood at an index. Those before it that are still there were there then.
func fits(tb *table, column *column, index int) bool {
	before := 0
	for _, c := range tb.Columns {
		if c.Number < column.Number && !c.Dropped && !c.Unsent {
			before++
		}
	}
	return before <= index && index < column.Number
}
