package pipeline_test

import (
	"encoding/json"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/store"
	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/test/testbed"
)

// pointedAt returns a rig with this one's name and state, and another database.
func (r *rig) pointedAt(db *testbed.Database) *rig {
	config := *r.config
	other := &rig{t: r.t, db: db, dir: r.t.TempDir(), config: &config}
	config.Source.URL, config.Source.Tables, config.Sinks = db.URL, other.patterns("t"), []gateway.Sink{other.fileSink("out")}
	return other
}

// withState lends the rig's store.
func (r *rig) withState(use func(state.Store, *ledger.Book, state.View)) {
	config := *r.config
	config.SetDefaults()
	kind, err := store.Table.Find(config.State.Type)
	r.must(err)
	opened, err := kind.Open(config.Name, config.State, slog.Default())
	r.must(err)
	defer func() { r.must(opened.Close()) }()
	book, view, err := ledger.Read(r.context(), opened)
	r.must(err)
	use(opened, book, view)
}

func (r *rig) stored() (text string) {
	r.withState(func(_ state.Store, _ *ledger.Book, view state.View) {
		records := map[string]string{}
		for name, data := range view.Records {
			records[name] = string(data)
		}
		all, err := json.Marshal([]any{records, view.Requests})
		r.must(err)
		text = string(all)
	})
	return text
}

// forgetDatabase leaves the head as the first release wrote it.
func (r *rig) forgetDatabase() {
	r.withState(func(s state.Store, book *ledger.Book, _ state.View) {
		lease, err := s.Lead(r.context(), state.Bid{Holder: "test", TTL: time.Minute})
		r.must(err)
		book.Head.Database = ledger.Head{}.Database
		r.must(lease.Save(r.context(), state.Update{Put: map[string][]byte{ledger.HeadRecord: ledger.Encode(&book.Head)}}))
		r.must(lease.Release(r.context()))
	})
}

// wantForeign wants every command to say whose the state is, and none to advise dropping it.
func (r *rig) wantForeign(whose string) {
	r.t.Helper()
	p, ctx := r.open(), r.context()
	second := func(_ any, err error) error { return err }
	var findings []error
	for _, f := range p.Check(ctx) {
		if f.Level != gateway.OK {
			findings = append(findings, errors.New(f.Message+f.Fix))
		}
	}
	for command, err := range map[string]error{
		"run":          p.Run(ctx, pipeline.RunOptions{}),
		"check":        errors.Join(findings...),
		"status":       second(p.Status(ctx)),
		"snapshot":     second(p.Snapshot(ctx, pipeline.SnapshotRequest{})),
		"reset --sink": second(p.ResetSink(ctx, "out")),
		"adopt":        second(p.Adopt(ctx, pipeline.AdoptOptions{Force: true})),
		"reset":        p.Reset(ctx, pipeline.ResetOptions{Force: true}),
		"teardown":     p.Teardown(ctx, pipeline.TeardownOptions{Force: true, StayDown: true}),
	} {
		if err == nil || !strings.Contains(err.Error(), whose) || !strings.Contains(err.Error(), "`name`") || strings.Contains(err.Error(), "reset") {
			r.t.Fatalf("%s answered %v, want to be told of %s", command, err, whose)
		}
	}
}

func TestAnotherDatabaseOfTheServerIsToldWhoseStateItIs(t *testing.T) {
	for _, kind := range testbed.Kinds {
		t.Run(string(kind), func(t *testing.T) {
			r := newRig(t, kind)
			r.config.State, r.config.OnPositionLost = gateway.State{Type: "redis", URL: testbed.StartRedis(t).URL}, gateway.SnapshotWhenLost
			other := r.pointedAt(newRig(t, kind).db)
			stop := r.start()
			r.awaitMirror("out", "t")
			other.wantForeign(r.db.Server.Addr + "/" + r.db.Name)
			r.must(stop())
			r.must(r.catchUp())

			before := r.stored()
			other.wantForeign(r.db.Server.Addr + "/" + r.db.Name)
			if after := r.stored(); after != before || strings.Contains(after, r.db.Password) {
				t.Errorf("the state has a password, or went from\n%s\nto\n%s", before, after)
			}
			r.forgetDatabase()
			other.wantForeign(r.db.Name)

			r.config.Source.URL = r.db.URLVia(testbed.StartProxy(t, r.db.Server.Addr).Addr)
			r.must(r.catchUp())
			r.config.Source.URL = r.db.URL
			r.db.Exec(t, "update t set v = 1")
			r.must(r.catchUp())
			if history := history(r.events("out"), "t", 1); !strings.HasSuffix(history, "r0 u1") || r.status().Database != r.db.Server.Addr+"/"+r.db.Name {
				t.Errorf("the owner sent %q, and its status is %+v", history, r.status())
			}

			r.must(r.open().Reset(r.context(), pipeline.ResetOptions{}))
			other.wantForeign(r.db.Name)
			r.must(r.open().Teardown(r.context(), pipeline.TeardownOptions{StayDown: true}))
			other.must(other.open().Reset(r.context(), pipeline.ResetOptions{}))
		})
	}
}

