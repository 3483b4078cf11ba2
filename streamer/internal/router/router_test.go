package router

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/catalog"
	"github.com/sluice/sluice/streamer/internal/loop/looptest"
	"github.com/sluice/sluice/streamer/internal/machine"
	"github.com/sluice/sluice/streamer/internal/parttest"
	"github.com/sluice/sluice/streamer/internal/window"
)

var users, items = parttest.Table("users", "id", "ssn", "name"), parttest.Table("items", "id")

// rig has one sink for all tables, and one for users alone. The ssn of users is hidden.
type rig struct {
	*Router
	t          *testing.T
	all, users parttest.Sink
	order      parttest.ByteOrder
	loop       *looptest.Loop
	// awaited stands for the events that come while the stream is held.
	awaited func()
	// sentAtSave is how many events the sink for all had at each Save.
	sentAtSave []int
}

func newRig(t *testing.T, jobs ...*ledger.Job) *rig {
	r := &rig{t: t, awaited: func() {}, loop: parttest.Loop(t)}
	pipeline := &gateway.Pipeline{
		Source:   gateway.Source{Tables: parttest.Patterns(t, "s.*"), ExcludeTables: parttest.Patterns(t, "s.excluded")},
		Tables:   []gateway.TableRule{{Table: parttest.Patterns(t, "s.users")[0], ExcludeColumns: []string{"ssn"}}},
		Sinks:    []gateway.Sink{{Name: "all"}, {Name: "users", Tables: parttest.Patterns(t, "s.users")}},
		Snapshot: gateway.Snapshot{SkipInitial: true},
	}
	m := parttest.Machine(&ledger.Head{}, true, func(gateway.TableName) *gateway.Table { return users }, jobs...)
	tables := catalog.New(catalog.Config{
		Pipeline: pipeline, Machine: m, Records: parttest.NewRecords(),
		Loop: parttest.Loop(t), Log: slog.New(slog.DiscardHandler), Monitor: &monitor.Monitor{},
		Source: parttest.Listing(users, items), Changed: func(name gateway.TableName) { r.Forget(name) },
	})
	parttest.Must(t, tables.Open(t.Context(), &ledger.Book{Tables: map[gateway.TableName]*ledger.Table{users.TableName: {Name: users.TableName}},
		Shapes: map[gateway.TableName]ledger.Shape{users.TableName: {Table: users}}}))
	r.Router = New(Config{
		Pipeline: pipeline, Sinks: []wiring.Sink{&r.all, &r.users}, Generation: 5,
		Catalog: tables, Machine: m, Windows: &window.Set{}, Ranker: &r.order, Loop: r.loop,
		Await: func(done func() bool) error {
			r.awaited()
			parttest.Equal(t, "the wait is over", done(), true)
			return nil
		},
		Save: func() error {
			r.sentAtSave = append(r.sentAtSave, len(r.all.Events))
			return nil
		},
	})
	return r
}

// route sends one transaction as one batch.
func (r *rig) route(place uint64, batch ...gateway.Change) {
	r.t.Helper()
	for i := range batch {
		batch[i].Position, batch[i].Transaction = gateway.Position{Place: place, Index: uint64(i)}, &gateway.Transaction{}
	}
	for i := range batch {
		parttest.Must(r.t, r.Route(r.t.Context(), &batch[i]))
	}
	r.advance()
}

// advance goes on until no line waits for the database.
func (r *rig) advance() {
	r.t.Helper()
	parttest.Must(r.t, r.loop.Await(func() bool {
		parttest.Must(r.t, r.Advance(r.t.Context()))
		return !slices.ContainsFunc(r.open, func(l *line) bool { return l.asking })
	}))
}

func insert(table *gateway.Table, values ...string) gateway.Change {
	return gateway.Change{Op: gateway.OpCreate, Table: table, After: parttest.Row(values...)}
}

func user(id string) gateway.Change { return insert(users, id, "secret", "ann") }

