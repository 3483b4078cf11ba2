package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestStatusTellsOfAnUnfinishedStartAndALostSlot(t *testing.T) {
	t.Parallel()
	// An open transaction holds up every new slot of its server.
	s := newStory(t, testbed.StartServer(t, testbed.Postgres).NewDatabase(t), rig.Config{}, createT)
	writer := s.session()
	writer("begin; select pg_current_xact_id()")
	streamer := s.Start("run")
	await(t, streamer, "the first start", func() bool { return s.Status().Phase == "starting" })
	streamer.Kill()
	s.said(s.Run(0, "status"), "before it had a position")
	writer("commit")

	s.CatchUp()
	s.losePosition()
	s.said(s.Run(0, "status", "--json"), `"source_error": "slot`)
}

func TestAUsersSQLQuotesNoValueInAnError(t *testing.T) {
	onEach(t, testbed.Kinds[:2], func(t *testing.T, db *testbed.Database) {
		fails := dialect(db.Kind, "v::int > 0", "uuid_to_bin(v) is null")
		s := newStory(t, db, rig.Config{
			Snapshot: "initial = false\nmax_attempts = 1", Pipeline: fmt.Sprintf("table %q { exclude_columns = [\"v\"] }", db.Table("t")),
		}, "create table t (id int primary key, v text)", `insert into t values (1, 'it''s "hunter2"')`)
		wantBlank := func(process *testbed.Process, cause string) {
			t.Helper()
			if said := process.Stderr() + s.Run(0, "status", "--json").Stdout(); strings.Contains(said, "hunter2") || !strings.Contains(said, cause) {
				t.Errorf("want %q and no value in:\n%s", cause, said)
			}
		}
		cause, settings := dialect(db.Kind, "invalid input syntax", "Incorrect string value"), s.Snapshot
		s.CatchUp()
		s.Run(0, "snapshot", "--where", fails)
		wantBlank(s.Run(1, "run", "--until", "caught-up"), cause)

		s.Snapshot = fmt.Sprintf("%s\nhook \"pre_low_watermark\" { sql = \"select %s from t\" }", settings, fails)
		s.Write()
		s.Run(0, "snapshot")
		wantBlank(s.Run(1, "run", "--until", "caught-up"), "hook pre_low_watermark")

		s.Snapshot = fmt.Sprintf("%s\npause_when = \"select %s from t\"", settings, fails)
		s.Write()
		if said := s.Run(1, "check").Stdout(); strings.Contains(said, "hunter2") || !strings.Contains(said, cause) {
			t.Errorf("check said:\n%s", said)
		}
	})
}
