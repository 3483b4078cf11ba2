package lineage

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

const droppedBy = 100

func name(table string) gateway.TableName { return gateway.TableName{Schema: "s", Name: table} }

// parse reads "users id ssn", where the first column is the key, and "-" is one that transaction droppedBy dropped.
func parse(text string) (*gateway.Table, []source.Attribute) {
	words := strings.Fields(text)
	table := &gateway.Table{TableName: name(words[0]), Key: []int{0}}
	var attributes []source.Attribute
	for i, word := range words[1:] {
		attributes = append(attributes, source.Attribute{Number: i + 1, Name: word})
		if word == "-" {
			attributes[i].Name, attributes[i].DroppedBy = "", droppedBy
		} else {
			table.Columns = append(table.Columns, gateway.Column{Name: word})
		}
	}
	return table, attributes
}

type byNumber = map[uint32]string

func listing(numbering string, tables byNumber) source.Catalog {
	found := source.Catalog{Numbering: numbering}
	for _, id := range slices.Sorted(maps.Keys(tables)) {
		table, attributes := parse(tables[id])
		captured := source.Captured{Table: table}
		if numbering != "" {
			captured.Relation = &source.Relation{ID: id, Name: table.TableName, Attributes: attributes}
			found.Relations = append(found.Relations, captured.Relation)
		}
		found.Tables = append(found.Tables, captured)
	}
	return found
}

func rule(table string, exclude, columns []string) []gateway.TableRule {
	pattern, _ := gateway.ParsePattern("s." + table)
	return []gateway.TableRule{{Table: pattern, ExcludeColumns: exclude, Columns: columns}}
}

// rig starts on users, whose ssn is hidden unless a test has other rules.
type rig struct {
	*Tracker
	t         *testing.T
	pipeline  *gateway.Pipeline
	numbering string
	found     source.Catalog
	records   map[string][]byte
	place     uint64
	reset     bool
}

const users = "users id name ssn note"

func newRig(t *testing.T, numbering string, rules ...gateway.TableRule) *rig {
	r := &rig{t: t, numbering: numbering, records: map[string][]byte{}, pipeline: &gateway.Pipeline{Tables: rule("users", []string{"ssn"}, nil)}}
	if numbering == "" {
		r.pipeline.Source.Type = "mysql"
	}
	if rules != nil {
		r.pipeline.Tables = rules
	}
	return r.start(byNumber{1: users})
}

// start goes through the stored records.
func (r *rig) start(tables byNumber) *rig {
	if r.Tracker != nil {
		news := r.Take()
		maps.Copy(r.records, news.Now)
		maps.Copy(r.records, news.WhenPassed)
		maps.DeleteFunc(r.records, func(_ string, data []byte) bool { return data == nil })
	}
	book, err := ledger.Decode(r.records)
	if err != nil {
		r.t.Fatal(err)
	}
	book.Head.Resnapshot, r.found = r.reset, listing(r.numbering, tables)
	r.Tracker = Open(r.pipeline, Shaping{}, book, r.found).own
	return r
}

func (r *rig) look(tables byNumber) {
	known := byID(r.found)
	r.found = listing(r.numbering, tables)
	r.Look(r.found, func(_ gateway.TableName, id uint32) bool { return known[id] == nil })
}

func (r *rig) reach() {
	r.place++
	r.Reach(r.found, gateway.Position{Place: r.place}, func(uint32) bool { return true })
}

func (r *rig) step(step source.Step) {
	r.place++
	step.Position.Place = r.place
	r.Follow(step)
}

func (r *rig) alter(table string, renames ...string) {
	step := source.Step{Kind: source.Altered, Table: name(table), Renames: map[string]string{}}
	for pair := range slices.Chunk(renames, 2) {
		step.Renames[pair[0]] = pair[1]
	}
	r.step(step)
}

func (r *rig) rename(from, to string) {
	r.step(source.Step{Kind: source.Renamed, From: name(from), Table: name(to)})
}

func (r *rig) create(text string) {
	table, _ := parse(text)
	r.step(source.Step{Kind: source.Created, Table: table.TableName, Columns: namesOf(table)})
}

func (r *rig) wantSent(table *gateway.Table, past shape.Past, want string) {
	r.t.Helper()
	view, err := r.rules.View(table, past)
	if err != nil {
		r.t.Fatal(err)
	}
	if got := strings.Join(namesOf(view.Table), " "); got != want {
		r.t.Errorf("of %s %v, %q are sent, want %q", table.Name, namesOf(table), got, want)
	}
}

