package migration

import (
	"maps"
	"slices"
)

// secrecy is what Sluice owes a column. It never falls.
type secrecy int

const (
	plain  secrecy = iota // must be sent
	unsure                // may be hidden, because Sluice cannot tell
	hidden                // must be hidden, and alone gets marks
)

// rule is a table block.
type rule struct {
	table name
	// pattern spells the label with a star, which lets the file exclude the table.
	pattern bool
	how     string // exclude_columns, columns, redact or hash
	columns []string
	// everHid has every name that a column had, while it may have been hidden, in a table that the rule followed.
	everHid map[string]bool
}

func (u *rule) allowList() bool { return u.how == "columns" }

func (u *rule) hides(column string) bool { return slices.Contains(u.columns, column) != u.allowList() }

// unseen is what the streamer has yet to learn of a table from a look. Postgres logs no DDL, so
// a name that tells what to hide must stay until then.
type unseen struct {
	isNew, changed bool
	// holdColumns forbids renaming or dropping its columns, and holdTable the same for the table.
	holdColumns, holdTable bool
	// suspect says that a column added now may be taken for a renamed hidden one.
	suspect bool
}

func (r *round) columnsFree(t *table) bool { return !r.postgres() || !t.holdColumns }

func (r *round) tableFree(t *table) bool { return !r.postgres() || !t.holdTable }

func (r *round) canCopy(t *table) bool {
	return !r.postgres() || !t.secretive() || !t.holdColumns && (!t.changed || r.captures(t.name))
}

func (t *table) secretive() bool {
	return slices.ContainsFunc(t.columns, func(c *column) bool { return c.secrecy == hidden })
}

func (t *table) allowListed() bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(t.rules)), (*rule).allowList)
}

// looked records that the streamer has stored a look at the tables as they are.
func (r *round) looked() {
	for _, t := range r.tables {
		if !r.captures(t.name) {
			continue
		}
		t.unseen = unseen{}
		for _, p := range t.partitions {
			p.seen = true
		}
		delete(r.holders, t.name)
	}
	r.update()
}

// copyOf returns a table that has no name yet, and that Sluice must know for a copy.
func (r *round) copyOf(from *table) *table {
	t := r.clone(from)
	for u := range t.rules {
		// Only a column that the rule hides shows that the rule is to be inherited.
		if len(t.rules) > 1 && !slices.ContainsFunc(t.columns, func(c *column) bool { return c.secrecy == hidden && u.hides(c.name()) }) || !t.secretive() {
			t.rules[u] = unsure
		}
	}
	if t.holdColumns = t.secretive(); t.holdColumns && from.changed {
		from.holdColumns, from.holdTable = true, true
	}
	return t
}

// shareDoubts lets Sluice hide in a table what it may have hidden in another, whose rows that one takes.
func (t *table) shareDoubts(from *table) {
	for u, surely := range from.rules {
		t.rules[u] = max(t.rules[u], min(surely, unsure))
	}
	for i, c := range t.columns {
		c.secrecy = max(c.secrecy, min(from.columns[i].secrecy, unsure))
	}
}

// holder is what Sluice may remember of the tables with rules that had one name.
type holder struct {
	last  *table
	rules map[*rule]bool
	// hid has the columns that any of them may have hidden, and shown those that all of them always sent.
	hid   map[string]bool
	shown []string
}

// canTake reports whether the table can have the name without its key being hidden, which stops a pipeline.
func (r *round) canTake(t *table, n name) bool {
	for _, u := range r.rules {
		applies := u.table == n || r.holders[n] != nil && r.holders[n].rules[u]
		if applies && slices.ContainsFunc(namesOf(t.key), u.hides) {
			return false
		}
	}
	return true
}

func (r *round) inheritFromName(t *table) {
	if h := r.holders[t.name]; h != nil && h.last != t {
		t.holdColumns = true
		for u := range h.rules {
			t.rules[u] = max(t.rules[u], unsure)
		}
		for column := range h.hid {
			t.suspect = t.suspect || !t.has(column)
		}
		for _, c := range t.columns {
			if h.hid[c.name()] || t.suspect && !slices.Contains(h.shown, c.name()) {
				c.secrecy = max(c.secrecy, unsure)
			}
		}
	}
	for _, u := range r.rules {
		if u.table == t.name && t.rules[u] != hidden {
			t.rules[u], t.holdColumns, t.holdTable = hidden, true, true
		}
	}
}

func (r *round) applyRules(t *table) {
	for _, u := range r.rules {
		for _, c := range t.columns {
			if t.isNew && u.everHid[c.name()] { // it may look like a copy
				t.rules[u], c.secrecy = max(t.rules[u], unsure), max(c.secrecy, unsure)
			}
		}
		for _, c := range t.columns {
			owed := t.rules[u]
			if u.allowList() && len(c.names) > 1 { // the list may have followed it from an earlier name
				owed = min(owed, unsure)
			}
			if u.hides(c.name()) && owed > c.secrecy {
				c.secrecy, t.holdColumns = owed, t.holdColumns || owed == hidden
			}
		}
	}
	r.rememberHolder(t)
}

func (r *round) rememberHolder(t *table) {
	if len(t.rules) == 0 {
		return
	}
	h := r.holders[t.name]
	if h == nil {
		h = &holder{rules: map[*rule]bool{}, hid: map[string]bool{}, shown: namesOf(t.columns)}
		r.holders[t.name] = h
	}
	sent := namesOf(those(t.columns, func(c *column) bool { return c.secrecy == plain }))
	h.last, h.shown = t, those(h.shown, func(column string) bool { return slices.Contains(sent, column) })
	for u := range t.rules {
		h.rules[u] = true
		hid := those(namesOf(t.columns), func(column string) bool { return !slices.Contains(sent, column) })
		if !u.allowList() {
			hid = append(hid, u.columns...)
		}
		for _, column := range hid {
			h.hid[column], u.everHid[column] = true, true
		}
	}
}
