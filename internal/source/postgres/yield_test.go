package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/connect"
	"github.com/sluice/sluice/test/testbed"
)

// promptly runs the application's statement, and fails the test if it waits for a lock for longer than is promised.
func (f fixture) promptly(statement string) {
	f.T.Helper()
	began := time.Now()
	f.Exec("begin; set local lock_timeout = '2s'; " + statement + "; commit")
	f.T.Logf("%s took %v", statement, time.Since(began))
}

// awaitSluice waits for a backend of the source's, other than the sentry, to meet a condition.
func (f fixture) awaitSluice(condition string) {
	f.T.Helper()
	f.await("select count(*) > 0 from pg_stat_activity where usename = $1 and query not like 'DO %' and "+condition, f.DB.User)
}

func background(do func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- do() }()
	return done
}

// via reopens the source behind a proxy.
func (f fixture) via() *testbed.Proxy {
	proxy := testbed.StartProxy(f.T, f.DB.Server.Addr)
	f.Config.URL = f.DB.URLVia(proxy.Addr)
	f.Reopen()
	f.T.Cleanup(proxy.Down)
	return proxy
}

const slowly = "pg_sleep(600) is null"

func TestEveryReadGivesWay(t *testing.T) {
	t.Parallel()
	f := shared(t, createT, "insert into t values (1, 'a')", "create table other (id int primary key)")
	f.admin("alter role $user set statement_timeout = '300ms'") // the sentry outlasts it
	f.Begin()
	split := f.split("t")
	split.Where = slowly
	for ddl, read := range map[string]func() error{
		"alter table t alter v set default 'x'": func() error { return f.Source.Read(f.Ctx, split, discard) },
		"reindex table t":                       func() error { _, err := f.Source.Bound(f.Ctx, split, 1); return err },
		"lock table t":                          func() error { _, err := f.Source.HasRows(f.Ctx, split); return err },
		"alter table t alter v drop default":    func() error { _, err := f.Source.Ask(f.Ctx, "select "+slowly+" from t"); return err },
	} {
		done := background(read)
		f.awaitSluice("wait_event = 'PgSleep'")
		f.promptly(ddl)
		f.WantError(<-done, source.ErrGaveWay)
	}

	// It holds no lock on that table, but has a snapshot.
	done := background(func() error { return f.Source.Read(f.Ctx, split, discard) })
	f.awaitSluice("wait_event = 'PgSleep'")
	f.Exec("create index concurrently on other (id)")
	f.WantError(<-done, source.ErrGaveWay)
}

func TestReadIgnoresASessionThatWaitsForAnother(t *testing.T) {
	f := private(t)
	f.Exec("insert into t values (1, 'a')")
	f.Begin()
	split := f.split("t")
	commit := f.Open("update t set v = 'b'")
	index := background(func() error { _, err := f.DB.DB.ExecContext(f.Ctx, "create index on t (v)"); return err })
	f.await("select count(*) > 0 from pg_locks where waitstart < now() - interval '1s'")
	split.Where = "pg_sleep(0.6) is not null"
	f.Equal(f.Read(split), "1|a")
	commit()
	f.Must(<-index)
}

func TestReadDoesNotQueueBehindDDL(t *testing.T) {
	f := private(t)
	f.Exec(createParts)
	f.Begin()
	table, parted := f.split("t"), f.split("p")
	f.Open("lock table t, p1")
	for _, split := range []gateway.Split{table, parted} {
		_, err := f.Source.Last(f.Ctx, split)
		f.WantError(err, source.ErrGaveWay)
	}
}