// row is one from a log that has DDL.
func (r *rig) row(text, want string) {
	r.t.Helper()
	table, _ := parse(text)
	r.Sight(table, false)
	r.wantSent(table, r.Past(table.TableName, nil), want)
}

// read is a snapshot's row.
func (r *rig) read(id uint32, want string) {
	r.t.Helper()
	i := slices.IndexFunc(r.found.Tables, func(c source.Captured) bool { return c.Relation.ID == id })
	captured := r.found.Tables[i]
	r.wantSent(captured.Table, r.Past(captured.Table.TableName, captured.Relation), want)
}

// logged is a row from a log that has numbers.
func (r *rig) logged(id, xid uint32, text, want string) (doubt bool) {
	r.t.Helper()
	table, _ := parse(text)
	r.place++
	step := source.Step{Position: gateway.Position{Place: r.place}, Kind: source.Seen, Table: table.TableName, ID: id, XID: xid, Columns: namesOf(table)}
	var past shape.Past
	if r.Concerns(step, nil) {
		past, doubt = r.Resolve(step, byID(r.found)[id], nil, New)
	}
	r.wantSent(table, past, want)
	return doubt
}

func (r *rig) wantWarning(text string) {
	r.t.Helper()
	if !slices.ContainsFunc(r.warnings, func(f gateway.Finding) bool { return strings.Contains(f.Message, text) }) {
		r.t.Errorf("no warning has %q: %v", text, r.warnings)
	}
}

func TestRulesFollowDDL(t *testing.T) {
	for title, test := range map[string]func(*rig){
		"renames, across a restart": func(r *rig) {
			r.alter("users", "SSN", "tax")
			r.rename("users", "people")
			r.start(byNumber{1: "people id name tax note"}).row("people id name Tax note", "id name note")
		},
		"the name is used again": func(r *rig) {
			r.alter("users", "ssn", "old")
			r.row("users id name old note ssn", "id name note")
		},
		"names are swapped": func(r *rig) {
			r.alter("users", "ssn", "note", "note", "ssn")
			r.row("users id name note ssn", "id name")
		},
		"dropped, and another added": func(r *rig) {
			r.alter("users", "ssn", "")
			r.row("users id name note nick", "id name note nick")
		},
		"a rename that the log lacks": func(r *rig) {
			r.row("users id name tax note", "id name note")
			r.wantWarning(`"tax" of s.users may be the hidden column`)
		},
		"an online schema change": func(r *rig) {
			r.create("_new id name ssn note")
			r.wantWarning("looks like a copy of s.users")
			r.alter("_new", "ssn", "tax")
			r.row("_new id name tax note extra", "id name note extra")
			r.rename("users", "_old")
			r.rename("_new", "users")
			r.row("users id name tax note extra", "id name note extra")
			r.row("_old id name ssn note", "id name note")
		},
		"LIKE": func(r *rig) {
			r.alter("users", "ssn", "tax")
			r.step(source.Step{Kind: source.Created, Table: name("twin"), From: name("users")})
			r.row("twin id name tax note", "id name note")
		},
		"a rename that did nothing": func(r *rig) {
			r.create("twin id name ssn note")
			r.rename("missing", "twin")
			r.row("twin id name ssn note", "id name note")
		},
		"a copy in another database comes into the selection": func(r *rig) {
			far := gateway.TableName{Schema: "attic", Name: "twin"}
			r.step(source.Step{Kind: source.Created, Table: far, Columns: strings.Fields(users)[1:]})
			r.step(source.Step{Kind: source.Renamed, From: far, Table: name("twin")})
			r.row("twin id name ssn note", "id name note")
		},
		"some columns are copied": func(r *rig) {
			r.create("few id ssn")
			r.row("few id ssn", "id")
		},
		"another kind of table": func(r *rig) {
			r.create("claims id ssn amount paid")
			r.row("claims id ssn amount paid", "id ssn amount paid")
		},
		"a partition is exchanged": func(r *rig) {
			r.step(source.Step{Kind: source.Exchanged, Table: name("users"), From: name("spare")})
			r.row("spare id name ssn note", "id name note")
		},
		"restored from a dump": func(r *rig) {
			r.alter("users", "ssn", "tax")
			r.step(source.Step{Kind: source.Dropped, Table: name("")})
			r.start(nil).create("users id name tax note")
			r.row("users id name tax note", "id name note")
		},
		"replaced by one with another name for it": func(r *rig) {
			r.create("next user_id name tax note")
			r.rename("users", "last")
			r.rename("next", "users")
			r.row("users user_id name tax note", "user_id name note")
		},
		"the same, with a key of its own": func(r *rig) {
			r.create("next tenant id name tax note")
			r.rename("users", "last")
			r.rename("next", "users")
			r.row("users tenant id name tax note", "tenant id name note")
		},
		"a guess at a key outlasts another replacement": func(r *rig) {
			r.rules.List = append(r.rules.List, rule("other", nil, []string{"tenant"})...)
			for _, next := range []string{"next", "later"} {
				r.create(next + " tenant id name tax note")
				r.rename("users", "before_"+next)
				r.rename(next, "users")
				r.row("users tenant id name tax note", "tenant id name note")
			}
		},
		"a swap with a table that is half alike": func(r *rig) {
			r.create("orders id name total paid")
			r.alter("orders", "paid", "ssn")
			r.alter("orders", "ssn", "paid")
			r.rename("users", "t")
			r.rename("orders", "users")
			r.rename("t", "orders")
			r.row("orders id name ssn note", "id name note")
		},
		"the rule leaves before the drop is read": func(r *rig) {
			r.pipeline.Tables = nil
			r.start(byNumber{1: "users id name note"}).row(users, "id name note")
		},
		"the rule takes the new names before the renames are read": func(r *rig) {
			r.pipeline.Tables = rule("people", []string{"tax"}, nil)
			r.start(byNumber{1: "people id name tax note"}).row(users, "id name note")
			r.alter("users", "ssn", "tax")
			r.rename("users", "people")
			r.reach()
			r.row("people id name tax note", "id name note")
			if news := r.Take(); len(news.Revealed) > 0 {
				r.t.Errorf("revealed: %v", news.Revealed)
			}
		},
		"the rule is removed": func(r *rig) {
			r.pipeline.Tables = nil
			r.start(byNumber{1: users}).row(users, "id name ssn note")
			r.wantWarning("was excluded, and is now sent")
		},
		"renamed in the gap before a reset": func(r *rig) {
			r.reset = true
			r.start(byNumber{1: "people id name ssn note"}).row("people id name ssn note", "id name note")
		},
	} {
		t.Run(title, func(t *testing.T) { test(newRig(t, "")) })
	}
}

