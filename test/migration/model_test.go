package migration

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

type name struct{ schema, table string }

func (n name) String() string { return n.schema + "." + n.table }

type table struct {
	name    name
	columns []*column
	// The three are never dropped, and keys are made of them. Both id and alt are unique.
	id, alt, tenant *column
	key             []*column
	// partitions is nil for a plain table. Each holds one tenant.
	partitions []*partition
	rows       []row

	// rules says how surely each rule follows the table.
	rules map[*rule]secrecy
	unseen
	// What has happened since the last check.
	truncated, refitted, lostDeletes bool
}

type row struct{ id, tenant int }

type partition struct {
	name   name
	tenant int
	seen   bool
}

type column struct {
	// tag is in the millions of each of the column's values, so a value tells its column under any name.
	tag int
	// names ends with today's.
	names    []string
	dataType string
	enum     *enum
	notNull  bool
	secrecy  secrecy
}

const tagUnit = 1_000_000

// enum is shared by a column's copies on Postgres, where it is a type.
type enum struct{ labels []string }

func (e *enum) String() string { return "('" + strings.Join(e.labels, "', '") + "')" }

func (c *column) name() string { return c.names[len(c.names)-1] }

func (c *column) integer() bool { return c.dataType == "int" || c.dataType == "bigint" }

func (c *column) textual() bool {
	return c.dataType == "text" || c.dataType == "bytea" || strings.HasPrefix(c.dataType, "var")
}

func (c *column) definition() string {
	if c.notNull {
		return c.name() + " " + c.dataType + " not null"
	}
	return c.name() + " " + c.dataType
}

func namesOf(columns []*column) (names []string) {
	for _, c := range columns {
		names = append(names, c.name())
	}
	return names
}

func list(columns []*column) string { return strings.Join(namesOf(columns), ", ") }

func (t *table) has(column string) bool { return slices.Contains(namesOf(t.columns), column) }

// loose returns the columns that no key is ever made of.
func (t *table) loose() []*column {
	return those(t.columns, func(c *column) bool { return c != t.id && c != t.alt && c != t.tenant })
}

// clone returns an empty plain table with the same columns and key.
func (r *round) clone(from *table) *table {
	t, twin := &table{rules: maps.Clone(from.rules)}, map[*column]*column{}
	for _, c := range from.columns {
		copied := *c
		copied.names = slices.Clone(c.names)
		if c.enum != nil && !r.postgres() {
			copied.enum = &enum{slices.Clone(c.enum.labels)}
		}
		twin[c], t.columns = &copied, append(t.columns, &copied)
	}
	t.id, t.alt, t.tenant = twin[from.id], twin[from.alt], twin[from.tenant]
	for _, c := range from.key {
		t.key = append(t.key, twin[c])
	}
	return t
}

// next returns a number that the round has not used.
func (r *round) next() int {
	r.counter++
	return r.counter
}

func (r *round) fresh(prefix string) string { return fmt.Sprint(prefix, r.next()) }

// own returns a column's name for this round alone. Rounds share MySQL's log, where one's tables would pass for copies of another's.
func (r *round) own(column string) string { return fmt.Sprint(column, "_", r.seed%1000) }

func (r *round) freshColumn() string { return r.own(r.fresh("c")) }

func (r *round) newColumn(name, dataType string) *column {
	r.tags++
	c := &column{tag: r.tags, names: []string{name}, dataType: dataType}
	if dataType == "enum" {
		c.enum = &enum{[]string{r.newLabel(c), r.newLabel(c)}}
		if c.dataType = "enum" + c.enum.String(); r.postgres() {
			c.dataType = r.fresh("mood")
			r.exec("create type %s as enum %s", c.dataType, c.enum)
		}
	}
	return c
}

func (r *round) newLabel(c *column) string { return fmt.Sprint("e", c.tag*tagUnit+r.next()) }

func (r *round) tableAt(n name) *table {
	if i := slices.IndexFunc(r.tables, func(t *table) bool { return t.name == n }); i >= 0 {
		return r.tables[i]
	}
	return nil
}

// anyTable returns a table that fits, or nil. It prefers captured ones.
func (r *round) anyTable(fits func(*table) bool) *table {
	fit := those(r.tables, fits)
	return pick(r.dice, append(fit, those(fit, func(t *table) bool { return r.captures(t.name) })...)...)
}

func always(*table) bool { return true }

// place gives a table, which may be new, a name.
func (r *round) place(t *table, n name) {
	if !slices.Contains(r.tables, t) {
		r.tables = append(r.tables, t)
	}
	t.name, t.isNew = n, true // Sluice does not know how old a renamed table is
	if r.used[n] {
		r.allowTruncate(n, madeUp)
	}
	r.used[n] = true
	r.inheritFromName(t)
	r.update()
}

func (r *round) remove(t *table) { r.tables = without(r.tables, t) }

// update follows every change of the model.
func (r *round) update() {
	for _, t := range r.tables {
		r.applyRules(t)
		// A look may find the cause only once the table has another name.
		if t.truncated {
			r.allowTruncate(t.name, logged)
		}
		if t.refitted {
			r.allowTruncate(t.name, madeUp)
		}
	}
}
