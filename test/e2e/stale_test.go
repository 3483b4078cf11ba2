package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

const addDefault = "alter table t add plan varchar(9) default 'free'"

func TestWhatMakesATableStale(t *testing.T) {
	plain := []string{createT, fillT}
	reported := []claim{stale("t"), warned("stale", ".t"), got("file", "t", "rrrr")}
	play(t, func(kind testbed.Kind) []migration {
		return []migration{{
			name: "default", setup: plain, steps: []string{addDefault}, want: reported,
		}, {
			name: "default with on_stale", config: rig.Config{Snapshot: `on_stale = "snapshot"`}, setup: plain, steps: []string{addDefault},
			want: []claim{equal("t", "id", "plan"), stale()},
		}, {
			name: "type changed", setup: plain,
			steps: []string{"alter table t " + dialect(kind, "alter v type int using v * 2", "modify v decimal(9, 2)")}, want: reported,
		}, {
			name: "label renamed", on: onPostgres,
			setup: []string{"create type mood as enum ('low')", createT, fillT, "alter table t add m mood default 'low'"},
			steps: []string{"alter type mood rename value 'low' to 'calm'"}, want: reported,
		}, {
			name: "partition dropped", setup: partitionedT(kind),
			steps: []string{dialect(kind, "drop table p0", "alter table t drop partition p0")}, want: reported,
		}, {
			name: "partition truncated", setup: partitionedT(kind),
			steps: []string{dialect(kind, "truncate p0", "alter table t truncate partition p0")}, want: reported,
		}, {
			name: "partition exchanged", on: onMySQL, config: rig.Config{Tables: []string{"t", "progress"}},
			setup: append(partitionedT(kind), "create table other (id int primary key, v int)", "insert into other values (3, 3)"),
			steps: []string{"alter table t exchange partition p0 with table other"}, want: []claim{stale("t")},
		}, {
			name: "nothing but upkeep", setup: partitionedT(kind),
			steps: []string{
				"update t set v = 0 where id = 1", dialect(kind, "vacuum analyze t", "optimize table t"), "create index by_v on t (v)",
				dialect(kind, "create table p2 partition of t for values from (20) to (30)", "alter table t add partition (partition p2 values less than (30))"),
				"alter table t add note text", "insert into t values (21, 21, 'new')",
			},
			want: []claim{stale(), got("file", "t", "rrrruc")},
		}}
	})
}

func TestStalenessLastsUntilItIsEnded(t *testing.T) {
	onEach(t, testbed.Kinds, func(t *testing.T, db *testbed.Database) {
		s := newStory(t, db, rig.Config{Sinks: []rig.Sink{{Type: "file", Name: "a"}, {Type: "file", Name: "b"}}}, createT, fillT)
		gauge := func(want int) claim {
			return func(s *story) error {
				if _, metrics := s.get("/metrics"); !strings.Contains(metrics, fmt.Sprintf("sluice_tables_stale{pipeline=%q} %d\n", db.Name, want)) {
					return fmt.Errorf("the metrics have %q, want %d", linesWith(metrics, "stale"), want)
				}
				return nil
			}
		}
		snapshot := func(args ...string) { s.Run(0, "snapshot", append(args, "--table", db.Table("t"))...) }
		s.CatchUp()
		s.start()
		s.await(gauge(0))
		s.exec(addDefault)
		s.await(staleFor("t", "a", "b"), gauge(1))
		first := s.staleTables()[0]
		if !strings.Contains(first.Reason, "plan") || first.Since.IsZero() {
			t.Errorf("the status has %+v", first)
		}
		s.said(s.Run(0, "status"), "stale", first.Reason)
		snapshot("--where", "id < 10", "--wait")
		s.stop()
		if said := linesWith(s.log(), "level=WARN", "stale"); len(said) != 1 || !strings.Contains(said[0], "sluice snapshot") {
			t.Errorf("want one warning with the fix, and the log has %q", said)
		}

		s.start()
		s.await(gauge(1))
		s.verify(staleFor("t", "a", "b"))
		if again := s.staleTables()[0]; again.Reason != first.Reason || !again.Since.Equal(first.Since) {
			t.Errorf("a restart made %+v of %+v", again, first)
		}
		snapshot("--sink", "a", "--wait")
		s.await(staleFor("t", "b"), gauge(1), equal("t", "id", "plan"))
		snapshot("--dismiss")
		s.await(stale(), gauge(0))
		s.stop()
		s.CatchUp()
		s.verify(stale(), got("b", "t", "rrrr"+"rr"))
	})
}
