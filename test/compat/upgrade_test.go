package compat

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestUpgrade(t *testing.T) {
	t.Parallel()
	old := buildRelease(t)
	for _, kind := range testbed.Kinds {
		t.Run(string(kind)+"/renamed meanwhile", func(t *testing.T) {
			t.Parallel()
			renamedMeanwhile(t, old, kind)
		})
	}
	for _, kind := range testbed.Scale([]testbed.Kind{testbed.Postgres, testbed.MySQL}, testbed.Kinds) {
		for _, semantics := range []string{"at_least_once", "exactly_once"} {
			for _, store := range []string{"redis", "folder"} {
				if kind != testbed.Postgres && !testbed.Full() && (semantics == "exactly_once") != (store == "redis") {
					continue
				}
				t.Run(fmt.Sprintf("%s/%s/%s", kind, semantics, store), func(t *testing.T) {
					t.Parallel()
					inMidSnapshot(t, old, kind, semantics, store)
				})
			}
		}
	}
}

// renamedMeanwhile renames a table and its hidden column after the release has stopped, whose state has only their names.
func renamedMeanwhile(t *testing.T, old string, kind testbed.Kind) {
	db := testbed.NewDatabase(t, kind)
	db.Exec(t, "create table users (id int primary key, name text, ssn text); insert into users values (1, 'Ann', 'MARKED')")
	p := rig.New(t, db, rig.Config{
		Tables: []string{"*"}, Sinks: []rig.Sink{{Type: "file"}},
		Pipeline: fmt.Sprintf(`table %q { exclude_columns = ["ssn"] }`, db.Table("users")),
	})
	if starterOf(t, old, p)("run", "--until", "caught-up").Wait(t) != 0 {
		t.Fatal("the release did not catch up")
	}
	for _, statement := range []string{
		"insert into users values (2, 'Bob', 'MARKED')", "alter table users rename to people",
		"alter table people rename column ssn to tax_id", "insert into people values (3, 'Cyd', 'MARKED')",
	} {
		db.Exec(t, statement)
	}
	log := p.CatchUp().Stderr()
	db.Exec(t, "insert into people values (4, 'Dee', 'MARKED')")
	log += p.CatchUp().Stderr()

	sent := string(bytes.Join(p.Messages("file"), nil))
	if strings.Contains(sent+log, "MARKED") {
		t.Errorf("a hidden value is in the sink or the log:\n%s", sent)
	}
	for _, name := range []string{"Ann", "Bob", "Cyd", "Dee"} {
		if !strings.Contains(sent, `"name":"`+name+`"`) {
			t.Errorf("%s's row is missing:\n%s", name, sent)
		}
	}
}

func inMidSnapshot(t *testing.T, old string, kind testbed.Kind, semantics, store string) {
	rows := testbed.Scale(2000, 12000)
	db := testbed.NewDatabase(t, kind)
	finished := rig.NewWorkload(t, db, "finished", rig.IntegerKey, 50)
	busy := rig.NewWorkload(t, db, "busy", rig.CompositeKey, rows)
	config := rig.Config{
		Semantics: semantics, Tables: []string{finished.Table}, Snapshot: fmt.Sprintf("split_rows = %d\nconcurrency = 2\n", rows/20),
		Sinks: []rig.Sink{{Type: "kinesis"}, {Type: "sqs"}},
	}
	if store == "redis" {
		config.RedisURL = testbed.StartRedis(t).URL
	}
	p := rig.New(t, db, config)
	startOld := starterOf(t, old, p)
	oldStatus := func() (status rig.Status) {
		process := startOld("status", "--json")
		if process.Wait(t) != 0 || json.Unmarshal([]byte(process.Stdout()), &status) != nil {
			t.Fatalf("the release gave no status: %s", process.Stdout())
		}
		return status
	}

	// The release finishes one table, and dies in the second with splits done, open and not begun.
	if startOld("run", "--until", "caught-up").Wait(t) != 0 {
		t.Fatal("the release did not catch up")
	}
	p.Tables = append(p.Tables, busy.Table)
	// Two stops keep both readers busy. Without the second, exactly_once would cut every split while the sinks wait.
	const splitsDone = 8
	passFirstStop, passSecondStop := stopAt(t, p, busy, splitsDone), stopAt(t, p, busy, 14)
	p.Write()
	gate := holdRows(p.Cloud)
	streamer := startOld("run")
	await(t, streamer, "the first rows", func() bool { return gate.held.Load() > 0 })
	stopWriting := busy.Write(t, db.DB, 1, 2, 4*time.Millisecond)
	awaitCommits := func(n int64) {
		target := busy.Commits.Load() + n
		testbed.Eventually(t, "more commits", func() bool { return busy.Commits.Load() >= target })
	}
	awaitCommits(30)
	gate.open()
	await(t, streamer, "the splits before the stop", func() bool {
		_, splits := progress(oldStatus(), busy)
		return splits == splitsDone
	})
	gate.shut()
	passFirstStop()
	await(t, streamer, "the rows of a later split", func() bool { return gate.held.Load() > 0 })
	awaitCommits(30)
	streamer.Kill()
	passSecondStop()
	gate.open()
	testbed.Eventually(t, "the dead streamer's requests to end", func() bool { return gate.held.Load() == 0 })
	p.Cloud.WaitForLateRequests()
	awaitCommits(30)

	before, sentBefore := oldStatus(), p.Events("kinesis")
	if _, splits := progress(before, busy); splits != splitsDone || len(before.Snapshots) != 2 {
		t.Fatalf("the release did not die in mid-snapshot: %+v", before)
	}
	opened := p.Status()
	opened.Sinks = nil                                                     // the release lists none
	if opened.Leader = before.Leader; !reflect.DeepEqual(opened, before) { // the lease may have lapsed in between
		t.Errorf("this build reads the state as\n%+v\nand the release as\n%+v", opened, before)
	}

	gate.shut()
	streamer = p.Start("run")
	await(t, streamer, "this build's first rows", func() bool { return gate.held.Load() > 0 })
	awaitCommits(30)
	gate.open()
	awaitCommits(30)
	stopWriting()
	await(t, streamer, "the snapshot to end", func() bool { return snapshotsAre(p, "done") })
	if streamer.Signal(syscall.SIGTERM); streamer.Wait(t) != 0 {
		t.Error("SIGTERM did not end the streamer with status 0")
	}
	p.CatchUp()
	p.Cloud.WaitForLateRequests()

	after := p.Status()
	if !reflect.DeepEqual(startTimes(after), startTimes(before)) {
		t.Errorf("the snapshots are not those that the release began:\n%+v\nwere\n%+v", after.Snapshots, before.Snapshots)
	}
	var report struct{ Stale []any }
	if err := json.Unmarshal([]byte(p.Run(0, "status", "--json").Stdout()), &report); err != nil || len(report.Stale) > 0 {
		t.Errorf("the upgrade left %v stale (error %v)", report.Stale, err)
	}
	generation, _, _ := strings.Cut(before.Position, "-")
	for _, sink := range []string{"kinesis", "sqs"} {
		events := p.Events(sink)
		for _, w := range []*rig.Workload{finished, busy} {
			if err := w.Truth(t, db.DB).Check(events, rig.Promise{ExactlyOnce: semantics == "exactly_once"}); err != nil {
				t.Errorf("sink %s, table %s: %v", sink, w.Table, err)
			}
		}
		for _, e := range events {
			if e.Op == "t" {
				t.Fatalf("sink %s has a truncate of table %s", sink, e.Source.Table)
			}
			if !strings.HasPrefix(e.Sluice.Position, generation+"-") {
				t.Fatalf("sink %s has event %s, which is not of the release's generation %s", sink, e.Sluice.ID, generation)
			}
		}
	}
	for _, w := range []*rig.Workload{finished, busy} {
		done, _ := progress(before, w)
		if kept := rowsNotReadAgain(sentBefore, p.Events("kinesis"), w); kept < done {
			t.Errorf("the release had finished %d rows of table %s, and only %d were not read again", done, w.Table, kept)
		}
	}
}

