package pipeline_test

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/snapshotter"
	"github.com/sluice/sluice/test/testbed"
)

func TestRowsThenChanges(t *testing.T) {
	forEach(t, testbed.Kinds, func(t *testing.T, r *rig) {
		r.config.Snapshot.SplitRows = 3
		r.must(r.catchUp())
		r.db.Exec(t, "update t set v = 1 where id = 1; update t set id = 20 where id = 2; delete from t where id = 3")
		r.must(r.catchUp())
		r.db.Exec(t, "truncate t; insert into t values (1, 5)")
		r.must(r.catchUp())
		for id, want := range map[int]string{1: "r0 u1 t c5", 2: "r0 d t", 20: "c0 t", 3: "r0 d t", 10: "r0 t"} {
			r.wantHistory("out", "t", id, want)
		}
		if s := r.status().Snapshots; len(s) != 1 || s[0].State != "done" || s[0].Rows != 10 || s[0].Splits != 4 {
			t.Errorf("snapshots = %+v", s)
		}
	})
}

func TestAddedTablesAndSinksGetSnapshotsOfTheirOwn(t *testing.T) {
	forEach(t, testbed.Kinds[:2], func(t *testing.T, r *rig) {
		r.createTable("u", 2)
		r.must(r.catchUp())
		r.db.Exec(t, "update t set v = 1 where id = 1")
		r.config.Source.Tables = r.patterns("t", "u")
		r.config.Sinks = append(r.config.Sinks, r.fileSink("new"))
		r.must(r.catchUp())
		r.wantHistory("out", "t", 1, "r0 u1")
		r.wantHistory("out", "u", 1, "r0")
		r.wantHistory("new", "t", 2, "r0")
		if r.config.Semantics == gateway.ExactlyOnce {
			r.wantHistory("new", "t", 1, "r1")
		}

		r.config.Source.Tables, r.config.Sinks = r.patterns("u"), r.config.Sinks[1:]
		r.db.Exec(t, "update t set v = 2; update u set v = 2")
		r.must(r.catchUp())
		r.wantHistory("new", "t", 2, "r0")
		r.wantHistory("new", "u", 1, "r0 u2")
	})
}

func TestSnapshotOnDemand(t *testing.T) {
	forEach(t, testbed.Kinds, func(t *testing.T, r *rig) {
		r.createTable("big", 3000)
		r.config.Source.Tables = r.patterns("t", "big")
		r.config.Snapshot = gateway.Snapshot{SkipInitial: true, SplitRows: 100}
		r.config.Sinks = append(r.config.Sinks, r.fileSink("other"))
		stop, client := r.start(), r.open()
		snapshot := func(request pipeline.SnapshotRequest) (last pipeline.Progress, err error) {
			id, err := client.Snapshot(r.context(), request)
			if err == nil {
				err = client.Wait(r.context(), id, func(p pipeline.Progress) { last = p })
			}
			return last, err
		}

		progress, err := snapshot(pipeline.SnapshotRequest{Tables: []string{r.db.Table("big")}, Sink: "out", Where: "id % 20 = 0"})
		r.must(err)
		if s := progress.Snapshots; len(s) != 1 || s[0].Rows != 150 || s[0].Splits != 2 {
			t.Errorf("150 matching rows gave %+v", s)
		}
		if out, other := len(r.events("out")), len(r.events("other")); out != 150 || other != 0 {
			t.Errorf("the sinks have %d and %d events, want 150 and 0", out, other)
		}

		_, err = snapshot(pipeline.SnapshotRequest{Tables: []string{r.db.Table("t")}, Where: "1 = 1); delete from t where (1 = 1"})
		r.wantError(err, "failed")
		if rows := testbed.Value[int](t, r.db.DB, "select count(*) from t"); rows != 10 {
			t.Errorf("a condition left %d rows of 10", rows)
		}
		_, err = snapshot(pipeline.SnapshotRequest{Tables: []string{"nowhere.*"}})
		r.wantError(err, "nowhere.* matches no captured table")
		_, err = snapshot(pipeline.SnapshotRequest{Sink: "typo"})
		r.wantError(err, `no sink "typo"`, `"other"`)
		r.must(stop())
	})
}

// gate holds every attempt after its read, until it is opened.
type gate struct {
	reached, opened chan struct{}
	once            sync.Once
}

func newGate() *gate { return &gate{reached: make(chan struct{}), opened: make(chan struct{})} }

