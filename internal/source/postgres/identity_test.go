package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/sourcetest"
	"github.com/sluice/sluice/test/testbed"
)

// drain reads up to a high watermark, and fails the test on a step that is out of place.
func (f fixture) drain(tail *sourcetest.Tail) (changes []gateway.Change, steps []source.Step) {
	f.T.Helper()
	watermark, err := f.Source.HighWatermark(f.Ctx)
	f.Must(err)
	for !f.Source.Reached(tail.At, watermark) {
		passed := tail.At
		changes = append(changes, tail.Next()...)
		for _, step := range tail.Batch.Steps {
			early := len(steps) > 0 && step.Position.Compare(steps[len(steps)-1].Position) < 0
			if end := tail.Batch.End; early || step.Position.Place <= passed.Place || end != nil && end.Place < step.Position.Place {
				f.T.Fatalf("step %+v comes between boundaries %+v and %+v", step, passed, end)
			}
			steps = append(steps, step)
		}
	}
	return changes, steps
}

func (f fixture) oid(name string) uint32 {
	return testbed.Value[uint32](f.T, f.DB.Admin, "select $1::text::regclass::oid::int8", name)
}

func TestStepsNameTheTableBehindEachChange(t *testing.T) {
	f := shared(t, createT, createParts, "create table theirs (id int primary key)")
	f.admin("create publication $pub for all tables with (publish_via_partition_root)")
	f.Select("public.t", "public.p")
	tail := f.Start()
	names := map[uint32]string{0: "-", f.oid("t"): "T", f.oid("p"): "P", f.oid("p1"): "P1", f.oid("theirs"): "THEIRS"}
	for _, c := range []struct {
		do   string
		want []string
	}{
		{"insert into t values (1), (2)", []string{"T - t [id v]", "c", "c"}},
		{"insert into p values (1, 1)", []string{"P1 P p1 [id zone v]", "P - p [id zone v]", "c"}},
		{"insert into theirs values (1)", []string{"THEIRS - theirs [id]"}},
		{"alter table t rename to away; delete from away where id = 1; alter table away rename to t; insert into t values (1)",
			[]string{"T - away [id v]", "T - t [id v]", "c"}},
		{"truncate theirs, p", []string{"THEIRS - theirs [id]", "P - p [id zone v]", "t"}},
	} {
		f.Exec(c.do)
		changes, steps := f.drain(tail)
		var got []string
		last := map[uint32]string{} // the server may repeat itself at any time
		for len(changes)+len(steps) > 0 {
			if len(steps) == 0 || len(changes) > 0 && changes[0].Position.Compare(steps[0].Position) < 0 {
				got, changes = append(got, changes[0].Op.String()), changes[1:]
				continue
			}
			step := steps[0]
			steps = steps[1:]
			if text := fmt.Sprint(names[step.ID], " ", names[step.Root], " ", step.Table.Name, " ", step.Columns); text != last[step.ID] {
				got, last[step.ID] = append(got, text), text
			}
			if step.Kind != source.Seen || len(changes) > 0 && uint64(step.XID) != changes[0].Transaction.XID {
				t.Errorf("%s gives step %+v", c.do, step)
			}
		}
		f.Equal(got, c.want...)
	}
}

// spell lists a relation's attributes: a name, in parentheses if it is not sent, or a dash for one that was dropped.
func spell(r *source.Relation) string {
	var names []string
	for i, a := range r.Attributes {
		switch {
		case a.Number != i+1:
			return fmt.Sprint(r.Attributes)
		case a.Name == "":
			names = append(names, "-")
		case a.Unsent:
			names = append(names, "("+a.Name+")")
		default:
			names = append(names, a.Name)
		}
	}
	return r.Name.Name + ": " + strings.Join(names, " ")
}

