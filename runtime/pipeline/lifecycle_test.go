package pipeline_test

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/test/testbed"
)

func (r *rig) slots() int {
	return testbed.Value[int](r.t, r.db.Admin, "select count(*) from pg_replication_slots where database = current_database()")
}

func (r *rig) dropSlot() {
	testbed.Eventually(r.t, "the slot to be free", func() bool {
		_, err := r.db.Admin.ExecContext(r.t.Context(), "select pg_drop_replication_slot($1)", "sluice_"+r.db.Name)
		return err == nil
	})
}

func TestALostPositionStopsUntilAReset(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	r.config.Snapshot.SkipInitial = true
	r.must(r.catchUp())
	r.db.Exec(t, "update t set v = 1 where id = 1")
	r.must(r.catchUp())
	r.dropSlot()
	r.db.Exec(t, "update t set v = 2 where id = 1")
	r.wantError(r.catchUp(), "slot", "sluice reset", "not recovered")

	r.must(r.open().Reset(r.context(), pipeline.ResetOptions{}))
	r.must(r.catchUp())
	r.wantHistory("out", "t", 1, "u1 r2")
	if events := r.events("out"); events[1].Sluice.Position[:12] <= events[0].Sluice.Position[:12] {
		t.Errorf("the generation did not rise from %s to %s", events[0].Sluice.Position, events[1].Sluice.Position)
	}
}

func TestALostPositionResetsByItselfIfTheFileSaysSo(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	r.config.OnPositionLost = gateway.SnapshotWhenLost
	r.must(r.catchUp())
	r.dropSlot()
	r.db.Exec(t, "update t set v = 2 where id = 1")
	r.must(r.catchUp())
	r.wantHistory("out", "t", 1, "r0 r2")
}

func TestOnlyForceDropsASlotOfAnotherState(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	r.must(r.catchUp())
	r.config.State.Dir, r.config.OnPositionLost = t.TempDir(), gateway.SnapshotWhenLost
	r.wantError(r.catchUp(), "sluice reset --force")
	r.wantError(r.open().Reset(r.context(), pipeline.ResetOptions{}), "sluice reset --force")
	r.wantError(r.open().Teardown(r.context(), pipeline.TeardownOptions{}), "sluice teardown --force")
	if r.slots() != 1 {
		t.Fatal("the slot was dropped without force")
	}
	r.must(r.open().Teardown(r.context(), pipeline.TeardownOptions{Force: true}))
	if left, _ := os.ReadDir(r.config.State.Dir); r.slots() != 0 || len(left) > 0 {
		t.Errorf("%d slots and %v are left", r.slots(), left)
	}
	r.must(r.catchUp())
}

func TestResetAndTeardownDeposeALiveLeader(t *testing.T) {
	for _, store := range []string{"local", "redis"} {
		t.Run(store, func(t *testing.T) {
			r := newRig(t, testbed.Postgres)
			if store == "redis" {
				r.config.State = gateway.State{Type: store, URL: testbed.StartRedis(t).URL}
			}
			stop := r.start()
			r.awaitMirror("out", "t")
			r.wantError(r.catchUp(), "another streamer")

			r.must(r.open().Reset(r.context(), pipeline.ResetOptions{}))
			testbed.Eventually(t, "a second snapshot", func() bool { return history(r.events("out"), "t", 1) == "r0 r0" })

			r.must(r.open().Teardown(r.context(), pipeline.TeardownOptions{}))
			r.wantError(r.catchUp(), "torn down", "sluice reset")
			if err := stop(); err != nil {
				r.wantError(err, "torn down")
			}
			if r.slots() != 0 {
				t.Error("a streamer made the slot again")
			}
		})
	}
}

func TestAReplacedTableIsClearedAndSnapshotted(t *testing.T) {
	forEach(t, testbed.Kinds[:1], func(t *testing.T, r *rig) {
		stop := r.start()
		r.awaitMirror("out", "t")
		r.db.Exec(t, "create table s (like t including all); insert into s values (1, 9); drop table t; alter table s rename to t")
		r.awaitMirror("out", "t")
		r.db.Exec(t, "update t set v = 10")
		r.awaitMirror("out", "t")
		r.must(stop())
		r.wantHistory("out", "t", 1, "r0 t r9 u10", "r0 t r9 u10 u10")
	})
}