// stopAt adds hooks that make two splits, from first on, wait for a lock until pass is called.
func stopAt(t *testing.T, p *rig.Pipeline, w *rig.Workload, first int) (pass func()) {
	lock := fmt.Sprintf("select pg_advisory_lock(%d)", first)
	unlock := fmt.Sprintf("select pg_advisory_unlock(%d)", first)
	if p.DB.Kind != testbed.Postgres {
		lock = fmt.Sprintf("do get_lock('%s_%d', 600)", p.DB.Name, first)
		unlock = fmt.Sprintf("do release_lock('%s_%d')", p.DB.Name, first)
	}
	for split := first; split < first+2; split++ {
		p.Snapshot += fmt.Sprintf("hook \"pre_low_watermark\" {\ntable = %q\nsplit = %d\nsql = %q\n}\n", p.DB.Table(w.Table), split, lock+"; "+unlock)
	}
	holder := must(p.DB.DB.Conn(t.Context()))
	t.Cleanup(func() { _ = holder.Close() })
	must(holder.ExecContext(t.Context(), lock))
	return func() { must(holder.ExecContext(t.Context(), unlock)) }
}

func progress(status rig.Status, w *rig.Workload) (rows, splits int) {
	for _, snapshot := range status.Snapshots {
		if strings.HasSuffix(snapshot.Table, "."+w.Table) {
			return snapshot.Rows, snapshot.Splits
		}
	}
	return 0, 0
}

func startTimes(status rig.Status) map[string]bool {
	times := map[string]bool{}
	for _, snapshot := range status.Snapshots {
		times[snapshot.Table+" "+snapshot.StartedAt] = true
	}
	return times
}

// rowsNotReadAgain counts the keys that had a snapshot row early, and later none under a new id. A resend keeps its id.
func rowsNotReadAgain(early, all []rig.Event, w *rig.Workload) int {
	keys, ids := map[string]bool{}, map[string]bool{}
	for _, e := range early {
		if e.Op == "r" && e.Source.Table == w.Table {
			keys[string(e.Sluice.Key)], ids[e.Sluice.ID] = true, true
		}
	}
	for _, e := range all {
		if e.Op == "r" && e.Source.Table == w.Table && !ids[e.Sluice.ID] {
			delete(keys, string(e.Sluice.Key))
		}
	}
	return len(keys)
}

// rowGate holds back requests with snapshot rows, so that the kill comes while a split is certainly open.
type rowGate struct {
	held atomic.Int64
	// opened is closed while rows may pass.
	opened atomic.Pointer[chan struct{}]
}

// holdRows returns a gate that is shut.
func holdRows(cloud *fakeaws.Server) *rowGate {
	gate := &rowGate{}
	gate.shut()
	cloud.OnRequest(func(r *fakeaws.Request) {
		for _, entry := range r.Entries {
			if bytes.Contains(entry.Body, []byte(`"op":"r"`)) {
				gate.held.Add(1)
				defer gate.held.Add(-1)
				select {
				case <-*gate.opened.Load():
				case <-r.Context.Done():
				}
				return
			}
		}
	})
	return gate
}

func (g *rowGate) shut() { g.opened.Store(new(make(chan struct{}))) }

func (g *rowGate) open() { close(*g.opened.Load()) }
