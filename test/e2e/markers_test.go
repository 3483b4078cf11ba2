package e2e

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

const withMarkers = "snapshot_markers = true\n"

// snare holds back one stream's or queue's writes, so that a test can kill a streamer at a chosen event.
type snare struct {
	bait   atomic.Pointer[bait]
	caught atomic.Int64
	// down names a stream that takes nothing.
	down atomic.Value
}

// bait is the writes to a resource that hold a text, once the text has passed so often.
type bait struct {
	resource, text string
	passes         atomic.Int64
}

func newSnare(cloud *fakeaws.Server) *snare {
	n := &snare{}
	cloud.OnRequest(func(r *fakeaws.Request) {
		if len(r.Entries) > 0 && n.down.Load() == r.Resource {
			r.Fault = fakeaws.Down
		}
		b := n.bait.Load()
		if b == nil || r.Resource != b.resource {
			return
		}
		count := 0
		for _, entry := range r.Entries {
			count += bytes.Count(entry.Body, []byte(b.text))
		}
		if count == 0 || b.passes.Add(-int64(count)) >= 0 {
			return
		}
		n.caught.Add(1)
		defer n.caught.Add(-1)
		ticker := time.NewTicker(2 * time.Millisecond)
		defer ticker.Stop()
		for n.bait.Load() == b && r.Context.Err() == nil {
			<-ticker.C
		}
		// It lands after its sender has died, and in part.
		r.Entries[len(r.Entries)-1].Fail = true
	})
	return n
}

func (n *snare) set(resource, text string, passes int) {
	b := &bait{resource: resource, text: text}
	b.passes.Store(int64(passes))
	n.bait.Store(b)
}

func (n *snare) await(s *story) {
	s.t.Helper()
	await(s.t, s.streamer, "a write with "+n.bait.Load().text, func() bool { return n.caught.Load() > 0 })
}

// kill kills the streamer once a write is held.
func (n *snare) kill(s *story) {
	s.t.Helper()
	n.await(s)
	s.streamer.Kill()
	n.bait.Store(nil)
	testbed.Eventually(s.t, "the held writes to land", func() bool { return n.caught.Load() == 0 })
}

type gapCase struct {
	kind            testbed.Kind
	semantics, mode string
	functions       bool
}

func TestASweepRecoversTheDeletesOfALostPosition(t *testing.T) {
	t.Parallel()
	cases := []gapCase{
		{testbed.Postgres, "at_least_once", "low_latency", true},
		{testbed.Postgres, "exactly_once", "txn_consistent", false},
		{testbed.MariaDB, "exactly_once", "ddl_consistent", false},
	}
	if testbed.Full() {
		cases = cases[2:]
		for _, kind := range []testbed.Kind{testbed.Postgres, testbed.MySQL} {
			for _, semantics := range []string{"at_least_once", "exactly_once"} {
				for _, mode := range []string{"low_latency", "ddl_consistent", "txn_consistent"} {
					cases = append(cases, gapCase{kind, semantics, mode, false}, gapCase{kind, semantics, mode, true})
				}
			}
		}
	}
	for _, c := range cases {
		t.Run(fmt.Sprintf("%s/%s/%s/functions=%t", c.kind, c.semantics, c.mode, c.functions), func(t *testing.T) {
			t.Parallel()
			c.play(t)
		})
	}
}

