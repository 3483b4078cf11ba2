package snapshots

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/state/rowcodec"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/catalog"
	"github.com/sluice/sluice/streamer/internal/loop"
	"github.com/sluice/sluice/streamer/internal/loop/looptest"
	"github.com/sluice/sluice/streamer/internal/machine"
	"github.com/sluice/sluice/streamer/internal/parttest"
	"github.com/sluice/sluice/streamer/internal/router"
	"github.com/sluice/sluice/streamer/internal/window"
)

var items = parttest.Table("items", "id", "price")

// rig is a Runner, and also its source, blobs and attempter. Its job's one split left has the keys through 5.
type rig struct {
	Source
	parttest.ByteOrder
	t      *testing.T
	loop   *looptest.Loop
	runner *Runner
	job    *ledger.Job
	sink   parttest.Sink

	chunks map[string][]byte
	// order is the running attempt's, which ends when it is given an outcome.
	order   *attempt.Order
	outcome *attempt.Outcome
	// sentAtSave is how many events the sink had at each Save.
	sentAtSave []int
	saved      func()
	reread     bool
	past       shape.Past
}

func newRig(t *testing.T, direct bool, function string) *rig {
	r := &rig{t: t, loop: parttest.Loop(t), chunks: map[string][]byte{}, saved: func() {}}
	r.job = &ledger.Job{
		Table: items.TableName, Sinks: []string{"out"}, State: ledger.Waiting, PlannedAll: true,
		Pieces: []*ledger.Piece{{Range: gateway.Range{Through: gateway.Key{[]byte("5")}}}},
	}
	pipeline := &gateway.Pipeline{
		Source: gateway.Source{Tables: parttest.Patterns(t, "s.*")}, Sinks: []gateway.Sink{{Name: "out"}},
		Snapshot: gateway.Snapshot{SkipInitial: true, Function: function},
	}
	m := parttest.Machine(&ledger.Head{}, direct, func(gateway.TableName) *gateway.Table { return items }, r.job)
	log, windows := slog.New(slog.DiscardHandler), &window.Set{}
	tables := catalog.New(catalog.Config{
		Pipeline: pipeline, Machine: m, Records: parttest.NewRecords(), Loop: r.loop, Log: log, Monitor: &monitor.Monitor{},
		Source: parttest.Listing(items),
	})
	stored := map[gateway.TableName]*ledger.Table{items.TableName: {Name: items.TableName}}
	parttest.Must(t, tables.Open(t.Context(), &ledger.Book{Tables: stored}))
	r.runner = New(Config{
		Pipeline: pipeline, Machine: m, Windows: windows, Source: r, Blobs: r, Attempter: r,
		Router:  router.New(router.Config{Pipeline: pipeline, Sinks: []wiring.Sink{&r.sink}, Catalog: tables, Machine: m, Windows: windows}),
		Catalog: r,
		Save: func(then func() error) {
			loop.Background(r.loop, func() func() error {
				parttest.Must(t, r.loop.Wait(nil, time.Second))
				r.sentAtSave = append(r.sentAtSave, len(r.sink.Events))
				r.saved()
				return then
			})
		},
		Loop: r.loop, Log: log, Monitor: &monitor.Monitor{},
	})
	r.perform(true)
	parttest.Must(t, r.loop.Until(func() bool { return r.order != nil }))
	return r
}

func (r *rig) Rank(ctx context.Context, table *gateway.Table, bounds, keys []gateway.Key) ([]int, error) {
	return r.ByteOrder.Rank(ctx, table, bounds, keys)
}

func (r *rig) Reread(gateway.TableName)                            { r.reread = true }
func (r *rig) Relation(gateway.TableName) *source.Relation         { return nil }
func (r *rig) Past(gateway.TableName, *source.Relation) shape.Past { return r.past }

func (r *rig) Bound(context.Context, gateway.Split, int) (gateway.Key, error) { return nil, nil }
func (r *rig) HighWatermark(context.Context) ([]byte, error)                  { return nil, nil }

