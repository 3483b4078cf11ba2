package postgres

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/sourcetest"
	"github.com/sluice/sluice/test/testbed"
)

// snapshot plans and reads a table as the streamer does. It fails the test unless it gets so many
// different rows, once each, in splits of about n, and Rank agrees with the splits.
func (f fixture) snapshot(table *gateway.Table, n, rows int) {
	f.T.Helper()
	end, err := f.Source.Last(f.Ctx, gateway.Split{Table: table})
	f.Must(err)
	seen := map[string]bool{}
	var bounds, keys []gateway.Key
	var want []int
	for rest := (gateway.Range{Through: end}); ; {
		bound, err := f.Source.Bound(f.Ctx, gateway.Split{Table: table, Range: rest}, n)
		f.Must(err)
		split := gateway.Split{Table: table, Range: rest}
		if bound != nil {
			split.Range.Through = bound
		}
		found := f.Rows(split)
		if len(found) > n+n/4 || bound != nil && len(found) < n-n/4 {
			f.T.Fatalf("split %q of %s has %d rows for %d", split.Range, table.Name, len(found), n)
		}
		for _, row := range found {
			seen[sourcetest.Text(row)] = true
			keys, want = append(keys, table.KeyOf(row)), append(want, len(bounds))
		}
		if bound == nil {
			break
		}
		bounds, rest.After = append(bounds, bound), bound
	}
	if len(seen) != rows || len(keys) != rows {
		f.T.Fatalf("the splits of %s have %d rows, %d of them different, for %d", table.Name, len(keys), len(seen), rows)
	}
	if len(table.Key) > 0 {
		ranks, err := f.Source.Rank(f.Ctx, table, bounds, keys)
		if f.Must(err); !slices.Equal(ranks, want) {
			f.T.Fatalf("the keys of %s rank in other splits than they are read in", table.Name)
		}
	}
}

// effort ends the source, and returns how many rows the server has read of some tables and their indexes, which must be at least so many.
func (f fixture) effort(like string, least int) (rows int) {
	f.T.Helper()
	f.Source.Close() // a backend reports its statistics when it ends
	f.await("select count(*) = 0 from pg_stat_activity where usename = $1 and query not like 'DO %'", f.DB.User)
	f.Reopen()
	testbed.Eventually(f.T, "the statistics of "+like, func() bool {
		rows = testbed.Value[int](f.T, f.DB.Admin, `select sum(seq_tup_read + coalesce((select sum(idx_tup_read) from pg_stat_user_indexes i where i.relid = t.relid), 0))::int
			from pg_stat_user_tables t where relname like $1`, like)
		return rows >= least
	})
	return rows
}

func TestSplitsUseTheKeysIndex(t *testing.T) {
	t.Parallel()
	f := shared(t, "create schema ext; create extension citext schema ext; create extension btree_gist schema ext", "create type mood as enum ('z', 'm', 'a')",
		"create domain code as char(26); create domain subcode as code; create domain feeling as mood; create domain amount as numeric(9,2)",
		"create domain span as int4range; create type pair as (x int, y int)")
	const (
		rows, n = 2000, 100
		word    = "md5(i::text)::char(26)"
		mood    = "(enum_range(null::mood))[i % 3 + 1]"
	)
	keys := [][3]string{
		{"a char(26)", word, "a"}, {"a varchar(26)", word, `a collate "en-x-icu"`}, {"a subcode", word, "a"}, {"a ext.citext", word, "a"},
		{"a amount", "i", "a nulls first"}, {"a bit(16)", "i::bit(16)", "a desc"}, {"a timestamp(0)", "to_timestamp(i)", "a desc nulls last"},
		{"a mood, b char(26)", mood + ", " + word, "a, b"}, {"a feeling, b int", mood + ", i", "a, b"}, {"a int[]", "array[i]", "a"},
		{"a span", "int4range(i, i + 1)", "a"}, {"a pair", "row(i, 0)::pair", "a record_image_ops"},
		{"a int, b text", "0, " + word, "a, b"}, {"a int, b int, c int", "i % 2, i % 3, i", "a, b desc, c"}, {"a uuid, b uuid", "md5('')::uuid, md5(i::text)::uuid", "a desc, b"},
		{`a text collate "en-x-icu", b int`, "(array['a', 'B'])[i % 2 + 1], i", "a text_pattern_ops, b"}, {"a char(26)", word, "a bpchar_pattern_ops"},
	}
	if f.needs(18) {
		keys = append(keys, [3]string{"a int, b int4range", "i / 2, int4range(i, i + 1)", "a, b without overlaps"},
			[3]string{"a int4range, b int4range", "int4range(i / 2, i / 2 + 1), int4range(i, i + 1)", "a, b without overlaps"})
	}
	f.Begin()
	for i, key := range keys {
		name, columns, limit := fmt.Sprint("k", i), strings.ReplaceAll(key[0], ",", " not null,")+" not null", 2.2
		f.Exec(fmt.Sprintf("create table %s (%s) with (autovacuum_enabled = off)", name, columns))
		if strings.Contains(key[2], "overlaps") {
			f.Exec("alter table " + name + " add primary key (" + key[2] + ")")
			limit = 4.5 // Last and the survey take a pass each, and the first split may
		} else {
			f.Exec(fmt.Sprintf("create unique index %[1]s_key on %[1]s (%[2]s); alter table %[1]s replica identity using index %[1]s_key", name, key[2]))
		}
		f.Exec(fmt.Sprintf("insert into %s select %s from generate_series(1, %d) i", name, key[1], rows))
		if i%2 == 0 {
			f.Exec("analyze " + name)
		}
		f.snapshot(f.split(name).Table, n, rows)
		read := f.effort(name, rows)
		t.Logf("(%s) indexed by (%s): each row is read %.1f times", key[0], key[2], float64(read)/rows)
		if float64(read) > limit*rows {
			t.Errorf("that is not about twice")
		}
	}
}

