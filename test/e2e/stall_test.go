package e2e

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// fill returns statements that add the ids from 1 to rows to a table of (id, v).
func fill(kind testbed.Kind, table string, rows int, v string) (statements []string) {
	const batch = 100_000
	digits := "(select 0 d" + strings.Repeat(" union all select %d", 9) + ")"
	digits = fmt.Sprintf(digits, 1, 2, 3, 4, 5, 6, 7, 8, 9)
	numbers := fmt.Sprintf("(select 1 + a.d + 10*b.d + 100*c.d + 1000*e.d + 10000*f.d n from %[1]s a, %[1]s b, %[1]s c, %[1]s e, %[1]s f) numbers", digits)
	if kind == testbed.Postgres {
		numbers = fmt.Sprintf("generate_series(1, %d) n", batch)
	}
	for done := 0; done < rows; done += batch {
		statements = append(statements, fmt.Sprintf("insert into %s (id, v) select n + %d, %s from %s where n <= %d order by n", table, done, v, numbers, rows-done))
	}
	return statements
}

// repeat runs the statements that next returns, one at each tick, until stop is called. All must succeed.
func (s *story) repeat(tick time.Duration, next func(i int) string) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	group.Go(func() {
		ticker := time.NewTicker(tick)
		defer ticker.Stop()
		for i := 0; ctx.Err() == nil; i++ {
			if _, err := s.DB.DB.ExecContext(s.t.Context(), next(i)); err != nil && ctx.Err() == nil {
				s.t.Errorf("%s: %v", next(i), err)
			}
			select {
			case <-ticker.C:
			case <-ctx.Done():
			}
		}
	})
	stop = func() {
		cancel()
		group.Wait()
	}
	s.t.Cleanup(stop)
	return stop
}

// hasEachRow fails the test unless the first sink has an event for every row of t. Under exactly_once it must have just one.
func (s *story) hasEachRow() {
	s.t.Helper()
	ids, events := map[string]bool{}, 0
	id := regexp.MustCompile(`"id":\d+`)
	for _, e := range s.changes() {
		if e.Op == "r" || e.Op == "c" {
			ids[string(id.Find(e.After))] = true
			events++
		}
	}
	rows := testbed.Value[int](s.t, s.DB.DB, "select count(*) from t")
	if len(ids) != rows || s.Semantics == "exactly_once" && events != rows {
		s.t.Errorf("the sink has %d events of %d rows, and the table has %d", events, len(ids), rows)
	}
}

func TestASnapshotWaitsForAStalledSinkAndHoldsNoLock(t *testing.T) {
	t.Parallel()
	for i, kind := range testbed.Kinds {
		for _, functions := range testbed.Scale([]int{i % 2}, []int{0, 1}) {
			t.Run(fmt.Sprint(kind, "/functions=", functions), func(t *testing.T) {
				t.Parallel()
				config := rig.Config{
					Functions: functions, Sinks: []rig.Sink{{Type: "kinesis", Name: "kinesis", Lines: `packing = "batch"`}},
					Snapshot: "attempt_timeout = \"5s\"\nmax_attempts = 1\nconcurrency = 1",
				}
				if functions > 0 {
					config.RedisURL = testbed.StartRedis(t).URL
				}
				// The split is larger than the sink's queue and the sockets' buffers.
				s := newStory(t, testbed.NewDatabase(t, kind), config, "create table t (id int primary key, v text)")
				s.exec(fill(kind, "t", 3000, "repeat('x', 10000)")...)
				s.Cloud.SetFaults(fakeaws.Faults{Throttle: 1})
				s.start()
				await(t, s.streamer, "a refused request", func() bool { return s.Cloud.Injected()[fakeaws.Throttle] > 0 })
				if kind == testbed.Postgres {
					s.session()("begin; lock table t nowait; commit")
				} else {
					s.session()("set lock_wait_timeout = 1; lock tables t write; unlock tables")
				}
				await(t, s.streamer, "the snapshot to say what it waits for", func() bool {
					snapshots := s.Status().Snapshots
					return len(snapshots) > 0 && strings.Contains(snapshots[0].Error, "sink kinesis")
				})
				if state := s.Status().Snapshots[0].State; state != "running" {
					t.Fatalf("the snapshot is %s", state)
				}
				s.exec("alter table t add c text")
				s.Cloud.SetFaults(fakeaws.Faults{})
				s.streamer.WaitForOutput(t, "snapshot done")
				s.hasEachRow()
			})
		}
	}
}