// A stalled proxy is to the server what a frozen process or a cut network is.
func TestSilentClientHoldsNothingUp(t *testing.T) {
	for name, c := range map[string]struct{ where, state string }{
		"while the server works": {slowly, "wait_event = 'PgSleep'"},
		"while the server sends": {"", "wait_event = 'ClientWrite'"},
		"after the last row":     {"id = 1", "state = 'idle in transaction' and query like '%id = 1%'"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := shared(t, createT, "insert into t select i, repeat('x', 1 << 20) from generate_series(1, 64) i")
			f.Begin()
			split := f.split("t")
			split.Where = c.where
			proxy, thawed := f.via(), make(chan struct{})
			done := background(func() error {
				return f.Source.Read(f.Ctx, split, func(gateway.Row) error { <-thawed; return nil })
			})
			defer func() {
				close(thawed)
				proxy.Down()
				<-done
			}()
			f.awaitSluice(c.state)
			proxy.Stall()
			f.promptly("alter table t add n int")
		})
	}
}

func TestSentryOutlivesItsProcessAndIsReplaced(t *testing.T) {
	t.Parallel()
	f := shared(t, createT, "insert into t values (1, 'a')")
	f.Begin()
	split := f.split("t")
	const sentries = "from pg_stat_activity where usename = $1 and state = 'active' and query like 'DO %'"
	for _, hurt := range []func(starter source.Source){
		func(source.Source) {
			f.await("select bool_and(pg_terminate_backend(pid)) is true "+sentries, f.DB.User)
		},
		source.Source.Close,
	} {
		starter := f.Source
		f.Read(gateway.Split{Table: split.Table})
		f.Reopen()
		split.Where = slowly
		done := background(func() error { return f.Source.Read(f.Ctx, split, discard) })
		f.awaitSluice("wait_event = 'PgSleep'")
		hurt(starter)
		f.promptly("lock table t")
		f.WantError(<-done, source.ErrGaveWay)
		f.await("select count(*) = 0 "+sentries, f.DB.User)
	}
}

func TestSilentClientLosesItsShortTransactions(t *testing.T) {
	f := private(t)
	db, err := connect.Open(f.Config)
	f.Must(err)
	defer db.Close()
	for statement, state := range map[string]string{
		"": "state = 'idle in transaction'",
		"; select repeat('x', 1 << 20) from generate_series(1, 64)": "wait_event = 'ClientWrite'",
	} {
		thawed := make(chan struct{})
		done := background(func() error {
			return db.Transact(f.Ctx, connect.Write, func(ctx context.Context, conn *pgx.Conn) error {
				results := conn.PgConn().Exec(ctx, "lock table public.t in share update exclusive mode"+statement)
				if statement == "" {
					_ = results.Close()
				}
				<-thawed
				return results.Close()
			})
		})
		f.awaitSluice("query like 'lock table%' and " + state)
		// The kernel takes its time to notice a full socket.
		f.Exec("begin; set local lock_timeout = '5s'; lock table t; commit")
		close(thawed)
		if <-done == nil {
			t.Error("the transaction went on")
		}
	}
}

func TestSlowClientStillReadsTheCatalog(t *testing.T) {
	t.Parallel()
	f := shared(t)
	db, err := connect.Open(f.Config)
	f.Must(err)
	defer db.Close()
	const waiting = "select count(*) > 0 from pg_stat_activity where pid = $1"
	tries := 0
	f.Must(db.Transact(f.Ctx, connect.ReadStable, func(ctx context.Context, conn *pgx.Conn) error {
		if tries++; tries == 1 {
			f.await("select not ("+waiting+")", conn.PgConn().PID())
		} else {
			f.await(waiting+" and state_change < now() - interval '2s'", conn.PgConn().PID())
		}
		return conn.Ping(ctx)
	}))
}

func TestToastFetchWaitsOutDDL(t *testing.T) {
	f := private(t)
	f.Exec("alter table t add n int, alter v set storage external", "insert into t values (1, repeat('x', 5000))")
	tail := f.Start()
	tail.Drain()
	f.Exec("update t set n = 1")
	commit := f.Open("lock table t")
	var waits []string
	done := background(func() error {
		for len(tail.Batch.Changes) == 0 {
			if err := tail.Stream.Next(f.Ctx, &tail.Batch); err != nil {
				return err
			}
		}
		return nil
	})
	testbed.Eventually(t, "a second try", func() bool {
		waits = append(waits, testbed.Value[string](t, f.DB.Admin, "select coalesce(min(virtualtransaction), '') from pg_locks where not granted"))
		waits = slices.Compact(slices.DeleteFunc(waits, func(id string) bool { return id == "" }))
		return len(waits) > 1
	})
	commit()
	f.Must(<-done)
	f.Equal([]string{string(tail.Batch.Changes[0].After[1].Data)}, strings.Repeat("x", 5000))
}

