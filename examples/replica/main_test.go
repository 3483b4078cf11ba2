package main

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// declare writes the example's file, with further lines in its sink.
func declare(t *testing.T, p *rig.Pipeline, lines string) {
	file, err := os.ReadFile("pipeline.hcl")
	file = bytes.Replace(file, []byte("    path "), []byte(lines+"\n    path "), 1)
	if err := errors.Join(err, os.WriteFile(p.File, file, 0o600)); err != nil {
		t.Fatal(err)
	}
}

// The move is a delete and a create, which must bring the large value that the update left alone.
func TestRowsThatChangeGroupStayInTheCopy(t *testing.T) {
	source, target := testbed.NewDatabase(t, testbed.Postgres), testbed.NewDatabase(t, testbed.Postgres)
	for _, db := range []*testbed.Database{source, target} {
		db.Exec(t, "create table orders (id int primary key, tenant int, note text); alter table orders replica identity full, alter note set storage external")
	}
	source.Exec(t, "insert into orders select n, n, repeat('x', 10000) from generate_series(1, 5) n")
	p := rig.New(t, source, rig.Config{})
	p.Env = []string{"DATABASE_URL=" + source.URL}
	declare(t, p, `table "public.orders" { group = row.tenant }`)
	p.CatchUp()
	source.Exec(t, "update orders set tenant = tenant + 1; update orders set tenant = 1 where id < 3; delete from orders where id = 5")
	p.CatchUp()
	if err := run(t.Context(), target.AdminURL, consumer.File(filepath.Join(p.Dir, "changes.jsonl")), true); err != nil {
		t.Fatal(err)
	}
	const all = "select string_agg(concat_ws(' ', id, tenant, length(note)), ', ' order by id) from orders"
	if got, want := testbed.Value[string](t, target.DB, all), testbed.Value[string](t, source.DB, all); got != want {
		t.Errorf("the copy has %s, and the source %s", got, want)
	}
}

func TestCopyFollowsTheSource(t *testing.T) {
	source, target := testbed.NewDatabase(t, testbed.Postgres), testbed.NewDatabase(t, testbed.Postgres)
	for _, db := range []*testbed.Database{source, target} {
		db.Exec(t, `create table orders (id int primary key, "a ""note""" text, total numeric(8,2), paid bool, at timestamptz, tags text[], data jsonb, image bytea);
			create table lines (order_id int, n int, primary key (order_id, n))`)
	}
	source.Exec(t, `insert into orders values (1, 'it''s', 12.50, true, now(), '{a,"b c"}', '{"k": [1]}', '\x00ff'), (2, null, null, null, null, null, null, '');
		insert into lines values (1, 1), (1, 2)`)

	p := rig.New(t, source, rig.Config{})
	p.Env = []string{"DATABASE_URL=" + source.URL}
	declare(t, p, "")
	copyOnce := func() error {
		return run(t.Context(), target.AdminURL, consumer.File(filepath.Join(p.Dir, "changes.jsonl")), true)
	}
	wantEqual := func() {
		t.Helper()
		if err := copyOnce(); err != nil {
			t.Fatal(err)
		}
		const all = `select concat((select json_agg(to_jsonb(o) - 'sluice_position' order by id) from orders o),
			(select json_agg(array[order_id, n] order by order_id, n) from lines))`
		if got, want := testbed.Value[string](t, target.DB, all), testbed.Value[string](t, source.DB, all); got != want {
			t.Fatalf("the copy has\n%s\nand the source\n%s", got, want)
		}
	}
	p.CatchUp()
	wantEqual()

	source.Exec(t, `update orders set id = 3 where id = 2; delete from lines where n = 1; truncate lines; insert into lines values (3, 1);
		alter table orders add region varchar(8); update orders set region = 'north' where id = 1`)
	source.Exec(t, "alter table orders drop paid; update orders set total = 1 where id = 3")
	p.CatchUp()
	wantEqual()

	const rename = "alter table orders rename total to amount"
	source.Exec(t, "update orders set total = 99 where id = 1")
	source.Exec(t, rename+"; update orders set amount = 2 where id = 3")
	p.CatchUp()
	if err := copyOnce(); !errors.Is(err, errAmbiguous) {
		t.Fatalf("a rename gave %v, want a stop", err)
	}
	target.Exec(t, rename)
	wantEqual()

	// The reset drops the slot before they are read, so only the sweep tells the copy of these deletes.
	source.Exec(t, "delete from orders where id = 1; delete from lines; insert into orders (id) values (9)")
	p.Run(0, "reset", "--yes")
	p.CatchUp()
	wantEqual()
}
