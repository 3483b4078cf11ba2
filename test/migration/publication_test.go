package migration

import (
	"fmt"
	"strings"
)

func (r *round) publication() string { return "sluice_" + r.db.Name }

// outOfPublication is for the administrator. Sluice may not have published the table yet.
func (r *round) outOfPublication(n name) string {
	return fmt.Sprintf("do $$ begin alter publication %s drop table %s; exception when undefined_object then null; end $$", r.publication(), n)
}

func (r *round) unlog() bool {
	if !r.postgres() {
		return false
	}
	t := r.anyTable(always)
	n := t.name
	if t.partitions != nil {
		n = pick(r.dice, t.partitions...).name
	}
	statements := fmt.Sprintf("alter table %s set unlogged", n)
	if !r.dbaPublishes { // Postgres refuses while a publication names the table
		statements = fmt.Sprintf("lock table %s; %s; %s", n, r.outOfPublication(n), statements)
	}
	r.execOn(r.db.Admin, statements)
	t.refitted, t.lostDeletes = true, true
	r.write(t)
	r.perhapsPause()
	r.write(t)
	r.exec("alter table %s set logged", n)
	r.perhapsWrite(t)
	return true
}

// unpublish leaves it to Sluice to publish the table again.
func (r *round) unpublish() bool {
	if !r.postgres() || r.dbaPublishes {
		return false
	}
	t := r.anyTable(always)
	r.execOn(r.db.Admin, r.outOfPublication(t.name))
	t.refitted = true
	r.write(t)
	return true
}

func (r *round) omitOperation() bool {
	if !r.postgres() {
		return false
	}
	r.halt() // a streamer that saw it would stop
	all := []string{"insert", "update", "delete", "truncate"}
	publish := func(operations []string) {
		r.execOn(r.db.Admin, fmt.Sprintf("alter publication %s set (publish = '%s')", r.publication(), strings.Join(operations, ", ")))
	}
	omitted := pick(r.dice, all...)
	publish(without(all, omitted))
	if omitted == "truncate" {
		r.truncate()
	}
	for _, t := range r.tables {
		r.perhapsWrite(t)
		t.lostDeletes = true
	}
	publish(all)
	return true
}

func (r *round) changeIdentity() bool {
	t := r.anyTable(func(t *table) bool { return r.postgres() && t.partitions == nil })
	return r.amidWrites(t, func() { r.alter(t, "replica identity %s", pick(r.dice, "full", "full", "default")) })
}