func TestAChangeGoesToTheSinksThatTakeItsTableWithoutItsHiddenColumns(t *testing.T) {
	r := newRig(t)
	open := r.config.Windows.Open(users.TableName)
	r.route(1, user("1"), insert(parttest.Table("excluded", "id"), "2"), insert(items, "3"))
	parttest.Equal(t, "all", r.all.Events, []string{"c users 1,ann", "c items 3"})
	parttest.Equal(t, "users", r.users.Events, []string{"c users 1,ann"})

	var kept parttest.Sink
	parttest.Must(t, open.Freeze()(func(changes []gateway.Change) error {
		parttest.Equal(t, "changes in the window", len(changes), 1)
		return kept.Write(t.Context(), &changes[0])
	}))
	parttest.Equal(t, "the window", kept.Events, []string{"c users 1,ann"})
}

func TestANewShapeAndANewKeyGetPositionsOfTheirOwn(t *testing.T) {
	r := newRig(t)
	wider := parttest.Table("items", "id", "price")
	r.route(9, insert(items, "1"), gateway.Change{Op: gateway.OpUpdate, Table: wider, Before: parttest.Row("1", "5"), After: parttest.Row("2", "5")})
	parttest.Equal(t, "the events", r.all.Events, []string{"c items 1", "ddl items", "d items 1,5", "c items 2,5"})
	at := func(index uint64) gateway.Position { return gateway.Position{Generation: 5, Place: 9, Index: index} }
	parttest.Equal(t, "their positions", r.all.Positions, []gateway.Position{at(1), at(4), at(5), at(6)})
}

func TestNoDDLIsImpliedForAHiddenColumnOrAfterALoggedOne(t *testing.T) {
	r := newRig(t)
	r.route(1, insert(parttest.Table("users", "id", "name"), "1", "ann"))
	r.route(2, gateway.Change{Op: gateway.OpDDL, Table: parttest.Table("items", "id", "guessed")})
	r.route(3, insert(parttest.Table("items", "id", "price"), "1", "5"))
	parttest.Equal(t, "the events", r.all.Events, []string{"c users 1,ann", "ddl items", "c items 1,5"})
}

func TestAHiddenColumnStaysHiddenUnderNewNames(t *testing.T) {
	r := newRig(t)
	people := parttest.Table("people", "id", "tax_id", "name")
	for _, step := range []source.Step{
		{Kind: source.Altered, Table: users.TableName, Renames: map[string]string{"ssn": "tax_id"}},
		{Kind: source.Renamed, Table: people.TableName, From: users.TableName},
	} {
		parttest.Must(t, r.Step(t.Context(), step))
	}
	r.route(1, insert(people, "1", "secret", "ann"))
	parttest.Equal(t, "the events", r.all.Events, []string{"c people 1,ann"})
}

func TestATruncateFollowsTheCreationOfATableWhoseNameWasUsed(t *testing.T) {
	r := newRig(t)
	for place, table := range []*gateway.Table{parttest.Table("new", "id"), users} {
		position := gateway.Position{Place: uint64(place + 1)}
		parttest.Must(t, r.Step(t.Context(), source.Step{Position: position, Kind: source.Created, Table: table.TableName}))
		r.route(position.Place, gateway.Change{Op: gateway.OpDDL, Table: table})
	}
	parttest.Equal(t, "the events", r.all.Events, []string{"ddl new", "ddl users", "t users"})
	parttest.Equal(t, "its position", r.all.Positions[2], gateway.Position{Generation: 5, Place: 2, Index: slots + changeSlot})
}

