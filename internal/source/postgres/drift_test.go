package postgres

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/sourcetest"
	"github.com/sluice/sluice/test/testbed"
)

// migration is what happens to table t between two looks. Statements that " / " divides are transactions of their own.
type migration struct {
	do string
	// want has each drift, as its column or else a part of its reason, and "!" if rows may be gone. Then "+" and each attached partition.
	want string
	// before runs ahead of the first look.
	before string
	major  int
}

// migrate runs each migration on a new table t.
func (f fixture) migrate(create string, migrations []migration) {
	f.T.Helper()
	tail := f.Start()
	run := func(statements string) {
		for statement := range strings.SplitSeq(statements, " / ") {
			if rest, ok := strings.CutPrefix(statement, "admin "); ok {
				f.admin(rest)
			} else if statement != "" {
				f.Exec(statement)
			}
		}
	}
	for _, m := range migrations {
		if !f.needs(m.major) {
			continue
		}
		run("drop table if exists t, t1, t2, t3, t31, u, other; drop type if exists mood, pair cascade; " + create + " / " + m.before)
		f.Capture()
		f.logged(tail, 0)
		first := f.Captured("t")
		run(m.do)
		logged := f.logged(tail, first.Relation.ID)
		second := f.Captured("t").Traits
		drifts, attached := second.Since(first.Traits.Encode(), logged)
		if !f.fits(drifts, attached, m.want) {
			f.T.Errorf("%s\ngives %+v and partitions %v, want %q", m.do, drifts, attached, m.want)
		}
		third := f.Captured("t").Traits
		if drifts, attached := third.Since(second.Encode(), source.Logged{}); drifts != nil || attached != nil || !bytes.Equal(second.Encode(), third.Encode()) {
			f.T.Errorf("%s\ngives %+v and partitions %v at the next look too", m.do, drifts, attached)
		}
		if told := fmt.Sprint(drifts, string(second.Encode())); strings.Contains(told, "secret") {
			f.T.Errorf("%s\nshows a value in %s", m.do, told)
		}
	}
}

// logged drains the stream, and sums up what it shows of a table.
func (f fixture) logged(tail *sourcetest.Tail, id uint32) source.Logged {
	logged := source.Logged{Partitions: map[uint32]uint32{}}
	changes, steps := f.drain(tail)
	for _, change := range changes {
		if change.Op == gateway.OpTruncate && change.Table.Name == "t" {
			logged.Truncates = append(logged.Truncates, uint32(change.Transaction.XID))
		}
	}
	for _, step := range slices.Backward(steps) {
		if step.Root == id {
			logged.Partitions[step.ID] = step.XID
		}
	}
	return logged
}

func (f fixture) fits(drifts []source.Drift, attached []string, want string) bool {
	wantDrifts, wantAttached, _ := strings.Cut(want, "+")
	names := make([]string, len(attached))
	for i, oid := range attached {
		names[i] = testbed.Value[string](f.T, f.DB.Admin, "select $1::text::oid::regclass::text", oid)
	}
	return slices.Equal(names, strings.Fields(wantAttached)) &&
		slices.EqualFunc(drifts, strings.Fields(wantDrifts), func(drift source.Drift, want string) bool {
			want, deletes := strings.CutSuffix(want, "!")
			return drift.Deletes == deletes && (drift.Column == want || drift.Column == "" && strings.Contains(drift.Reason, want))
		})
}

const createFilled = "create table t (id int primary key, v varchar(9), body text, n int); insert into t values (1, 'a', 'b', 2)"

