package lineage

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
)

const guessFix = "if it may be sent, change the table block once the checkpoint has passed the migration: `sluice check` says which name hides it"

// heredity passes a past on from one table or column to another, as far as the rules have a use for it.
type heredity struct {
	rules    shape.Rules
	warnings []gateway.Finding
}

// worthKeeping reports whether a lineage tells more than a pattern and the columns' names would.
func (h *heredity) worthKeeping(tb *table) bool {
	return h.rules.Shapes(tb.Name) || slices.ContainsFunc(tb.Columns, func(c *column) bool { return telling(c.Column) }) ||
		slices.ContainsFunc(h.rules.List, func(rule gateway.TableRule) bool {
			return shape.Names(rule, tb.Name) || !rule.Table.Match(tb.Name) && slices.ContainsFunc(tb.Names, rule.Table.Match)
		})
}

func (h *heredity) treat(tb *table, c shape.Column) shape.Treatment {
	treatment, _ := h.rules.Treat(tb.Name, shape.Past{Names: tb.Names, Copies: tb.Copies}, c)
	return treatment
}

func (h *heredity) warn(fix, format string, args ...any) {
	if warning := finding(false, fix, format, args...); !slices.Contains(h.warnings, warning) {
		h.warnings = append(h.warnings, warning)
	}
}

// learn adds those of the names that bring a rule which the known ones do not, so that a list stays short.
func (h *heredity) learn(known []gateway.TableName, names ...gateway.TableName) []gateway.TableName {
	for _, name := range names {
		if slices.ContainsFunc(h.rules.List, func(rule gateway.TableRule) bool {
			return rule.Table.Match(name) && !slices.ContainsFunc(known, rule.Table.Match)
		}) {
			known = append(slices.Clip(known), name)
		}
	}
	return known
}

// recall gives a column the past of another, which is the same one under another name or in another table.
func (h *heredity) recall(tb *table, c *column, other column) {
	switch bare := (shape.Column{Name: other.Name}); {
	case other.Guessed && h.treat(tb, bare) == shape.Sent:
		c.Guessed = c.Guessed || !telling(c.Column)
	case h.treat(tb, other.Column) != shape.Sent:
		c.Guessed = false
	}
	for _, name := range append(slices.Clone(other.Formerly), other.Name) {
		remembered := slices.Contains(other.Formerly, name) || h.rules.Mentions(name)
		if remembered && !h.rules.Same(name, c.Name) && !h.rules.Among(c.Formerly, name) {
			c.Formerly = append(c.Formerly, name)
		}
	}
	c.UnlistedAs = cmp.Or(c.UnlistedAs, other.UnlistedAs)
	if other.Was == shape.Excluded && h.treat(tb, other.Column) == shape.Excluded && h.treat(tb, c.Column) != shape.Excluded {
		c.UnlistedAs = other.Name
	}
}

func (h *heredity) renameColumn(tb *table, c *column, name string) {
	before := *c
	c.Name, c.Formerly = name, nil
	h.recall(tb, c, before)
}

func (h *heredity) renameTable(tb *table, name gateway.TableName) {
	tb.Names, tb.Left, tb.Name = h.learn(tb.Names, tb.Name), tb.Name, name
}

// named returns the column that has the name now.
func (h *heredity) named(tb *table, name string) *column {
	for _, c := range tb.Columns {
		if !c.Dropped && h.rules.Same(c.Name, name) {
			return c
		}
	}
	return nil
}

// namesake returns the column of tb that has, or had, the name of a column of another table.
func (h *heredity) namesake(tb *table, name string) *column {
	if c := h.named(tb, name); c != nil {
		return c
	}
	for _, c := range tb.Columns {
		if h.rules.Same(c.Name, name) || h.rules.Among(c.Formerly, name) {
			return c
		}
	}
	return nil
}

