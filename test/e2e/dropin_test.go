package e2e

import (
	"bytes"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestDropInFormatsFromSnapshotAndLog(t *testing.T) {
	t.Parallel()
	for kind, timestamp := range map[testbed.Kind]string{testbed.Postgres: "timestamp(3)", testbed.MySQL: "datetime(3)"} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := newStory(t, testbed.NewDatabase(t, kind), rig.Config{Sinks: []rig.Sink{
				{Type: "kinesis", Name: "debezium", Lines: `format = "debezium"`},
				{Type: "file", Name: "maxwell", Lines: withMarkers + `format = "maxwell"`},
				{Type: "kinesis", Name: "dms", Lines: withMarkers + "format = \"dms\"\nformat_options {\nenable_before_image = true\n}"},
			}}, "create table orders (id int primary key, total decimal(6,2), paid "+timestamp+", doc json, note varchar(9))",
				`insert into orders values (1, 12.5, '2026-03-01 10:00:00.1', '[1]', '')`)
			s.CatchUp()
			s.exec(`insert into orders values (2, 12.5, '2026-03-01 10:00:00.1', '[1]', ''), (3, null, null, null, 'x')`,
				"update orders set id = 4 where id = 3", "delete from orders where id = 2")
			s.CatchUp()

			for sink, counts := range map[string]map[string]int{
				"debezium": {`"total":"BOI=","paid":1772359200100,"doc":"[1]","note":""},"source"`: 2, `"op":"d"`: 2, `"op":"c"`: 3},
				"maxwell": {
					`"total":12.50,"paid":"2026-03-01 10:00:00.100","doc":[1],"note":""},"sluice"`: map[testbed.Kind]int{testbed.Postgres: 2, testbed.MySQL: 3}[kind],
					`"xoffset":0,"data":{"id":2`: 1, `"commit":true`: 3, `"note":"x"},"old":{"id":3}`: 1, `"bootstrap-`: 3,
				},
				"dms": {`"paid":"2026-03-01T10:00:00.100000Z","doc":"[1]"},"metadata"`: map[testbed.Kind]int{testbed.Postgres: 2, testbed.MySQL: 3}[kind],
					`{"data":{"id":4,"note":"x"},"before-image":{"id":3}`: 1, `"operation":"delete"`: 1, `"operation":"load"`: 1},
			} {
				stored := string(bytes.Join(s.Messages(sink), nil))
				for text, want := range counts {
					if got := strings.Count(stored, text); got != want {
						t.Errorf("%s has %s %d times, not %d:\n%s", sink, text, got, want, stored)
					}
				}
				printed := s.Run(0, "tail", "--sink", sink, "--no-follow").Stdout()
				for op, id := range map[string]int{"r": 1, "d": 3, "c": 4} {
					if line := fmt.Sprintf(`{"op":%q,"table":%q,"key":{"id":%d}`, op, s.DB.Table("orders"), id); !strings.Contains(printed, line) {
						t.Errorf("tail of %s lacks %s:\n%s", sink, line, printed)
					}
				}
				s.said(s.Run(0, "verify", "--sink", sink), "equal")
			}
		})
	}
}

// A reader may take the shards in any order.
func TestAChangeOfKeyReachesAReaderInOrder(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{Sinks: []rig.Sink{
		{Type: "kinesis", Name: "usual", Lines: `format = "maxwell"`},
		{Type: "kinesis", Name: "spread", Lines: "format = \"dms\"\npartition_by = \"key\""},
	}}, "create table t (id int primary key)")
	s.CatchUp()
	s.exec("insert into t select generate_series(1, 20)", "update t set id = id + 100", "insert into t select generate_series(1, 20)")
	s.CatchUp()
	if got := len(s.Messages("usual")); got != 60 {
		t.Errorf("got %d messages, want one for each change", got)
	}
	for _, sink := range []string{"usual", "spread"} {
		printed := s.Run(0, "tail", "--sink", sink, "--no-follow").Stdout()
		for id := 1; id <= 20; id++ {
			var history string
			for _, match := range regexp.MustCompile(fmt.Sprintf(`"op":"(.)".*"key":\{"id":%d\}`, id)).FindAllStringSubmatch(printed, -1) {
				history += match[1]
			}
			if history != "cdc" {
				t.Errorf("%s: key %d has the history %q", sink, id, history)
			}
		}
	}
}

func TestMaxwellCommitsOnceWhileATableWaitsForItsSnapshot(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{
		Semantics: "exactly_once", Snapshot: "split_rows = 20\nrows_per_second = 500", Sinks: []rig.Sink{{Type: "file", Lines: `format = "maxwell"`}},
	}, "create table big (id text primary key, v int)", "insert into big select generate_series(1, 500)", "create table other (id serial primary key)")
	s.start()
	testbed.Eventually(t, "the snapshot to end", func() bool {
		for range 20 {
			s.exec("insert into other default values; update big set v = 1 where id = '1'; insert into other default values")
		}
		return strings.Count(s.streamer.Stderr(), "snapshot done") == 2
	})
	s.stop()
	commits := regexp.MustCompile(`"xid":\d+,"commit":true`).FindAllString(string(bytes.Join(s.Messages("file"), nil)), -1)
	slices.Sort(commits)
	if all := len(commits); all == 0 || len(slices.Compact(commits)) != all {
		t.Errorf("of %d commits, some share a transaction", all)
	}
}

func TestDropInFormatsKeepACompositeKeyWhole(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.MySQL), rig.Config{Sinks: []rig.Sink{
		{Type: "file", Name: "maxwell", Lines: `format = "maxwell"`},
		{Type: "file", Name: "dms", Lines: "format = \"dms\"\nformat_options {\ninclude_partition_value = true\n}"},
	}}, "create table t (a varbinary(2), b int, primary key (a, b))", "insert into t values (x'fe00', 1)")
	s.CatchUp()
	s.exec("update t set b = 2")
	s.CatchUp()
	if stored := bytes.Join(s.Messages("dms"), nil); !bytes.Contains(stored, []byte(`"partition-key-value":"0xFE00.1"`)) {
		t.Errorf("dms has %s", stored)
	}
	if printed := s.Run(0, "tail", "--sink", "maxwell", "--no-follow").Stdout(); !strings.Contains(printed, `"before":{"a":"/gA=","b":1}`) {
		t.Errorf("the delete lacks part of the old key:\n%s", printed)
	}
}