func TestDriftsOfColumns(t *testing.T) {
	t.Parallel()
	shared(t).migrate(createFilled, []migration{
		{do: "alter table t add c text default 'secret'", want: "c"},
		{do: "alter table t add c int default 1 / alter table t alter c drop default, alter c set not null / alter table t rename c to d", want: "d"},
		{do: "alter table t add c int default 1 / vacuum full t", want: "c"},
		{do: "alter table t add c float8 default random()", want: "c"},
		{do: "alter table t add c serial", want: "c"},
		{do: "alter table t add c int generated always as (n) stored", want: "c", major: 18},
		{do: "alter table t alter n type bigint", want: "n"},
		{do: "alter table t alter body type text using upper(body)", want: "body"},
		{do: "alter table t alter body type text using upper(body) / vacuum full t / grant select on t to public", want: "body"},
		{do: "truncate t; insert into t values (1, 'a', 'b'); alter table t alter body type text using upper(body)", want: "body"},
		{do: "alter table t alter id type int using -id", want: "id!"},
		{before: "alter table t add c cidr", do: "alter table t alter c type inet", want: "c"},
		{before: "alter table t add c timestamp", do: "alter table t alter c type timestamptz", want: "c"},

		{do: "vacuum t / analyze t / create index i on t (n) / reindex table t / drop index i / grant select (n) on t to public / comment on table t is 'x'"},
		{do: "alter table t add c int / alter table t alter c set default 1, alter n set not null / alter table t alter n drop not null"},
		{do: "alter table t rename v to w / alter table t drop n / alter table t rename to u / alter table u rename to t"},
		{do: "alter table t alter v type varchar(20) / alter table t alter v type text"},
		{do: "vacuum full t / cluster t using t_pkey"},
		{do: "alter table t rename v to w / alter table t alter n set not null / vacuum full t"},
		{do: "alter table t add c int / alter table t alter n set not null / truncate t / grant select on t to public"},
		{before: "alter table t add c int default 1", do: "vacuum full t"},
	})
}

// A table without TOAST leaves fewer traces.
func TestDriftsOfNarrowTables(t *testing.T) {
	t.Parallel()
	shared(t).migrate("create table t (id int primary key); insert into t values (1); alter table t add n int default 1", []migration{
		{do: "alter table t alter n type int using n + 1", want: "n"},
		{do: "alter table t alter n type int using n + 1; alter table t alter n set not null", want: "n"},
		{do: "alter table t alter n type int using n + 1 / " + strings.Repeat("alter table t set (fillfactor = 90); ", 3) + "alter table t alter n set not null", want: "n"},
		{do: "vacuum full t"},
		{do: "cluster t using t_pkey"},
		{do: "alter table t rename n to m / truncate t"},
	})
}

func TestDriftOfAColumnThatBecameSent(t *testing.T) {
	t.Parallel()
	f := shared(t)
	want := "c"
	if f.needs(18) {
		want = "" // it was sent all along
	}
	f.migrate("create table t (id int primary key, c int generated always as (id) stored)", []migration{{do: "alter table t alter c drop expression", want: want}})
}

func TestDriftsOfTypes(t *testing.T) {
	t.Parallel()
	const rename = "alter type mood rename value 'secret' to 'other secret'"
	shared(t).migrate("create type mood as enum ('secret', 'b'); create type pair as (n int, m mood[]); create table t (id int primary key)", []migration{
		{before: "alter table t add c mood, add d int, add e mood[]", do: rename, want: "c e"},
		{before: "create domain moods as mood[]; alter table t add c moods", do: rename, want: "c"},
		{before: "alter table t add c pair[]", do: rename, want: "c"},
		{before: "create type span as range (subtype = mood); alter table t add c span, add d span_multirange", do: rename, want: "c d"},
		{before: "alter table t add c mood, drop constraint t_pkey, add primary key (id, c)", do: rename, want: "c!"},
		{before: "alter table t add c mood", do: rename + " / alter type mood rename value 'other secret' to 'secret'", want: "c"},
		{before: "alter table t add c pair", do: "alter type pair add attribute x int", want: "c"},
		{before: "alter table t add c pair", do: "alter type pair drop attribute n", want: "c"},

		{before: "alter table t add c mood, add d pair", do: "alter type mood add value 'c' before 'b' / alter type mood add value 'd'"},
		{before: "alter table t add c pair", do: "alter type pair rename attribute n to k / alter type mood rename to u / alter type u rename to mood"},
		{do: rename},
	})
}

