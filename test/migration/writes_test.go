package migration

import (
	"fmt"
	"slices"
	"strings"
)

const tenants = 8

// value returns a literal that the column has not held, if its type has that many.
func (r *round) value(c *column) string {
	switch {
	case !c.notNull && r.chance(10):
		return "null"
	case c.secrecy == hidden && c.textual():
		r.count("checks", "marked values written")
		return "'" + r.fresh(mark) + "'"
	}
	return r.unmarked(c)
}

func (r *round) unmarked(c *column) string {
	switch {
	case c.enum != nil:
		return "'" + pick(r.dice, c.enum.labels...) + "'"
	case c.textual():
		return fmt.Sprintf("'%d'", c.tag*tagUnit+r.next())
	}
	return fmt.Sprint(c.tag*tagUnit + r.next())
}

func (r *round) anyTenant(t *table) int {
	if t.partitions != nil {
		return pick(r.dice, t.partitions...).tenant
	}
	return t.tenant.tag*tagUnit + r.IntN(tenants)
}

// insert adds rows of one tenant, or of any if that is 0.
func (r *round) insert(t *table, count, tenant int) {
	var tuples []string
	for range count {
		added := row{t.id.tag*tagUnit + r.next(), tenant}
		if tenant == 0 {
			added.tenant = r.anyTenant(t)
		}
		var values []string
		for _, c := range t.columns {
			switch c {
			case t.id:
				values = append(values, fmt.Sprint(added.id))
			case t.tenant:
				values = append(values, fmt.Sprint(added.tenant))
			default:
				values = append(values, r.value(c))
			}
		}
		t.rows, tuples = append(t.rows, added), append(tuples, "("+strings.Join(values, ", ")+")")
	}
	r.exec("insert into %s (%s) values %s", t.name, list(t.columns), strings.Join(tuples, ", "))
}

func (r *round) deleteRow(t *table, i int) {
	r.exec("delete from %s where %s = %d", t.name, t.id.name(), t.rows[i].id)
	t.rows = slices.Delete(t.rows, i, i+1)
}

func (r *round) updateRow(t *table, i int) {
	changed, c := &t.rows[i], pick(r.dice, t.columns...)
	id, value := changed.id, ""
	switch c {
	case t.id:
		changed.id = c.tag*tagUnit + r.next()
		value = fmt.Sprint(changed.id)
	case t.tenant:
		changed.tenant = r.anyTenant(t)
		value = fmt.Sprint(changed.tenant)
	default:
		value = r.value(c)
	}
	r.exec("update %s set %s = %s where %s = %d", t.name, c.name(), value, t.id.name(), id)
}

// write changes a few rows, and keeps the table small.
func (r *round) write(t *table) {
	r.perhapsAtomically(func() {
		for range 1 + r.IntN(3) {
			switch n := len(t.rows); {
			case n < 3 || n < 10 && r.chance(35):
				r.insert(t, 1+r.IntN(2), 0)
			case r.chance(40):
				r.deleteRow(t, r.IntN(n))
			default:
				r.updateRow(t, r.IntN(n))
			}
		}
	})
}

// perhapsWrite leaves some DDL without a change after it, so that the log does not show it.
func (r *round) perhapsWrite(t *table) {
	if r.chance(65) {
		r.write(t)
	}
}
