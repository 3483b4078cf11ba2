package migration

import (
	"fmt"
	"slices"
	"strings"
)

func roomy(t *table) bool { return len(t.columns) < 12 }

// anyColumn returns a table and one of its columns that fit, or nils.
func (r *round) anyColumn(fits func(*table, *column) bool) (*table, *column) {
	fitting := func(t *table) []*column { return those(t.columns, func(c *column) bool { return fits(t, c) }) }
	t := r.anyTable(func(t *table) bool { return len(fitting(t)) > 0 })
	if t == nil {
		return nil, nil
	}
	return t, pick(r.dice, fitting(t)...)
}

// changeable reports whether a column can be renamed or dropped, and no key be touched.
func (r *round) changeable(t *table, c *column) bool {
	return r.columnsFree(t) && slices.Contains(t.loose(), c)
}

// anyChangeable prefers hidden columns.
func (r *round) anyChangeable() (*table, *column) {
	onlyHidden := r.chance(60)
	return r.anyColumn(func(t *table, c *column) bool { return r.changeable(t, c) && (c.secrecy == hidden || !onlyHidden) })
}

// amidWrites runs DDL, on Postgres perhaps in one transaction with the writes around it.
func (r *round) amidWrites(t *table, ddl func()) bool {
	if t == nil {
		return false
	}
	r.perhapsAtomically(func() {
		r.perhapsWrite(t)
		ddl()
		r.perhapsWrite(t)
	})
	return true
}

// christen gives a column its next name in the model.
func (r *round) christen(t *table, c *column, to string) {
	if c.name() != to {
		c.names = append(c.names, to)
	}
	// A name that a hidden column had may stay hidden, though no rule has it.
	for u := range t.rules {
		if u.everHid[to] {
			c.secrecy = max(c.secrecy, unsure)
		}
	}
	if t.suspect && r.postgres() {
		c.secrecy = max(c.secrecy, unsure)
	}
	t.changed = true
	r.update()
}

func (r *round) renameColumn(t *table, c *column, to string) {
	from := c.name()
	if r.christen(t, c, to); r.postgres() || r.chance(50) {
		r.alter(t, "rename column %s to %s", from, to)
	} else {
		r.alter(t, "change %s %s", from, c.definition())
	}
}

func (r *round) addColumn(t *table, c *column, more string) {
	place := r.either("", pick(r.dice, "", "", " first", " after "+pick(r.dice, t.columns...).name()))
	r.alter(t, "add column %s%s%s", c.definition(), more, place)
	t.columns = append(t.columns, c)
	r.christen(t, c, c.name())
}

func (r *round) dropColumn(t *table, c *column) {
	r.alter(t, "drop column %s", c.name())
	t.columns, t.changed = without(t.columns, c), true
}

func (r *round) renameHidden() bool {
	t, c := r.anyColumn(func(t *table, c *column) bool { return r.changeable(t, c) && c.secrecy == hidden })
	return r.amidWrites(t, func() { r.renameColumn(t, c, r.freshColumn()) })
}

func (r *round) renameVisible() bool {
	t, c := r.anyColumn(func(t *table, c *column) bool { return r.changeable(t, c) && c.secrecy == plain })
	return r.amidWrites(t, func() { r.renameColumn(t, c, r.freshColumn()) })
}

func (r *round) renameKey() bool {
	t, c := r.anyColumn(func(t *table, c *column) bool {
		return r.columnsFree(t) && !t.allowListed() && slices.Contains(t.key, c) && (c != t.tenant || t.partitions == nil)
	})
	return r.amidWrites(t, func() {
		t.refitted = true
		r.renameColumn(t, c, r.fresh("k"))
	})
}

func (r *round) renameAndReplace() bool {
	t, c := r.anyChangeable()
	return t != nil && roomy(t) && r.amidWrites(t, func() {
		old := c.name()
		r.renameColumn(t, c, r.fresh(old+"_old"))
		r.perhapsWrite(t)
		r.addColumn(t, r.newColumn(old, "varchar(40)"), "")
	})
}

func (r *round) swapColumns() bool {
	t, a := r.anyChangeable()
	if t == nil || len(t.loose()) < 2 {
		return false
	}
	b := pick(r.dice, without(t.loose(), a)...)
	return r.amidWrites(t, func() {
		first, second := a.name(), b.name()
		a.names, b.names = append(a.names, second), append(b.names, first)
		if r.postgres() {
			r.exec("alter table %[1]s rename %[2]s to spare; alter table %[1]s rename %[3]s to %[2]s; alter table %[1]s rename spare to %[3]s", t.name, first, second)
		} else {
			r.alter(t, "change %s %s, change %s %s", first, a.definition(), second, b.definition())
		}
		r.christen(t, a, second)
		r.christen(t, b, first)
	})
}

