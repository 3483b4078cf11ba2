package postgres

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/publication"
	"github.com/sluice/sluice/internal/source/sourcetest"
	"github.com/sluice/sluice/test/testbed"
)

func TestTableWithoutIdentityIsNeverPublished(t *testing.T) {
	t.Parallel()
	f := shared(t, createT, "create table heap (n int)", "insert into heap values (1)")
	f.Select("public.t", "public.heap")
	_, err := f.Source.Begin(f.Ctx, f.Owner)
	f.problem(err, "ALTER TABLE public.heap REPLICA IDENTITY FULL")
	if f.is("select exists (select from pg_publication)") {
		t.Fatal("a refused Begin left a publication")
	}

	f.Select("public.*")
	f.Begin()
	f.Exec("create table later (id int primary key deferrable)", "insert into later values (1)")
	catalog := f.Capture()
	f.Equal(sourcetest.Names(catalog), "t")
	f.Finding(catalog.Findings, gateway.Warning, "DEFERRABLE")
	f.Exec("update heap set n = 2", "update later set id = 2")
	names, findings, err := f.Source.Discover(f.Ctx)
	if f.Must(err); len(names) != 1 || len(findings) != 2 {
		t.Fatalf("Discover returns %v and %+v", names, findings)
	}
}

func TestTableThatLosesItsIdentityIsUnpublished(t *testing.T) {
	t.Parallel()
	f := shared(t, createT, "insert into t values (1, 'a')")
	f.Begin()
	before := f.Captured("t").Identity
	f.Exec("alter table t drop constraint t_pkey")
	warning := f.Finding(f.Capture().Findings, gateway.Warning, "no replica identity")
	f.Exec("update t set v = 'the application still works'")
	f.runFix(warning.Fix)
	if f.Captured("t").Identity == before {
		t.Fatal("the identity hides the gap")
	}
}

func TestIdentityChangesWithEachGap(t *testing.T) {
	t.Parallel()
	f := shared(t, createT)
	f.Select("public.t")
	tail := f.Start()
	seen := []string{f.Captured("t").Identity}
	f.Exec("vacuum full t", "alter table t add n int", "truncate t")
	f.Equal([]string{f.Captured("t").Identity}, seen...)
	tail.Expect("t t")
	for _, gap := range []string{
		"alter publication $pub drop table t",
		"alter publication $pub drop table t; alter publication $pub add table t",
		"create table s (like t including all); alter table s owner to $owner; drop table t; alter table s rename to t",
	} {
		f.admin(gap)
		tail.Expect()
		identity := f.Captured("t").Identity
		if slices.Contains(seen, identity) {
			t.Fatalf("the identity is the same after %s", gap)
		}
		seen = append(seen, identity)
	}
	f.Exec("insert into t values (2)")
	tail.Expect("c t 2|NULL|NULL")
}

func TestNewTableWaitsForItsEarlierWriters(t *testing.T) {
	f := shared(t, createT)
	f.Exec(createParts, "create table other (id int primary key)")
	f.Select("public.t")
	tail := f.Start()
	tail.Close()
	commit := f.Open("insert into p1 values (1, 1, 'in neither the log nor a read')")
	f.Open("insert into t values (1, 'unrelated')")
	for range 2 { // the second round is a restart between publishing and listing
		f.Select("public.*")
		catalog := f.Capture()
		f.Equal(sourcetest.Names(catalog), "other", "t")
		f.Finding(catalog.Findings, gateway.Warning, "public.p waits")
		if p := catalog.Tables[1]; p.Table.Name != "p" || !p.Pending {
			t.Fatalf("the waiting table is listed as %+v", p)
		}
	}
	f.Open("insert into p values (2, 1, 'began after, so it is in the log')")
	commit()
	f.Equal(f.Read(f.split("p")), "1|1|in neither the log nor a read")
}

