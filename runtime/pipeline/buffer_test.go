package pipeline_test

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/store/local"
	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/test/testbed"
)

// newBufferRig has run with the sinks "out" and "lake". Lake has a buffer, and its file can no longer be opened.
func newBufferRig(t *testing.T, kind testbed.Kind, prepare func(*rig)) *rig {
	r := newRig(t, kind)
	lake := r.fileSink("lake")
	lake.Buffer = filepath.Join(r.dir, "buffer")
	r.config.Sinks = append(r.config.Sinks, lake)
	if prepare != nil {
		prepare(r)
	}
	r.must(r.catchUp())
	r.must(os.Rename(lake.Path, lake.Path+".away"))
	r.must(os.Mkdir(lake.Path, 0o700))
	return r
}

// strand runs a statement, and leaves its changes in the buffer.
func (r *rig) strand(statement string) {
	r.t.Helper()
	r.db.Exec(r.t, statement)
	r.wantError(r.catchUp(), "is a directory", "fix: set path")
	if len(r.segments()) == 0 {
		r.t.Fatal("the buffer is empty")
	}
}

func (r *rig) mendLake() {
	path := filepath.Join(r.dir, "lake")
	r.must(os.Remove(path))
	r.must(os.Rename(path+".away", path))
}

func (r *rig) segments() []string {
	found, err := filepath.Glob(filepath.Join(r.dir, "buffer*", r.config.Name, "lake", "*"))
	r.must(err)
	return found
}

func (r *rig) wantDrained() {
	r.t.Helper()
	r.must(r.catchUp())
	if left := r.segments(); len(left) > 0 {
		r.t.Errorf("the buffer still has %q", left)
	}
}

func (r *rig) wantFormat(want int) {
	r.t.Helper()
	store, err := local.Type.Open(r.config.Name, r.config.State, slog.Default())
	r.must(err)
	defer func() { r.must(store.Close()) }()
	view, err := store.Read(r.context())
	if r.must(err); view.Format != want {
		r.t.Errorf("the state has format %d, want %d", view.Format, want)
	}
}

func TestASinkWithABufferStopsAlone(t *testing.T) {
	t.Parallel()
	for _, semantics := range bothSemantics {
		r := newBufferRig(t, testbed.Postgres, func(r *rig) { r.config.Semantics, r.config.Source.Tables = semantics, r.patterns("*") })
		r.wantFormat(state.SavedFormat)
		r.strand("update t set v = 1")
		r.wantFormat(state.BufferFormat)
		r.wantHistory("out", "t", 1, "r0 u1")

		// A snapshot goes through the buffer too, and the sink needs no restart.
		r.createTable("later", 5)
		stop := r.start()
		r.db.Exec(t, "update t set v = 2")
		r.awaitMirror("out", "t")
		r.awaitMirror("out", "later")
		testbed.Eventually(t, "the sink to lag behind the checkpoint", func() bool {
			sinks := r.status().Sinks
			return sinks[1].State == "stopped" && sinks[1].BufferBytes > 0 && sinks[1].LagSeconds > sinks[0].LagSeconds+0.01
		})
		r.mendLake()
		r.awaitMirror("lake", "t")
		r.awaitMirror("lake", "later")
		testbed.Eventually(t, "the segments to be deleted", func() bool { return len(r.segments()) == 0 })
		r.must(stop())
		r.wantHistory("lake", "t", 1, "r0 u1 u2")
	}
}

func TestAChangedFileDoesNotLoseABuffer(t *testing.T) {
	t.Parallel()
	r := newBufferRig(t, testbed.Postgres, nil)
	r.strand("update t set v = 1")
	out, lake := r.config.Sinks[0], r.config.Sinks[1]
	bare, moved, reformatted := lake, lake, lake
	bare.Buffer, moved.Buffer, reformatted.Format = "", lake.Buffer+"2", gateway.CanalJSON
	for cause, sinks := range map[string][]gateway.Sink{
		"no longer has that sink": {out}, "no longer has a buffer": {out, bare}, "now elsewhere": {out, moved}, "its format": {out, reformatted},
	} {
		r.config.Sinks = sinks
		r.wantError(r.catchUp(), `sink "lake" has`, cause, lake.Buffer, "--sink lake")
		found := false
		for _, finding := range r.open().Check(r.context()) {
			found = found || finding.Level == gateway.Failure && strings.Contains(finding.Message, cause)
		}
		if !found {
			t.Errorf("check does not say %q", cause)
		}
	}

	// The segments can move with the buffer.
	r.must(os.Rename(lake.Buffer, moved.Buffer))
	r.config.Sinks = []gateway.Sink{out, moved}
	r.mendLake()
	r.wantDrained()
	r.wantHistory("lake", "t", 1, "r0 u1")
}