func TestAsk(t *testing.T) {
	t.Parallel()
	f := shared(t, createT, "insert into t values (1, 'a')",
		"create function wipe() returns bool language sql as 'delete from t; select true'",
		"create procedure escape(inout b bool) language plpgsql as 'begin commit; delete from t; end'")
	for query, want := range map[string]bool{"select count(*) = 1 from t;": true, "select false -- a comment": false} {
		if got, err := f.Source.Ask(f.Ctx, query); got != want || err != nil {
			t.Errorf("%s gives %v, %v", query, got, err)
		}
	}
	for query, want := range map[string]string{
		"select 1": "one boolean", "select true, true": "one boolean", "select null::bool": "one boolean", "": "one boolean",
		"select true where false": "one boolean", "select true from generate_series(1, 2)": "one boolean", "commit": "one boolean",
		"select $1::bool": "parameter", "select true\x00": "NUL", "select nonsense": "nonsense",
		"select wipe()": "read-only", "delete from t returning true": "read-only", "call escape(true)": "invalid transaction termination",
		"commit; delete from t; select true":                                     "multiple commands",
		"select set_config('transaction_read_only', 'off', true) = '' or wipe()": "read-write",
	} {
		if got, err := f.Source.Ask(f.Ctx, query); got || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gives %v, %v; want an error about %q", query, got, err, want)
		}
	}
	if !f.is("select count(*) = 1 from t") {
		t.Error("a query wrote")
	}
	ctx, cancel := context.WithTimeout(f.Ctx, 300*time.Millisecond)
	defer cancel()
	if _, err := f.Source.Ask(ctx, "select "+slowly); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a slow query gives %v", err)
	}
	f.await("select count(*) = 0 from pg_stat_activity where usename = $1 and query like '%600%' and state = 'active'", f.DB.User)
}

func TestReadsAreBriefWhereTheSentryIsRefused(t *testing.T) {
	t.Parallel()
	for _, refusal := range []string{
		"revoke usage on language plpgsql from public",
		"revoke execute on function pg_cancel_backend from public",
		"revoke execute on function pg_terminate_backend from public",
		"revoke execute on function pg_sleep from public",
		"alter role $user connection limit 1",
	} {
		t.Run(refusal, func(t *testing.T) {
			t.Parallel()
			f := shared(t, createT, "insert into t values (1, 'a')")
			f.Begin()
			split := f.split("t")
			f.admin("create function public.nap() returns bool security definer language sql as 'select " + slowly + "'")
			f.Source.Close()
			f.await("select count(*) = 0 from pg_stat_activity where usename = $1", f.DB.User)
			f.Reopen()
			f.admin(refusal)
			err := source.ErrGaveWay
			testbed.Eventually(t, "a read that fits", func() bool {
				err = f.Source.Read(f.Ctx, split, discard)
				return !errors.Is(err, connect.ErrUnwatched)
			})
			f.Must(err)

			split.Where = "nap()"
			f.WantError(f.Source.Read(f.Ctx, split, discard), connect.ErrUnwatched)
			f.promptly("lock table t")

			if strings.HasPrefix(refusal, "revoke") {
				f.runFix(f.Finding(f.Source.Check(f.Ctx, f.Owner, nil), gateway.Warning, "give way").Fix)
				f.Reopen()
				split.Where = "pg_sleep(1) is not null"
				f.Equal(f.Read(split), "1|a")
			}
		})
	}
}