// share gives a table the rules of another whose rows it has.
func (h *heredity) share(heir, from *table) {
	heir.Names = h.learn(heir.Names, append(slices.Clone(from.Names), from.Name)...)
	heir.Copies = h.learn(heir.Copies, from.Copies...)
	h.shareColumns(heir, from)
}

func (h *heredity) shareColumns(heir, from *table) {
	for _, c := range heir.Columns {
		if other := h.namesake(from, c.Name); other != nil && !c.Dropped {
			h.recall(heir, c, *other)
		}
	}
}

// overlap compares names. Hidden says that heir has a column that from hides. Of from's other columns, heir has shared.
func (h *heredity) overlap(heir, from *table) (hidden bool, shared, others int) {
	for _, c := range from.Columns {
		has := slices.ContainsFunc(heir.Columns, func(own *column) bool {
			return !own.Dropped && (h.namesake(from, own.Name) == c || slices.Contains(c.Lately, own.Name))
		})
		switch isHidden := c.Was != shape.Sent; {
		case isHidden && has && !hidden:
			hidden = true
		case has:
			shared, others = shared+1, others+1
		case !c.Dropped:
			others++
		}
	}
	return hidden, shared, others
}

func (h *heredity) resembles(heir, from *table) bool {
	if !slices.ContainsFunc(from.Columns, func(c *column) bool { return c.Was != shape.Sent }) {
		return false
	}
	hidden, shared, others := h.overlap(heir, from)
	// CREATE TABLE AS may take only some columns.
	onlyItsColumns := !slices.ContainsFunc(heir.Columns, func(c *column) bool { return !c.Dropped && h.namesake(from, c.Name) == nil })
	return hidden && (2*shared > others || onlyItsColumns)
}

// copied returns heir as it would be if it were a copy, and the columns that this would hide more.
func (h *heredity) copied(heir, from *table) (copied *table, hidden []string) {
	copied = clone(heir)
	for _, name := range slices.Concat(from.Names, from.Copies, []gateway.TableName{from.Name}) {
		copied.Copies = h.learn(copied.Copies, name)
	}
	h.shareColumns(copied, from)
	for _, c := range copied.Columns {
		for _, other := range from.Columns {
			if slices.Contains(other.Lately, c.Name) {
				h.recall(copied, c, *other)
			}
		}
	}
	h.keepUnlisted(copied, heir)
	for i, c := range copied.Columns {
		if !c.Dropped && h.treat(copied, c.Column) > h.treat(heir, heir.Columns[i].Column) {
			hidden = append(hidden, c.Name)
			c.Guessed = c.Guessed || !telling(c.Column) && h.namesake(from, c.Name) == nil // only an allow-list can hide such a one
		}
	}
	return copied, hidden
}

// keepUnlisted undoes what a guess has revealed: a name that it gave a column may be one that an allow-list has.
func (h *heredity) keepUnlisted(now, before *table) {
	for i, c := range before.Columns {
		if h.treat(before, c.Column) == shape.Excluded && h.treat(now, now.Columns[i].Column) != shape.Excluded {
			now.Columns[i].UnlistedAs = c.Name
		}
	}
}

// copyFrom gives a new table the rules of one that it is, or looks like, a copy of.
func (h *heredity) copyFrom(heir, from *table) {
	copied, hidden := h.copied(heir, from)
	if len(hidden) == 0 {
		return
	}
	heir.Copies, heir.Columns = copied.Copies, copied.Columns
	h.warn("if it is not one, give it a table block of its own that lists its columns in `columns`",
		"table %s looks like a copy of %s, so it inherits the rule that hides %q", heir.Name, from.Name, hidden)
}