func (r *rig) PutChunk(_ context.Context, blob string, index int, data []byte) error {
	r.chunks[fmt.Sprint(blob, "/", index)] = slices.Clone(data)
	return nil
}

func (r *rig) Chunk(_ context.Context, blob string, index int) ([]byte, error) {
	if chunk, found := r.chunks[fmt.Sprint(blob, "/", index)]; found {
		return chunk, nil
	}
	return nil, state.ErrNoChunk
}

func (r *rig) Attempt(_, _ context.Context, order *attempt.Order) (attempt.Outcome, error) {
	r.order = order
	if err := r.loop.Until(func() bool { return r.outcome != nil }); err != nil {
		return attempt.Outcome{}, err
	}
	return *r.outcome, nil
}

// perform lets the runner work for five seconds of the loop's time.
func (r *rig) perform(reached bool) {
	r.t.Helper()
	end := r.loop.Now().Add(5 * time.Second)
	parttest.Must(r.t, r.loop.Await(func() bool {
		parttest.Must(r.t, r.runner.Perform(r.loop.Context, &machine.Point{Place: 9, Reached: func([]byte) bool { return reached }}))
		return !r.loop.Now().Before(end)
	}))
}

// change puts a change in the open window.
func (r *rig) change(op gateway.Op, values ...string) {
	change := &gateway.Change{Op: op, Table: items, After: parttest.Row(values...), Transaction: &gateway.Transaction{}}
	parttest.Must(r.t, r.runner.config.Windows.Append(change))
}

func (r *rig) end(outcome attempt.Outcome) error {
	r.outcome = &outcome
	parttest.Must(r.t, r.loop.Until(r.loop.Pending))
	return r.loop.Handle()
}

func (r *rig) stage(rows ...gateway.Row) {
	writer := rowcodec.Writer{Put: func(index int, data []byte) error { return r.PutChunk(r.t.Context(), r.order.ID, index, data) }}
	for _, row := range rows {
		parttest.Must(r.t, writer.Write(row))
	}
	staged, err := writer.Flush()
	parttest.Must(r.t, err)
	parttest.Must(r.t, r.end(attempt.Outcome{Result: attempt.Succeeded, Settled: true, Staged: staged}))
}

func TestTheWindowsChangesInTheRangeAreReplayedOnceTheAttemptHasEnded(t *testing.T) {
	r := newRig(t, true, "")
	parttest.Equal(t, "the attempt's sinks", r.order.Sinks, []string{"out"})
	r.change(gateway.OpUpdate, "1", "new")
	r.change(gateway.OpUpdate, "7", "outside")
	r.perform(true)
	parttest.Equal(t, "sent while it runs", r.sink.Events, nil)

	parttest.Must(t, r.end(attempt.Outcome{Result: attempt.Failed}))
	r.perform(true)
	parttest.Equal(t, "the replay", r.sink.Events, []string{"u items 1,new again"})
}

func TestStagedRowsAreBackfilledAndStoredBeforeTheyAreSent(t *testing.T) {
	r := newRig(t, false, "")
	r.change(gateway.OpUpdate, "1", "new")
	r.stage(parttest.Row("1", "old"), parttest.Row("2", "old"), parttest.Row("3", "old"))
	r.perform(false)
	parttest.Equal(t, "sent before the high watermark", r.sink.Events, nil)

	r.change(gateway.OpDelete, "2", "old")
	r.change(gateway.OpCreate, "4", "new")
	r.change(gateway.OpCreate, "7", "outside")
	r.perform(true)
	parttest.Equal(t, "the rows", r.sink.Events, []string{"r items 1,new", "r items 3,old", "r items 4,new"})
	parttest.Equal(t, "events at each save", r.sentAtSave, []int{0})
	parttest.Equal(t, "resolved", r.sink.Resolved, r.job.Pieces[0].Cut.Position)
}

