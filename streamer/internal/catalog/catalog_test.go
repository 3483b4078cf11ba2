package catalog

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/machine"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

const sentAnew = "items waiting [out] cleared"

func TestATableIsOwedItsSnapshotOnce(t *testing.T) {
	r := newRig(t, orders).start()
	r.wantJobs("orders waiting [out]")
	r.look()
	r.wantJobs()
	parttest.Equal(t, "marks in the log for two looks that are alike", r.db.Watermarks, 1)
	r.start().wantJobs()
}

func TestNoTableIsReadBeforeTheStreamHasReachedItsLook(t *testing.T) {
	r := newRig(t, orders)
	r.behind = true
	r.start().until(func() bool { return r.db.Looks > 3 })
	parttest.Equal(t, "its description", r.Describe(orders.TableName), nil)
	parttest.Equal(t, "looks that wait", len(r.looks.pending), 2)
	r.behind = false
	r.until(r.Settled)
	parttest.Equal(t, "its description", r.Describe(orders.TableName), orders)
}

func TestNewColumnsKeepAttemptsOffUntilALookThatOnlyTheyAskFor(t *testing.T) {
	r := running(t, items)
	wider := parttest.Table("items", "id", "price", "note")
	r.Reshape(r.Find(items.TableName), ledger.Shape{Table: wider})
	parttest.Equal(t, "no look is asked for", r.Settled(), true)
	parttest.Equal(t, "its description", r.Describe(items.TableName), nil)
	parttest.Equal(t, "the shape at the checkpoint", r.book().Shapes[items.TableName].Table, items)

	r.db.List(wider)
	parttest.Equal(t, "the look came at once", r.look() < time.Second, true)
	parttest.Equal(t, "its description", r.Describe(items.TableName), wider)
}

func TestALookSaysNothingOfATableThatTheLogHasMadeSince(t *testing.T) {
	r := running(t, orders)
	r.behind = true
	r.until(func() bool { return len(r.looks.pending) > 0 })
	r.step(source.Step{Kind: source.Created, Table: items.TableName})
	r.behind = false
	parttest.Must(t, r.Reach(gateway.Between(0, r.place, 0)))
	parttest.Equal(t, "it is suspected of being gone", r.Find(items.TableName).suspicion, "")
}

func TestOneLookAtADDLUnderWayProvesNothing(t *testing.T) {
	keyless := parttest.Table("items", "id", "price")
	keyless.Key = nil
	for _, during := range [][]*gateway.Table{nil, {keyless}, {items, orders}} {
		r := running(t, items)
		r.db.List(during...)
		r.until(func() bool { return r.looks.applied == 2 })
		r.db.List(items)
		r.until(r.Settled)
		r.wantJobs()
		r.wantStale(items)
	}
}

func TestWhatNoLongerFitsIsSentAnew(t *testing.T) {
	rekeyed, other := parttest.Table("items", "id", "price"), parttest.Table("other", "id", "price")
	rekeyed.Key = []int{0, 1}
	for name, migrate := range map[string]func(*rig){
		"the log shows a new key": func(r *rig) { r.number(rekeyed, 1, traits{}).row(rekeyed) },
		"a look shows a new key":  func(r *rig) { r.number(rekeyed, 1, traits{}) },
		"a key came and went":     func(r *rig) { r.row(rekeyed); r.row(items) },
		"replaced":                func(r *rig) { r.number(items, 2, traits{}) },
		"swapped, and back":       func(r *rig) { r.step(seen(items, 2)); r.step(seen(items, 1)) },
		"renamed, and back":       func(r *rig) { r.step(seen(other, 1), seen(items, 1)) },
		"published anew":          func(r *rig) { r.db.Found.Tables[0].Identity = "1/2" },
		"dropped, and made again": func(r *rig) {
			r.db.Found = source.Catalog{Numbering: "n"}
			r.look()
			r.pass()
			parttest.Equal(t, "the tables in the state", r.book().Tables, nil)
			r.number(items, 2, traits{})
		},
		"out of the file for a time": func(r *rig) {
			found := r.db.Found
			r.pipeline.Source.ExcludeTables, r.db.Found.Tables = parttest.Patterns(t, "s.items"), nil
			r.start().pass()
			r.pipeline.Source.ExcludeTables, r.db.Found = nil, found
			r.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t).number(items, 1, traits{}).settled()
			migrate(r)
			r.look()
			r.wantJobs(sentAnew)
			r.wantStale(items, "live")
		})
	}
}

