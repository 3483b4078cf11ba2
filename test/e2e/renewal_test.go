package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

type relaning struct {
	kind              testbed.Kind
	semantics, change string
}

func TestOneSinkChangesLanesAndTheOthersSeeNothing(t *testing.T) {
	t.Parallel()
	cases := []relaning{{testbed.Postgres, "exactly_once", "lanes"}, {testbed.MySQL, "at_least_once", "group"}}
	if testbed.Full() {
		cases = nil
		for _, kind := range []testbed.Kind{testbed.Postgres, testbed.MySQL} {
			for _, change := range []string{"lanes", "partition_by", "group"} {
				cases = append(cases, relaning{kind, "at_least_once", change}, relaning{kind, "exactly_once", change})
			}
		}
	}
	for _, c := range cases {
		t.Run(fmt.Sprintf("%s/%s/%s", c.kind, c.semantics, c.change), func(t *testing.T) {
			t.Parallel()
			c.play(t)
		})
	}
}

func (c relaning) play(t *testing.T) {
	const rows, lanes = 300, 3
	db := testbed.NewDatabase(t, c.kind)
	w := withOldRows(t, db, rows)
	after := fmt.Sprintf("%slanes = %d\n", withMarkers, lanes)
	before := map[string]string{"lanes": withMarkers + "lanes = 7", "partition_by": after + `partition_by = "table"`, "group": after}[c.change]
	if c.change == "group" {
		after += w.ShapedBlock()
	}
	s := newStory(t, db, rig.Config{Semantics: c.semantics, Tables: []string{w.Table}, Snapshot: "split_rows = 60\nconcurrency = 2", Sinks: []rig.Sink{
		{Type: "kinesis", Name: "moving", Lines: before},
		{Type: "kinesis", Lines: withMarkers + "lanes = 4"},
		{Type: "sqs", Lines: "mode = \"txn_consistent\"\npartition_by = \"key\"\nlanes = 2"},
	}})
	snare := newSnare(s.Cloud)
	s.CatchUp()
	first := s.Events("moving")[0].Sluice.Position
	s.Cloud.SetFaults(fakeaws.Faults{Seed: 1, EntryFailure: 0.1})
	stopWriting := w.Write(t, db.DB, 1, 2, 15*time.Millisecond)
	s.start()

	s.Sinks[0].Lines = after
	s.Write()
	s.said(s.Run(1, "check"), "sluice reset --sink moving")
	s.said(s.Run(0, "reset", "--sink", "moving", "--yes"), "when a streamer starts with this file")
	s.await(warned("reset waits"))
	s.said(s.Run(0, "check"), "starts over at the next start")

	// The queue holds the checkpoint, so each streamer dies with events that the next must send to the stream again.
	for range 2 {
		snare.set("sqs.fifo", `"op":`, 0)
		if s.streamer.Exited() {
			s.start()
		}
		snare.await(s)
		stored := len(s.Messages("kinesis"))
		await(t, s.streamer, "events beyond the checkpoint, or a drain", func() bool {
			return len(s.Messages("kinesis")) > stored+5 || strings.Contains(s.streamer.Stderr(), "starts over") && resends(s.Events("kinesis")) > 0
		})
		snare.kill(s)
	}
	snare.set("moving", `"op":"r"`, rows/3)
	s.start()
	snare.kill(s)
	s.start()
	s.streamer.WaitForOutput(t, "snapshot done")
	stopWriting()
	s.stop()
	s.CatchUp()

	truth, promise := w.Truth(t, db.DB), rig.Promise{ExactlyOnce: c.semantics == "exactly_once"}
	for sink, mode := range map[string]string{"kinesis": "low_latency", "sqs": "txn_consistent"} {
		// It has one row of each key, and then each change under one id.
		events := rig.WithoutMarkers(s.Events(sink))
		if err := truth.Check(events, rig.Promise{ExactlyOnce: true}); err != nil {
			t.Errorf("sink %s: %v", sink, err)
		}
		if err := rig.CheckMode(mode, events); err != nil {
			t.Errorf("sink %s: %v", sink, err)
		}
		s.verify(truncates(sink, w.Table, 0))
	}
	if resends(s.Events("kinesis")) == 0 {
		t.Error("nothing was sent again")
	}
	s.verify(framed("kinesis", 4, w.Table, fmt.Sprint("<", rows, ">!")), truncates("moving", w.Table, 0))

	if c.change == "group" {
		truth = truth.Shaped()
	}
	events, used := s.Events("moving"), map[int]bool{}
	if err := truth.CheckSwept(events, promise); err != nil {
		t.Errorf("the sink that was reset: %v", err)
	}
	for _, e := range events {
		if generation, _, _ := strings.Cut(first, "-"); e.Op != "" && !strings.HasPrefix(e.Sluice.Position, generation) {
			used[e.Sluice.Lane] = true
		}
	}
	if len(used) != lanes {
		t.Errorf("the new generation is on the lanes %v, want %d", used, lanes)
	}
}

