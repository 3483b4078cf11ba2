package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// verified is one table in the report of verify.
type verified struct {
	Table                                                string
	Rows, Missing, Extra, Different, Undecided, Repaired int
	Whole                                                bool
	Keys                                                 map[string][]map[string]any
	Columns, Notes                                       []string
}

func (v verified) faults() [3]int { return [3]int{v.Missing, v.Extra, v.Different} }

// verified runs verify, wants an exit status, and returns the report by the tables' bare names.
func (s *story) verified(status int, args ...string) map[string]verified {
	s.t.Helper()
	return s.report(s.finish(status, s.Start("verify", append(args, "--json")...)))
}

// finish waits for a process for as long as a large table takes.
func (s *story) finish(status int, process *testbed.Process) *testbed.Process {
	s.t.Helper()
	testbed.EventuallyWithin(s.t, testbed.Scale(testbed.Patience, 30*time.Minute), "a command's end", func() bool { return process.RSS() == 0 && process.Exited() })
	if got := process.Wait(s.t); got != status {
		s.t.Fatalf("the exit status is %d, want %d\n%.4000s", got, status, process.Stdout())
	}
	return process
}

func (s *story) report(process *testbed.Process) map[string]verified {
	s.t.Helper()
	var report struct{ Tables []verified }
	if err := json.Unmarshal([]byte(process.Stdout()), &report); err != nil {
		s.t.Fatal(err)
	}
	tables := map[string]verified{}
	for _, table := range report.Tables {
		tables[strings.TrimPrefix(table.Table, s.DB.Schema+".")] = table
	}
	return tables
}

// lose runs statements whose changes no sink keeps. The streamer must not be running.
func (s *story) lose(statements ...string) {
	s.t.Helper()
	s.CatchUp()
	s.exec(statements...)
	s.Cloud.AcknowledgeOnly(true)
	defer s.Cloud.AcknowledgeOnly(false)
	for _, sink := range s.Sinks {
		if file, err := os.Stat(s.Path(sinkName(sink))); err == nil {
			defer func() {
				if err := os.Truncate(s.Path(sinkName(sink)), file.Size()); err != nil {
					s.t.Fatal(err)
				}
			}()
		}
	}
	s.CatchUp()
}

func (s *story) wantFaults(got verified, missing, extra, different int) {
	s.t.Helper()
	if got.faults() != [3]int{missing, extra, different} {
		s.t.Errorf("want %d missing, %d extra and %d different keys: %+v", missing, extra, different, got)
	}
}

func TestVerifyFindsPlantedRowsUnderWritesAndRepairsOnlyThose(t *testing.T) {
	t.Parallel()
	rows, planted := testbed.Scale(6_000, 1_000_000), testbed.Scale(90, 1000)
	for _, c := range []struct {
		kind            testbed.Kind
		sink, semantics string
	}{{testbed.Postgres, "file", "at_least_once"}, {testbed.MySQL, "kinesis", "exactly_once"}} {
		t.Run(string(c.kind), func(t *testing.T) {
			t.Parallel()
			s := newStory(t, testbed.NewDatabase(t, c.kind), rig.Config{
				Semantics: c.semantics, Tables: []string{"items"}, Sinks: []rig.Sink{{Type: c.sink, Shards: 8}}, RealTimes: testbed.Full(),
			})
			w := rig.NewWorkload(t, s.DB, "items", rig.IntegerKey, rows)
			s.finish(0, s.Start("run", "--until", "caught-up"))
			// One writer leaves alone every key whose number is 2 above a multiple of 3.
			step, third := rows/planted/3*9, planted/3
			var added []string
			for i := range planted - 2*third {
				added = append(added, fmt.Sprintf("(%d, -1, 1)", 100_000_000+i))
			}
			s.lose("insert into items values "+strings.Join(added, ","),
				fmt.Sprintf("delete from items where n %% %d = 2 and n < %d", step, step*third),
				fmt.Sprintf("update items set version = 987654321 where n %% %d = 5 and n < %d", step, step*third))
			s.start()
			w.Quiet = true
			stop := w.Write(t, s.DB.DB, 1, 1, time.Millisecond)

			process := s.finish(1, s.Start("verify", "--json"))
			found := s.report(process)["items"]
			s.wantFaults(found, len(added), third, third)
			if len(found.Keys["missing"]) != 10 || found.Keys["missing"][0]["k"] != 100_000_000.0 || !slices.Equal(found.Columns, []string{"version"}) {
				t.Errorf("the report is %+v", found)
			}
			if strings.Contains(process.Stdout()+process.Stderr(), "987654321") {
				t.Error("a value was printed")
			}
			before := len(s.Events(c.sink))
			if repaired := s.verified(0, "--repair")["items"]; repaired.Repaired != planted {
				t.Errorf("the repair's report is %+v", repaired)
			}
			clean := s.verified(0)["items"]
			stop()
			t.Logf("after %d commits: %+v, then %d undecided", w.Commits.Load(), found.faults(), clean.Undecided)

			sent := map[string]int{}
			for _, e := range s.Events(c.sink)[before:] {
				if e.Sluice.Position[len(e.Sluice.Position)-16] >= '8' {
					sent[e.Op]++
				}
			}
			if len(sent) != 2 || sent["r"] != planted-third || sent["d"] != third {
				t.Errorf("the repair sent %v", sent)
			}
			if last := s.verified(0)["items"]; !last.Whole || last.Undecided != 0 || last.Rows != testbed.Value[int](t, s.DB.DB, "select count(*) from items") {
				t.Errorf("at rest the report is %+v", last)
			}
		})
	}
}