func TestPartitionsAreMerged(t *testing.T) {
	t.Parallel()
	const rows, n = 6000, 500
	f := shared(t)
	f.Begin()
	for _, c := range []struct{ name, by, bounds, zone string }{
		{"hashed", "hash (id)", "with (modulus 6, remainder %1$s)", "0"},
		{"mixed", "list (zone)", "in (%s)", "i % 6"},
		{"skewed", "list (zone)", "in (%s)", "case when i % 50 = 0 then i / 50 % 6 else 3 end"},
		{"following", "range (id)", "from ((5 - %1$s) * 1000 + 1) to ((6 - %1$s) * 1000 + 1)", "0"},
	} {
		f.Exec(fmt.Sprintf(`create table %[1]s (id int, zone int, primary key (id, zone)) partition by %[2]s;
			do $$ begin for i in 0..5 loop execute format('create table %[1]s_%%1$s partition of %[1]s for values %[3]s', i); end loop; end $$;
			insert into %[1]s select i, %[4]s from generate_series(1, %[5]d) i`, c.name, c.by, strings.ReplaceAll(c.bounds, "%s", "%1$s"), c.zone, rows))
		before := 0
		for _, owner := range []string{"$owner", "postgres"} { // then the role can read only the parent
			f.admin("alter table " + c.name + "_2 owner to " + owner)
			f.snapshot(f.split(c.name).Table, n, rows)
			read := f.effort(c.name+"_%", before+rows)
			t.Logf("%s: each row is read %.1f times", c.name, float64(read-before)/rows)
			if read-before > 3*rows {
				t.Errorf("that is not about twice")
			}
			before = read
		}
		split := f.split(c.name)
		split.Where = c.name + ".id <= 20"
		bound, err := f.Source.Bound(f.Ctx, split, 7)
		f.Must(err)
		last, err := f.Source.Last(f.Ctx, split)
		f.Must(err)
		f.Equal([]string{string(bound[0]), string(last[0])}, "7", fmt.Sprint(rows))
	}
}

// The server's lock table is too small for any one statement that opens every partition.
func TestManyPartitionsAreNeverLockedTogether(t *testing.T) {
	partitions := testbed.Scale(300, 2000)
	var small []testbed.Option
	if partitions < 2000 {
		small = []testbed.Option{testbed.Set("max_locks_per_transaction", "10"), testbed.Set("max_connections", "20"),
			testbed.Set("max_wal_senders", "2"), testbed.Set("max_prepared_transactions", "0")}
	}
	f := private(t, small...)
	f.Exec("create table p (id int, zone int, n int, v text, primary key (id, zone)) partition by list (zone)",
		"create index on p (n); create index on p (zone); alter table p alter v set storage external")
	for first := 0; first < partitions; first += 10 {
		f.Exec(fmt.Sprintf(`do $$ begin for i in %d..%d loop execute format('create table p%%s partition of p for values in (%%1$s)', i);
			insert into p values (i, i, 0, repeat('x', 3000)), (-i - 1, i, 0, ''); end loop; end $$`, first, first+9))
	}
	tail := f.Start()
	split := f.split("p")
	most, stop := 0, make(chan struct{})
	watched := background(func() error {
		for {
			var locks int
			err := f.DB.Admin.QueryRowContext(f.Ctx, `select coalesce(max(n), 0) from (select count(*) n from pg_locks l join pg_stat_activity a using (pid)
				where usename = $1 and relation > 16384 group by pid) held`, f.DB.User).Scan(&locks)
			most = max(most, locks)
			select {
			case <-stop:
				return err
			case <-time.After(10 * time.Millisecond):
			}
		}
	})
	began := time.Now()
	f.snapshot(split.Table, partitions+1, 2*partitions)
	t.Logf("two splits of %d partitions took %v", partitions, time.Since(began))
	if found, err := f.Source.HasRows(f.Ctx, gateway.Split{Table: split.Table, Where: "n = 1"}); found || err != nil {
		t.Errorf("HasRows gives %v, %v", found, err)
	}
	f.Exec("update p set n = 1 where id >= 0 and zone < 50")
	changes := tail.Drain()
	if len(changes) != 50 || slices.ContainsFunc(changes, func(c gateway.Change) bool { return len(c.After[3].Data) != 3000 }) {
		t.Errorf("the %d changes lack their large values", len(changes))
	}
	close(stop)
	if f.Must(<-watched); most > 200 {
		t.Errorf("a transaction held %d locks", most)
	}
}