func TestRulesFollowNumbers(t *testing.T) {
	const before, after = droppedBy - 1, droppedBy + 1
	for title, test := range map[string]func(*rig){
		"renames while stopped": func(r *rig) {
			r.start(byNumber{1: "people id name tax note ssn"}).read(1, "id name note")
			r.logged(1, before, "between id name other note", "id name note")
		},
		"dropped, and another added": func(r *rig) {
			r.pipeline.Tables = nil
			r.start(byNumber{1: "users id name - note nick"}).read(1, "id name note nick")
			if r.logged(1, before, users, "id name note") || r.logged(1, after, "users id name note nick", "id name note nick") {
				r.t.Error("there is doubt")
			}
		},
		"renamed, written, dropped, and its last name used again": func(r *rig) {
			r.look(byNumber{1: "users id name - x note"})
			r.logged(1, before, "users id name x note", "id name note")
		},
		"a writer that overlapped the drop": func(r *rig) {
			r.look(byNumber{1: "users id name - note nick"})
			r.logged(1, after, "users id name x note", "id name note")
			if !r.logged(1, before, "users id name note nick", "id name nick") {
				r.t.Error("there is no doubt")
			}
		},
		"renamed, and the rule removed": func(r *rig) {
			r.pipeline.Tables = nil
			r.start(byNumber{1: "users id name tax note"}).logged(1, before, users, "id name note")
			r.reach()
			r.read(1, "id name tax note")
		},
		"the table is gone": func(r *rig) {
			r.look(nil)
			r.logged(1, before, "people id name old note ssn", "id name note")
		},
		"the table is gone, and had another column under that name by then": func(r *rig) {
			r.look(byNumber{1: "users id name x note"})
			r.look(byNumber{1: "users id name old note x"})
			r.look(nil)
			r.logged(1, before, "users id name x note", "id name note")
		},
		"the table is gone, and its key had another name": func(r *rig) {
			r.look(byNumber{1: "users k name ssn note"})
			r.look(nil)
			r.logged(1, before, users, "id name note")
		},
		"a name that only the log shows": func(r *rig) {
			r.look(byNumber{1: users + " x"})
			r.pipeline.Tables[0].ExcludeColumns = []string{"ssn", "pin"}
			r.logged(1, before, users+" pin", "id name note")
			r.read(1, "id name note")
		},
		"a copy, and then a rename of its source": func(r *rig) {
			r.look(byNumber{1: "users id name tax note", 2: "twin id name ssn note", 3: "claims id ssn amount paid"})
			r.read(2, "id name note")
			r.read(3, "id ssn amount paid")
		},
		"a copy, and then a swap of its source's names that the log shows first": func(r *rig) {
			r.look(byNumber{1: "users id name h x"})
			r.found = listing(r.numbering, byNumber{1: "users id name x h"})
			r.logged(1, after, "users id name x h", "id name h")
			r.look(byNumber{1: "users id name x h", 2: "twin id name h x"})
			r.read(2, "id name")
			r.look(byNumber{1: "users id name x h"})
			if lately := r.named(r.find(1, name("users")), "x").Lately; len(lately) > 0 {
				r.t.Errorf("it is still known as %q", lately)
			}
		},
		"the key is renamed beside a drop": func(r *rig) {
			r.look(byNumber{1: "users k name - note nick"})
			r.logged(1, after, "users id name note nick", "id name note nick")
		},
		"a copy that takes the name, which the log shows first": func(r *rig) {
			r.pipeline.Tables[0].ExcludeColumns = []string{"ssn", "note"}
			r.start(byNumber{1: users}).look(byNumber{1: users, 2: "_new id name tax note"})
			r.found = listing(r.numbering, byNumber{2: "users id name tax note"})
			r.logged(2, after, "users id name tax note", "id name")
		},
		"a table with another name for it takes the name": func(r *rig) {
			r.found = listing(r.numbering, byNumber{1: "users_old id name ssn note", 2: "users id name tax note"})
			slices.Reverse(r.found.Relations) // as they are listed by name
			r.Look(r.found, func(_ gateway.TableName, id uint32) bool { return id == 2 })
			r.read(2, "id name note")
		},
		"a copy that takes the name while the log still has its first": func(r *rig) {
			r.pipeline.Tables[0].ExcludeColumns = []string{"ssn", "note"}
			r.start(byNumber{1: users}).look(byNumber{1: users, 2: "_new id name tax note"})
			r.found = listing(r.numbering, byNumber{2: "users id name tax note"})
			r.logged(2, after, "_new id name tax note", "id name")
			r.look(byNumber{1: "old id name ssn note", 2: "users id name tax note"})
			r.read(2, "id name")
		},
		"a copy that the log shows first": func(r *rig) { r.logged(2, after, "twin id name ssn note", "id name note") },
		"a copy has a list of its own": func(r *rig) {
			r.look(byNumber{1: users, 2: "twin id name ssn note"})
			r.pipeline.Tables = append(r.pipeline.Tables, rule("twin", nil, []string{"id", "ssn"})...)
			r.start(byNumber{1: users, 2: "twin id name ssn note"}).read(2, "id ssn")
		},
		"a detached partition": func(r *rig) {
			r.found = listing(r.numbering, byNumber{1: users, 2: "part id ssn name note"})
			r.found.Relations[1].Root = 1
			r.Look(r.found, func(gateway.TableName, uint32) bool { return false })
			r.start(byNumber{1: users, 2: "part id tax name note"}).read(2, "id name note")
		},
		"dropped, and made again later": func(r *rig) {
			r.look(byNumber{1: "users id name tax note"})
			r.look(nil)
			r.reach()
			r.start(nil).look(byNumber{2: "users id name tax note"})
			r.read(2, "id name note")
		},
		"restored into another cluster": func(r *rig) {
			r.look(byNumber{1: "people id name tax note"})
			r.numbering, r.reset = "other", true
			r.start(byNumber{1: "items id a b c", 2: "people id name tax note"}).read(2, "id name note")
			r.read(1, "id a b c")
		},
	} {
		t.Run(title, func(t *testing.T) { test(newRig(t, "n")) })
	}
}