func TestVerifyRaisesNoFalseAlarm(t *testing.T) {
	t.Parallel()
	for i, kind := range testbed.Scale(testbed.Kinds[:2], testbed.Kinds) {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := newStory(t, testbed.NewDatabase(t, kind), rig.Config{
				Semantics: []string{"at_least_once", "exactly_once"}[i%2], Tables: []string{"items"}, Snapshot: "split_rows = 500",
				Sinks: []rig.Sink{
					{Type: "file", Name: "plain"},
					{Type: "file", Name: "whole", Lines: "mode = \"txn_consistent\"\nformat = \"canal\"\nsnapshot_markers = true"},
					{Type: "kinesis", Name: "shaped", Lines: "packing = \"batch\"\ntable \"*.items\" {\nwhere = row.version % 5 != 0\ngroup = row.version % 3\n}"},
				},
			})
			w := rig.NewWorkload(t, s.DB, "items", rig.CompositeKey, 3000)
			if kind == testbed.Postgres {
				s.exec("alter table items replica identity full")
			}
			s.start()
			w.Write(t, s.DB.DB, 2, 2, 10*time.Millisecond)
			undecided, runs := 0, testbed.Scale(3, 34)
			for run := range runs {
				if run%4 == 1 {
					s.Run(0, "snapshot")
				}
				process := s.Start("verify", "--json", "--sink", s.Sinks[(run+i)%3].Name)
				if run%5 == 2 {
					s.streamer.Kill()
					s.start()
				}
				found := s.report(s.finish(0, process))["items"]
				if undecided += found.Undecided; !found.Whole || found.Rows < 1500 || found.Undecided > found.Rows/10 {
					t.Errorf("the report is %+v", found)
				}
			}
			t.Logf("%d runs and %d commits left %d keys undecided", runs, w.Commits.Load(), undecided)
		})
	}
}