func TestDriftsOfPartitions(t *testing.T) {
	t.Parallel()
	const (
		create = `create table t (id serial primary key, v text default '') partition by list (id);
			create table t1 partition of t for values in (1); create table t2 partition of t for values in (2); insert into t values (1), (2)`
		born   = "create table t3 partition of t for values in (3)"
		filled = "create table t3 (like t including all); insert into t3 values (3)"
		attach = "alter table t attach partition t3 for values in (3)"
		tree   = "create table t3 (like t including all) partition by list (id); create table t31 partition of t3 default"
	)
	shared(t).migrate(create, []migration{
		{do: "drop table t1", want: "dropped!"},
		{do: "alter table t detach partition t1", want: "detached!"},
		{do: "alter table t detach partition t1 concurrently", want: "detached!"},
		{do: "alter table t detach partition t1; delete from t1; alter table t attach partition t1 for values in (1)", want: "t1! +t1"},
		{do: "truncate t1", want: "t1!"},
		{do: "truncate t / truncate t2", want: "t2!"},
		{do: "alter table t1 set unlogged / delete from t1 / alter table t1 set logged", want: "t1!"},
		{do: born + " / insert into t values (3) / drop table t3", want: "dropped!"},
		{do: born + " / insert into t values (3) / truncate t3", want: "t3!"},
		{do: born + " / insert into t values (3) / alter table t detach partition t3 / delete from t3 / " + attach, want: "t3! +t3"},
		{do: filled + " / " + attach + " / truncate t3", want: "t3! +t3"},
		{do: "begin; savepoint s; truncate t; commit", want: "truncated!"}, // a false alarm: the log has only the outer transaction's number
		{do: "alter table t add c int default 1", want: "c"},
		{do: "alter table t alter v type text using upper(v)", want: "rewritten! v"},

		{do: filled + " / " + attach + " / insert into t values (3) on conflict (id) do update set v = 'x'", want: "+t3"},
		{do: filled + "; " + attach, want: "+t3"},
		{do: filled + "; " + attach + " / begin; alter table t3 alter v set not null; rollback", want: "+t3"},
		{do: filled + " / vacuum full t3 / " + attach, want: "+t3"},
		{do: tree + " / " + attach, want: "+t31"},
		{before: tree + "; drop table t31; " + attach, do: "create table t31 partition of t3 default"},
		{do: born + " / insert into t values (3)"},
		{do: born + "; insert into t values (3) / create index on t (v) / analyze t"},
		{do: born + " partition by list (id); create table t31 partition of t3 default"},
		{do: born + " / truncate t / alter table t add c int / vacuum t"},
		{do: "alter table t1 rename to u / alter table t rename v to w"},
	})
}

func TestDriftsOfPublications(t *testing.T) {
	t.Parallel()
	const spell = "alter table t set unlogged / delete from t / alter table t set logged"
	const narrowed = "admin alter publication $pub set (publish = 'insert') / admin alter publication $pub set (publish = 'insert, update, delete, truncate')"
	for _, c := range []struct {
		publication string
		major       int
		migrations  []migration
	}{
		{"", 0, []migration{{do: narrowed, want: "altered!"}}},
		{"for all tables", 0, []migration{{do: spell, want: "unlogged!"}, {do: spell + " / truncate t"}, {do: "vacuum full t"}, {do: narrowed, want: "altered!"}}},
		{"for all tables with (publish = 'insert, update, delete')", 0, []migration{{do: "truncate t", want: "TRUNCATE!"}, {do: "vacuum t"}}},
		{"for tables in schema public", 15, []migration{
			{do: spell, want: "unlogged!"},
			{before: "create schema away", do: "alter table t set schema away / delete from away.t / alter table away.t set schema public", want: "moved!"},
			{do: "alter table t rename to u / alter table u rename to t"},
		}},
	} {
		if f := shared(t); f.needs(c.major) {
			if c.publication != "" {
				f.admin("create publication $pub " + c.publication)
			}
			f.migrate(createFilled, c.migrations)
		}
	}
}

// Before 17.5, Sluice alters its publication's options whenever it has added a table.
func TestOwnChangesToThePublicationNeitherRaiseNorHideADrift(t *testing.T) {
	t.Parallel()
	f := shared(t, createT)
	f.Begin()
	first := f.Captured("t").Traits.Encode()
	for _, ddl := range []string{"create table a (id int primary key)", "create table b (id int primary key)", "alter table a drop constraint a_pkey"} {
		f.Exec(ddl)
		f.Capture()
		f.Reopen()
		f.Equal([]string{string(f.Captured("t").Traits.Encode())}, string(first))
	}
	f.admin("alter publication $pub set (publish = 'insert, update, delete, truncate')")
	f.Exec("create table c (id int primary key)")
	f.Capture()
	if drifts, _ := f.Captured("t").Traits.Since(first, source.Logged{}); len(drifts) != 1 {
		t.Fatalf("the drifts are %+v", drifts)
	}
}