func (r *round) dropAnyColumn() bool {
	t, c := r.anyChangeable()
	return t != nil && len(t.loose()) > 3 && r.amidWrites(t, func() { r.dropColumn(t, c) })
}

func (r *round) dropAndAdd() bool {
	t, c := r.anyChangeable()
	return r.amidWrites(t, func() {
		added := r.newColumn(pick(r.dice, c.name(), r.freshColumn(), r.freshColumn()), "varchar(40)")
		r.alter(t, "drop column %s, add column %s", c.name(), added.definition())
		t.columns = append(without(t.columns, c), added)
		r.christen(t, added, added.name())
	})
}

func (r *round) addRuled() bool {
	u := pick(r.dice, r.rules...)
	column := pick(r.dice, u.columns...)
	t := r.anyTable(func(t *table) bool { return t.rules[u] == hidden && !t.has(column) && roomy(t) })
	return r.amidWrites(t, func() { r.addColumn(t, r.newColumn(column, "varchar(40)"), "") })
}

func (r *round) addWithDefault() bool {
	t := r.anyTable(roomy)
	return r.amidWrites(t, func() {
		c := r.newColumn(r.freshColumn(), pick(r.dice, "int", "varchar(40)", "enum"))
		c.notNull = r.chance(50)
		switch {
		case r.postgres() && c.integer() && r.chance(50): // a volatile default rewrites the table
			r.addColumn(t, c, fmt.Sprintf(" default %d + (random() * 99)::int", c.tag*tagUnit))
		case !r.postgres() && c.enum != nil && c.notNull: // the rows get the first label
			r.addColumn(t, c, "")
		default:
			r.addColumn(t, c, " default "+r.unmarked(c))
			if c.notNull && r.chance(50) {
				r.alter(t, "alter column %s drop default", c.name())
			}
		}
	})
}

func (r *round) setDefault() bool {
	t, c := r.anyColumn(func(_ *table, c *column) bool { return c.integer() })
	return r.amidWrites(t, func() { r.alter(t, "alter column %s set default %s", c.name(), r.unmarked(c)) })
}

func (r *round) retype(t *table, c *column, to string) {
	using := ""
	switch {
	case to == "bytea":
		using = fmt.Sprintf(" using convert_to(%s, 'UTF8')", c.name())
	case c.dataType == "bytea":
		using = fmt.Sprintf(" using convert_from(%s, 'UTF8')", c.name())
	case to == "int" && c.dataType == "int":
		using = fmt.Sprintf(" using %s + 1", c.name())
	}
	if c.dataType = to; r.postgres() {
		r.alter(t, "alter column %[1]s drop default, alter column %[1]s type %s%s", c.name(), to, using)
	} else {
		r.alter(t, "modify %s", c.definition())
	}
}

func (r *round) retypeAny() bool {
	t, c := r.anyColumn(func(t *table, c *column) bool { return c.enum == nil && (c != t.tenant || t.partitions == nil) })
	var types []string
	switch {
	case !slices.Contains(t.loose(), c):
		types = without([]string{"int", "bigint"}, c.dataType)
	case c.integer():
		types = []string{"int", "bigint", "varchar(40)", "decimal(14,2)"}
	case strings.HasPrefix(c.dataType, "decimal"):
		types = []string{"decimal(14,1)", "decimal(16,3)", "int"}
	case c.secrecy == hidden: // its mark must be found in bytes too
		types = without([]string{"varchar(60)", "text", r.either("bytea", "varbinary(60)")}, c.dataType)
	default:
		types = []string{"varchar(40)", "varchar(60)", "text"}
	}
	return r.amidWrites(t, func() { r.retype(t, c, pick(r.dice, types...)) })
}

func (r *round) changeLabels() bool {
	t, c := r.anyColumn(func(_ *table, c *column) bool { return c.enum != nil })
	if t == nil {
		return false
	}
	label := r.newLabel(c)
	switch {
	case !r.postgres():
		c.enum.labels = slices.Insert(c.enum.labels, r.IntN(len(c.enum.labels)+1), label)
		c.dataType = "enum" + c.enum.String()
		r.alter(t, "modify %s", c.definition())
	case r.chance(70):
		r.exec("alter type %s rename value '%s' to '%s'", c.dataType, c.enum.labels[0], label)
		c.enum.labels[0] = label
	default:
		r.exec("alter type %s add value '%s'", c.dataType, label)
		c.enum.labels = append(c.enum.labels, label)
	}
	r.perhapsWrite(t)
	return true
}
