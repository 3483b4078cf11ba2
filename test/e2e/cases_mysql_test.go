package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// The cases take turns on a server of their own: settings and prepared transactions reach all of a server's pipelines.
func TestMySQLCases(t *testing.T) {
	for _, kind := range []testbed.Kind{testbed.MySQL, testbed.MariaDB} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			server := testbed.StartServer(t, kind)
			run := func(name string, test func(*testing.T, *testbed.Database)) {
				t.Run(name, func(t *testing.T) { test(t, server.NewDatabase(t)) })
			}
			run("alters while stopped", altersWhileStopped)
			run("rename swap", renameSwap)
			run("XA across a restart", xaAcrossARestart)
			run("incomplete log", incompleteLog)
			if kind == testbed.MySQL {
				run("tagged and compressed", taggedAndCompressed)
			}
			run("promoted replica", promotedReplica) // last, since it kills the server
		})
	}
}

func altersWhileStopped(t *testing.T, db *testbed.Database) {
	s := newStory(t, db, rig.Config{Tables: []string{"t"}}, "create table t (id int primary key, a int, b int)")
	s.CatchUp()
	s.exec("insert into t values (1, 10, 20)",
		"alter table t modify b int after id", "insert into t values (2, 20, 10)",
		"alter table t drop a, add e enum('x', 'y') first", "insert into t values ('y', 3, 20)",
		"alter table t rename column b to c, modify e enum('y', 'x')", "update t set c = 30 where id = 3")
	s.CatchUp()
	s.expect("c t {id:1,a:10,b:20}", "c t {id:2,b:20,a:10}", "c t {e:y,id:3,b:20}", "u t {e:y,id:3,c:30}")
}

func renameSwap(t *testing.T, db *testbed.Database) {
	sinks := []rig.Sink{{Type: "file", Lines: `mode = "ddl_consistent"`}, changesOnly}
	s := newStory(t, db, rig.Config{Tables: []string{"t"}, Sinks: sinks}, "create table t (id int primary key)", "insert into t values (1)")
	s.CatchUp()
	s.expect("r t {id:1}")
	s.start()
	const swap = "rename table t to _t_old, _t_new to t"
	s.exec("create table _shapes (g geometry not null, n int invisible, spatial index (g))", // beyond the parser
		"create table _t_new (id int primary key, v int default 5)", "insert into _t_new (id) select id from t", swap)
	if ddl := s.expect("ddl t", "ddl t", "r t {id:1,v:5}")[0].DDL; ddl != swap {
		t.Errorf("the ddl line has %q", ddl)
	}
	s.await(sent(`"kind":"ddl"`, `"op":"t"`), snapshotsDone)
	s.exec("insert into _t_old values (9)", "insert into t values (2, 6)")
	s.expect("c t {id:2,v:6}")
	if !slices.ContainsFunc(s.Messages("file"), func(line []byte) bool { return strings.Contains(string(line), `{"name":"v","type":"int`) }) {
		t.Error("the ddl line lacks the new column")
	}
	s.stop()
	s.CatchUp()
	s.expect()
	s.verify(staleFor("t", changesOnly.Name), got(changesOnly.Name, "t", "c"))
}

func xaAcrossARestart(t *testing.T, db *testbed.Database) {
	s := newStory(t, db, rig.Config{}, "create table t (id int primary key)")
	s.CatchUp()
	s.start()
	xa := s.session()
	xa("xa start 'a'; insert into t values (1); xa end 'a'; xa prepare 'a'; xa rollback 'a'")
	xa("xa start 'b'; insert into t values (2); xa end 'b'; xa prepare 'b'")
	s.exec("insert into t values (3)")
	earlier := s.expect("c t {id:3}")[0]
	s.stop()
	s.start()
	s.exec("insert into t values (4)")
	s.expect("c t {id:4}")
	s.stop()
	xa("xa commit 'b'")
	s.CatchUp()
	if committed := s.expect("c t {id:2}")[0]; committed.Sluice.Position <= earlier.Sluice.Position {
		t.Errorf("position %s follows %s", committed.Sluice.Position, earlier.Sluice.Position)
	}
}