func TestAnAllowListFollowsRenamesAndAdmitsNothingUnasked(t *testing.T) {
	list := rule("users", nil, []string{"id", "name", "note"})
	named, numbered := newRig(t, "", list...), newRig(t, "n", list...)
	named.alter("users", "name", "label", "note", "", "ssn", "note")
	named.row("users id label note extra", "id label")
	numbered.look(byNumber{1: "users id label note - extra"})
	numbered.read(1, "id label")
	numbered.logged(1, droppedBy+1, "users id label note extra", "id label")
}

func TestACopyInheritsAnAllowListForAColumnThatNoRowHasShown(t *testing.T) {
	r := newRig(t, "", rule("users", nil, []string{"id", "name", "ssn", "note"})...)
	r.step(source.Step{Kind: source.Altered, Table: name("users"), Columns: []string{"pin"}})
	r.create("twin id name ssn note pin")
	r.row("twin id name ssn note pin", "id name ssn note")
}

func TestAStateOfFormat1HasOnlyItsShapes(t *testing.T) {
	for now, want := range map[string]string{
		users:                                "id name note",
		"people id name tax note ssn":        "id name note",
		"users id - name ssn note nick":      "id name note nick",
		"users id - name tax note ssn extra": "id name note extra",
		"users id name - note":               "id name note",
	} {
		stored, _ := parse(users)
		r := &rig{t: t, found: listing("n", byNumber{1: now})}
		book := &ledger.Book{
			Tables: map[gateway.TableName]*ledger.Table{stored.TableName: {Identity: "1/2"}},
			Shapes: map[gateway.TableName]ledger.Shape{stored.TableName: {Table: stored}},
		}
		r.Tracker = Open(&gateway.Pipeline{Tables: rule("users", []string{"ssn"}, nil)}, Shaping{}, book, r.found).own
		r.read(1, want)
	}
}