func TestVerifyAndRepairKnowEachFormatAndKey(t *testing.T) {
	t.Parallel()
	// Each type has a row that will be deleted, one that will be changed, and one that will be added.
	keys := map[testbed.Kind]map[string][3]string{
		testbed.Postgres: {
			"text": {`'é"\'`, "''", "'<b>'"}, "numeric(6,2)": {"-1.5", "0", "7"}, "bytea": {`'\x00ff'`, `''`, `'\x41'`},
			"date": {"'2020-01-02'", "'infinity'", "'2020-01-03'"}, "time": {"'10:00:00.5'", "'24:00'", "'00:00'"},
			"timestamptz": {"'2020-01-02 03:04:05.6+02'", "'2020-01-02'", "'2021-01-01'"}, "timestamp(3)": {"'2020-01-02 03:04:50'", "'2020-01-03'", "'2020-01-04'"},
			"uuid": {"'b68a35a7-17ad-35b3-af2a-ae46edb4545b'", "gen_random_uuid()", "gen_random_uuid()"},
		},
		testbed.MySQL: {
			"bigint unsigned": {"18446744073709551615", "0", "1"}, "varbinary(4)": {"x'00ff22'", "''", "'a'"}, "enum('2','1','c')": {"'1'", "'2'", "'c'"},
			"datetime(3)": {"'2020-01-02 03:04:05.6'", "'2020-01-03'", "'2020-01-04'"}, "timestamp": {"'2020-01-02 03:04:50'", "'2020-01-03'", "'2020-01-04'"},
			"time(2)": {"'-100:00:00'", "'1:00'", "'2:00'"}, "year": {"2020", "2021", "2022"}, "varchar(9)": {"'é'", "'b'", "'C'"},
		},
	}
	for kind, types := range keys {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			var sinks []rig.Sink
			for _, format := range []string{"json", "canal", "canal_json", "open_protocol", "avro", "debezium", "maxwell", "dms"} {
				sinks = append(sinks, rig.Sink{Type: "file", Name: format, Lines: fmt.Sprintf("format = %q", format)})
			}
			s := newStory(t, testbed.NewDatabase(t, kind), rig.Config{Sinks: sinks})
			var changes []string
			for column, values := range types {
				table := fmt.Sprint("t", len(changes)/3)
				s.exec(fmt.Sprintf("create table %s (k %s, j boolean, v float, primary key (j, k))", table, column),
					fmt.Sprintf("insert into %s values (%s, true, 1), (%s, false, 2)", table, values[0], values[1]))
				changes = append(changes, "delete from "+table+" where v = 1", "update "+table+" set v = null", fmt.Sprintf("insert into %s values (%s, true, 0.1)", table, values[2]))
			}
			s.lose(changes...)
			s.start()
			var repairs []*testbed.Process
			for _, sink := range sinks {
				repairs = append(repairs, s.Start("verify", "--json", "--repair", "--sink", sink.Name))
			}
			for _, repair := range repairs {
				tables := s.report(s.finish(0, repair))
				for _, table := range tables {
					if s.wantFaults(table, 1, 1, 1); table.Repaired != 3 || len(tables) != len(types) {
						t.Errorf("of %d tables, one is %+v", len(tables), table)
					}
				}
			}
			// A repair must spell a key as the log does, or it cannot tell that the row has come back meanwhile.
			spellings := map[string]int{}
			for _, line := range s.Messages("canal_json") {
				var flat struct {
					Table string
					Data  []struct{ K string }
				}
				if err := json.Unmarshal(line, &flat); err != nil {
					t.Fatal(err)
				}
				spellings[flat.Table+" "+flat.Data[0].K]++
			}
			if len(spellings) != 3*len(types) {
				t.Errorf("the keys are %v", spellings)
			}
		})
	}
}

func TestVerifyGoesByTheSinksOwnRules(t *testing.T) {
	t.Parallel()
	block := func(lines string) string { return "table \"public.t\" {\n" + lines + "\n}" }
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{
		Pipeline: block("mask = { secret = \"hash\" }\nmask_key = \"0123456789abcdef0123456789abcdef\""),
		Sinks: []rig.Sink{
			{Type: "file", Name: "filtered", Lines: block("where = row.tenant == 1\nexclude_columns = [\"note\"]\nrename = { id = \"key\" }")},
			{Type: "file", Name: "watching", Lines: block(`when_changed = ["tenant"]`)},
			{Type: "file", Name: "grouped", Lines: block("group = row.tenant")},
			{Type: "file", Name: "keeping", Lines: `ops = ["r", "c", "u"]`},
			{Type: "file", Name: "listening", Lines: `ops = ["c", "u", "d"]`},
		},
	}, "create table t (id int primary key, tenant int, secret text, note text)", "alter table t replica identity full",
		"insert into t select n, 1, 'swordfish', '' from generate_series(1, 6) n", "insert into t values (7, 2, '', '')")
	s.CatchUp()
	s.exec("update t set note = 'sent' where id in (1, 2)", "delete from t where id = 6")
	s.lose("update t set note = 'lost' where id = 2", "update t set tenant = 2 where id = 3", "update t set secret = 'hunter2' where id = 4", "delete from t where id = 7")
	s.start()
	for sink, want := range map[string][3]int{"filtered": {0, 1, 1}, "watching": {0, 1, 1}, "grouped": {0, 1, 3}, "keeping": {0, 0, 3}} {
		t.Run(sink, func(t *testing.T) {
			t.Parallel()
			s := *s
			s.t = t
			s.wantFaults(s.verified(0, "--sink", sink, "--repair")["t"], want[0], want[1], want[2])
			if sent := bytes.Join(s.Messages(sink), nil); bytes.Contains(sent, []byte("hunter2")) {
				t.Errorf("a repair sent a hidden value: %s", sent)
			}
		})
	}
	listening := s.Run(1, "verify", "--sink", "listening")
	s.said(listening, "differs   public.t: 5 rows", `1 different: {"id":2}`, "values differ in note", "no whole snapshot", `add "r"`)
	s.said(s.Run(2, "verify", "--sink", "listening", "--repair"), `add "r" to its ops`)
}