func TestACutsRowsCarryThePastOfTheirPlace(t *testing.T) {
	r := newRig(t, false, "")
	then := shape.Past{Columns: []shape.Column{{Name: "price", Formerly: []string{"cost"}}}}
	r.past.Sinks = []shape.SinkPast{{Sinks: []string{"out"}, Past: then}}
	r.saved = func() { r.past = shape.Past{} } // the log has gone on, and renamed the column again
	r.stage(parttest.Row("1", "old"))
	r.perform(true)
	parttest.Equal(t, "the past", shape.PastForSink(r.sink.Last, &gateway.Sink{Name: "out"}), then)
}

func TestNoRowOfADamagedCutIsSent(t *testing.T) {
	r := newRig(t, false, "")
	r.stage(parttest.Row("1", "old"))
	chunk := r.chunks[r.order.ID+"/0"]
	chunk[len(chunk)-1]++
	r.perform(true)
	parttest.Equal(t, "the events", r.sink.Events, nil)
	parttest.Equal(t, "the job's error", r.job.Error, "the state lost the staged rows (failed attempts: 1)")
}

func TestRowsThatWereStagedInClearAreNotSentUnderANewMask(t *testing.T) {
	for _, format1 := range []bool{false, true} {
		r := newRig(t, false, "")
		r.stage(parttest.Row("1", "clear"))
		// Once the cut is stored, there is a rule that leaves the visible types as they are.
		r.saved = func() {
			r.saved = func() {}
			cut := r.job.Pieces[0].Cut
			cut.Visible = parttest.Table("items", "id", "price")
			cut.Visible.Columns[1].Type = "text"
			if format1 {
				cut.Masks = ""
			}
			r.runner.config.Pipeline.Tables = []gateway.TableRule{{Table: parttest.Patterns(t, "s.*")[0], Mask: map[string]gateway.Mask{"price": "redact"}}}
		}
		r.perform(true)
		parttest.Equal(t, "the events", r.sink.Events, nil)
	}
}

func TestOnlyTheSplitsOwnFailuresCount(t *testing.T) {
	full := attempt.Outcome{Result: attempt.Failed, StateFull: true}
	for name, c := range map[string]struct {
		outcome               attempt.Outcome
		untilCaughtUp, reread bool
		want                  ledger.JobState
	}{
		"a failure":                        {outcome: attempt.Outcome{Result: attempt.Failed}, want: ledger.Failed},
		"a full state":                     {outcome: full, want: ledger.Running},
		"a full state in a run that ends":  {outcome: full, untilCaughtUp: true, want: ledger.Failed},
		"columns that are no longer there": {outcome: attempt.Outcome{Result: attempt.ColumnsChanged}, reread: true, want: ledger.Running},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, false, "")
			r.runner.config.UntilCaughtUp = c.untilCaughtUp
			parttest.Must(t, r.end(c.outcome))
			parttest.Equal(t, "the job", r.job.State, c.want)
			parttest.Equal(t, "the catalog is read again", r.reread, c.reread)
		})
	}
}

func TestASinksRefusalEndsTheTermUnlessAFunctionMetIt(t *testing.T) {
	refused := attempt.Outcome{Result: attempt.Failed, SinkRefused: true, Error: "denied", Fix: "grant it"}
	parttest.Equal(t, "in this process", backoff.IsProblem(newRig(t, true, "").end(refused)), true)
	parttest.Must(t, newRig(t, true, "function").end(refused))
}

func TestCloseTellsOfFunctionsThatMayStillWrite(t *testing.T) {
	parttest.Equal(t, "a function that writes", newRig(t, true, "function").runner.Close(), true)
	parttest.Equal(t, "one that stages", newRig(t, false, "function").runner.Close(), false)
	parttest.Equal(t, "this process", newRig(t, true, "").runner.Close(), false)
	r := newRig(t, true, "function")
	parttest.Must(t, r.end(attempt.Outcome{Result: attempt.Succeeded}))
	parttest.Equal(t, "one that has ended", r.runner.Close(), false)
}
