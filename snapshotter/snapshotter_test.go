package snapshotter

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source/mysql"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/store/local"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

// rig runs one attempt at a real table t, whose rows go to a sink that the test steers.
type rig struct {
	wiring.Sink
	t        *testing.T
	db       *testbed.Database
	pipeline *gateway.Pipeline
	order    attempt.Order
	// take is called with each row.
	take    func(ctx context.Context, change *gateway.Change) error
	openErr error
	taken   int
}

func newRig(t *testing.T, rows, rowBytes int) *rig {
	r := &rig{t: t, db: testbed.NewDatabase(t, testbed.MariaDB)}
	r.db.Exec(t, fmt.Sprintf("create table t (id int primary key, v longtext, secret text);"+
		"insert into t select seq, repeat('x', %d), 'hunter2' from seq_1_to_%d", rowBytes, rows))
	pattern, err := gateway.ParsePattern(r.db.Table("t"))
	r.must(err)
	r.pipeline = &gateway.Pipeline{
		Name: "p", Source: gateway.Source{URL: r.db.URL, Tables: gateway.Patterns{pattern}}, Sinks: []gateway.Sink{{Name: "lake"}},
		Tables: []gateway.TableRule{{Table: pattern, Mask: map[string]gateway.Mask{"secret": gateway.MaskRedact}}},
		State:  gateway.State{Dir: t.TempDir()}, LeaseTime: testbed.Patience,
	}
	r.order = attempt.Order{ID: "a", Sinks: []string{"lake"}, Timeout: testbed.Patience}
	return r
}

func (r *rig) must(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) Tally() wiring.Tally { return wiring.Tally{Rows: int64(r.taken)} }

func (r *rig) Write(ctx context.Context, change *gateway.Change) error {
	if r.take != nil {
		if err := r.take(ctx, change); err != nil {
			return err
		}
	}
	r.taken++
	return nil
}

func (*rig) Resolve(context.Context, gateway.Position) error { return nil }
func (*rig) Close()                                          {}

func (*rig) Seal(context.Context) (func(context.Context) error, []byte, error) {
	return func(context.Context) error { return nil }, nil, nil
}

func (r *rig) run(want attempt.Result, mention string, hooks ...Hooks) (outcome attempt.Outcome) {
	r.t.Helper()
	ctx, log := r.t.Context(), slog.New(slog.DiscardHandler)
	source, err := mysql.New(r.pipeline.Source, log)
	r.must(err)
	defer source.Close()
	found, err := source.Describe(ctx)
	r.must(err)
	r.order.Split.Table = found.Tables[0].Table
	store, err := local.Open("p", r.pipeline.State, log)
	r.must(err)
	defer func() { r.must(store.Close()) }()
	lease, err := store.Lead(ctx, state.Bid{Holder: "test", TTL: testbed.Patience})
	r.must(err)
	defer func() { r.must(lease.Release(ctx)) }()
	r.must(lease.Offer(ctx, r.order.ID))

	err = Run(ctx, wiring.Snapshotter{
		Pipeline: r.pipeline, Reader: source, Store: store, Log: log,
		OpenSink: func(context.Context, string, func() error) (wiring.Sink, error) {
			if r.openErr != nil {
				return nil, r.openErr
			}
			return r, nil
		},
		SinkProgress: func(string) (int64, error) { return 0, errors.New("throttled") },
	}, &r.order, hooks...)
	if want != attempt.Failed {
		r.must(err)
	}
	posted, err := lease.Inspect(ctx, r.order.ID)
	r.must(err)
	r.must(json.Unmarshal(posted.Outcome, &outcome))
	if outcome.Result != want || !strings.Contains(outcome.Error, mention) {
		r.t.Fatalf("got %+v, want %s with %q", outcome, want, mention)
	}
	return outcome
}

func stall(ctx context.Context, _ *gateway.Change) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestRowsWaitMaskedInANamelessFileWhileTheTableIsFree(t *testing.T) {
	r, folder := newRig(t, 2000, 10_000), t.TempDir()
	t.Setenv("TMPDIR", folder)
	r.take = func(_ context.Context, change *gateway.Change) error {
		if id := string(change.After[0].Data); id != fmt.Sprint(r.taken+1) || len(change.After[1].Data) != 10_000 {
			t.Fatalf("row %d has the id %s", r.taken+1, id)
		}
		if r.taken > 0 {
			return nil
		}
		r.db.Exec(t, "set statement lock_wait_timeout = 0 for alter table t comment 'free'")
		if names, err := os.ReadDir(folder); err != nil || len(names) > 0 {
			t.Errorf("TMPDIR has %v, %v", names, err)
		}
		if _, err := os.Stat("/proc/self/fd"); err != nil {
			return nil // only Linux lets a file without a name be opened
		}
		var spilled []byte
		links, _ := filepath.Glob("/proc/self/fd/*")
		for _, link := range links {
			if target, _ := os.Readlink(link); strings.HasPrefix(target, folder) {
				spilled, _ = os.ReadFile(link)
			}
		}
		if len(spilled) < 2000*10_000-2*memoryBytes || bytes.Contains(spilled, []byte("hunter2")) {
			t.Errorf("the file has %d bytes, which are too few or hold a hidden value", len(spilled))
		}
		return nil
	}
	if outcome := r.run(attempt.Succeeded, ""); outcome.Rows != 2000 || r.taken != 2000 || outcome.Taken[r.order.Sinks[0]] != 2000 || outcome.Reading <= 0 {
		t.Errorf("the sink took %d rows: %+v", r.taken, outcome)
	}
}