func TestVerifyFollowsTruncatesSweepsAndUnchangedValues(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{Sinks: []rig.Sink{{Type: "kinesis", Lines: "snapshot_markers = true"}}},
		"create table emptied (id int primary key)", "insert into emptied select generate_series(1, 50)",
		"create table swept (id int primary key)", "insert into swept select generate_series(1, 50)",
		"create table wide (id int primary key, n int, body text)", "alter table wide alter body set storage external",
		"insert into wide values (1, 0, repeat('x', 10000))",
		"create table keyless (n int)", "alter table keyless replica identity full", "insert into keyless values (1)")
	s.lose("delete from swept where id > 40")
	s.exec("truncate emptied", "insert into emptied values (7)", "update wide set n = 1", "alter table wide add later int",
		"create table born (id int primary key)")
	s.start()
	s.Run(0, "snapshot", "--table", "public.swept")
	calls := len(s.Cloud.Calls())
	began := time.Now()
	found := s.verified(0)
	for table, rows := range map[string]int{"emptied": 1, "swept": 40, "wide": 1, "born": 0} {
		if got := found[table]; got.Rows != rows || !got.Whole || got.Undecided != 0 {
			t.Errorf("the report is %+v", got)
		}
	}
	if got := found["keyless"]; got.Whole || !strings.Contains(fmt.Sprint(got.Notes), "no key") {
		t.Errorf("the report is %+v", got)
	}
	reads := slices.DeleteFunc(slices.Clone(s.Cloud.Calls()[calls:]), func(call fakeaws.Call) bool { return call.Action != "GetRecords" })
	if most := 4 * (1 + 2*time.Since(began).Seconds()); float64(len(reads)) > most {
		t.Errorf("4 shards were read %d times in %v", len(reads), time.Since(began))
	}
}

func TestVerifyJudgesOnlyWhatASinkStillHas(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{},
		"create table t (id int primary key, v int)", "insert into t select n, 0 from generate_series(1, 100) n")
	s.lose("update t set v = 1 where id in (30, 90)")
	lines := s.Messages("file")
	keep := func(lines [][]byte) verified {
		if err := os.WriteFile(s.Path("file"), bytes.Join(lines, nil), 0o600); err != nil {
			t.Fatal(err)
		}
		return s.verified(1)["t"]
	}
	s.wantFaults(keep(lines[1:]), 1, 0, 2)
	cut := keep(lines[50:])
	if s.wantFaults(cut, 0, 0, 1); cut.Whole || !strings.Contains(fmt.Sprint(cut.Notes), "no longer holds a whole snapshot") {
		t.Errorf("the report is %+v", cut)
	}
}

func TestVerifyKnowsAnEmptyTableAndTheStreamersRules(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.MariaDB), rig.Config{},
		"create table a (id int primary key, email text)", "create table b (id int primary key)", "insert into b values (1)")
	s.start()
	s.await(snapshotsDone)
	s.DB.AdminExec(t, "set statement sql_log_bin = 0 for insert into a values (1, 'hunter2')")
	s.wantFaults(s.verified(1)["a"], 1, 0, 0)

	s.Sinks[0].Lines = fmt.Sprintf("table %q { mask = { email = \"redact\" } }", s.DB.Table("a"))
	s.Write()
	s.said(s.Run(1, "verify", "--repair"), "other table blocks", "restart the streamer")
	s.verify(lacks("file", "hunter2"))
	s.Sinks[0].Lines = ""
	s.Write()

	s.Run(0, "snapshot", "--table", s.DB.Table("a"), "--where", "sleep(60) = id")
	s.Run(0, "snapshot", "--pause", "--wait")
	s.said(s.Run(1, "verify", "--repair"), "paused", "--resume")
	s.Run(0, "snapshot", "--cancel", "--wait")

	s.Run(0, "reset", "--sink", "file", "--yes")
	s.wantFaults(s.verified(0)["a"], 0, 0, 0)
}

func TestVerifyWithoutAStreamerJudgesOnlyWhatWasSent(t *testing.T) {
	t.Parallel()
	for _, kind := range testbed.Kinds[:2] {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := newStory(t, testbed.NewDatabase(t, kind), rig.Config{},
				"create table a (id int primary key)", "create table b (id int primary key)", "insert into a values (1)", "insert into b values (1)")
			s.said(s.Run(1, "verify"), "start a streamer")
			s.lose("insert into a values (2)")
			s.exec("insert into b values (2)")
			process := s.Run(1, "verify", "--json")
			s.said(process, "no streamer runs", "yet to be sent")
			found := s.report(process)
			s.wantFaults(found["a"], 1, 0, 0)
			if s.wantFaults(found["b"], 0, 0, 0); found["b"].Undecided != 1 {
				t.Errorf("the report is %+v", found["b"])
			}
			s.CatchUp()
			s.said(s.Run(0, "verify", "--table", s.DB.Table("b")), "equal")
		})
	}
}

