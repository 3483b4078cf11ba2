package migration

import "slices"

// createLike makes an empty copy, which on MySQL has the same partitions.
func (r *round) createLike(from *table, n name) *table {
	t := r.copyOf(from)
	r.placeCreated(t, n)
	if r.postgres() {
		r.exec("create table %s (like %s including defaults, %s)", n, from.name, r.primaryKey(t))
		return t
	}
	r.exec("create table %s like %s", n, from.name)
	t.partitions = slices.Clone(from.partitions)
	return t
}

// fill copies the rows, in the columns that the two still share.
func (r *round) fill(t, from *table) {
	var targets, sources []*column
	for _, c := range t.columns {
		if i := slices.IndexFunc(from.columns, func(source *column) bool { return source.tag == c.tag }); i >= 0 {
			targets, sources = append(targets, c), append(sources, from.columns[i])
		}
	}
	r.exec("insert into %s (%s) select %s from %s", t.name, list(targets), list(sources), from.name)
	t.rows = slices.Clone(from.rows)
}

func (r *round) copyName(from *table) name {
	if r.chance(20) {
		return r.outsideName()
	}
	return r.freeName(from)
}

func (r *round) copyLike() bool {
	from := r.anyTable(r.canCopy)
	if from == nil || len(r.tables) >= mostTables {
		return false
	}
	r.perhapsAtomically(func() {
		t := r.createLike(from, r.copyName(from))
		r.perhapsPause()
		r.fill(t, from)
		r.perhapsWrite(t)
	})
	return true
}

func (r *round) copyAs() bool {
	from := r.anyTable(r.canCopy)
	if from == nil || len(r.tables) >= mostTables {
		return false
	}
	t := r.copyOf(from)
	r.placeCreated(t, r.copyName(from))
	t.rows = slices.Clone(from.rows)
	thenKey := func() {
		r.exec("create table %s as select * from %s", t.name, from.name)
		r.perhapsPause()
		r.alter(t, "add %s", r.primaryKey(t))
		t.refitted = true
	}
	switch {
	case r.semantics == "at_least_once" && r.chance(50): // exactly_once refuses a table without a key
		thenKey()
	case r.postgres():
		r.atomically(thenKey)
	default:
		r.exec("create table %s (%s) as select * from %s", t.name, r.primaryKey(t), from.name)
	}
	r.perhapsWrite(t)
	return true
}

// changeOnline does as gh-ost and pt-online-schema-change do: it alters and fills a copy, and swaps that in.
func (r *round) changeOnline() bool {
	old := r.anyTable(func(t *table) bool {
		return r.tableFree(t) && r.canCopy(t) && (!r.postgres() || !t.changed || !t.secretive())
	})
	if old == nil {
		return false
	}
	home := old.name
	shadow := name{home.schema, r.fresh(pick(r.dice, "_gho", "_gho", "shadow"))}
	t := r.createLike(old, shadow)
	secret := pick(r.dice, those(t.loose(), func(c *column) bool { return c.secrecy == hidden })...)
	// On Postgres nothing but the name that it takes gives a copy away once its hidden column is renamed.
	canRename := !r.postgres() || r.ruleAt(home) != nil && r.captures(home) && !r.captures(shadow)
	switch {
	case secret != nil && canRename && r.chance(50):
		r.renameColumn(t, secret, r.freshColumn())
		t.holdTable = true
	case r.chance(50):
		r.retype(t, t.alt, "bigint")
	default:
		r.addColumn(t, r.newColumn(r.freshColumn(), "int"), "")
	}
	r.perhapsWrite(old)
	r.perhapsPause()
	r.fill(t, old)
	r.perhapsPause()
	r.rename(move{old, name{home.schema, r.fresh(pick(r.dice, "_del", "old"))}}, move{t, home})
	r.perhapsWrite(t)
	if len(r.tables) > mostTables || r.chance(70) {
		r.drop(old)
	}
	return true
}
