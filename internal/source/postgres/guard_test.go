package postgres

import (
	"testing"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

// awaitWrites waits until a statement of the application works, which nothing but the guard brings about.
func (f fixture) awaitWrites(statement string) {
	f.T.Helper()
	began := time.Now()
	testbed.Eventually(f.T, statement, func() bool {
		_, err := f.DB.DB.ExecContext(f.Ctx, statement)
		return err == nil
	})
	f.T.Logf("%s failed for %v", statement, time.Since(began))
}

func TestGuardNeedsNeitherALookNorAStream(t *testing.T) {
	f := private(t)
	f.Exec(createParts, "create table n (id int primary key)", "create table i (id int not null)", "create unique index i_key on i (id)",
		"alter table i replica identity using index i_key", "create table sound (id int)", "alter table sound replica identity full",
		"create table virtual (id int primary key)", "alter table virtual replica identity full", "insert into p values (1, 1, 'a')")
	f.Start().Stream.Close()
	source := f.Source.(*Source)
	source.captureMu.Lock() // as a Capture does that waits for locks
	defer source.captureMu.Unlock()
	for table, ddl := range map[string]string{
		"t": "alter table t drop constraint t_pkey", "n": "alter table n replica identity nothing",
		"i": "drop index i_key", "p": "alter table p1 replica identity nothing",
	} {
		f.Exec(ddl)
		f.awaitWrites("delete from " + table)
	}
	if f.needs(18) {
		f.Exec("alter table virtual add n int generated always as (id) virtual")
		f.awaitWrites("delete from virtual")
	}
	f.Exec("drop table virtual")
	f.Equal(f.published(), "sound")
}

func TestGuardLeavesATableThatGotItsKeyMeanwhile(t *testing.T) {
	f := private(t)
	f.Begin()
	f.Exec("alter table t drop constraint t_pkey")
	commit := f.Open("alter table t add primary key (id)")
	done := background(func() error { return f.Source.(*Source).publisher.Guard(f.Ctx, f.Owner) })
	f.await("select count(*) > 0 from pg_locks where waitstart < clock_timestamp() - interval '100ms'")
	commit()
	f.Must(<-done)
	f.Equal(f.published(), "t")
}

func TestGuardLeavesAnotherOwnersPublication(t *testing.T) {
	t.Parallel()
	f := shared(t, createT)
	f.Begin()
	f.Exec("alter table t drop constraint t_pkey")
	f.Must(f.Source.(*Source).publisher.Guard(f.Ctx, "another"))
	f.Equal(f.published(), "t")
}