func TestATruncateWaitsForAttemptsThatWriteToTheSinks(t *testing.T) {
	r := newRig(t, &ledger.Job{Table: users.TableName, Sinks: []string{"all"}, State: ledger.Waiting, Pieces: []*ledger.Piece{{}}, PlannedAll: true})
	m, now := r.config.Machine, time.Now()
	running := m.Next(now, &machine.Point{}).(machine.Open)
	r.awaited = func() {
		parttest.Equal(t, "sent while the attempt runs", r.all.Events, nil)
		if effect, aborted := m.Next(now, nil).(machine.Abort); !aborted || effect.Attempt != running.Attempt {
			t.Fatal("the attempt was not aborted")
		}
		m.Ended(now, running.Attempt, attempt.Outcome{Settled: true})
		m.Next(now, nil)
	}
	r.route(1, gateway.Change{Op: gateway.OpTruncate, Table: users})
	parttest.Equal(t, "the attempt still writes", m.Writing(users.TableName), false)
	parttest.Equal(t, "the events", r.all.Events, []string{"t users"})
}

// firstSnapshot has delivered the keys through 2, and has cut those through 4 at place 10.
func firstSnapshot() *ledger.Job {
	key := func(text string) gateway.Key { return gateway.Key{[]byte(text)} }
	return &ledger.Job{
		Table: users.TableName, Sinks: []string{"all"}, Withhold: []string{"all"}, Needed: true, State: ledger.Running,
		KeyOrder: machine.KeyShape(users), Planned: key("4"),
		Pieces: []*ledger.Piece{{Range: gateway.Range{After: key("2"), Through: key("4")}, Cut: &ledger.Cut{Position: gateway.Between(5, 10, 1)}}},
	}
}

func TestAChangeIsWithheldOnlyIfRowsThatAreOwedWillHoldIt(t *testing.T) {
	r := newRig(t, firstSnapshot())
	r.route(10, user("2"), user("3"), user("5"))
	r.route(11, user("4"), user("6"))
	parttest.Equal(t, "the sink that is owed rows", r.all.Events, []string{"c users 2,ann", "c users 4,ann"})
	parttest.Equal(t, "events of the other", len(r.users.Events), 5)
	parttest.Equal(t, "questions to the database", r.order.Calls, 2)
}

func TestASinkThatHasBecomeAnOutboxIsWithheldNothing(t *testing.T) {
	r := newRig(t, firstSnapshot())
	r.sinks[0].config.Format, r.sinks[0].config.Ops = gateway.Custom, []gateway.Op{gateway.OpRead, gateway.OpCreate}
	r.route(10, user("5"))
	parttest.Equal(t, "the events", r.all.Events, []string{"c users 5,ann"})
}

func TestASnapshotWhoseKeyChangedStartsOverDurablyBeforeAChangeIsSent(t *testing.T) {
	job := firstSnapshot()
	r := newRig(t, job)
	r.order.Err = source.ErrColumnsChanged
	r.route(10, user("5"))
	parttest.Equal(t, "events at each save", r.sentAtSave, []int{0})
	parttest.Equal(t, "the events", r.all.Events, []string{"c users 5,ann"})
	parttest.Equal(t, "what it withholds and has cut", slices.Concat(job.Withhold, job.Blobs()), nil)
}

type discard struct{ wiring.Sink }

func (discard) Write(context.Context, *gateway.Change) error { return nil }

func TestRowsAreRoutedWithoutAllocating(t *testing.T) {
	r := newRig(t)
	for i := range r.sinks {
		r.sinks[i].Sink = discard{}
	}
	batch := []gateway.Change{user("1"), insert(items, "2"), user("3")}
	r.route(1, batch...)
	parttest.Equal(t, "allocations", testing.AllocsPerRun(10, func() {
		for i := range batch {
			_ = r.Route(context.Background(), &batch[i])
		}
	}), 0)
}

func TestResolvedNeverGoesBack(t *testing.T) {
	r := newRig(t)
	cut := gateway.Between(5, 3, 8)
	parttest.Must(t, r.Resolve(t.Context(), cut))
	parttest.Must(t, r.Resolve(t.Context(), gateway.Between(5, 3, 0)))
	parttest.Equal(t, "resolved", r.users.Resolved, cut)
}
