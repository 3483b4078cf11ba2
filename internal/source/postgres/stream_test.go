package postgres

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/slot"
	"github.com/sluice/sluice/internal/source/sourcetest"
	"github.com/sluice/sluice/test/testbed"
)

const (
	createToasted = "create table big (id int primary key, n int, body text); alter table big alter body set storage external"
	createParts   = `create table p (id int, zone int, v text, primary key (id, zone)) partition by list (zone);
		create table p1 partition of p for values in (1)`
)

var large = strings.Repeat("x", 100_000)

func (f fixture) confirmed() uint64 {
	return uint64(testbed.Value[pglogrepl.LSN](f.T, f.DB.Admin, "select confirmed_flush_lsn::text from pg_replication_slots where slot_name = $1", f.Config.Slot))
}

func TestSlotMovesOnlyAsFarAsConfirmed(t *testing.T) {
	f := shared(t, createT, "create table other (id int)")
	f.Select("public.t")
	tail := f.Start()
	start := f.confirmed()
	f.Exec("insert into t values (1, 'a')", "insert into other select generate_series(1, 10000)")
	tail.Expect("c t 1|a")
	testbed.Eventually(t, "the server to hear what has arrived", func() bool {
		tail.Next()
		return f.is("select count(*) > 0 from pg_stat_replication where write_lsn > $1::pg_lsn", pglogrepl.LSN(start).String())
	})
	if got := f.confirmed(); got != start {
		t.Fatalf("the slot moved from %x to %x without a confirmation", start, got)
	}

	on(t, testbed.NewDatabase(t, testbed.Postgres), "create table elsewhere as select generate_series(1, 10000)")
	end := testbed.Value[pglogrepl.LSN](t, f.DB.Admin, "select pg_current_wal_flush_lsn()::text")
	for tail.At.Place+1 < uint64(end) {
		tail.Next()
	}
	tail.Stream.Confirm(tail.At)
	tail.Close()
	if got := f.confirmed(); got != tail.At.Place+1 {
		t.Fatalf("after Close the slot is at %x, want %x", got, tail.At.Place+1)
	}
}

func TestConnectionOutlastsAStalledCaller(t *testing.T) {
	f := private(t, testbed.Set("wal_sender_timeout", "2s"))
	rows := testbed.Scale(20_000, 2_000_000)
	f.Exec("alter table t replica identity full", fmt.Sprintf("insert into t select i, repeat('x', %d) from generate_series(1, %d) i", testbed.Scale(1000, 10), rows))
	tail := f.Start()
	f.Exec("delete from t")
	seen := 0
	for seen == 0 {
		seen += len(tail.Next())
	}
	stalled := testbed.Value[time.Time](t, f.DB.Admin, "select now()")
	f.await("select count(*) = 0 or bool_or(reply_time > $1::timestamptz + '4s') is true from pg_stat_replication", stalled)
	for seen < rows {
		seen += len(tail.Next())
	}
	tail.Expect()
}

func TestBrokenConnectionsAreNoticed(t *testing.T) {
	for name, hurt := range map[string]func(fixture, *testbed.Proxy){
		"terminated": func(f fixture, _ *testbed.Proxy) {
			f.admin("select pg_terminate_backend(active_pid) from pg_replication_slots where slot_name = '$slot'")
		},
		"half closed": func(_ fixture, p *testbed.Proxy) { p.HalfClose() },
		"silent": func(f fixture, p *testbed.Proxy) {
			f.Source.(*Source).replication.SetSilenceLimit(time.Second)
			p.Strand()
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := shared(t, createT)
			proxy := testbed.StartProxy(t, f.DB.Server.Addr)
			f.Config.URL = f.DB.URLVia(proxy.Addr)
			f.Reopen()
			tail := f.Start()
			hurt(f, proxy)
			if err := f.failure(tail); backoff.IsProblem(err) {
				t.Fatalf("a broken connection gives %v", err)
			}
			f.Exec("insert into t values (1, 'a')")
			f.Tail(tail.At).Expect("c t 1|a")
			proxy.Cut()
		})
	}
}

