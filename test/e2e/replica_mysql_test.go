package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestChangesGoOnWhileAMySQLReplicaIsDown(t *testing.T) {
	t.Parallel()
	primary := testbed.StartServer(t, testbed.MariaDB)
	replica, db := primary.StartReplica(t), primary.NewDatabase(t)
	link := testbed.StartProxy(t, replica.Addr)
	link.Down()
	s := newStory(t, db, rig.Config{Source: fmt.Sprintf("snapshot_url = %q", "mysql://"+link.Addr), Snapshot: "max_attempts = 1"},
		"create table t (id int primary key)", "insert into t values (1)")
	replica.CatchUp(t)
	s.start()
	s.exec("insert into t values (2)")
	s.expect("c t {id:2}")
	await(t, s.streamer, "the snapshot to say what it waits for", func() bool {
		snapshots := s.Status().Snapshots
		return len(snapshots) > 0 && strings.Contains(snapshots[0].Error, "snapshot_url")
	})
	link.Up()
	s.streamer.WaitForOutput(t, "snapshot done")
	s.hasEachRow()
}