func TestRelationsHaveTheirNumbers(t *testing.T) {
	f := shared(t, createParts, "create table t (id int primary key, a int, b int)", "create table heap (n int)", "create table other (n int)", "create view v as select 1")
	f.Select("public.t", "public.p", "public.h*")
	f.Begin()
	f.Exec("alter table t drop a; insert into other select pg_current_xact_id()::xid::text::int")
	dropper := testbed.Value[uint32](t, f.DB.DB, "select n from other")
	described, err := f.Source.Describe(f.Ctx)
	f.Must(err)
	for _, found := range []source.Catalog{f.Capture(), described} {
		var got []string
		for _, r := range found.Relations {
			got = append(got, spell(r))
			if r.ID != f.oid(r.Name.Name) || (r.Root == f.oid("p")) != (r.Name.Name == "p1") {
				t.Errorf("the numbers are %+v", r)
			}
		}
		f.Equal(got, "heap: n", "other: ", "p: id zone v", "p1: id zone v", "t: id - b")
		f.Equal([]string{found.Numbering}, testbed.Value[string](t, f.DB.Admin, "select system_identifier::text from pg_control_system()"))
		if r := found.Tables[1].Relation; r != found.Relations[4] || r.Attributes[1].DroppedBy != dropper {
			t.Errorf("transaction %d dropped a column of %+v", dropper, r)
		}
	}

	commit := f.Open("lock table t")
	r, err := f.Source.Inspect(f.Ctx, f.oid("t"), dropper)
	commit()
	f.Must(err)
	f.Equal([]string{spell(r)}, "t: id - b")
	f.Exec("drop table t")
	if r, err := f.Source.Inspect(f.Ctx, r.ID, dropper); r != nil || err != nil {
		t.Errorf("a table that is gone is %+v, %v", r, err)
	}
}

func TestInspectWaitsForItsTransaction(t *testing.T) {
	f := shared(t, createT)
	commit := f.Open("alter table t add n int")
	xid := testbed.Value[uint32](t, f.DB.Admin, "select backend_xid::text::int8 from pg_stat_activity where datname = current_database() and backend_xid is not null and query like 'alter%'")
	brief, cancel := context.WithTimeout(f.Ctx, 100*time.Millisecond)
	defer cancel()
	if r, err := f.Source.Inspect(brief, f.oid("t"), xid); err == nil {
		t.Fatalf("before the commit it is %s", spell(r))
	}
	commit()
	r, err := f.Source.Inspect(f.Ctx, f.oid("t"), xid)
	f.Must(err)
	f.Equal([]string{spell(r)}, "t: id v n")
}

func TestReadRefusesAnotherTableOrColumnOfTheSameName(t *testing.T) {
	t.Parallel()
	f := shared(t, createT)
	f.Begin()
	for _, ddl := range []string{"alter table t drop v, add v text", "drop table t; " + createT} {
		captured := f.Captured("t")
		split := gateway.Split{Table: captured.Table, Identity: captured.Relation.Identity()}
		f.Read(split)
		f.Exec(ddl, "insert into t values (1, 'a')")
		f.WantError(f.Source.Read(f.Ctx, split, func(gateway.Row) error { return context.Canceled }), source.ErrColumnsChanged)
		_, err := f.Source.Bound(f.Ctx, split, 1)
		f.WantError(err, source.ErrColumnsChanged)
		f.Equal(f.Read(gateway.Split{Table: captured.Table}), "1|a")
	}
}

func TestReadOfOnePartition(t *testing.T) {
	f := shared(t, createParts, `create table p2 (v text, zone int not null, id int not null) partition by hash (id);
		create table p20 partition of p2 for values with (modulus 1, remainder 0); alter table p attach partition p2 for values in (2);
		create table p3 partition of p for values in (3); insert into p select i, z, 'v' from generate_series(1, 3) i, generate_series(1, 2) z`)
	f.Begin()
	whole := f.split("p")
	part := func(name string) gateway.Split {
		return gateway.Split{Table: whole.Table, Part: fmt.Sprint(f.oid(name))}
	}
	hasRows := func(split gateway.Split, want bool) {
		t.Helper()
		if got, err := f.Source.HasRows(f.Ctx, split); got != want || err != nil {
			t.Fatalf("HasRows of %+v is %v, %v", split, got, err)
		}
	}
	hasRows(whole, true)
	hasRows(part("p3"), false)
	for _, revoke := range []string{"select", "alter table p20 owner to postgres"} { // then the role can read only the parent
		f.admin(revoke)
		commit := f.Open("lock table p1, p3")
		split := part("p20")
		hasRows(split, true)
		bound, err := f.Source.Bound(f.Ctx, split, 1)
		f.Must(err)
		split.Range.After, split.Where = bound, "p.id < 3"
		f.Equal(f.Read(split), "2|2|v")
		commit()
	}
	f.Exec("alter table p detach partition p1")
	f.Equal(f.Read(part("p1")))
	hasRows(part("p1"), false)
}