func TestARenameInTheUnreadLogRefusesNoStartFromFormat1(t *testing.T) {
	stored, _ := parse(users)
	book := &ledger.Book{
		Tables: map[gateway.TableName]*ledger.Table{stored.TableName: {Name: stored.TableName, Identity: "binlog"}},
		Shapes: map[gateway.TableName]ledger.Shape{stored.TableName: {Table: stored}},
	}
	for _, table := range []string{"users", "people"} {
		pipeline, found := &gateway.Pipeline{Tables: rule(table, []string{"ssn"}, nil)}, listing("", byNumber{1: "people id name tax note"})
		if err := source.Refusal(Check(pipeline, Shaping{}, book, found)); err != nil {
			t.Error(err)
		}
		r := &rig{t: t, Tracker: Open(pipeline, Shaping{}, book, found).own}
		r.row(users, "id name note")
		r.rename("users", "people")
		r.alter("people", "ssn", "tax")
		r.row("people id name tax note", "id name note")
	}
}

func TestCheck(t *testing.T) {
	ssn := []string{"ssn"}
	for _, c := range []struct {
		rules []gateway.TableRule
		level gateway.Level
		want  string
	}{
		{rule("users", ssn, nil), gateway.OK, `hides in s.users: "ssn" (excluded)`},
		{rule("*", nil, []string{"id", "name"}), gateway.OK, `"ssn" (excluded), "note" (excluded)`},
		{rule("*", []string{"id"}, nil), gateway.Failure, "part of the key"},
		{rule("users", []string{"SSN"}, nil), gateway.Failure, `"SSN", which the table does not have`},
		{rule("users", nil, []string{"id", "nme"}), gateway.Failure, `lists column "nme"`},
		{rule("usres", ssn, nil), gateway.Failure, "matches no captured table"},
		{rule("*", []string{"snn"}, nil), gateway.Warning, "so that rule hides nothing"},
	} {
		findings := Check(&gateway.Pipeline{Tables: c.rules}, Shaping{}, &ledger.Book{}, listing("n", byNumber{1: users}))
		if !slices.ContainsFunc(findings, func(f gateway.Finding) bool { return f.Level == c.level && strings.Contains(f.Message, c.want) }) {
			t.Errorf("no %s has %q: %v", c.level, c.want, findings)
		}
	}
}

func TestAMigrationBeforeTheFirstStartOnFormat1RevealsNothing(t *testing.T) {
	open := func(now string) *rig {
		stored, _ := parse("users id a n ssn")
		r := &rig{t: t, found: listing("n", byNumber{1: now})}
		book := &ledger.Book{
			Tables: map[gateway.TableName]*ledger.Table{stored.TableName: {Identity: "1/2"}},
			Shapes: map[gateway.TableName]ledger.Shape{stored.TableName: {Table: stored}},
		}
		r.Tracker = Open(&gateway.Pipeline{Tables: rule("users", []string{"ssn"}, nil)}, Shaping{}, book, r.found).own
		return r
	}
	for _, later := range []string{"", " other", " ssn"} {
		open("users id a n -"+later).logged(1, droppedBy-1, "users id a n tax", "id a n")
	}
	open("users id - n a").read(1, "id n")
}

func TestAGuessSendsNothingThatAnAllowListLeftOut(t *testing.T) {
	r := newRig(t, "", rule("users", nil, []string{"id", "name", "note"})...)
	r.alter("users", "ssn", "name", "name", "ssn")
	r.rename("users", "old")
	r.create(users)
	r.row(users, "id note")
}

func TestACopyOutlivesItsSource(t *testing.T) {
	r := newRig(t, "n", rule("users*", []string{"ssn"}, nil)...)
	r.look(nil)
	r.reach()
	r.start(nil).look(byNumber{2: "twin id name ssn note"})
	r.read(2, "id name note")
}
