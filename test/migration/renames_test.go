package migration

import (
	"slices"
	"strings"
)

// usualNames are few, so that they are used again.
var usualNames = []string{"users", "accounts", "events", "orders", "people", "ledger"}

// freeName returns a selected name for the table, or for a new one of a family if that is nil.
func (r *round) freeName(t *table) name {
	n := name{r.schemas.main, pick(r.dice, usualNames...)}
	if r.tableAt(n) != nil || t != nil && !r.canTake(t, n) {
		n.table = r.fresh("t")
	}
	return n
}

// outsideName returns a name that the file never selects.
func (r *round) outsideName() name {
	return pick(r.dice, name{r.schemas.main, r.fresh("_t")}, name{r.schemas.attic, r.fresh("t")})
}

type move struct {
	table *table
	to    name
}

// rename makes the moves in one statement on MySQL, and in one transaction on Postgres.
func (r *round) rename(moves ...move) {
	var pairs []string
	r.atomically(func() {
		for _, m := range moves {
			t := m.table
			pairs = append(pairs, t.name.String()+" to "+m.to.String())
			switch {
			case !r.postgres():
			case t.name.schema == m.to.schema:
				r.alter(t, "rename to %s", m.to.table)
			case t.name.table == m.to.table:
				r.alter(t, "set schema %s", m.to.schema)
			default: // by way of a name that neither schema has
				via := r.fresh("_t")
				r.alter(t, "rename to %s", via)
				r.exec("alter table %s.%s set schema %s", t.name.schema, via, m.to.schema)
				r.exec("alter table %s.%s rename to %s", m.to.schema, via, m.to.table)
			}
			r.place(t, m.to)
		}
	})
	switch {
	case r.postgres():
	case len(moves) == 1 && r.chance(40):
		r.exec("alter table %s", strings.Replace(pairs[0], " to ", " rename to ", 1))
	default:
		r.exec("rename table %s", strings.Join(pairs, ", "))
	}
}

func (r *round) renameAmidWrites(t *table, to name) {
	r.perhapsWrite(t)
	r.rename(move{t, to})
	r.perhapsWrite(t)
}

func (r *round) renameTable() bool {
	t := r.anyTable(r.tableFree)
	if t != nil {
		r.renameAmidWrites(t, r.freeName(t))
	}
	return t != nil
}

func (r *round) renameAcross() bool {
	free := those(r.tables, r.tableFree)
	if t := pick(r.dice, those(free, func(t *table) bool { return !r.captures(t.name) })...); t != nil {
		r.renameAmidWrites(t, r.freeName(t))
		return true
	}
	t := pick(r.dice, free...)
	if t != nil {
		r.renameAmidWrites(t, r.outsideName())
	}
	return t != nil
}

func (r *round) renameAndBack() bool {
	t := r.anyTable(r.tableFree)
	if t == nil {
		return false
	}
	home, away := t.name, pick(r.dice, r.outsideName(), r.freeName(t))
	if r.ruleAt(away) != nil { // a look would not learn that it had that name
		away.table = r.fresh("t")
	}
	r.perhapsAtomically(func() {
		r.rename(move{t, away})
		r.write(t)
		r.perhapsPause()
		r.rename(move{t, home})
	})
	r.perhapsWrite(t)
	return true
}

func (r *round) moveTable() bool {
	t := r.anyTable(r.tableFree)
	if t == nil {
		return false
	}
	to := name{pick(r.dice, r.schemas.main, r.schemas.other), t.name.table}
	if r.tableAt(to) != nil || !r.canTake(t, to) {
		return false
	}
	r.renameAmidWrites(t, to)
	return true
}

func (r *round) swapTables() bool {
	a, b := r.anyTable(r.tableFree), r.anyTable(r.tableFree)
	if a == b || !r.canTake(a, b.name) || !r.canTake(b, a.name) {
		return false
	}
	r.perhapsWrite(a)
	r.rename(move{a, r.outsideName()}, move{b, a.name}, move{a, b.name})
	r.perhapsWrite(a)
	r.perhapsWrite(b)
	return true
}

func (r *round) ruleAt(n name) *rule {
	if i := slices.IndexFunc(r.rules, func(u *rule) bool { return u.table == n }); i >= 0 {
		return r.rules[i]
	}
	return nil
}