func TestABufferCanBeGivenUp(t *testing.T) {
	t.Parallel()
	r := newBufferRig(t, testbed.Postgres, nil)
	r.strand("update t set v = 1")
	r.mendLake()
	folder := r.config.Sinks[1].Buffer
	r.must(os.RemoveAll(folder))
	r.wantError(r.catchUp(), "is missing", "start it once without this sink's buffer")

	r.config.Sinks[1].Buffer = ""
	r.must(r.catchUp())
	r.config.Sinks[1].Buffer = folder
	_, err := r.open().Snapshot(r.context(), pipeline.SnapshotRequest{Sink: "lake"})
	r.must(err)
	r.wantDrained()
	r.wantHistory("lake", "t", 1, "r0 r1")
}

func TestResetAndTeardownNameAndDeleteABuffer(t *testing.T) {
	t.Parallel()
	r := newBufferRig(t, testbed.Postgres, nil)
	for _, wipe := range []func(*pipeline.Pipeline) error{
		func(p *pipeline.Pipeline) error { return p.Reset(r.context(), pipeline.ResetOptions{}) },
		func(p *pipeline.Pipeline) error { return p.Teardown(r.context(), pipeline.TeardownOptions{}) },
	} {
		r.strand("update t set v = v + 1")
		var log bytes.Buffer
		config := *r.config
		config.Sinks = config.Sinks[:1] // the state knows the folder
		p, err := pipeline.New(&config, pipeline.WithLogger(slog.New(slog.NewTextHandler(&log, nil))))
		r.must(err)
		r.must(wipe(p))
		r.must(p.Close())
		if !strings.Contains(log.String(), "has not delivered\" sink=lake bytes=") || len(r.segments()) > 0 {
			t.Errorf("%q are left, and the log says: %s", r.segments(), &log)
		}
	}
}

func TestALostPositionKeepsTheBuffer(t *testing.T) {
	t.Parallel()
	r := newBufferRig(t, testbed.Postgres, func(r *rig) { r.config.OnPositionLost = gateway.SnapshotWhenLost })
	r.strand("delete from t where id = 1")
	testbed.Eventually(t, "the slot to be dropped", func() bool {
		_, err := r.db.Admin.Exec("select pg_drop_replication_slot(slot_name) from pg_replication_slots where database = current_database()")
		return err == nil
	})
	r.mendLake()
	r.wantDrained()
	r.wantHistory("lake", "t", 1, "r0 d")
	r.wantHistory("lake", "t", 2, "r0 r0")
}

func TestABufferIsSentOnlyIfItShowsNothingThatIsHiddenNow(t *testing.T) {
	t.Parallel()
	for _, kind := range []testbed.Kind{testbed.Postgres, testbed.MySQL} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			rule := func(r *rig, table, hashed, key string, excluded ...string) {
				r.config.Tables = []gateway.TableRule{{
					Table: r.patterns(table)[0], Mask: map[string]gateway.Mask{hashed: gateway.MaskHash}, MaskKey: key, ExcludeColumns: excluded,
				}}
			}
			const key = "a key that is long enough"
			r := newBufferRig(t, kind, func(r *rig) {
				r.db.Exec(t, "alter table t add column email text, add column brief text")
				r.config.Source.Tables = r.patterns("*")
				rule(r, "t", "email", key)
			})
			r.strand("update t set v = 1, email = 'a@b', brief = 'secret'")
			r.db.Exec(t, "alter table t drop column brief")
			r.db.Exec(t, "alter table t rename column email to mail")
			r.strand("alter table t rename to people")

			// The block follows the migration, over two starts.
			rule(r, "people", "mail", key)
			r.strand("update people set v = 2")
			r.strand("update people set v = 3")
			r.mendLake()

			for exposed, change := range map[string]func(){
				`column "v" of`:     func() { rule(r, "people", "mail", key, "v") },
				`column "mail" of`:  func() { rule(r, "people", "mail", key+"2") },
				`column "brief" of`: func() { rule(r, "people", "mail", key, "brief") },
			} {
				change()
				r.wantError(r.catchUp(), "other table blocks", exposed, "put the earlier table blocks back")
			}
			r.wantHistory("lake", "t", 1, "r0")
			if journal, _ := os.ReadFile(filepath.Join(r.config.State.Dir, r.config.Name, "journal")); len(journal) == 0 || bytes.Contains(journal, []byte(key)) {
				t.Error("the state has the mask's key, or is not there")
			}

			rule(r, "people", "mail", key)
			r.wantDrained()
			r.wantHistory("lake", "t", 1, "r0 u1")
			if !r.mirrors("lake", "people") {
				t.Error("the sink lacks the later changes")
			}
		})
	}
}