// A walsender keeps its server from stopping until the client has taken everything.
func TestServerCanShutDown(t *testing.T) {
	t.Parallel()
	for _, reading := range []bool{true, false} {
		t.Run(fmt.Sprint("reading=", reading), func(t *testing.T) {
			f := private(t)
			tail := f.Start()
			tail.Expect()
			tail.Stream.Confirm(tail.At)
			from := tail.At
			f.Exec("insert into t values (1, 'never confirmed')")
			ended := make(chan error, 1)
			read := func() {
				for tail.Stream.Next(f.Ctx, &tail.Batch) == nil {
				}
				ended <- f.Ctx.Err()
			}
			if reading {
				go read()
			}
			f.DB.Server.Restart(t)
			if !reading {
				go read()
			}
			f.Must(<-ended)
			f.Tail(from).Expect("c t 1|never confirmed")
		})
	}
}

func TestUnchangedToast(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		identity    string
		placeholder bool
		kept, gone  string
	}{
		{"default", false, large, "UNAVAILABLE"},
		{"default", true, "UNAVAILABLE", "UNAVAILABLE"},
		{"full", true, large, large},
	} {
		t.Run(fmt.Sprint(c.identity, c.placeholder), func(t *testing.T) {
			t.Parallel()
			f := shared(t, createToasted, "alter table big replica identity "+c.identity,
				"insert into big select i, 0, repeat('x', 100000) from generate_series(1, 40) i")
			f.Config.ToastPlaceholder = c.placeholder
			f.Reopen()
			start := f.Begin()
			f.Exec("update big set n = 1", "delete from big where id = 40", "alter table big alter id type bigint")
			var want []string
			for id := 1; id < 40; id++ {
				want = append(want, fmt.Sprintf("u big %d|1|%s", id, c.kept))
			}
			f.Tail(start).Expect(append(want, "u big 40|1|"+c.gone, "d big 40")...)
		})
	}
}

