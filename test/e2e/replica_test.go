package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestASnapshotFromAReplicaThatLags(t *testing.T) {
	t.Parallel()
	lag := testbed.Scale(1, 10)
	for _, kind := range testbed.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			primary := testbed.StartServer(t, kind)
			replica := primary.StartReplica(t)
			for _, semantics := range []string{"at_least_once", "exactly_once"} {
				t.Run(semantics, func(t *testing.T) {
					db := primary.NewDatabase(t)
					w := rig.NewWorkload(t, db, "items", rig.TextKey, 600)
					w.Quiet = true
					delay(t, replica, 0)
					replica.CatchUp(t)
					copied := db.At(t, replica)
					delay(t, replica, lag)
					onPrimary, onReplica := logReads(t, db), logReads(t, copied)

					p := rig.New(t, db, rig.Config{
						Semantics: semantics, Tables: []string{"items"}, Source: fmt.Sprintf("snapshot_url = %q", copied.URL),
						Snapshot: "split_rows = 100", Sinks: []rig.Sink{{Type: "kinesis"}},
					})
					if semantics == "at_least_once" {
						begin(t, p)
					}
					stop := w.Write(t, db.DB, 1, 2, 10*time.Millisecond)
					streamer := p.Start("run")
					streamer.WaitForOutput(t, "snapshot done")
					stop()
					streamer.Kill()
					p.CatchUp()
					check(t, p, w, rig.Promise{}, "kinesis")
					if reads := onPrimary(); len(reads) > 0 {
						t.Errorf("the primary was asked for rows: %.500s", reads[0])
					}
					if reads := onReplica(); len(reads) < 6 {
						t.Errorf("the replica's log shows %d reads of 6 splits", len(reads))
					}
					p.Run(0, "teardown", "--yes")
				})
			}
		})
	}
}

// delay has a replica apply each transaction so many seconds after its commit.
func delay(t *testing.T, replica *testbed.Replica, seconds int) {
	replica.Exec(t, map[testbed.Kind][]string{
		testbed.Postgres: {fmt.Sprintf("alter system set recovery_min_apply_delay = '%ds'", seconds), "select pg_reload_conf()"},
		testbed.MySQL:    {"stop replica", fmt.Sprint("change replication source to source_delay = ", seconds), "start replica"},
		testbed.MariaDB:  {"stop slave", fmt.Sprint("change master to master_delay = ", seconds), "start slave"},
	}[replica.Kind]...)
}

// logReads has a server log every statement, and returns a function that lists those which select from a database's items.
// Sluice quotes names, and the writers do not.
func logReads(t *testing.T, db *testbed.Database) (reads func() []string) {
	from := regexp.MustCompile(`(?i)\bfrom (only )?` + regexp.QuoteMeta(db.Quote(db.Schema)+"."+db.Quote("items")) + `.*`)
	read := func(log string) []string {
		return slices.DeleteFunc(from.FindAllString(log, -1), regexp.MustCompile(`(?i)limit 0|where false`).MatchString)
	}
	if db.Kind == testbed.Postgres {
		db.Server.Exec(t, "alter system set log_statement = 'all'", "select pg_reload_conf()")
		before := len(db.Server.Log())
		return func() []string { return read(db.Server.Log()[before:]) }
	}
	db.Server.Exec(t, "set global log_output = 'TABLE'", "set global general_log = 1", "set global group_concat_max_len = 100000000")
	return func() []string {
		return read(testbed.Value[string](t, db.Admin, `select /*+ set_var(group_concat_max_len = 100000000) */
			coalesce(group_concat(argument separator '\n'), '') from mysql.general_log where argument like '%items`+"`"+`%'`))
	}
}