// Other transactions go by while the catalog is read, and must not make a later writer look like an earlier one.
func TestRestartOnABusyServerWaitsForNoLaterWriter(t *testing.T) {
	f := shared(t, createT)
	f.Start().Close()
	f.Open("insert into t values (1, 'began after, so it is in the log')")
	busy, stop := context.WithCancel(f.Ctx)
	var traffic sync.WaitGroup
	traffic.Go(func() {
		for busy.Err() == nil {
			_, _ = f.DB.Admin.ExecContext(f.Ctx, "select pg_current_xact_id()")
		}
	})
	defer traffic.Wait()
	defer stop()
	for range 10 {
		f.Reopen()
		f.Equal(sourcetest.Names(f.Capture()), "t")
		f.Source.Close()
	}
}

// Before 17.5 the server goes on treating the table as unpublished once it has decoded the earlier writer.
func TestChangesFlowAfterAnEarlierWriter(t *testing.T) {
	f := shared(t, createT)
	tail := f.Start()
	f.Exec("create table fresh (id int primary key)")
	commit := f.Open("insert into fresh values (1)")
	f.Equal(sourcetest.Names(f.Capture()), "t")
	commit()
	f.Captured("fresh")
	f.Exec("insert into fresh values (2)")
	tail.Expect("c fresh 2")
}

func TestLockedTableHoldsUpNoOther(t *testing.T) {
	f := private(t)
	f.Begin()
	f.Exec("create table a (id int primary key)", "create table b (id int primary key)", "create table c (id int primary key)")
	commit := f.Open("lock table b, t")
	catalog := f.Capture()
	f.Equal(sourcetest.Names(catalog), "a", "c", "t")
	f.Finding(catalog.Findings, gateway.Warning, "public.b is not published yet")
	commit()
	f.Equal(sourcetest.Names(f.Capture()), "a", "b", "c", "t")
}

func TestManyTablesTakeFewQueries(t *testing.T) {
	f := private(t, testbed.Set("shared_preload_libraries", "pg_stat_statements"))
	tables := testbed.Scale(publication.TablesPerStatement+10, 2000)
	f.admin("create extension pg_stat_statements")
	f.Begin()
	f.Exec(fmt.Sprintf("do $$ begin for i in 2..%d loop execute format('create table t%%s (id int primary key)', i); end loop; end $$", tables))
	if got := len(f.Capture().Tables); got != tables {
		t.Fatalf("%d of %d tables are captured", got, tables)
	}
	if calls := testbed.Value[int](t, f.DB.Admin, "select sum(calls)::int from pg_stat_statements where userid = $1::text::regrole and query not like 'SET%'", f.DB.User); calls > 100 {
		t.Fatalf("that took %d statements", calls)
	}
}

func TestPublicationOfADBA(t *testing.T) {
	t.Parallel()
	f := shared(t, createT, "create table second (id int primary key)", "create table theirs (id int primary key)")
	f.admin("create publication $pub for table t, theirs; revoke create on database $db from $user, $owner; revoke $owner from $user; grant select on t, second to $user")
	f.Select("public.t")
	tail := f.Start()
	f.Exec("insert into theirs values (1)", "insert into t values (1, 'a')")
	tail.Expect("c t 1|a")

	f.Select("public.t", "public.second")
	fix := f.Finding(f.Capture().Findings, gateway.Failure, "lacks table public.second").Fix
	f.Equal(f.published(), "t", "theirs")
	f.runFix(fix)
	f.Captured("second")
	f.Must(f.Source.Drop(f.Ctx, f.Owner, true))
	f.Equal(f.published(), "second", "t", "theirs")
}

func TestPublicationsOfEveryKind(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		major     int
		what, row string
	}{{14, "all tables", "1|a"}, {15, "tables in schema public", "1|a"}, {15, "table t (id)", "1"}} {
		f := shared(t, createT)
		if !f.needs(c.major) {
			continue
		}
		f.admin("create publication $pub for " + c.what)
		tail := f.Start()
		f.Exec("insert into t values (1, 'a')")
		f.Equal(f.Read(gateway.Split{Table: tail.Expect("c t " + c.row)[0].Table}), c.row)
	}
}