func TestToastIsFetchedByIdentity(t *testing.T) {
	f := private(t) // other databases' transactions would hold the slot's horizon back
	f.Exec("create schema away")
	const (
		update = "update big set id = 6"
		doc    = "6|0|DOC|SSN"
		rotate = "alter table big drop doc; alter table big rename ssn to doc; alter table big add ssn text"
	)
	for _, c := range []struct{ before, early, do, want string }{
		{do: update + " / alter table big rename doc to body", want: doc},
		{do: update + " / alter table big rename id to k / alter table big rename to moved / alter table moved set schema away", want: doc},
		{do: update + " / alter table big rename doc to x; alter table big rename ssn to doc; alter table big rename x to ssn", want: doc},
		{do: update + " / alter table big drop n / alter table big rename doc to body", want: doc},
		{do: update + " / alter table big add note text / alter table big rename doc to body", want: doc},
		{before: "alter table big drop n", do: update + " / alter table big rename doc to body", want: "6|DOC|SSN"},
		{do: "alter table big drop n / " + update, want: "6|DOC|SSN"},
		{do: update + " / alter table big drop doc / alter table big add doc text default 'new'", want: "6|0|UNAVAILABLE|SSN"},
		{do: update + " / " + rotate, want: "6|0|UNAVAILABLE|UNAVAILABLE"},
		{do: update + "; " + rotate, want: "6|0|UNAVAILABLE|UNAVAILABLE"},
		{do: update + " / alter table big rename doc to old / alter table big add doc text default 'new'", want: "6|0|UNAVAILABLE|SSN"},
		// The migration has the lower transaction number, and commits later.
		{early: "alter table big drop ssn, add note text default 'new'", do: update, want: "6|0|DOC|UNAVAILABLE"},
		{early: rotate, do: update, want: "6|0|UNAVAILABLE|UNAVAILABLE"},
		{early: "alter table big drop doc; alter table big add note text", do: update, want: "6|0|UNAVAILABLE|SSN"},
	} {
		f.Exec(`drop table if exists big, away.moved; create table big (id int primary key, n int, doc text, ssn text);
			alter table big alter doc set storage external, alter ssn set storage external;
			insert into big values (5, 0, repeat('DOC', 3000), repeat('SSN', 3000)); ` + c.before)
		start := f.Begin()
		migration, err := f.DB.DB.BeginTx(f.Ctx, nil)
		f.Must(err)
		_, err = migration.Exec("select pg_current_xact_id()")
		f.Must(err)
		f.Exec(strings.Split(c.do, " / ")...)
		_, err = migration.Exec(c.early + ";")
		f.Must(err)
		f.Must(migration.Commit())
		tail := f.Tail(start)
		got := strings.NewReplacer(strings.Repeat("DOC", 3000), "DOC", strings.Repeat("SSN", 3000), "SSN").Replace(sourcetest.Text(tail.Drain()[0].After))
		if got != c.want {
			t.Errorf("%+v gives %.60q", c, got)
		}
		tail.Close()
	}
}

func TestKeyUnderFullFollowsTheTableAndNotTheName(t *testing.T) {
	t.Parallel()
	const create = "create table t (a int, b int, c int, primary key (a)); alter table t replica identity full"
	for _, c := range []struct {
		do   string
		want []string
	}{
		{"insert into t values (1, 2, 3) / alter table t rename a to x; alter table t rename b to a", []string{"a"}},
		{"insert into t values (1, 2, 3) / drop table t; create table t (like other including all); alter table t replica identity full / " +
			"insert into t values (1, 2, 3) / drop table t", []string{"a", ""}},
		{"drop table t; create table t (a int, y int, z int); alter table t replica identity full / insert into t values (1, 2, 3) / drop table t", []string{""}},
	} {
		f := shared(t, create, "create table other (a int, b int, c int)")
		f.admin("create publication $pub for all tables")
		start, known := f.Begin(), f.Captured("t").Table
		f.Exec(strings.Split(c.do, " / ")...)
		var keys []string
		for _, change := range f.Tail(start, known).Drain() {
			keys = append(keys, strings.Join(catalog.KeyNames(change.Table), ","))
		}
		f.Equal(keys, c.want...)
	}
}

func TestExclusionThatKeepsNothingOutIsReported(t *testing.T) {
	t.Parallel()
	f := shared(t, createT, createParts, "create table secrets (id int primary key)")
	f.Config.ExcludeTables = f.Patterns("public.secrets", "public.Secrets", "public.tmp_*", "public.p1")
	f.Reopen()
	f.Begin()
	for _, findings := range [][]gateway.Finding{f.Source.Check(f.Ctx, f.Owner, nil), f.Capture().Findings} {
		f.Finding(findings, gateway.Warning, "public.Secrets matches no table")
		f.Finding(findings, gateway.Warning, "public.tmp_* matches no table")
		f.Finding(findings, gateway.Warning, "public.p1, which is still sent")
		if slices.ContainsFunc(findings, func(f gateway.Finding) bool { return strings.Contains(f.Message, "public.secrets") }) {
			t.Errorf("the findings are %+v", findings)
		}
	}
}
