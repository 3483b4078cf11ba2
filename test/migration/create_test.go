package migration

import (
	"fmt"
	"slices"
	"strings"
)

const mostTables = 7

// family is how a table begins. Besides these columns, each has id, alt and tenant.
type family struct {
	name        string
	columns     []string // each a name and a type
	secrets     []string
	partitioned bool
}

var families = []family{
	{name: "users", columns: []string{"login varchar(40)", "ssn varchar(40)", "age int", "email varchar(40)", "city text"}, secrets: []string{"ssn", "email"}},
	{name: "accounts", columns: []string{"iban varchar(40)", "balance int", "owner varchar(40)", "tier enum"}, secrets: []string{"iban"}},
	{name: "events", columns: []string{"topic varchar(40)", "amount int", "place text", "card varchar(40)"}, secrets: []string{"card"}, partitioned: true},
	// Its ssn is no secret: it has no rule, and is not like users.
	{name: "orders", columns: []string{"total int", "stage enum", "ssn varchar(40)", "remark varchar(40)"}},
}

func (r *round) newRule(f family) *rule {
	u := &rule{
		table: name{r.schemas.main, f.name}, pattern: r.chance(30), everHid: map[string]bool{},
		how: pick(r.dice, "exclude_columns", "redact", "hash", "columns"),
	}
	if u.allowList() {
		u.columns = []string{"id", "alt", "tenant"}
	}
	for _, definition := range f.columns {
		if column, _, _ := strings.Cut(definition, " "); slices.Contains(f.secrets, column) != u.allowList() {
			u.columns = append(u.columns, r.own(column))
		}
	}
	return u
}

// create makes an empty table of a family.
func (r *round) create(f family, n name) *table {
	t := &table{id: r.newColumn("id", "int"), alt: r.newColumn("alt", "int"), tenant: r.newColumn("tenant", "int"), rules: map[*rule]secrecy{}}
	t.columns, t.key = []*column{t.id, t.alt, t.tenant}, []*column{t.id}
	t.id.notNull, t.alt.notNull, t.tenant.notNull = true, true, true
	for _, definition := range f.columns {
		column, dataType, _ := strings.Cut(definition, " ")
		t.columns = append(t.columns, r.newColumn(r.own(column), dataType))
	}
	var definitions, bounds []string
	for _, c := range t.columns {
		definitions = append(definitions, c.definition())
	}
	r.placeCreated(t, n)
	partitioning := ""
	if f.partitioned {
		t.key = []*column{t.tenant, t.id}
		for range 3 {
			p := r.newPartition(t)
			t.partitions, bounds = append(t.partitions, p), append(bounds, p.definition())
		}
		partitioning = " partition by list (tenant)" + r.either("", " ("+strings.Join(bounds, ", ")+")")
	}
	r.exec("create table %s (%s, %s)%s", n, strings.Join(definitions, ", "), r.primaryKey(t), partitioning)
	for _, p := range t.partitions {
		if r.postgres() {
			r.createPartition(t, p)
		}
	}
	return t
}

func (r *round) placeCreated(t *table, n name) {
	if !r.postgres() && r.used[n] { // the log then has the whole table, so no sink needs a snapshot after the t
		r.allowTruncate(n, logged)
	}
	r.place(t, n)
}

func (r *round) createAnother() bool {
	if len(r.tables) >= mostTables {
		return false
	}
	r.perhapsWrite(r.create(pick(r.dice, families...), r.freeName(nil)))
	return true
}

func (r *round) drop(t *table) {
	r.exec("drop table %s", t.name)
	r.remove(t)
}

func (r *round) dropAny() bool {
	t := pick(r.dice, those(r.tables, r.tableFree)...)
	if t == nil || len(r.tables) <= len(families) {
		return false
	}
	r.perhapsWrite(t)
	r.drop(t)
	return true
}

func (r *round) recreate() bool {
	old := r.anyTable(r.tableFree)
	if old == nil {
		return false
	}
	f := pick(r.dice, families...)
	if i := slices.IndexFunc(families, func(f family) bool { return f.name == old.name.table }); i >= 0 && r.chance(70) {
		f = families[i]
	}
	r.perhapsWrite(old)
	r.perhapsAtomically(func() {
		r.drop(old)
		r.perhapsPause()
		r.perhapsWrite(r.create(f, old.name))
	})
	return true
}

func (r *round) truncate() bool {
	t := r.anyTable(always)
	r.perhapsAtomically(func() {
		r.exec("truncate table %s", t.name)
		t.rows, t.truncated = nil, true
		r.perhapsWrite(t)
	})
	return true
}

func (r *round) rewrite() bool {
	r.exec(r.either("vacuum full %s", pick(r.dice, "optimize table %s", "alter table %s force", "alter table %s engine = InnoDB")), r.anyTable(always).name)
	return true
}

func (r *round) changeKey() bool {
	t := r.anyTable(always)
	keys := [][]*column{{t.tenant, t.id}, {t.tenant, t.alt}}
	if t.partitions == nil {
		keys = append(keys, []*column{t.id}, []*column{t.alt})
	}
	key := pick(r.dice, those(keys, func(key []*column) bool {
		return !slices.Equal(key, t.key) && !slices.ContainsFunc(key, func(c *column) bool { return c.secrecy != plain })
	})...)
	if key == nil {
		return false
	}
	old := "primary key"
	if r.postgres() {
		old = "constraint " + r.ask(fmt.Sprintf("select conname from pg_constraint where conrelid = '%s'::regclass and contype = 'p'", t.name))
	}
	r.perhapsWrite(t)
	t.key, t.refitted = key, true
	r.alter(t, "drop %s, add %s", old, r.primaryKey(t))
	r.perhapsWrite(t)
	return true
}