func TestForeignSlotIsLeftAlone(t *testing.T) {
	t.Parallel()
	for _, publication := range []string{"select", "create publication $pub for table t"} {
		f := shared(t, createT)
		f.admin(publication)
		production := f.Start()
		f.Reopen()
		f.WantError(f.Source.Vacant(f.Ctx), source.ErrForeignSlot)
		f.Finding(f.check(), gateway.Failure, "slot")
		for _, stranger := range []string{"", "laptop"} {
			_, err := f.Source.Begin(f.Ctx, stranger)
			f.WantError(err, source.ErrForeignSlot)
			_, err = f.Source.Stream(f.Ctx, stranger, production.At, nil)
			f.WantError(err, source.ErrForeignSlot)
			f.WantError(f.Source.Drop(f.Ctx, stranger, false), source.ErrForeignSlot)
		}
		f.Exec("insert into t values (1, 'a')")
		production.Expect("c t 1|a")
		production.Close()
		if publication == "select" { // the mark tells even when nobody is connected
			f.WantError(f.Source.Drop(f.Ctx, "laptop", false), source.ErrForeignSlot)
			_, err := f.Source.Capture(f.Ctx, "laptop")
			f.WantError(err, source.ErrForeignSlot)
		}
		f.Must(f.Source.Drop(f.Ctx, "laptop", true))
		f.Must(f.Source.Vacant(f.Ctx))
		if left := f.is("select exists (select from pg_publication)"); left == (publication == "select") {
			t.Fatalf("after %q and a drop, a publication exists: %v", publication, left)
		}
	}
}

func TestBeginWaitsForACommitThatPrecedesTheSlot(t *testing.T) {
	f := private(t, testbed.Set("synchronous_standby_names", "absent"), testbed.Set("synchronous_commit", "local"))
	f.Exec("create table other (id int)")
	f.Select("public.t")
	const slotWaitsFor = "select count(*) > 0 from pg_locks w join pg_locks h using (transactionid) join pg_stat_activity a on a.pid = h.pid where not w.granted and a.query = $1"
	const first, second = "insert into other values (1)", "insert into other values (2)"
	commitFirst := f.Open(first)
	begun, held := make(chan error, 1), make(chan error, 1)
	var start source.Boundary
	go func() {
		var err error
		start, err = f.Source.Begin(f.Ctx, f.Owner)
		begun <- err
	}()
	// Creating a slot waits twice, and not for what begins during the second wait.
	f.await(slotWaitsFor, first)
	commitSecond := f.Open(second)
	commitFirst()
	f.await(slotWaitsFor, second)
	go func() {
		_, err := f.DB.DB.ExecContext(f.Ctx, "set local synchronous_commit = on; insert into t values (1, 'held')")
		held <- err
	}()
	f.await("select count(*) > 0 from pg_stat_activity where wait_event = 'SyncRep'")
	commitSecond()
	f.await("select count(*) > 0 from pg_replication_slots where confirmed_flush_lsn is not null and not active")
	select {
	case err := <-begun:
		t.Fatalf("Begin returned %v while a read sees %q", err, f.Read(f.split("t")))
	case <-time.After(500 * time.Millisecond):
	}
	f.admin("select pg_cancel_backend(pid) from pg_stat_activity where wait_event = 'SyncRep'")
	f.Must(<-held)
	f.Must(<-begun)
	f.Equal(f.Read(f.split("t")), "1|held")
	f.Tail(start).Expect()
}

func TestBeginInterruptedByAnOpenTransaction(t *testing.T) {
	f := shared(t, createT)
	commit := f.Open("insert into t values (1, 'a')")
	ctx, cancel := context.WithCancel(f.Ctx)
	failed := make(chan error, 1)
	go func() {
		_, err := f.Source.Begin(ctx, f.Owner)
		failed <- err
	}()
	f.await("select count(*) > 0 from pg_stat_activity where application_name = $1 and wait_event = 'transactionid'", catalog.OwnerName(f.Owner))
	cancel()
	f.WantError(<-failed, context.Canceled)
	commit()
	f.Start().Expect()
}
