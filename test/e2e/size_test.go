package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestTenTimesTheRowsTakeTheSameMemoryAndReadsOfEach(t *testing.T) {
	t.Parallel()
	small, splitRows := testbed.Scale(10_000, 1_000_000), testbed.Scale(2_000, 50_000)
	for _, kind := range testbed.Scale(testbed.Kinds[:2], testbed.Kinds) {
		t.Run(string(kind), func(t *testing.T) {
			// MySQL counts reads only for the whole server.
			server := testbed.StartServer(t, kind)
			for name, key := range map[string]string{"key": "primary key", "keyless": ""} {
				t.Run(name, func(t *testing.T) {
					var memory [2]int64
					var reads [2]float64
					for i, rows := range []int{small, 10 * small} {
						s := newStory(t, server.NewDatabase(t), rig.Config{
							RealTimes: testbed.Full(), Snapshot: fmt.Sprint("split_rows = ", splitRows),
							Sinks: []rig.Sink{{Type: "kinesis", Lines: `packing = "none"`}},
						}, "create table t (id bigint "+key+", v text)")
						if kind == testbed.Postgres && key == "" {
							s.exec("alter table t replica identity full")
						}
						s.exec(fill(kind, "t", rows, "repeat('x', 100)")...)
						memory[i], reads[i] = s.measureSnapshot(rows)
						t.Logf("%d rows: %d MB at most, and %.2f reads of each", rows, memory[i]>>20, reads[i])
					}
					// A small table does not fill the queues, which are bounded.
					if slack := testbed.Scale[int64](48<<20, 16<<20); memory[1] > memory[0]+slack {
						t.Errorf("memory grew from %d to %d bytes", memory[0], memory[1])
					}
					if reads[1] < 1 || reads[1] > 2.5 || reads[1] > reads[0]+0.25 {
						t.Errorf("each row was read %.2f times, and in the larger table %.2f times", reads[0], reads[1])
					}
				})
			}
		})
	}
}

// measureSnapshot takes the first snapshot of t, and returns the streamer's peak memory and how often the server read a row.
func (s *story) measureSnapshot(rows int) (memory int64, reads float64) {
	s.Cloud.AcknowledgeOnly(true)
	before := s.rowsRead()
	streamer := s.Start("run", "--until", "caught-up")
	testbed.EventuallyWithin(s.t, testbed.Scale(testbed.Patience, 30*time.Minute), "the snapshot", func() bool { return streamer.RSS() == 0 && streamer.Exited() })
	if sent := s.Cloud.Acknowledged().Entries; streamer.Wait(s.t) != 0 || sent != int64(rows) {
		s.t.Fatalf("the sink got %d of %d rows", sent, rows)
	}
	s.Run(0, "teardown", "--yes")
	return streamer.PeakRSS(), float64(s.rowsRead()-before) / float64(rows)
}

func (s *story) rowsRead() int64 {
	if s.DB.Kind != testbed.Postgres {
		status := map[testbed.Kind]string{testbed.MySQL: "performance_schema", testbed.MariaDB: "information_schema"}[s.DB.Kind]
		return int64(testbed.Value[float64](s.t, s.DB.Admin, "select sum(variable_value) from "+status+".global_status where variable_name in "+
			"('Handler_read_next', 'Handler_read_prev', 'Handler_read_rnd_next')"))
	}
	// A session reports what it has read when it ends.
	testbed.Eventually(s.t, "Sluice's sessions to end", func() bool {
		return testbed.Value[int](s.t, s.DB.Admin, "select count(*) from pg_stat_activity where usename = $1", s.DB.User) == 0
	})
	return testbed.Value[int64](s.t, s.DB.Admin, `select seq_tup_read + coalesce((select sum(idx_tup_read) from pg_stat_user_indexes i where i.relid = t.relid), 0)
		from pg_stat_user_tables t where relname = 't'`)
}