func TestStatusTellsOfASinkThatHoldsTheLog(t *testing.T) {
	s := postgresStory(t, rig.Config{Snapshot: "initial = false", Sinks: []rig.Sink{{Type: "kinesis"}}}, "create table t (id int primary key, v text)")
	s.start()
	s.Cloud.SetFaults(fakeaws.Faults{Throttle: 1})
	s.exec(fill(testbed.Postgres, "t", 2000, "repeat('x', 10000)")...) // more than its queue takes
	await(t, s.streamer, "the sink to be behind", func() bool { return s.Status().Sink("kinesis").State == "behind" })
	s.Cloud.SetFaults(fakeaws.Faults{})
	await(t, s.streamer, "the sink to be ok", func() bool { return s.Status().Sink("kinesis").State == "ok" })
}

func TestASnapshotEndsThoughRowsAreAppendedFasterThanItReads(t *testing.T) {
	t.Parallel()
	rows := testbed.Scale(1000, 5000)
	for _, kind := range testbed.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			config := rig.Config{Semantics: "exactly_once", Snapshot: "rows_per_second = 1000\nsplit_rows = 500"}
			s := newStory(t, testbed.NewDatabase(t, kind), config, "create table t (id int primary key, v text)")
			s.exec(fill(kind, "t", rows, "'old'")...)
			s.start()
			began := time.Now()
			stop := s.repeat(50*time.Millisecond, func(i int) string {
				return fmt.Sprintf("insert into t select id + %d, 'new' from t where id <= 100", rows+100*i)
			})
			s.streamer.WaitForOutput(t, "snapshot done")
			t.Logf("it took %v", time.Since(began))
			stop()
			s.stop()
			s.CatchUp()
			s.hasEachRow()
		})
	}
}

func TestASnapshotEndsThoughDDLComesOftenerThanASplitTakes(t *testing.T) {
	t.Parallel()
	rows := testbed.Scale(1500, 3000)
	for _, kind := range testbed.Scale(testbed.Kinds[:2], testbed.Kinds) {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			config := rig.Config{Semantics: "exactly_once", Snapshot: "rows_per_second = 1000\nconcurrency = 1"}
			s := newStory(t, testbed.NewDatabase(t, kind), config, "create table t (id int primary key, v text)")
			s.exec(fill(kind, "t", rows, "'old'")...)
			stop := s.repeat(time.Duration(rows)*time.Millisecond*2/3, func(i int) string { return fmt.Sprintf("alter table t add c%d int", i) })
			s.start()
			began := time.Now()
			s.streamer.WaitForOutput(t, "snapshot done")
			t.Logf("it took %v", time.Since(began))
			stop()
			s.hasEachRow()
		})
	}
}

func TestATableWithoutAKeyIsStagedInParts(t *testing.T) {
	const rowBytes = 1000
	rows, redis := testbed.Scale(20_000, 140_000), testbed.StartRedis(t)
	s := postgresStory(t, rig.Config{
		RedisURL: redis.URL, Snapshot: fmt.Sprint("concurrency = 2\nsplit_rows = ", rows/20),
		Sinks: []rig.Sink{{Type: "file", Lines: `mode = "ddl_consistent"`}},
	}, "create table t (id int, v text)", "alter table t replica identity full")
	s.exec(fill(testbed.Postgres, "t", rows, fmt.Sprintf("repeat('x', %d)", rowBytes))...)
	// The server's own peak would count its connections' buffers.
	streamer, peak := s.Start("run", "--until", "caught-up"), 0
	testbed.EventuallyWithin(t, testbed.Scale(testbed.Patience, 10*time.Minute), "the snapshot", func() bool {
		held, _ := strconv.Atoi(fmt.Sprint(redis.Do(t, "eval",
			"local n = 0 for _, key in ipairs(redis.call('keys', '*')) do n = n + redis.call('memory', 'usage', key, 'samples', 0) end return n", 0)))
		peak = max(peak, held)
		return streamer.Exited()
	})
	s.hasEachRow()
	if t.Logf("Redis held %d kB at most", peak>>10); peak > rows*rowBytes/2 {
		t.Errorf("Redis held %d bytes of a table of %d, though four of its twenty splits are the bound", peak, rows*rowBytes)
	}
}
