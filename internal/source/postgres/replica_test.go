package postgres

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/sourcetest"
	"github.com/sluice/sluice/test/testbed"
)

// readOn has splits read at an address, by a URL without a login.
func (f fixture) readOn(addr string) {
	f.Config.SnapshotURL = "postgres://" + addr + "/" + f.DB.Name
	f.Reopen()
}

func TestReadsWaitForTheReplica(t *testing.T) {
	f := private(t)
	f.Begin()
	split := f.split("t")
	replica, behind := f.DB.Server.StartReplica(t), f.DB.Server.StartReplica(t)
	balancer := testbed.StartProxy(t, replica.Addr)
	f.readOn(balancer.Addr)
	findings := f.Source.Check(f.Ctx, f.Owner, nil)
	f.Passes(findings)
	f.Finding(findings, gateway.Warning, "hot_standby_feedback")

	replica.Pause()
	behind.Pause()
	f.Exec("begin; set local synchronous_commit = off; insert into t values (1, 'a'), (2, 'b'); commit")
	f.Equal(f.Read(split))
	brief, cancel := context.WithTimeout(f.Ctx, 500*time.Millisecond)
	defer cancel()
	f.WantError(f.Source.AwaitReadable(brief, nil), context.DeadlineExceeded)
	replica.Resume()
	f.Must(f.Source.AwaitReadable(f.Ctx, nil))

	// On the primary each of these would give way.
	replica.Pause()
	commit := f.Open("lock table t")
	f.Partition(split.Table, 1)
	last, err := f.Source.Last(f.Ctx, split)
	f.Must(err)
	standby, err := f.Source.Ask(f.Ctx, "select pg_is_in_recovery()")
	f.Must(err)
	f.Equal([]string{fmt.Sprintf("%s %v", last, standby)}, "[2] true")
	commit()
	replica.Resume()

	balancer.Retarget(behind.Addr)
	balancer.Cut()
	if err := f.Source.Read(f.Ctx, split, discard); !strings.Contains(fmt.Sprint(err), "fallen back") {
		t.Errorf("a read on a standby that was not waited for gives %v", err)
	}
}

func TestReplicaInTrouble(t *testing.T) {
	f := private(t)
	f.Exec("insert into t values (1, 'a')")
	replica := f.DB.Server.StartReplica(t, testbed.Set("max_standby_streaming_delay", "-1"))
	f.readOn(replica.Addr)
	tail := f.Start()
	split := f.split("t")
	f.Must(f.Source.AwaitReadable(f.Ctx, nil))
	there := fixture{sourcetest.NewFixture(t, f.DB.At(t, replica), open)}

	// The replay waits for the read's lock, and then conflicts with its snapshot.
	slow := gateway.Split{Table: split.Table, Where: slowly}
	for _, conflict := range [][]string{{"alter table t alter v set default 'x'"}, {"update t set v = 'b'", "vacuum (truncate off) t"}} {
		replica.CatchUp(t)
		done := background(func() error { return f.Source.Read(f.Ctx, slow, discard) })
		there.awaitSluice("wait_event = 'PgSleep'")
		f.Exec(conflict...)
		f.Must(f.Source.AwaitReadable(f.Ctx, nil))
		f.WantError(<-done, source.ErrGaveWay)
		replica.Exec(t, "alter system set max_standby_streaming_delay = 0", "select pg_reload_conf()")
	}
	tail.Expect("u t 1|b")

	replica.Stop(t)
	for _, err := range []error{f.Source.AwaitReadable(f.Ctx, nil), f.Source.Read(f.Ctx, split, discard)} {
		if backoff.IsProblem(err) || !strings.Contains(fmt.Sprint(err), "snapshot_url") {
			t.Errorf("a replica that is down gives %v", err)
		}
	}
	f.Finding(f.Source.Check(f.Ctx, f.Owner, nil), gateway.Failure, "snapshot_url")
	f.Exec("insert into t values (2, 'c')")
	tail.Expect("c t 2|c")
	f.Captured("t")
	replica.Start(t)
	f.Must(f.Source.AwaitReadable(f.Ctx, nil))
	f.Equal(f.Read(split), "1|b", "2|c")

	replica.Promote(t)
	f.problem(f.Source.Read(f.Ctx, split, discard), "promoted")
	f.problem(f.Source.AwaitReadable(f.Ctx, nil), "promoted")

	// This one has the source's identifier, and a log of its own.
	f.readOn(replica.StartReplica(t).Addr)
	f.problem(f.Source.AwaitReadable(f.Ctx, nil), "timeline")
}

func TestOnlyAStandbyOfTheSourceIsRead(t *testing.T) {
	f := private(t)
	// The test bed's servers are copies of one folder.
	copied := testbed.StartServer(t, testbed.Postgres)
	copied.Exec(t, "create database "+f.DB.Name, "select pg_switch_wal()", fmt.Sprintf("create role %s login password '%s'", f.DB.User, f.DB.Password))
	for url, fault := range map[string]string{
		f.DB.URL: "no standby", f.DB.URLVia(copied.StartReplica(t).Addr): "has applied a log", strings.Replace(f.DB.URL, f.DB.Name, "postgres", 1): "the database is",
		strings.Replace(f.DB.URL, f.DB.Password, "wrong", 1): "password",
	} {
		f.Config.SnapshotURL = url
		f.Reopen()
		err := f.Source.AwaitReadable(f.Ctx, nil)
		if finding := f.Finding(f.check(), gateway.Failure, fault); finding.Fix != f.problem(err, "snapshot_url") {
			t.Errorf("check finds %+v, and a wait %v", finding, err)
		}
	}
}