func TestASwapByRenameIsSentAnewOnceThoughTheLogIsReadAgain(t *testing.T) {
	r := running(t, items)
	swap := func() {
		r.step(source.Step{Kind: source.Renamed, From: items.TableName, Table: gateway.TableName{Schema: "x", Name: "old"}},
			source.Step{Kind: source.Renamed, From: gateway.TableName{Schema: "x", Name: "new"}, Table: items.TableName})
	}
	swap()
	r.look()
	r.wantJobs(sentAnew)

	r.behind = true
	r.start()
	swap()
	r.behind = false
	r.look()
	r.wantJobs()
}

func TestARestartForgetsNothingThatARenameCallsFor(t *testing.T) {
	r := running(t, orders)
	r.step(source.Step{Kind: source.Renamed, From: orders.TableName, Table: items.TableName})
	r.Reshape(r.Find(items.TableName), ledger.Shape{Table: items, Announced: true})
	r.behind = true
	r.pass()
	r.db.List(items)
	r.behind = false
	r.start().wantJobs("items waiting [out]")
	r.wantStale(items, "live")

	// A table that was born in the log is replaced, and the log is read again.
	r = running(t)
	swap := func() { r.step(source.Step{Kind: source.Renamed, From: orders.TableName, Table: items.TableName}) }
	r.step(source.Step{Kind: source.Created, Table: items.TableName})
	r.pass()
	r.db.List(items)
	r.behind = true
	swap()
	r.start()
	swap()
	r.behind = false
	r.until(r.Settled)
	r.wantJobs(sentAnew)
}

func TestAnOlderLookDoesNotTakeANewCopyForGone(t *testing.T) {
	r := newRig(t).number(orders, 1, traits{})
	r.behind = true
	original, twin := r.start().db.Found, parttest.Table("twin", "id", "ssn")
	copied := r.number(twin, 2, traits{}).db.Found
	r.db.Found.Tables, r.db.Found.Relations = append(original.Tables, copied.Tables...), append(original.Relations, copied.Relations...)
	r.until(func() bool { return len(r.looks.pending) == 2 })
	r.behind = false
	r.look()
	parttest.Equal(t, "what it is a copy of", r.Past(twin.TableName, copied.Relations[0]).Copies, []gateway.TableName{orders.TableName})
}

func TestTablesThatLiveAndDieInTheLogCostNoLookAndLeaveNoName(t *testing.T) {
	r := running(t, items)
	before := len(r.records.Now)
	for i := range 100 {
		table := parttest.Table(fmt.Sprint("t", i), "id")
		r.step(source.Step{Kind: source.Created, Table: table.TableName})
		r.row(table)
		r.step(source.Step{Kind: source.Dropped, Table: table.TableName})
	}
	r.pass()
	r.wantJobs()
	parttest.Equal(t, "no look is asked for", r.Settled(), true)
	parttest.Equal(t, "new records, and tables in memory", []int{len(r.records.Now) - before, len(r.tables)}, []int{1, 1})

	for name, want := range map[string]bool{"t7": true, "unheard_of": false} {
		created := source.Step{Kind: source.Created, Table: parttest.Table(name).TableName}
		for range 2 { // the second time, the log is read again
			r.behind = true
			r.start().step(created)
			parttest.Equal(t, "a TRUNCATE follows the creation of "+name, r.Find(created.Table).TakeRecreated(), want)
		}
	}
}

func TestASinkThatMissedANewTableOfAnOldNameIsClearedOnItsReturn(t *testing.T) {
	r := running(t, items)
	r.pipeline.Sinks[0].Tables = parttest.Patterns(t, "s.other")
	r.start().step(source.Step{Kind: source.Dropped, Table: items.TableName})
	r.pass()
	r.step(source.Step{Kind: source.Created, Table: items.TableName})
	r.pass()
	r.pipeline.Sinks[0].Tables = nil
	r.start().wantJobs(sentAnew)
}

func TestALateTableIsSnapshottedWhateverInitialSays(t *testing.T) {
	for _, empty := range []bool{false, true} {
		r := newRig(t)
		r.db.Found.Numbering = "n"
		r.settled().number(items, 1, traits{}).db.Empty = empty
		r.start().wantJobs("items waiting [out]")
		if empty {
			r.wantStale(items)
		} else {
			r.wantStale(items, "live")
		}
	}
}

func TestATableThatIsOnlyNewToTheFileFollowsInitial(t *testing.T) {
	r := newRig(t)
	r.pipeline.Source.Tables = parttest.Patterns(t, "s.orders")
	r.settled().db.List(items)
	r.pipeline.Source.Tables = parttest.Patterns(t, "s.*")
	r.start().wantJobs()
	r.wantStale(items)
}