// replace also hides what may be a hidden column under a name that the log never showed.
func (h *heredity) replace(heir, from *table) {
	sent := slices.DeleteFunc(slices.Clone(heir.Columns), func(c *column) bool { return c.Dropped || h.treat(heir, c.Column) != shape.Sent })
	_, shared, others := h.overlap(heir, from)
	others -= h.lost(heir, from)
	alike, before := 2*shared > others || 2*shared == others && others <= 2, clone(heir) // in a narrow table, half is enough
	if h.shareColumns(heir, from); alike {
		h.share(heir, from)
	}
	h.keepUnlisted(heir, before)
	for _, c := range sent {
		if h.treat(heir, c.Column) != shape.Sent {
			h.warn(guessFix, "column %q of %s is hidden, as it was in the table that had that name before", c.Name, heir.Name)
		}
	}
	if alike {
		h.guess(heir, from)
	}
}

// lost counts the hidden columns of from that heir lacks. Guesses do not count, or each would breed more.
func (h *heredity) lost(heir, from *table) (count int) {
	for _, c := range from.Columns {
		if c.Was != shape.Sent && !c.Guessed && !c.Dropped && h.named(heir, c.Name) == nil {
			count++
		}
	}
	return count
}

// guess takes each column that from lacks for each hidden one that heir lacks.
func (h *heredity) guess(heir, from *table) {
	for _, gone := range from.Columns {
		if gone.Was == shape.Sent || gone.Dropped || h.named(heir, gone.Name) != nil {
			continue
		}
		if renamed := h.namesake(heir, gone.Name); renamed != nil && !renamed.Dropped && h.named(from, renamed.Name) == nil {
			continue
		}
		for _, c := range heir.Columns {
			if !c.Dropped && h.named(from, c.Name) == nil {
				h.suspect(heir, c, gone)
			}
		}
	}
}

// suspect hides a column in case it is a hidden one.
func (h *heredity) suspect(tb *table, c, hidden *column) {
	if h.treat(tb, c.Column) != shape.Sent {
		return
	}
	if h.recall(tb, c, *hidden); h.treat(tb, c.Column) == shape.Sent {
		return
	}
	c.Guessed = true
	h.warn(guessFix,
		"column %q of %s may be the hidden column %q under a new name, so it is hidden too, unless it is part of the key", c.Name, tb.Name, hidden.Name)
}

func (h *heredity) addColumns(tb, from *table) {
	for _, c := range from.Columns {
		if h.named(tb, c.Name) == nil {
			tb.Columns = append(tb.Columns, &column{Column: shape.Column{Name: c.Name}})
		}
	}
}

// guessByOrder compares two shapes of one table by their names alone. A column never moves towards the end.
func (h *heredity) guessByOrder(now, before *table) {
	h.shareColumns(now, before)
	live := slices.DeleteFunc(slices.Clone(before.Columns), func(c *column) bool { return c.Dropped })
	inOrder := map[*column]bool{}
	last := -1
	for _, c := range now.Columns {
		i := slices.Index(live, h.named(before, c.Name))
		if i <= last {
			break
		}
		inOrder[live[i]], last = true, i
	}
	for i, hidden := range live {
		if hidden.Was == shape.Sent || inOrder[hidden] {
			continue
		}
		moved := h.named(now, hidden.Name) != nil
		for j, c := range now.Columns[:min(i+1, len(now.Columns))] {
			was := slices.Index(live, h.named(before, c.Name))
			overtaken := slices.ContainsFunc(now.Columns[:j], func(ahead *column) bool { return slices.Index(live, h.named(before, ahead.Name)) > was })
			if was < 0 || overtaken || moved && c.Name != live[j].Name {
				h.suspect(now, c, hidden)
			}
		}
	}
}

// learnNames notes the names that columns had only for a time between two looks.
func (h *heredity) learnNames(tb *table, step source.Step, aligned []source.Attribute) {
	for i, a := range aligned {
		name := step.Columns[i]
		if c := numbered(tb, a.Number); c != nil && h.namesake(tb, name) == nil && h.treat(tb, shape.Column{Name: name}) != shape.Sent {
			h.recall(tb, c, column{Column: shape.Column{Name: name}})
		}
	}
}