func TestToastedKeyAndHugeRow(t *testing.T) {
	t.Parallel()
	f := shared(t, `create table k (id text, part int, n int, body text, primary key (part, id));
		alter table k alter id set storage external, alter body set storage external`)
	tail := f.Start()
	key, huge := strings.Repeat(`"\`, 1200), strings.Repeat("y", 3_000_000)
	f.DB.Exec(t, "insert into k values ($1, 7, 0, $2)", key, huge)
	f.Exec("update k set n = 1")
	tail.Expect("c k "+key+"|7|0|"+huge, "u k "+key+"|7|1|"+huge)
}

func TestCommitThatWaitsForAStandby(t *testing.T) {
	f := private(t)
	f.Exec(createToasted, "insert into big values (1, 0, repeat('x', 100000))")
	tail := f.Start()
	split := f.split("t")
	standby := f.DB.Server.StartReplica(t)
	standby.SetSynchronous(t, true)
	stall := func(statement string) (finish func()) {
		standby.Pause()
		done := make(chan error, 1)
		go func() {
			_, err := f.DB.DB.ExecContext(f.Ctx, statement)
			done <- err
		}()
		f.await("select count(*) > 0 from pg_stat_activity where wait_event = 'SyncRep'")
		return func() {
			standby.Resume()
			f.Must(<-done)
		}
	}

	finish := stall("insert into t values (1, 'logged, not visible')")
	for len(tail.Next()) == 0 {
	}
	// First its xid is at the snapshot's xmax; after a later commit it is in the list of running ones.
	var passed []byte
	for range 2 {
		var err error
		passed, err = f.Source.Passed(f.Ctx)
		f.Must(err)
		brief, cancel := context.WithTimeout(f.Ctx, 200*time.Millisecond)
		err = f.Source.AwaitVisible(brief, passed)
		cancel()
		if err == nil {
			t.Fatalf("AwaitVisible returned while a read sees %q", f.Read(split))
		}
		tail.Expect() // a high watermark does not wait for the standby
	}
	finish()
	f.Must(f.Source.AwaitVisible(f.Ctx, passed))
	f.Equal(f.Read(split), "1|logged, not visible")
	if passed, err := f.Source.Passed(f.Ctx); err != nil || len(passed) != 0 {
		t.Fatalf("with everything visible, Passed returns %x, %v", passed, err)
	}

	// A fetch before the commit is visible would find the old body.
	finish = stall("update big set body = repeat('z', 100000); update big set n = 1")
	resumed := make(chan struct{})
	time.AfterFunc(300*time.Millisecond, func() {
		standby.Resume()
		close(resumed)
	})
	changed := strings.Repeat("z", 100_000)
	tail.Expect("u big 1|0|"+changed, "u big 1|1|"+changed)
	<-resumed
	finish()
}

func TestPartitions(t *testing.T) {
	t.Parallel()
	f := shared(t, createParts)
	tail := f.Start()
	f.Exec("insert into p values (1, 1, 'a')",
		"create table p2 (v text, zone int not null, id int not null); alter table p attach partition p2 for values in (2)",
		"insert into p2 values ('b', 2, 2)", "update p set zone = 2 where id = 1")
	f.Equal(sourcetest.Names(f.Capture()), "p")
	f.Equal(f.Read(f.split("p")), "1|2|a", "2|2|b")
	f.Exec("truncate p")
	tail.Expect("c p 1|1|a", "c p 2|2|b", "d p 1|1", "c p 1|2|a", "t p")
}

func TestOldRowsOfPartitionsHaveNoFalseNulls(t *testing.T) {
	t.Parallel()
	f := shared(t, createParts, "alter table p replica identity full", "insert into p values (1, 1, 'a'), (2, 1, null)")
	tail := f.Start()
	f.Exec("delete from p where id = 1")
	f.Equal([]string{sourcetest.Text(tail.Expect("d p 1|1")[0].Before)}, "1|1|ABSENT")
	f.runFix(f.Finding(f.Source.Check(f.Ctx, f.Owner, sourcetest.Stored(tail.At)), gateway.Warning, "public.p1").Fix)
	f.Exec("delete from p where id = 2")
	f.Equal([]string{sourcetest.Text(tail.Expect("d p 2|1")[0].Before)}, "2|1|NULL")
}

func TestInheritanceChildrenAreTablesOfTheirOwn(t *testing.T) {
	t.Parallel()
	f := shared(t, createT, "create table child () inherits (t)")
	f.Select("public.t")
	tail := f.Start()
	f.Exec("insert into t values (1, 'a')", "insert into child values (2, 'b')", "update t set v = 'c'")
	tail.Expect("c t 1|a", "u t 1|c")
	f.Equal(f.published(), "t")
	f.Equal(f.Read(f.split("t")), "1|c")
}

func TestKeysFromLogAndCatalogAgree(t *testing.T) {
	t.Parallel()
	f := shared(t,
		"create table by_index (a int primary key, b int not null, c int not null); create unique index i on by_index (c, b) include (a); alter table by_index replica identity using index i",
		"create table whole (a int, b int, c int, primary key (c, a)); alter table whole replica identity full",
		"create table keyless (a int, b int, c int); alter table keyless replica identity full",
		"create table deferred (a int primary key deferrable, b int, c int); alter table deferred replica identity full")
	tail := f.Start()
	for name, want := range map[string][]string{"by_index": {"c", "b"}, "whole": {"c", "a"}, "keyless": nil, "deferred": nil} {
		f.Exec("insert into " + name + " values (1, 2, 3)")
		logged := tail.Expect("c " + name + " 1|2|3")[0].Table
		f.Equal(catalog.KeyNames(logged), want...)
		f.Equal(catalog.KeyNames(f.Captured(name).Table), want...)
		f.Exec("alter table "+name+" set (fillfactor = 90)", "insert into "+name+" values (4, 5, 6)")
		if tail.Expect("c " + name + " 4|5|6")[0].Table != logged {
			t.Errorf("%s has a new Table after it was announced unchanged", name)
		}
	}
}

func TestLogOutlivesTheCatalog(t *testing.T) {
	t.Parallel()
	f := shared(t, `create type mood as enum ('ok'); create domain amount as numeric(5,1);
		create table gone (m mood, a amount, id int primary key); alter table gone replica identity full;
		create table late (id int); alter table late replica identity full`)
	start := f.Begin()
	known := f.Captured("gone").Table
	f.Exec("insert into gone values ('ok', 1, 2)", "drop table gone; drop type mood; drop domain amount",
		"insert into late values (null)", "delete from late; alter table late add primary key (id)", "insert into late values (1)")
	want := []string{"c gone ok|1.0|2", "c late NULL", "d late NULL", "c late 1"}
	tail := f.Tail(start, known)
	got := tail.Expect(want...)
	if got[0].Table != known || len(got[3].Table.Key) != 1 {
		t.Fatalf("the tables are %+v and %+v", got[0].Table, got[3].Table)
	}
	tail.Close()
	if column := f.Tail(start).Expect(want...)[0].Table.Columns[1]; column.Kind != gateway.KindDecimal {
		t.Fatalf("a dropped domain over numeric is %+v", column)
	}
}

func TestGeneratedAndAddedColumns(t *testing.T) {
	t.Parallel()
	f := shared(t, "create table t (id int primary key, a int, b int generated always as (a * 2) stored)")
	row := "1|2|4"
	if !f.needs(18) {
		row = "1|2"
		f.Finding(f.check(), gateway.Warning, `generated columns ["b"]`)
	}
	tail := f.Start()
	f.Exec("insert into t values (1, 2)", "alter table t add c text not null default 'x'", "update t set a = 2")
	table := tail.Expect("c t "+row, "u t "+row+"|x")[1].Table
	f.Equal(f.Read(gateway.Split{Table: table}), row+"|x")
}

func TestLostPosition(t *testing.T) {
	t.Parallel()
	for cause, hurt := range map[string]func(fixture, *source.Boundary){
		"does not exist": func(f fixture, _ *source.Boundary) { f.admin("select pg_drop_replication_slot('$slot')") },
		"ahead of": func(f fixture, _ *source.Boundary) {
			f.admin("select pg_replication_slot_advance('$slot', pg_current_wal_flush_lsn())")
		},
		"test_decoding": func(f fixture, _ *source.Boundary) {
			f.admin("select pg_drop_replication_slot('$slot'), pg_create_logical_replication_slot('$slot', 'test_decoding')")
		},
		"has been dropped":  func(f fixture, _ *source.Boundary) { f.admin("drop publication $pub") },
		"system identifier": func(_ fixture, at *source.Boundary) { at.Resume = "1" + at.Resume },
		"log ends at": func(f fixture, at *source.Boundary) {
			p, err := slot.ParsePosition(*at)
			f.Must(err)
			p.LSN += 1 << 40
			*at = *p.Boundary()
		},
		"not one in a Postgres log": func(_ fixture, at *source.Boundary) { at.Resume = "3e11fa47:1-5" },
	} {
		t.Run(cause, func(t *testing.T) {
			t.Parallel()
			f := shared(t, createT)
			at := f.Begin()
			f.Exec("insert into t values (1, 'a')")
			hurt(f, &at)
			_, err := f.Source.Stream(f.Ctx, f.Owner, at, nil)
			f.problem(err, cause)
			f.WantError(err, source.ErrPositionLost)
			f.Finding(f.Source.Check(f.Ctx, f.Owner, sourcetest.Stored(at)), gateway.Failure, cause)
		})
	}
}

// A lost position may be answered with a reset, which would drop the other database's slot.
func TestAnotherDatabasesSlotIsNoLostPosition(t *testing.T) {
	t.Parallel()
	f := shared(t, createT)
	at := f.Begin()
	f.Config.URL = testbed.NewDatabase(f.T, testbed.Postgres).URL
	f.Reopen()
	_, err := f.Source.Stream(f.Ctx, f.Owner, at, nil)
	if f.problem(err, "belongs to database"); errors.Is(err, source.ErrPositionLost) {
		t.Errorf("%v counts as a lost position", err)
	}
}

func TestCheckBesideAStreamerThatMovesOn(t *testing.T) {
	t.Parallel()
	f := shared(t, createT)
	read := f.Begin()
	// After the state was read, the streamer stores later positions and confirms one.
	f.Exec("insert into t values (1, 'a')")
	f.admin("select pg_replication_slot_advance('$slot', pg_current_wal_flush_lsn())")
	latest, err := slot.ParsePosition(read)
	f.Must(err)
	latest.LSN += 1 << 40 // far beyond the log's end as the check sees it
	f.Passes(f.Source.Check(f.Ctx, f.Owner, &source.Stored{Boundary: read, Reread: func() source.Boundary { return *latest.Boundary() }}))
}

func TestPublicationDroppedWhileStreaming(t *testing.T) {
	t.Parallel()
	f := shared(t, createT)
	tail := f.Start()
	f.admin("drop publication $pub")
	_, err := f.Source.Capture(f.Ctx, f.Owner)
	f.WantError(err, source.ErrPositionLost)
	f.Exec("insert into t values (1, 'a')")
	f.WantError(f.failure(tail), source.ErrPositionLost)
}

func TestInvalidatedSlot(t *testing.T) {
	f := private(t, testbed.Set("max_slot_wal_keep_size", "0"))
	start := f.Begin()
	testbed.Eventually(t, "the slot to be lost", func() bool {
		f.DB.Server.Exec(t, "select pg_logical_emit_message(true, 'x', 'x'), pg_switch_wal()", "checkpoint")
		return f.is("select wal_status = 'lost' from pg_replication_slots")
	})
	_, err := f.Source.Stream(f.Ctx, f.Owner, start, nil)
	f.problem(err, "invalidated")
	f.WantError(err, source.ErrPositionLost)
	f.Must(f.Source.Drop(f.Ctx, f.Owner, false))
	f.Start().Expect()
}

func TestFailover(t *testing.T) {
	f := private(t)
	standby := f.DB.Server.StartReplica(t, testbed.Set("hot_standby_feedback", "on"))
	f.await("select count(*) > 0 from pg_replication_slots where xmin is not null")
	tail := f.Start()
	tail.Expect()
	safe := tail.At
	there := on(t, f.DB.At(t, standby))
	standby.CatchUp(t)
	there.Finding(there.check(), gateway.Failure, "standby")
	synced := f.needs(17)
	if synced {
		testbed.Eventually(t, "the slot to reach the standby", func() bool {
			// The slot's catalog_xmin must reach the standby's next xid, so nothing here may use one, as a high watermark does.
			logged := testbed.Value[pglogrepl.LSN](t, f.DB.Admin, "select pg_log_standby_snapshot()::text")
			for tail.At.Place+1 < uint64(logged) {
				tail.Next()
			}
			safe = tail.At
			tail.Stream.Confirm(safe)
			standby.CatchUp(t)
			there.admin("select pg_sync_replication_slots()")
			return there.is("select count(*) > 0 from pg_replication_slots where synced and not temporary")
		})
	}
	f.Exec("insert into t values (1, 'on both')")
	standby.CatchUp(t)
	standby.Pause()
	f.Exec("insert into t values (2, 'lost with the primary')")
	tail.Expect("c t 1|on both", "c t 2|lost with the primary")
	standby.Promote(t)
	there.Exec("create table filler as select generate_series(1, 10000)")

	_, err := there.Source.Stream(f.Ctx, f.Owner, tail.At, nil)
	f.WantError(err, source.ErrPositionLost)
	if synced {
		f.problem(err, "left timeline 1")
		there.Tail(safe).Expect("c t 1|on both")
	}
}