func TestASplitWithoutRoomIsTooLargeBeforeAnyRowLeaves(t *testing.T) {
	r := newRig(t, 2000, 10_000)
	folder := t.TempDir()
	t.Setenv("TMPDIR", filepath.Join(folder, "missing"))
	const fit = memoryBytes / 10_000
	if outcome := r.run(attempt.TooLarge, "TMPDIR"); outcome.Rows < fit || outcome.Rows > fit*3/2 || r.taken > 0 {
		t.Errorf("the sink took %d rows: %+v", r.taken, outcome)
	}
	t.Setenv("TMPDIR", folder)
	r.db.Exec(t, "alter table t drop primary key")
	r.order.Sinks, r.order.StageLimit = nil, 1<<20
	if outcome := r.run(attempt.TooLarge, "to stage"); outcome.Rows > 110 || outcome.Staged.Count > 0 {
		t.Errorf("got %+v", outcome)
	}
}

func TestOnlyASplitThatMayBeUncuttableGetsTheWholeDisk(t *testing.T) {
	r := newRig(t, spoolBytes>>20+5, 1)
	r.db.Exec(t, "alter table t add wide longtext as (repeat(v, 1 << 20)) virtual")
	r.run(attempt.TooLarge, "256 MiB")
	r.db.Exec(t, "alter table t drop primary key")
	r.run(attempt.Succeeded, "")
}

func TestASinkThatTakesNothingPostponesAndASlowOneCuts(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1000, 1)
	r.order.Timeout = 4 * time.Second
	r.take = func(ctx context.Context, change *gateway.Change) error {
		if r.taken < 10 {
			return nil
		}
		return stall(ctx, change)
	}
	if outcome := r.run(attempt.Postponed, "sink lake, which does not take rows: throttled"); outcome.Rows != 1000 || outcome.Divert || outcome.Settled {
		t.Errorf("got %+v", outcome)
	}
	r.taken, r.take = 0, func(ctx context.Context, _ *gateway.Change) error { return backoff.Sleep(ctx, 10*time.Millisecond) }
	if outcome := r.run(attempt.TooLarge, "out of time"); outcome.Rows >= 1000 || outcome.Rows < int64(r.taken) {
		t.Errorf("the sink took %d rows: %+v", r.taken, outcome)
	}
	r.openErr = errors.New("no route")
	r.run(attempt.Postponed, "sink lake")
}

func TestASplitThatTheRateLimitCannotPassIsCutAtOnce(t *testing.T) {
	r := newRig(t, 1000, 1)
	r.order.Timeout, r.order.RowsPerSecond = 50*time.Second, 10
	if outcome := r.run(attempt.TooLarge, "rows_per_second"); outcome.Rows > 500 || outcome.Rows < 300 || r.taken > 0 {
		t.Errorf("the sink took %d rows: %+v", r.taken, outcome)
	}
}

func TestASinkWithABufferIsNotWaitedFor(t *testing.T) {
	t.Parallel()
	r := newRig(t, 10, 1)
	refuse := func(context.Context, *gateway.Change) error {
		return &gateway.Problem{Err: errors.New("no such stream"), Fix: "create it"}
	}
	r.take = refuse
	if outcome := r.run(attempt.Failed, "no such stream"); !outcome.SinkRefused || outcome.Fix == "" {
		t.Errorf("without a buffer: %+v", outcome)
	}
	r.pipeline.Sinks[0].Buffer = "folder"
	for _, r.take = range []func(context.Context, *gateway.Change) error{refuse, stall} {
		began := time.Now()
		outcome := r.run(attempt.Postponed, "sink lake")
		if !outcome.Divert || outcome.SinkRefused || outcome.Fix != "" || time.Since(began) > r.order.Timeout/2 {
			t.Errorf("after %v: %+v", time.Since(began), outcome)
		}
	}
}

func TestAReplicaThatIsDownPostpones(t *testing.T) {
	r := newRig(t, 1, 1)
	link := testbed.StartProxy(t, r.db.Server.Addr)
	link.Down()
	r.pipeline.Source.SnapshotURL = r.db.URLVia(link.Addr)
	r.run(attempt.Postponed, "snapshot_url")
}

func TestNoHookRunsForTheKeysAboveTheEnd(t *testing.T) {
	r := newRig(t, 1, 1)
	hooks := Hooks{PreHighWatermark: func(context.Context, gateway.Split, *sql.Conn) error { return errors.New("it ran") }}
	r.run(attempt.Failed, "it ran", hooks)
	r.order.Split.Index = -1
	r.run(attempt.Succeeded, "", hooks)
}