func TestAnAttachedPartitionIsSnapshottedAlone(t *testing.T) {
	r := newRig(t).number(items, 1, traits{}).settled()
	r.number(items, 1, traits{attached: []string{"7"}}).look()
	r.wantJobs("items waiting [out] 7")
	r.wantStale(items, "live")
}

func TestStalenessLastsUntilAWholeLaterSnapshotOrADismissal(t *testing.T) {
	r := newRig(t).number(items, 1, traits{}).settled()
	r.number(items, 1, traits{drifts: []source.Drift{{Reason: "why"}}}).look()
	r.look()
	parttest.Equal(t, "times logged", strings.Count(r.log.String(), "is stale"), 1)
	r.start().wantStale(items, "live", "out")

	for _, job := range []ledger.Job{{Where: "id > 1"}, {Part: "7"}, {Outdated: true}, {}} {
		r.wantStale(items, "live", "out")
		job.Table, job.Sinks = items.TableName, []string{"out"}
		r.Delivered(&job)
	}
	r.wantStale(items, "live")
	if r.Dismiss(parttest.Patterns(t, "s.itmes"), "") == nil {
		t.Error("a table that is not captured was dismissed")
	}
	parttest.Must(t, r.Dismiss(parttest.Patterns(t, "s.items"), ""))
	r.wantStale(items)
}

func TestADriftOutdatesASnapshotThatHasBegun(t *testing.T) {
	r := running(t, items)
	r.pipeline.Snapshot.OnStale = gateway.SnapshotWhenStale
	begun := &ledger.Job{Table: items.TableName, Sinks: []string{"out"}, State: ledger.Running, StartedAt: r.loop.Now()}
	r.config.Machine.Add(r.loop.Now(), begun)
	for range 2 {
		r.step(source.Step{Kind: source.Altered, Table: items.TableName, Drifts: []source.Drift{{Reason: "why"}}})
	}
	parttest.Equal(t, "outdated", begun.Outdated, true)
	r.wantJobs("items running [out]", "items waiting [out]")
}

func TestAStaleTableIsNotReadUntilTheCheckpointHasPassedItsOlderChanges(t *testing.T) {
	r := running(t, items)
	r.pipeline.Snapshot.OnStale = gateway.SnapshotWhenStale
	r.config.Machine.Stored(r.loop.Now(), r.config.Machine.Marks.Add())
	r.step(source.Step{Kind: source.Altered, Table: items.TableName, Drifts: []source.Drift{{Reason: "why"}}})
	r.look()
	r.wantFenced()
}

// A table that changed unlogged while it awaited a snapshot is not stale, so the next leader cannot tell it from others.
func TestNoTableIsReadUntilTheCheckpointHasPassedTheLeadersStart(t *testing.T) {
	newRig(t, items).start().wantFenced()
}

func (r *rig) wantFenced() {
	m := r.config.Machine
	parttest.Equal(r.t, "what is done at first", m.Next(r.loop.Now(), &machine.Point{}), nil)
	m.Stored(r.loop.Now(), m.Marks.Add())
	if _, planned := m.Next(r.loop.Now(), &machine.Point{}).(machine.Plan); !planned {
		r.t.Error("the snapshot does not start")
	}
}

func TestANameThatComesToMeanAnotherColumnIsADrift(t *testing.T) {
	renamed, narrow := parttest.Table("items", "id", "cost"), parttest.Table("items", "id")
	alter := func(r *rig, to string) {
		r.step(source.Step{Kind: source.Altered, Table: items.TableName, Renames: map[string]string{"price": to}})
	}
	for name, migrate := range map[string]func() *rig{
		"renamed in the log": func() *rig {
			r := running(t, items)
			alter(r, "cost")
			return r
		},
		"dropped in the log, and added later": func() *rig {
			r := running(t, items)
			alter(r, "")
			r.db.List(narrow)
			r.look()
			r.wantStale(items)
			r.db.List(items)
			return r
		},
		"dropped in the log, and added in other letters": func() *rig {
			r := running(t, items)
			alter(r, "")
			r.db.List(parttest.Table("items", "id", "PRICE"))
			return r
		},
		"renamed to a hidden name, and added again": func() *rig {
			r := newRig(t, items)
			r.pipeline.Tables[0].Table = parttest.Patterns(t, "s.items")[0]
			alter(r.settled(), "ssn")
			r.db.List(parttest.Table("items", "id", "ssn", "price"))
			return r
		},
		"renamed": func() *rig { return newRig(t).number(items, 1, traits{}).settled().number(renamed, 1, traits{}) },
		"renamed, written, and renamed back": func() *rig {
			r := newRig(t).number(items, 1, traits{}).settled()
			r.step(seen(renamed, 1))
			return r
		},
		"dropped and added": func() *rig {
			r := newRig(t).number(items, 1, traits{}).settled().number(items, 1, traits{})
			r.db.Found.Relations[0].Attributes = []source.Attribute{{Number: 1, Name: "id"}, {Number: 2}, {Number: 3, Name: "price"}}
			return r
		},
	} {
		r := migrate()
		r.look()
		if len(r.book().Tables[items.TableName].Stale) != 2 {
			t.Errorf("%s: the table is not stale", name)
		}
	}
}