func TestANewTableUnderAPatternIsCaptured(t *testing.T) {
	forEach(t, testbed.Kinds, func(t *testing.T, r *rig) {
		r.config.Source.Tables = r.patterns("*")
		stop := r.start()
		r.awaitMirror("out", "t")
		r.createTable("later", 3)
		r.db.Exec(t, "update later set v = 1")
		r.awaitMirror("out", "later")
		r.must(stop())
		if r.db.Kind != testbed.Postgres {
			r.wantHistory("out", "later", 1, "c0 u1") // its whole life is in the log
		} else if r.config.Semantics == gateway.ExactlyOnce {
			r.wantHistory("out", "later", 1, "r0 u1", "r1")
		}
	})
}

func TestHiddenColumnsStayHidden(t *testing.T) {
	forEach(t, testbed.Kinds[:2], func(t *testing.T, r *rig) {
		r.db.Exec(t, "alter table t add card varchar(20), add email varchar(20); update t set card = 'secret-1', email = 'secret-2'")
		rule := gateway.TableRule{Table: r.patterns("t")[0], ExcludeColumns: []string{"crad"}, Mask: map[string]gateway.Mask{"email": gateway.MaskRedact}}
		r.config.Tables = []gateway.TableRule{rule}
		r.wantError(r.catchUp(), `"crad"`, `"card"`)
		if !slices.ContainsFunc(r.open().Check(r.context()), func(f gateway.Finding) bool {
			return f.Level == gateway.Failure && strings.Contains(f.Message, `"crad"`)
		}) || r.status().Phase != "not_started" {
			t.Error("check missed the misspelled column, or the run created something")
		}

		r.config.Tables[0].ExcludeColumns = []string{"card"}
		r.must(r.catchUp())
		r.db.Exec(t, "update t set v = 1; delete from t where id = 1")
		r.must(r.catchUp())
		r.db.Exec(t, "alter table t rename column card to pan; update t set v = 2")
		r.must(r.catchUp())

		r.wantHistory("out", "t", 2, "r0 u1 u2")
		written, err := os.ReadFile(r.config.Sinks[0].Path)
		r.must(err)
		if text := string(written); strings.Contains(text, "secret") || !strings.Contains(text, `"email":"***"`) {
			t.Errorf("the sink has:\n%s", text)
		}
	})
}

func TestDeletesAreNotWithheldFromASinkThatHoldsTheRows(t *testing.T) {
	deleteInSplit := []gateway.Hook{{Point: gateway.PreLowWatermark, SQL: "delete from t where id = 20"}}
	for name, between := range map[string]func(*rig){
		"after a reset":     func(r *rig) { r.must(r.open().Reset(r.context(), pipeline.ResetOptions{})) },
		"when it gains `r`": func(r *rig) { r.config.Sinks[0].Ops = nil },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, testbed.Postgres)
			r.config.Semantics = gateway.ExactlyOnce
			if name != "after a reset" {
				r.config.Sinks[0].Ops = []gateway.Op{gateway.OpCreate, gateway.OpDelete}
			}
			r.must(r.catchUp())
			r.db.Exec(t, "insert into t values (20, 1)")
			r.must(r.catchUp())
			between(r)
			r.config.Snapshot.Hooks = deleteInSplit
			r.must(r.catchUp())
			r.wantHistory("out", "t", 20, "c1 d")
		})
	}
}

// The replica has the checkpoint, but not a later change that was sent.
func TestAServerThatLacksWhatWasSentStaysRefused(t *testing.T) {
	server := testbed.StartServer(t, testbed.MariaDB)
	replica, proxy := server.StartReplica(t), testbed.StartProxy(t, server.Addr)
	r := newRigOn(t, server.NewDatabase(t))
	r.config.Source.URL, r.config.CheckpointInterval = r.db.URLVia(proxy.Addr), time.Hour
	r.must(r.catchUp())
	replica.CatchUp(t)
	replica.Pause()

	ended := make(chan error)
	p := r.open()
	go func() { ended <- p.Run(r.context(), pipeline.RunOptions{}) }()
	r.db.Exec(t, "update t set v = 1 where id = 1")
	r.awaitMirror("out", "t")
	replica.Promote(t)
	proxy.Retarget(replica.Addr)
	proxy.Cut()
	r.wantError(<-ended, "sluice reset")
	r.wantError(r.catchUp(), "sluice reset")

	proxy.Retarget(server.Addr)
	r.must(r.catchUp())
}

func TestATableThatComesBackIsClearedAndSnapshotted(t *testing.T) {
	r := newRig(t, testbed.MySQL)
	r.must(r.catchUp())
	r.db.Exec(t, "rename table t to away; delete from away where id = 1")
	r.must(r.catchUp())
	r.db.Exec(t, "rename table away to t")
	r.must(r.catchUp())
	r.wantHistory("out", "t", 1, "r0 t")
	r.wantHistory("out", "t", 2, "r0 t r0")
}
