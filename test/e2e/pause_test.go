package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// paused wants the table's snapshot to be unfinished, for a reason that has all the parts.
func paused(table string, parts ...string) claim {
	return func(s *story) error {
		var status struct {
			Snapshots []struct{ Table, State, Paused string }
		}
		if err := json.Unmarshal([]byte(s.Run(0, "status", "--json").Stdout()), &status); err != nil {
			return err
		}
		for _, snapshot := range status.Snapshots {
			unfinished := snapshot.State == "waiting" || snapshot.State == "running"
			if snapshot.Table == s.DB.Table(table) && unfinished && len(linesWith(strings.ReplaceAll(snapshot.Paused, "\n", " "), parts...)) > 0 {
				return nil
			}
		}
		return fmt.Errorf("the snapshot of %s is not paused with %q: %+v", table, parts, status.Snapshots)
	}
}

func TestAPauseLastsUntilItIsResumed(t *testing.T) {
	onEach(t, testbed.Kinds, func(t *testing.T, db *testbed.Database) {
		s := newStory(t, db, rig.Config{Snapshot: "initial = false"}, createT, fillT, "create table u (id int primary key)", "insert into u values (1)")
		s.CatchUp()
		s.Run(0, "snapshot")
		s.Run(0, "snapshot", "--pause")
		s.start()
		s.await(paused("t", "--resume"), paused("u", "--resume"))
		s.streamer.Kill()

		s.start()
		s.exec("insert into t values (3, 3)")
		s.await(got("file", "t", "c"))
		s.said(s.Run(0, "status"), "(paused)", "and 1 other snapshot: it was paused on request", "file is ok")
		s.said(s.Run(0, "snapshot", "--resume", "--table", db.Table("u"), "--sink", "file", "--wait"), "paused: "+db.Table("t")+": ")
		s.await(got("file", "u", "r"))
		s.stop()
		s.said(s.Run(1, "run", "--until", "caught-up"), "is paused", "--resume")
		s.verify(paused("t", "--resume"), got("file", "t", "c"))

		s.start()
		s.said(s.Run(0, "snapshot", "--resume", "--wait"), "No snapshot is paused")
		s.await(snapshotsDone, got("file", "t", "crrrrr"))
	})
}

func TestAPauseBeforeTheFirstStartHoldsTheFirstSnapshot(t *testing.T) {
	onEach(t, testbed.Kinds, func(t *testing.T, db *testbed.Database) {
		s := newStory(t, db, rig.Config{Semantics: "exactly_once"}, createT, fillT)
		s.Run(0, "snapshot", "--pause")
		s.start()
		s.await(paused("t", "--resume"))
		s.exec("delete from t where id = 1")
		s.Run(0, "snapshot", "--resume")
		s.await(snapshotsDone, equal("t", "id", "v"))
	})
}

func TestPauseWhenHoldsASnapshotWhileItIsTrueOrFails(t *testing.T) {
	onEach(t, testbed.Kinds, func(t *testing.T, db *testbed.Database) {
		s := newStory(t, db, rig.Config{Tables: []string{"t"}, Snapshot: fmt.Sprintf(`pause_when = "select count(*) > 0 from %s"`, db.Table("busy"))}, createT, fillT)
		s.said(s.Run(1, "check"), "pause_when", "busy")
		s.start()
		s.await(paused("t", "pause_when failed", "busy"))
		s.exec("create table busy as select 1 as n")
		s.await(paused("t", "pause_when is true"))
		s.said(s.Run(0, "check"), "it is true now")
		waiter := s.Start("snapshot", "--wait")
		waiter.WaitForOutput(t, ": pause_when is true")
		s.exec("insert into t values (3, 3)")
		s.await(got("file", "t", "c"))

		s.exec("delete from busy")
		if status := waiter.Wait(t); status != 0 {
			t.Fatalf("the wait ended with %d: %s", status, waiter.Stderr())
		}
		s.await(snapshotsDone, equal("t", "id", "v"))
	})
}

func TestPauseWhenCannotWrite(t *testing.T) {
	onEach(t, testbed.Kinds, func(t *testing.T, db *testbed.Database) {
		s := newStory(t, db, rig.Config{Tables: []string{"t"}}, createT, fillT, "create table kept as select 1 as n")
		kept := db.Table("kept")
		if db.Kind != testbed.Postgres {
			// It runs with its definer's rights, so it is not those that refuse.
			db.AdminExec(t, "create function "+db.Table("wipe")+"() returns bool deterministic begin delete from "+kept+"; return false; end")
			db.Grant(t, "execute on function "+db.Table("wipe"))
		}
		s.Snapshot = fmt.Sprintf("pause_when = %q", dialect(db.Kind, "with gone as (delete from "+kept+" returning n) select count(*) = 0 from gone", "select "+db.Table("wipe")+"()"))
		s.Write()
		s.start()
		s.await(paused("t", "pause_when failed", dialect(db.Kind, "read-only", "READ ONLY")))
		var rows int
		if err := db.DB.QueryRow("select count(*) from kept").Scan(&rows); err != nil || rows != 1 {
			t.Errorf("%d rows are left of 1 (error %v)", rows, err)
		}
	})
}