func incompleteLog(t *testing.T, db *testbed.Database) {
	s := newStory(t, db, rig.Config{Tables: []string{"t"}}, "create table t (id int primary key, e enum('x', 'y'))", "create table u like t")
	metadata := func(value string) { db.Server.Exec(t, "set global binlog_row_metadata = "+value) }
	defer metadata("FULL")
	metadata("MINIMAL")
	s.said(s.Run(1, "check"), "binlog_row_metadata")
	s.said(s.Run(1, "run", "--until", "caught-up"), "binlog_row_metadata")
	metadata("FULL")
	s.CatchUp()

	s.start()
	s.exec("set binlog_format = STATEMENT; insert into u values (1, 'x'); set binlog_format = ROW", "insert into t values (1, 'x')")
	s.expect("c t {id:1,e:x}")
	metadata("MINIMAL")
	s.exec("insert into t values (2, 'y')")
	if status := s.streamer.Wait(t); status != 1 {
		t.Fatalf("the streamer exited with %d", status)
	}
	s.said(s.streamer, "binlog_row_metadata")
	metadata("FULL")
	s.said(s.Run(1, "run", "--until", "caught-up"), "binlog_row_metadata", "sluice reset")
	s.expect()
}

func taggedAndCompressed(t *testing.T, db *testbed.Database) {
	s := newStory(t, db, rig.Config{}, "create table t (id int primary key)")
	s.CatchUp()
	s.exec("set gtid_next = 'AUTOMATIC:ops'; insert into t values (1); set gtid_next = 'AUTOMATIC'")
	s.CatchUp()
	s.exec("set binlog_transaction_compression = ON; insert into t values (2); set binlog_transaction_compression = OFF")
	s.CatchUp()
	s.Run(0, "snapshot")
	s.CatchUp()
	events := s.expect("c t {id:1}", "c t {id:2}", "r t {id:1}", "r t {id:2}")
	if a, b, c := events[0].Sluice.Position, events[1].Sluice.Position, events[2].Sluice.Position; a >= b || b >= c {
		t.Errorf("the positions %s, %s and %s do not rise", a, b, c)
	}
	if copies := len(s.Events("file")) - len(events); copies != 0 {
		t.Errorf("clean restarts sent %d events again", copies)
	}
}

func promotedReplica(t *testing.T, db *testbed.Database) {
	w := rig.NewWorkload(t, db, "items", rig.IntegerKey, 200)
	replica, address := db.Server.StartReplica(t), testbed.StartProxy(t, db.Server.Addr)
	s := newStory(t, db, rig.Config{Tables: []string{w.Table}, SourceURL: db.URLVia(address.Addr)})
	commit := func() {
		commits := w.Commits.Load()
		await(t, s.streamer, "more changes", func() bool { return w.Commits.Load() > commits+int64(testbed.Scale(50, 500)) })
	}
	s.CatchUp()
	s.start()
	stopWriting := w.Write(t, db.DB, 1, 2, 4*time.Millisecond)
	commit()
	// From here on the old primary's changes can only come from the replica.
	address.Down()
	commit()
	stopWriting()
	replica.CatchUp(t)
	db.Server.Kill()
	replica.Promote(t)
	promoted := db.At(t, replica)
	stopWriting = w.Write(t, promoted.DB, 2, 2, 4*time.Millisecond)
	address.Retarget(replica.Addr)
	address.Up()
	s.streamer.WaitForOutput(t, "new generation")
	commit()
	stopWriting()
	s.stop()
	s.CatchUp()

	// Changes after the last checkpoint on the old server come again, with new ids.
	seen := map[string]bool{}
	events := slices.DeleteFunc(s.Events("file"), func(e rig.Event) bool {
		change := e.Op + string(e.Before) + string(e.After)
		copied := seen[change]
		seen[change] = true
		return copied
	})
	if err := w.Truth(t, promoted.DB).Check(events, rig.Promise{}); err != nil {
		t.Error(err)
	}
}