func (g *gate) option() pipeline.Option {
	return pipeline.WithHooks(snapshotter.Hooks{PreHighWatermark: func(ctx context.Context, _ gateway.Split, _ *sql.Conn) error {
		g.once.Do(func() { close(g.reached) })
		select {
		case <-g.opened:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}})
}

func (g *gate) await(r *rig) {
	select {
	case <-g.reached:
	case <-r.context().Done():
		r.t.Fatal("no attempt reached the gate")
	}
}

func TestCancel(t *testing.T) {
	r, gate := newRig(t, testbed.Postgres), newGate()
	r.config.Snapshot = gateway.Snapshot{SkipInitial: true, SplitRows: 2, Concurrency: 1}
	stop, client := r.start(gate.option()), r.open()
	id, err := client.Snapshot(r.context(), pipeline.SnapshotRequest{})
	r.must(err)
	gate.await(r)
	_, err = client.Snapshot(r.context(), pipeline.SnapshotRequest{Cancel: true})
	r.must(err)
	r.wantError(client.Wait(r.context(), id, nil), "cancelled")
	r.must(stop())
	r.must(r.catchUp())
	r.wantHistory("out", "t", 10, "")
}

func TestDDLAndTruncateEndOpenAttempts(t *testing.T) {
	for name, statements := range map[string]string{
		"truncate": "truncate t; insert into t values (1, 7)",
		"column":   "alter table t add w int; update t set v = 7, w = 7",
		"key":      "alter table t add w int not null default 0; update t set w = 100 - id, v = 7; %s; update t set v = 8 where id = 1",
	} {
		t.Run(name, func(t *testing.T) {
			forEach(t, testbed.Kinds[:2], func(t *testing.T, r *rig) {
				gate := newGate()
				r.config.Snapshot = gateway.Snapshot{SplitRows: 3, Concurrency: 2}
				stop := r.start(gate.option())
				gate.await(r)
				statements := statements
				if name == "key" {
					drop := map[testbed.Kind]string{testbed.Postgres: "constraint t_pkey", testbed.MySQL: "primary key"}[r.db.Kind]
					statements = fmt.Sprintf(statements, "alter table t drop "+drop+", add primary key (w, id)")
				}
				r.db.Exec(t, statements)
				close(gate.opened)
				testbed.Eventually(t, "the last snapshot to end", func() bool {
					snapshots := r.status().Snapshots
					return snapshots[len(snapshots)-1].State == "done" && (name != "key" || len(snapshots) > 1)
				})
				r.awaitMirror("out", "t")
				r.must(stop())
			})
		})
	}
}

func TestAStopInAnOpenWindowResumesSplitBySplit(t *testing.T) {
	forEach(t, testbed.Kinds[:1], func(t *testing.T, r *rig) {
		r.config.Snapshot = gateway.Snapshot{SplitRows: 5, Concurrency: 1}
		stop := r.start(pipeline.WithHooks(snapshotter.Hooks{PreLowWatermark: func(ctx context.Context, split gateway.Split, _ *sql.Conn) error {
			if split.Index == 1 {
				<-ctx.Done()
			}
			return ctx.Err()
		}}))
		testbed.Eventually(t, "the first split", func() bool {
			return slices.ContainsFunc(r.status().Snapshots, func(s pipeline.SnapshotStatus) bool { return s.Splits == 1 })
		})
		r.must(stop())
		r.must(r.catchUp())
		r.wantHistory("out", "t", 1, "r0")
		r.wantHistory("out", "t", 10, "r0")
	})
}

func TestASplitTooLargeToStageIsCutSmaller(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	r.config.Semantics = gateway.ExactlyOnce
	r.db.Exec(t, "alter table t add wide text; update t set wide = repeat('x', 4 << 20)")
	r.must(r.catchUp())
	if s := r.status().Snapshots[0]; s.Rows != 10 || s.Splits < 2 || len(r.events("out")) != 10 {
		t.Errorf("40 MiB of rows gave %+v", s)
	}
}

func TestLowWatermarkWaitsForACommitThatIsLoggedButNotVisible(t *testing.T) {
	server := testbed.StartServer(t, testbed.Postgres)
	standby := server.StartReplica(t)
	for _, semantics := range bothSemantics {
		r := newRigOn(t, server.NewDatabase(t))
		r.config.Semantics, r.config.Snapshot.SkipInitial = semantics, true
		r.createTable("unrelated", 1)
		r.must(r.catchUp())
		unrelated, err := r.db.DB.BeginTx(t.Context(), nil)
		r.must(err)
		_, err = unrelated.ExecContext(t.Context(), "update unrelated set v = 1")
		r.must(err)

		gate := newGate()
		stop := r.start(pipeline.WithHooks(snapshotter.Hooks{PreLowWatermark: func(_ context.Context, split gateway.Split, _ *sql.Conn) error {
			if split.Where == "" {
				gate.once.Do(func() { close(gate.reached) })
			}
			return nil
		}}))
		// No attempt starts before a leader's first checkpoint, which the invisible commit would hold up.
		client := r.open()
		first, err := client.Snapshot(r.context(), pipeline.SnapshotRequest{Where: "false"})
		r.must(err)
		r.must(client.Wait(r.context(), first, nil))
		standby.SetSynchronous(t, true)
		standby.Pause()
		committed := make(chan error)
		go func() {
			_, err := r.db.DB.ExecContext(t.Context(), "update t set v = 1 where id = 1")
			committed <- err
		}()
		testbed.Eventually(t, "the invisible commit to be sent", func() bool { return history(r.events("out"), "t", 1) == "u1" })
		id, err := client.Snapshot(r.context(), pipeline.SnapshotRequest{})
		r.must(err)
		gate.await(r)
		// An attempt that did not wait would have read v = 0 within these round trips.
		for range 20 {
			if s := r.status().Snapshots; len(s) > 1 && s[1].State == "done" || history(r.events("out"), "t", 1) != "u1" {
				t.Fatalf("the snapshot went on while a sent commit was invisible: %+v", s)
			}
		}
		standby.Resume()
		r.must(<-committed)
		r.must(client.Wait(r.context(), id, nil))
		r.wantHistory("out", "t", 1, "u1 r1")
		r.must(unrelated.Rollback())
		r.must(stop())
		standby.SetSynchronous(t, false)
	}
}

func TestAKeyThatIsSortedAnewRestartsItsSnapshot(t *testing.T) {
	forEach(t, testbed.Kinds[:2], func(t *testing.T, r *rig) {
		binary, folded := `type text collate "C"`, `type text collate "en-x-icu"`
		alter := "alter table t alter k "
		if r.db.Kind == testbed.MySQL {
			alter, binary, folded = "alter table t modify k ", "varchar(9) collate utf8mb4_bin", "varchar(9) collate utf8mb4_general_ci"
		}
		r.db.Exec(t, "drop table t; create table t (k varchar(9) primary key, id int, v int);"+alter+binary)
		r.db.Exec(t, "insert into t values ('X', 1, 0), ('Y', 2, 0), ('a', 3, 0), ('b', 4, 0)")
		r.config.Snapshot = gateway.Snapshot{SplitRows: 2, Concurrency: 1}
		// After X and Y, the keys above Y are no longer a and b.
		var once sync.Once
		r.must(r.catchUp(pipeline.WithHooks(snapshotter.Hooks{PreLowWatermark: func(ctx context.Context, split gateway.Split, _ *sql.Conn) (err error) {
			if split.Index == 1 {
				once.Do(func() { _, err = r.db.DB.ExecContext(context.WithoutCancel(ctx), alter+folded) })
			}
			return err
		}})))
		for _, key := range []string{"X", "Y", "a", "b"} {
			if !slices.ContainsFunc(r.events("out"), func(e event) bool { return e.After["k"] == key }) {
				t.Errorf("row %s was not sent", key)
			}
		}
	})
}

func TestCancellingForOneSinkLeavesTheOthers(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	r.config.Sinks = append(r.config.Sinks, r.fileSink("other"))
	_, err := r.open().Snapshot(r.context(), pipeline.SnapshotRequest{Cancel: true, Sink: "other"})
	r.must(err)
	r.must(r.catchUp())
	if out, other := len(r.events("out")), len(r.events("other")); out != 10 || other != 0 {
		t.Errorf("the sinks have %d and %d events, want 10 and 0", out, other)
	}
}

func TestAKeylessTableThatOutlastsItsAttemptIsNotSentOverAndOver(t *testing.T) {
	r := newRig(t, testbed.MariaDB)
	r.db.Exec(t, "alter table t drop primary key; insert into t select seq, 0 from seq_1_to_9000")
	r.config.Snapshot = gateway.Snapshot{RowsPerSecond: 100, AttemptTimeout: 2 * time.Second}
	var attempts atomic.Int32
	r.wantError(r.catchUp(pipeline.WithHooks(snapshotter.Hooks{PostLowWatermark: func(context.Context, gateway.Split, *sql.Conn) error {
		attempts.Add(1)
		return nil
	}})), "attempt_timeout")
	if attempts.Load() != 1 {
		t.Errorf("%d attempts, want 1", attempts.Load())
	}
}
