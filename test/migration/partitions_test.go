package migration

import (
	"fmt"
	"slices"
)

func partitioned(t *table) bool { return t.partitions != nil }

func growable(t *table) bool { return partitioned(t) && len(t.partitions) < tenants }

func shrinkable(t *table) bool { return len(t.partitions) > 1 }

// newPartition returns one for a tenant that has none.
func (r *round) newPartition(t *table) *partition {
	tenant := t.tenant.tag * tagUnit
	for slices.ContainsFunc(t.partitions, func(p *partition) bool { return p.tenant == tenant }) {
		tenant++
	}
	return &partition{name: name{t.name.schema, r.fresh("p")}, tenant: tenant}
}

// definition is MySQL's.
func (p *partition) definition() string {
	return fmt.Sprintf("partition %s values in (%d)", p.name.table, p.tenant)
}

func (r *round) createPartition(t *table, p *partition) {
	if r.postgres() {
		r.exec("create table %s partition of %s for values in (%d)", p.name, t.name, p.tenant)
	} else {
		r.alter(t, "add partition (%s)", p.definition())
	}
}

// takeRows removes a partition's rows from the model, as the database does without logging it.
func (t *table) takeRows(p *partition) []row {
	taken := those(t.rows, func(w row) bool { return w.tenant == p.tenant })
	t.rows, t.lostDeletes = those(t.rows, func(w row) bool { return w.tenant != p.tenant }), true
	return taken
}

func (r *round) addPartition() bool {
	t := r.anyTable(growable)
	if t == nil {
		return false
	}
	p := r.newPartition(t)
	r.createPartition(t, p)
	if t.partitions = append(t.partitions, p); r.chance(60) {
		r.insert(t, 1, p.tenant)
	}
	return true
}

// prepare returns a plain table with rows of one tenant, which is to become a partition.
func (r *round) prepare(parent *table, tenant int) *table {
	t := r.createLike(parent, name{pick(r.dice, r.schemas.main, r.schemas.attic), r.fresh("p")})
	if !r.postgres() {
		r.alter(t, "remove partitioning")
		t.partitions = nil
	}
	r.insert(t, 2, tenant)
	r.perhapsPause()
	return t
}

func (r *round) attach(parent, t *table) {
	p := &partition{name: t.name, tenant: t.rows[0].tenant}
	r.alter(parent, "attach partition %s for values in (%d)", p.name, p.tenant)
	parent.partitions, parent.rows = append(parent.partitions, p), append(parent.rows, t.rows...)
	parent.shareDoubts(t)
	r.remove(t)
}

func (r *round) detach(parent *table, p *partition, how string) *table {
	r.alter(parent, "detach partition %s%s", p.name, how)
	if how != "" { // that leaves the partition's bounds as a constraint
		r.exec("alter table %s drop constraint if exists %s_tenant_check", p.name, p.name.table)
	}
	t := r.clone(parent)
	if !p.seen { // Sluice then knows it only by its columns' names
		t = r.copyOf(parent)
	}
	t.changed = parent.changed
	t.rows, parent.partitions = parent.takeRows(p), without(parent.partitions, p)
	r.place(t, p.name)
	return t
}

// keepOrDrop ends the table that a partition has become, if there are too many.
func (r *round) keepOrDrop(t *table) {
	if r.perhapsWrite(t); len(r.tables) > mostTables || r.chance(30) {
		r.drop(t)
	}
}

func (r *round) attachPartition() bool {
	parent := r.anyTable(func(t *table) bool { return r.postgres() && growable(t) && r.canCopy(t) })
	if parent == nil {
		return false
	}
	t := r.prepare(parent, r.newPartition(parent).tenant)
	return r.amidWrites(parent, func() { r.attach(parent, t) })
}

func (r *round) detachPartition() bool {
	parent := r.anyTable(func(t *table) bool { return r.postgres() && shrinkable(t) && r.canCopy(t) })
	if parent == nil {
		return false
	}
	r.perhapsWrite(parent)
	r.keepOrDrop(r.detach(parent, pick(r.dice, parent.partitions...), pick(r.dice, "", "", " concurrently")))
	r.perhapsWrite(parent)
	return true
}

func (r *round) exchangePartition() bool {
	parent := r.anyTable(func(t *table) bool { return partitioned(t) && r.canCopy(t) })
	if parent == nil {
		return false
	}
	p := pick(r.dice, parent.partitions...)
	if !r.postgres() { // MySQL refuses a partition whose columns were added or dropped instantly
		r.alter(parent, "force")
	}
	t := r.prepare(parent, p.tenant)
	if r.postgres() {
		r.atomically(func() {
			out := r.detach(parent, p, "")
			r.attach(parent, t)
			t = out
		})
	} else {
		r.alter(parent, "exchange partition %s with table %s", p.name.table, t.name)
		parent.shareDoubts(t)
		out := parent.takeRows(p)
		parent.rows, t.rows, t.lostDeletes = append(parent.rows, t.rows...), out, true
	}
	r.perhapsWrite(parent)
	r.keepOrDrop(t)
	return true
}

func (r *round) truncatePartition() bool {
	t := r.anyTable(partitioned)
	return r.amidWrites(t, func() {
		p := pick(r.dice, t.partitions...)
		if t.takeRows(p); r.postgres() {
			r.exec("truncate table %s", p.name)
		} else {
			r.alter(t, "truncate partition %s", p.name.table)
		}
	})
}

func (r *round) dropPartition() bool {
	t := r.anyTable(shrinkable)
	return r.amidWrites(t, func() {
		p := pick(r.dice, t.partitions...)
		t.takeRows(p)
		if t.partitions = without(t.partitions, p); r.postgres() {
			r.exec("drop table %s", p.name)
		} else {
			r.alter(t, "drop partition %s", p.name.table)
		}
	})
}