func TestADriftThatNoConsumerCanSeeIsNone(t *testing.T) {
	r := running(t, orders)
	r.step(source.Step{Kind: source.Altered, Table: orders.TableName, Drifts: []source.Drift{{Reason: "why", Column: "ssn"}}})
	r.wantStale(orders)
	r.step(source.Step{Kind: source.Created, Table: items.TableName})
	r.step(source.Step{Kind: source.Altered, Table: items.TableName, Drifts: []source.Drift{{Reason: "why", Column: "price"}}})
	r.wantStale(items)
}

func TestOnlyATableWithAHiddenColumnCostsAQuestion(t *testing.T) {
	r := newRig(t).number(orders, 1, traits{}).settled()
	r.step(seen(items, 2))
	parttest.Equal(t, "questions", r.db.Inspections, 0)
	r.step(seen(orders, 1))
	parttest.Equal(t, "questions", r.db.Inspections, 1)
}

func TestACopyThatTheLogShowsFirstIsComparedWithItsSourceAsThatIsNow(t *testing.T) {
	r := newRig(t).number(orders, 1, traits{}).settled()
	r.number(parttest.Table("orders", "id", "tax"), 1, traits{})
	twin := parttest.Table("twin", "id", "tax")
	r.step(seen(twin, 2))
	view, err := shape.RulesOf(r.pipeline).View(twin, r.Logged(r.Find(twin.TableName)))
	parttest.Must(t, err)
	parttest.Equal(t, "the columns that are sent", view.Table.Columns, twin.Columns[:1])
}

func TestASinkThatStopsTakingRowsInMidSnapshotIsStale(t *testing.T) {
	r := newRig(t, items).start()
	job := r.config.Machine.Jobs.TakeChanges().Jobs[0]
	r.records.Put(ledger.JobRecord(job.ID), ledger.Encode(job))
	r.pipeline.Sinks[0].Ops = []gateway.Op{gateway.OpCreate, gateway.OpUpdate, gateway.OpDelete, gateway.OpTruncate}
	r.start().wantStale(items, "out")
}

func TestAHiddenKeyIsRefusedBeforeItsValuesArePlanned(t *testing.T) {
	r := newRig(t).number(orders, 1, traits{}).settled()
	rekeyed := parttest.Table("orders", "id", "ssn")
	rekeyed.Key = []int{1}
	r.number(rekeyed, 1, traits{})
	var err error
	parttest.Must(t, r.loop.Await(func() bool {
		err = r.Reach(gateway.Position{})
		return err != nil || r.looks.applied > 1
	}))
	parttest.Equal(t, "it needs a person", backoff.IsProblem(err), true)
}

func TestAPendingTableIsLookedAtSoonAndNotRead(t *testing.T) {
	r := newRig(t, items)
	r.db.Found.Tables[0].Pending = true
	parttest.Equal(t, "its description", r.start().Describe(items.TableName), nil)
	r.db.List(items)
	parttest.Equal(t, "the look came soon", r.look() < 2*pendingInterval, true)
	parttest.Equal(t, "the next came at the usual time", r.look() >= 10*time.Second, true)
}

func TestAFailureRefusesAStartButIsOnlyReportedLater(t *testing.T) {
	failure := []gateway.Finding{{Level: gateway.Failure, Message: "no identity", Fix: "add a key"}}
	r := newRig(t)
	r.db.Found.Findings = failure
	if err := r.open(); !backoff.IsProblem(err) {
		t.Errorf("the start gave %v", err)
	}

	r = newRig(t).start()
	r.db.Found.Findings = failure
	r.look()
	r.look()
	parttest.Equal(t, "times logged", strings.Count(r.log.String(), "no identity"), 1)
	parttest.Equal(t, "the gauge", r.config.Monitor.Gauges().TableTrouble, "no identity; fix: add a key")
}