func resends(events []rig.Event) (count int) {
	seen := map[string]bool{}
	for _, e := range events {
		if e.Op != "" && seen[e.Sluice.ID] {
			count++
		}
		seen[e.Sluice.ID] = true
	}
	return count
}

func TestAPayloadResetsASinkAndGivesItsBufferUp(t *testing.T) {
	t.Parallel()
	db := testbed.NewDatabase(t, testbed.Postgres)
	s := newStory(t, db, rig.Config{RedisURL: testbed.StartRedis(t).URL, Functions: 2, Sinks: []rig.Sink{
		{Type: "kinesis", Lines: withMarkers + "lanes = 2\nbuffer = \"s3://buffers\""}, {Type: "sqs"},
	}}, createT, fillT)
	s.Cloud.CreateBucket("buffers")
	resetSink := func(sink, want string) {
		t.Helper()
		wantTexts(t, s.invoke(fmt.Sprintf(`{"reset":{"pipeline":%q,"sink":%q}}`, db.Name, sink)), want)
	}
	resetSink("kinesis", "has not run yet")
	s.start()
	s.await(snapshotsDone)
	resetSink("", "has no sink")
	resetSink("kinesys", "has no sink")

	s.Cloud.SetFaults(fakeaws.Faults{Down: true, Resource: "kinesis"})
	s.exec("delete from t where id = 1")
	await(t, s.streamer, "the delete to be in the buffer", func() bool { return s.Status().Sink("kinesis").BufferBytes > 0 })
	given := slices.Collect(maps.Keys(s.Cloud.Objects("buffers")))
	resetSink("kinesis", `"needs_restart":false`)
	s.await(warned("discarding", "sink=kinesis"))
	s.Cloud.SetFaults(fakeaws.Faults{})
	s.await(holds("kinesis", `"rows":3`), equal("t", "id", "v"))
	s.exec("insert into t values (3, 3)")
	s.await(got("sqs", "t", "rrrrdc"), equal("t", "id", "v"))
	if left := s.Cloud.Objects("buffers"); slices.ContainsFunc(given, func(name string) bool { return left[name] != nil }) {
		t.Error("the buffer's segments are still there")
	}
}

func TestAnotherDestinationIsANewSink(t *testing.T) {
	t.Parallel()
	db := testbed.NewDatabase(t, testbed.Postgres)
	s := newStory(t, db, rig.Config{Sinks: []rig.Sink{{Type: "kinesis"}, {Type: "sqs"}, {Type: "file"}}}, createT, fillT)
	s.CatchUp()

	s.Sinks[2].Lines = `mode = "txn_consistent"`
	s.Write()
	s.redirect(`stream = "kinesis"`, fmt.Sprintf("stream = %q", s.Cloud.Stream("kinesis").ARN))
	s.redirect("file.out", "rotated.out")
	if said := s.Run(0, "check").Stdout(); strings.Contains(said, "new sink") {
		t.Errorf("an ARN or a path was taken for another destination:\n%s", said)
	}
	s.exec("insert into t values (3, 3)")
	s.CatchUp()
	s.verify(got("kinesis", "t", "rrrrc"), got("sqs", "t", "rrrrc"), got("rotated", "t", "c"), holds("rotated", `"status":"END"`))

	// A new sink has no lanes to keep.
	s.Cloud.CreateStream("second", 1)
	s.Cloud.CreateQueue("third.fifo", nil)
	s.redirect(fmt.Sprintf("%q", s.Cloud.Stream("kinesis").ARN), "\"second\"\nlanes = 2")
	s.redirect("sqs.fifo", "third.fifo")
	if said := s.Run(0, "check").Stdout(); strings.Count(said, "will start as a new sink") != 2 {
		t.Errorf("check does not warn of both:\n%s", said)
	}
	s.CatchUp()
	s.exec("delete from t where id = 3")
	s.CatchUp()
	s.verify(warned("new sink", "second"), got("second", "t", "rrrrrd"), got("third", "t", "rrrrrd"), got("kinesis", "t", "rrrrc"), got("rotated", "t", "cd"))
}