func TestVerifyWaitsForABufferAndAPauseAndLeavesAHotKeyUndecided(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{
		Tables: []string{"t"}, Snapshot: `pause_when = "select exists (select from pause)"`,
		Sinks: []rig.Sink{{Type: "kinesis", Shards: 1, Lines: fmt.Sprintf("buffer = %q", testbed.TempDir(t))}},
	}, "create table t (id int primary key, v int)", "insert into t values (1, 0), (2, 0)", "create table pause ()")
	s.CatchUp()
	s.start()
	s.Cloud.SetFaults(fakeaws.Faults{Down: true, Actions: []string{"PutRecords"}})
	s.exec("update t set v = 1", "insert into pause default values")
	process := s.Start("verify", "--json")
	process.WaitForOutput(t, "waiting for the sink's buffer")
	s.Cloud.SetFaults(fakeaws.Faults{})
	process.WaitForOutput(t, "paused: pause_when is true")
	s.repeat(5*time.Millisecond, func(int) string { return "update t set v = v + 1 where id = 1" })
	s.exec("delete from pause")
	// The writer may be held up for long enough that the key is seen at rest.
	if found := s.report(s.finish(0, process))["t"]; found.Undecided > 1 || found.Undecided == 1 && found.Keys["undecided"][0]["id"] != 1.0 {
		t.Errorf("the report is %+v", found)
	}
}

func TestVerifyRefusesWhatItCannotReadBack(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{Sinks: []rig.Sink{
		{Type: "sqs"}, {Type: "stdout"}, {Type: "file", Name: "bare", Lines: "format = \"custom\"\ntable \"*.*\" { body = row }"}, {Type: "file"}, {Type: "kinesis"},
	}})
	for sink, reason := range map[string]string{"sqs": "from its consumers", "stdout": "keeps nothing", "bare": "custom format", "flie": "no sink", "": "is empty"} {
		s.said(s.Run(2, "verify", "--sink", sink), reason)
	}
	s.said(s.Run(2, "verify"), `["file" "kinesis"]`)
	s.said(s.Run(2, "verify", "--sink", "file", "--table", "other.t"), "not captured")
}

func TestAFunctionVerifiesAndRepairs(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{
		Sinks: []rig.Sink{{Type: "kinesis", Shards: 1}}, RedisURL: testbed.StartRedis(t).URL, Functions: 2,
	}, "create table t (id int primary key)", "insert into t values (1), (2)")
	s.lose("update t set id = 3 where id = 1")
	s.start()
	for _, c := range []struct{ payload, want string }{
		{`{"verify":{}}`, `{"ok":false,"sink":"kinesis","tables":[{"table":"public.t","rows":2,"missing":1,"extra":1,`},
		{`{"verify":{"sink":"kinesis","tables":["public.t"],"repair":true,"json":true}}`, `{"ok":true,`},
	} {
		if answer := s.invoke(c.payload); !strings.HasPrefix(answer, c.want) {
			t.Errorf("%s was answered with %s", c.payload, answer)
		}
	}
}

func TestVerifyKeepsManyKeysOnDisk(t *testing.T) {
	t.Parallel()
	rows := testbed.Scale(100_000, 10_000_000)
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{RealTimes: testbed.Full()}, "create table t (id bigint primary key, v text)")
	s.exec(fill(testbed.Postgres, "t", rows, "md5(n::text)")...)
	timed := func(process *testbed.Process) time.Duration {
		began := time.Now()
		s.finish(0, process)
		return time.Since(began).Round(100 * time.Millisecond)
	}
	snapshot := timed(s.Start("run", "--until", "caught-up"))
	command := s.Command("tail", "--no-follow")
	began := time.Now()
	if err := command.Run(); err != nil { // its output goes nowhere
		t.Fatal(err)
	}
	tail := time.Since(began).Round(100 * time.Millisecond)
	s.start()
	process := s.Start("verify", "--json")
	t.Logf("%d keys: a snapshot took %v, tail %v and verify %v, in %d MB", rows, snapshot, tail, timed(process), process.PeakRSS()>>20)
	if found := s.report(process)["t"]; found.Rows != rows || !found.Whole || process.PeakRSS() > 300e6 {
		t.Errorf("in %d bytes of memory the report is %+v", process.PeakRSS(), found)
	}
}