func TestPartitionsChangeInMidRead(t *testing.T) {
	t.Parallel()
	f := shared(t, createParts, `create table p2 partition of p for values in (2); create table p3 partition of p for values in (3);
		create table p4 partition of p for values in (4); insert into p select z, z, 'v' from generate_series(1, 4) z`)
	f.Begin()
	split := f.split("p")
	// The changes queue for the first partition's transaction, and so come before the second's.
	during := func(statements string) (rows []string, err error) {
		var done <-chan error
		err = f.Source.Read(f.Ctx, split, func(row gateway.Row) error {
			if rows = append(rows, sourcetest.Text(row)); done == nil {
				done = background(func() error {
					_, err := f.DB.DB.ExecContext(f.Ctx, "begin; lock only p; "+statements+"; commit")
					return err
				})
				f.await("select count(*) > 0 from pg_locks where not granted and relation = 'p'::regclass")
			}
			return nil
		})
		f.Must(<-done)
		return rows, err
	}
	rows, err := during("alter table p detach partition p2; drop table p3; alter table p4 rename to p5; update p set zone = 4 where id = 1; grant select on p to public")
	if !errors.Is(err, source.ErrGaveWay) { // on a very slow machine
		f.Must(err)
		slices.Sort(rows)
		f.Equal(rows, "1|1|v", "1|4|v", "4|4|v")
	}
	f.Exec("insert into p values (1, 1, 'v')")
	if _, err := during("alter table p drop v, add v int"); !errors.Is(err, source.ErrGaveWay) {
		f.WantError(err, source.ErrColumnsChanged)
	}
}

func TestTablesWithoutAKey(t *testing.T) {
	t.Parallel()
	const rows, n = 6000, 250
	f := shared(t, "create table k (id int, v text) with (autovacuum_enabled = off)", "create table kp (id int, v text) partition by hash (id)", "create table empty (id int)",
		"create table kp0 partition of kp for values with (modulus 2, remainder 0); create table kp1 partition of kp for values with (modulus 2, remainder 1)")
	for _, table := range []string{"k", "kp", "kp0", "kp1", "empty"} {
		f.Exec("alter table " + table + " replica identity full")
	}
	f.Begin()
	f.snapshot(f.split("empty").Table, n, 0)
	for _, name := range []string{"k", "kp"} {
		fill := fmt.Sprintf("insert into %s select i, repeat('x', 200) from generate_series(1, %d) i", name, rows)
		f.Exec(fill)
		split := f.split(name)
		f.snapshot(split.Table, n, rows)
		f.admin("alter table kp1 owner to postgres")

		end, err := f.Source.Last(f.Ctx, split)
		f.Must(err)
		split.Range.Through = end
		bound, err := f.Source.Bound(f.Ctx, split, n)
		f.Must(err)
		split.Range.After = bound
		f.Exec(fill)
		if got := len(f.Rows(split)); got < rows-n || got > rows-n+100 { // the last pages had room
			t.Errorf("after as many rows again were added, the rest of %s has %d", name, got)
		}

		f.admin("vacuum full " + name)
		f.WantError(f.Source.Read(f.Ctx, split, discard), source.ErrRewritten)
		_, err = f.Source.Bound(f.Ctx, split, n)
		f.WantError(err, source.ErrRewritten)
	}

	split := f.split("k")
	var err error
	split.Range.After, err = f.Source.Bound(f.Ctx, split, n)
	f.Must(err)
	f.Exec("drop table k; create table k (id int, v text); alter table k replica identity full")
	f.WantError(f.Source.Read(f.Ctx, split, discard), source.ErrRewritten)
}

func TestATableWithoutAKeyIsReadTwice(t *testing.T) {
	t.Parallel()
	const rows = 6000
	f := shared(t, "create table k (id int, v text) with (autovacuum_enabled = off); alter table k replica identity full",
		fmt.Sprintf("insert into k select i, repeat('x', 200) from generate_series(1, %d) i", rows))
	f.Begin()
	f.snapshot(f.split("k").Table, 250, rows)
	if read := f.effort("k", rows); read > 5*rows/2 {
		t.Errorf("the server read %d rows of %d", read, rows)
	}
}