func (c gapCase) play(t *testing.T) {
	const rows = 600
	start := testbed.StartServer // the binlog is the whole server's
	if c.kind == testbed.Postgres {
		start = func(t testbed.TB, kind testbed.Kind, _ ...testbed.Option) *testbed.Server {
			return testbed.SharedServer(t, kind)
		}
	}
	db := start(t, c.kind).NewDatabase(t)
	w := withOldRows(t, db, rows)
	mode := fmt.Sprintf("mode = %q\npartition_by = \"key\"\n", c.mode)
	config := rig.Config{Semantics: c.semantics, Tables: []string{w.Table}, Snapshot: "split_rows = 100\nconcurrency = 2", Sinks: []rig.Sink{
		{Type: "kinesis", Lines: withMarkers + mode + "lanes = 8"},
		{Type: "sqs", Lines: withMarkers + mode + "lanes = 5\npacking = \"batch\""},
		{Type: "kinesis", Name: "shaped", Lines: withMarkers + mode + "lanes = 4\npacking = \"batch\"\nbuffer = \"s3://buffers\"\n" + w.ShapedBlock()},
		{Type: "kinesis", Name: "plain", Lines: mode + "lanes = 2\npacking = \"batch\""},
	}}
	if c.functions {
		config.RedisURL, config.Functions, config.Pipeline = testbed.StartRedis(t).URL, 2, `on_position_lost = "snapshot"`
	}
	s := newStory(t, db, config)
	s.Cloud.CreateBucket("buffers")
	snare := newSnare(s.Cloud)
	s.CatchUp()
	s.Cloud.SetFaults(fakeaws.Faults{Seed: 1, EntryFailure: 0.1})
	stopWriting := w.Write(t, db.DB, 1, 2, 15*time.Millisecond)
	snare.set("kinesis", `"op":"u"`, 10)
	s.start()
	snare.kill(s)

	s.exec("delete from items where n % 12 = 4") // the writers leave these keys alone
	s.losePosition()
	if !c.functions {
		s.said(s.Run(1, "run"), "sluice reset")
		s.Run(0, "reset", "--yes")
	}
	snare.set("kinesis", "snapshot_begin", 0)
	s.start()
	snare.kill(s)
	snare.set("kinesis", `"op":"r"`, rows/3)
	s.start()
	snare.kill(s)
	snare.down.Store("shaped")
	snare.set("kinesis", "snapshot_end", 0)
	s.start()
	snare.kill(s)
	s.start()
	s.streamer.WaitForOutput(t, "snapshot done")
	await(t, s.streamer, "the buffer to be used", func() bool { return s.Status().Sink("shaped").BufferBytes > 0 })
	snare.down.Store("")
	stopWriting()
	s.stop()
	s.CatchUp()

	truth, promise := w.Truth(t, db.DB), rig.Promise{ExactlyOnce: c.semantics == "exactly_once"}
	for sink, truth := range map[string]*rig.Truth{"kinesis": truth, "sqs": truth, "shaped": truth.Shaped()} {
		events := s.Events(sink)
		if err := truth.CheckSwept(events, promise); err != nil {
			t.Errorf("sink %s: %v", sink, err)
		}
		if err := rig.CheckMode(c.mode, rig.WithoutMarkers(events)); err != nil {
			t.Errorf("sink %s: %v", sink, err)
		}
		if err := truth.CheckSwept(rig.WithoutMarkers(events), promise); err == nil || !strings.Contains(err.Error(), "the table has 0") {
			t.Errorf("sink %s: a consumer that ignores the sweep should keep a deleted row, and got: %v", sink, err)
		}
	}
	s.verify(lacks("plain", "snapshot_"))
}

// withOldRows makes a workload that has quiet keys, and whose updates a filter can judge.
func withOldRows(t *testing.T, db *testbed.Database, rows int) *rig.Workload {
	w := rig.NewWorkload(t, db, "items", rig.IntegerKey, rows)
	if w.Quiet = true; db.Kind == testbed.Postgres {
		db.Exec(t, "alter table items replica identity full")
	}
	return w
}

// losePosition drops the slot, or purges all the binlog so far.
func (s *story) losePosition() {
	s.t.Helper()
	if s.DB.Kind == testbed.Postgres {
		testbed.Eventually(s.t, "the slot to be dropped", func() bool {
			_, err := s.DB.Admin.ExecContext(s.t.Context(), "select pg_drop_replication_slot($1)", "sluice_"+s.DB.Name)
			return err == nil
		})
		return
	}
	testbed.Eventually(s.t, "the binlog to be purged", func() bool {
		s.DB.Server.Exec(s.t, "flush logs", "purge binary logs before now() + interval 1 day")
		check := s.Start("check")
		check.Wait(s.t)
		return strings.Contains(check.Stdout(), "purged")
	})
}