func TestSchemasTellMySQLPipelinesApart(t *testing.T) {
	r := newRig(t, testbed.MariaDB)
	other := r.pointedAt(newRig(t, testbed.MariaDB).db)
	r.db.Grant(t, "SELECT ON "+other.db.Name+".*")
	r.config.Source.URL = strings.TrimSuffix(r.db.URL, r.db.Name)
	other.config.Source.URL = r.config.Source.URL
	r.must(r.catchUp())
	other.wantForeign(r.db.Name)

	common := newRig(t, testbed.MariaDB)
	r.db.Grant(t, "SELECT ON "+common.db.Name+".*")
	own, theirs := r.config.Source.Tables, other.config.Source.Tables
	r.config.Source.Tables, other.config.Source.Tables = slices.Concat(own, common.patterns("t")), slices.Concat(theirs, common.patterns("t"))
	r.must(r.catchUp())
	other.wantForeign(r.db.Name)

	r.config.Source.Tables, other.config.Source.Tables = slices.Concat(own, theirs, common.patterns("t")), theirs
	r.must(r.catchUp())
	other.config.Sinks = r.config.Sinks
	other.must(other.catchUp())
}

func TestForceLeavesAnotherDatabasesSlot(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	r.must(r.catchUp())
	other := r.pointedAt(newRig(t, testbed.Postgres).db)
	other.config.State.Dir = t.TempDir()
	for _, err := range []error{other.catchUp(), other.open().Reset(r.context(), pipeline.ResetOptions{Force: true})} {
		if r.wantError(err, r.db.Name, "`name`"); strings.Contains(err.Error(), "reset") || r.slots() != 1 {
			t.Errorf("%d slots are left after: %v", r.slots(), err)
		}
	}
}

func TestACopyOfAPostgresServerIsAnotherDatabaseUnlessItTakesOver(t *testing.T) {
	server := testbed.StartServer(t, testbed.Postgres)
	proxy := testbed.StartProxy(t, server.Addr)
	r := newRigOn(t, server.NewDatabase(t))
	r.config.Source.URL = r.db.URLVia(proxy.Addr)
	r.must(r.catchUp())
	replica := server.StartReplica(t)
	restored := r.pointedAt(r.db.Restore(t))
	restored.db.AdminExec(t, "select pg_switch_wal()") // so that its log reaches past the checkpoint
	restored.wantForeign(proxy.Addr)

	replica.CatchUp(t)
	replica.Promote(t)
	promoted := r.pointedAt(r.db.At(t, replica))
	r.wantError(promoted.catchUp(), "position lost", "sluice reset")
	// Once the first server has gone on alone, the other is a copy like any.
	r.db.Exec(t, "update t set v = 1")
	r.must(r.catchUp())
	promoted.db.AdminExec(t, "select pg_switch_wal(); create table more (); select pg_switch_wal()")
	promoted.wantForeign(proxy.Addr)

	proxy.Retarget(restored.db.Server.Addr)
	r.wantError(r.catchUp(), "position lost")
	r.must(r.open().Reset(r.context(), pipeline.ResetOptions{}))
	r.must(r.catchUp())

	r.wantError(promoted.open().Reset(r.context(), pipeline.ResetOptions{Replaces: "elsewhere"}), proxy.Addr)
	r.must(promoted.open().Reset(r.context(), pipeline.ResetOptions{Replaces: r.status().Database}))
	r.must(promoted.catchUp())
	promoted.wantHistory("out", "t", 1, "r0")
	r.wantForeign(replica.Addr)
}

func TestAPromotedReplicaKeepsTheStateAtAnotherAddress(t *testing.T) {
	for _, kind := range testbed.Scale([]testbed.Kind{testbed.MariaDB}, testbed.Kinds[1:]) {
		t.Run(string(kind), func(t *testing.T) {
			server := testbed.StartServer(t, kind)
			r := newRigOn(t, server.NewDatabase(t))
			replica := server.StartReplica(t)
			replica.Pause()
			r.db.Exec(t, "update t set v = 1")
			r.must(r.catchUp())
			promoted := r.pointedAt(r.db.At(t, replica))
			promoted.wantForeign(server.Addr)

			replica.Resume()
			replica.CatchUp(t)
			replica.Promote(t)
			promoted.db.Exec(t, "update t set v = 2")
			r.must(promoted.catchUp())
			promoted.wantHistory("out", "t", 1, "u2")
		})
	}
}

func TestStatusKeepsTheLastError(t *testing.T) {
	r := newRig(t, testbed.Postgres)
	r.config.Tables = []gateway.TableRule{{Table: r.patterns("t")[0], ExcludeColumns: []string{"crad"}}}
	r.wantError(r.catchUp(), "crad")
	if status := r.status(); !strings.Contains(status.LastError, "crad") || status.Phase != "not_started" {
		t.Errorf("after a failed first start: %+v", status)
	}
	r.config.Tables = nil
	r.must(r.catchUp())

	r.db.AdminExec(t, "alter role "+r.db.User+" noreplication")
	r.wantError(r.catchUp(), "REPLICATION")
	if status := r.status(); !strings.Contains(status.LastError, "ALTER ROLE") || status.Phase != "streaming" || status.LastErrorAt.IsZero() {
		t.Errorf("after a fatal error: %+v", status)
	}
	r.db.AdminExec(t, "alter role "+r.db.User+" replication")
	r.must(r.catchUp())
	if status := r.status(); status.LastError != "" {
		t.Errorf("after the fix: %+v", status)
	}

	r.config.Sinks[0].Path = filepath.Join(r.dir, r.db.Password)
	r.must(os.Mkdir(r.config.Sinks[0].Path, 0o700))
	r.wantError(r.catchUp(), r.db.Password)
	if stored := r.stored(); strings.Contains(stored, r.db.Password) || !strings.Contains(r.status().LastError, "is a directory") {
		t.Errorf("the state has the password, or lacks the error: %s", stored)
	}
}