// framed claims that each of a sink's lanes has these markers of a table: "<" for a begin, and for
// an end its rows and ">", then "!" if it sweeps below the begin before it.
func framed(sink string, lanes int, table, want string) claim {
	return func(s *story) error {
		got, begins, seen := make([]string, lanes), make([]string, lanes), map[string]bool{}
		for _, e := range s.Events(sink) {
			lane, name := e.Sluice.Lane, fmt.Sprint(e.Sluice.ID, " on ", e.Sluice.Lane)
			copied := seen[name]
			switch seen[name] = true; {
			case !e.IsMarker() || e.Source.Table != table || copied:
			case e.Sluice.Lanes != lanes || e.Sluice.ID == "" || e.SweepBelow != "" && e.SweepBelow != begins[lane]:
				return fmt.Errorf("sink %s has the marker %+v", sink, e)
			case e.Rows == nil:
				got[lane], begins[lane] = got[lane]+"<", e.Sluice.Position
			case e.SweepBelow == "":
				got[lane] += fmt.Sprint(*e.Rows, ">")
			default:
				got[lane] += fmt.Sprint(*e.Rows, ">!")
			}
		}
		if slices.ContainsFunc(got, func(markers string) bool { return markers != want }) {
			return fmt.Errorf("the lanes of sink %s have the markers %q of table %s, want %q", sink, got, table, want)
		}
		return nil
	}
}

func TestWhichSnapshotsEndWithASweep(t *testing.T) {
	onEach(t, testbed.Scale(testbed.Kinds[:1], testbed.Kinds), func(t *testing.T, db *testbed.Database) {
		filter := fmt.Sprintf("table %q { where = row.id > 1 }", db.Table("t"))
		s := newStory(t, db, rig.Config{Sinks: []rig.Sink{
			{Type: "kinesis", Lines: withMarkers + "lanes = 3"}, {Type: "file", Lines: withMarkers + filter},
		}}, append(partitionedT(db.Kind), "create table vacant (id int primary key)", "create table keyless (v int)", "insert into keyless values (1), (1)",
			dialect(db.Kind, "alter table keyless replica identity full", "do 1"))...)
		snapshot := func(args ...string) { s.Run(0, "snapshot", append(args, "--table", db.Table("t"))...) }
		snare := newSnare(s.Cloud)
		s.start()
		s.await(snapshotsDone, framed("kinesis", 3, "vacant", "<0>!"), framed("kinesis", 3, "keyless", "<2>"), framed("kinesis", 3, "t", "<4>!"), framed("file", 1, "t", "<3>!"))

		snapshot("--where", "id < 10", "--wait")
		s.verify(framed("kinesis", 3, "t", "<4>!<2>"), framed("file", 1, "t", "<3>!<1>"))

		s.exec(dialect(db.Kind, "drop table p0", "alter table t drop partition p0"))
		s.await(stale("t"))
		if equal("t", "id")(s) == nil {
			t.Fatal("the consumer has lost the partition's rows without a sweep")
		}
		snapshot("--wait")
		s.verify(stale(), framed("kinesis", 3, "t", "<4>!<2><2>!"), equal("t", "id"))

		snare.set("kinesis", `"op":"r"`, 0)
		snapshot("--sink", "kinesis")
		snare.await(s)
		snapshot("--cancel")
		await(t, s.streamer, "the snapshot to be cancelled", func() bool { return strings.Contains(s.Run(0, "status", "--json").Stdout(), "cancelled") })
		snare.bait.Store(nil)
		s.stop()
		s.CatchUp()
		s.verify(framed("kinesis", 3, "t", "<4>!<2><2>!<"), framed("file", 1, "t", "<3>!<1><2>!"), equal("t", "id"))
	})
}

func TestSinksThatRefuseMarkers(t *testing.T) {
	t.Parallel()
	db := testbed.NewDatabase(t, testbed.Postgres)
	s := newStory(t, db, rig.Config{})
	for lines, cause := range map[string]string{
		`format = "avro"`: "avro has no snapshot markers",
		`ops = ["c"]`:     "without r",
		"format = \"custom\"\ntable \"public.t\" { body = row }": "custom has no snapshot markers",
	} {
		s.Sinks[0].Lines = withMarkers + lines
		s.Write()
		s.said(s.Run(2, "validate"), cause)
	}
	s.Sinks[0] = rig.Sink{Type: "sqs", Lines: withMarkers + "ordered = false"}
	s.Write()
	s.redirect("sqs.fifo", "sqs")
	s.said(s.Run(2, "validate"), "FIFO queue")
}
