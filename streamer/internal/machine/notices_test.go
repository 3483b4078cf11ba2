package machine_test

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// newMarked is a bench whose snapshot is also for the sink "marked", which takes markers.
func newMarked(t *testing.T) *bench {
	b := newBench(t, gateway.Snapshot{})
	b.job.Sinks = []string{"a", "marked"}
	return b
}

// past returns the next effect at a point beyond every watermark.
func (b *bench) past() machine.Effect {
	b.now = b.now.Add(time.Millisecond)
	return b.Next(b.now, &machine.Point{Place: 1, Reached: func([]byte) bool { return true }})
}

func (b *bench) notice(op gateway.Op) machine.Notify {
	b.t.Helper()
	effect := b.past()
	if asked, ok := effect.(machine.TakeWatermark); ok {
		b.Watermarked(b.now, asked, []byte("high"), succeeded)
		b.rests() // until the stream is there
		effect = b.past()
	}
	notice, ok := effect.(machine.Notify)
	if !ok || notice.Op != op {
		b.t.Fatalf("the next effect is %+v, want a %s", effect, op)
	}
	return notice
}

// checkpoint wants nothing to happen before the checkpoint has moved, and moves it.
func (b *bench) checkpoint() {
	b.t.Helper()
	if effect := b.past(); effect != nil || !b.Marks.Wanted() {
		b.t.Fatalf("the next effect is %T, want a wait for a mark", effect)
	}
	b.Stored(b.now, b.Marks.Add())
}

// sendRows cuts the table as one split of five rows, of which the sink "marked" takes three.
func (b *bench) sendRows() gateway.Position {
	b.t.Helper()
	a := b.openWhole()
	b.Ended(b.now, a, succeeded)
	b.past()
	send, _ := b.Cut(a, ledger.Cut{}, a.Outcome.Staged)
	send.Sent(5, map[string]int64{"a": 5, "marked": 3})
	return send.Cut.Position
}

func TestMarkersAndRowsAreKeptApartByCheckpoints(t *testing.T) {
	for _, c := range []struct {
		name   string
		narrow func(*ledger.Job)
		sweeps bool
	}{
		{"whole", func(*ledger.Job) {}, true},
		{"where", func(j *ledger.Job) { j.Where = "id < 9" }, false},
		{"partition", func(j *ledger.Job) { j.Part = "p0" }, false},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := newMarked(t)
			c.narrow(b.job)
			begin := b.notice(gateway.OpSnapshotBegin)
			b.checkpoint()
			rows := b.sendRows()
			b.checkpoint()
			end := b.notice(gateway.OpSnapshotEnd)
			if begin.Position.Compare(rows) >= 0 || rows.Compare(end.Position) >= 0 || (end.SweepBelow == begin.Position) != c.sweeps {
				t.Errorf("the begin is at %s, the rows at %s, and the end at %s sweeps below %s", begin.Position, rows, end.Position, end.SweepBelow)
			}
			if !slices.Equal(begin.Sinks, []string{"marked"}) || !slices.Equal(end.Sinks, begin.Sinks) || b.job.Shares["marked"].Rows != 3 {
				t.Errorf("the markers go to %q and %q, with the shares %v", begin.Sinks, end.Sinks, b.job.Shares)
			}
			if b.job.State != ledger.Running {
				t.Errorf("the snapshot is %s before its end is stored", b.job.State)
			}
			if b.checkpoint(); b.job.State != ledger.Done {
				t.Errorf("the snapshot is %s", b.job.State)
			}
		})
	}
}

func TestTheNextLeaderSendsAMarkerThatWasNotCheckpointedAgain(t *testing.T) {
	b := newMarked(t)
	b.notice(gateway.OpSnapshotBegin)
	b.lead()
	begin := b.notice(gateway.OpSnapshotBegin)
	b.checkpoint()
	b.lead()
	b.sendRows()
	b.checkpoint()
	lost := b.notice(gateway.OpSnapshotEnd)
	b.lead()
	if end := b.notice(gateway.OpSnapshotEnd); end.SweepBelow != begin.Position || end.Position.Compare(lost.Position) <= 0 {
		t.Errorf("the second end is at %s and sweeps below %s, want after %s and below %s", end.Position, end.SweepBelow, lost.Position, begin.Position)
	}
}

func TestATruncateComesBeforeTheBegin(t *testing.T) {
	b := newMarked(t)
	b.job.Clear = true
	if truncate := b.notice(gateway.OpTruncate); len(truncate.Sinks) != 2 {
		t.Errorf("the TRUNCATE goes to %q", truncate.Sinks)
	}
	b.checkpoint()
	b.notice(gateway.OpSnapshotBegin)
}

func TestASinkThatLeavesASnapshotGetsNoEnd(t *testing.T) {
	for _, sink := range []string{"", "marked"} {
		b := newMarked(t)
		b.notice(gateway.OpSnapshotBegin)
		b.checkpoint()
		b.sendRows()
		b.Cancel(b.now, sink, func(*ledger.Job) bool { return true })
		b.Stored(b.now, b.Marks.Add())
		if end, _ := b.past().(machine.Notify); len(end.Sinks) > 0 {
			t.Errorf("after a cancel for %q, a %s goes to %q", sink, end.Op, end.Sinks)
		}
	}
}

func TestAFailedSnapshotGetsNoEnd(t *testing.T) {
	b := newMarked(t)
	b.notice(gateway.OpSnapshotBegin)
	b.checkpoint()
	b.fail(b.openWhole(), attempt.Outcome{Result: attempt.Failed})
	b.fail(next[machine.Open](b).Attempt, attempt.Outcome{Result: attempt.Failed})
	if effect := b.past(); effect != nil || b.job.State != ledger.Failed {
		t.Errorf("the snapshot is %s, and the next effect is %+v", b.job.State, effect)
	}
}

// A row that changes after the begin, and then vanishes unlogged, lies above the sweep.
func TestASnapshotMendsOnlyWhatCameBeforeItsBegin(t *testing.T) {
	b := newMarked(t)
	if !b.Jobs.Awaits(table.TableName, "marked") {
		t.Fatal("a snapshot that has sent nothing is not awaited")
	}
	b.notice(gateway.OpSnapshotBegin)
	for _, when := range []string{"sent", "checkpointed"} {
		request := &ledger.Job{Table: table.TableName, Sinks: []string{"marked"}}
		if b.Add(b.now, request); b.Jobs.Awaits(table.TableName, "marked") || request.ID == "" {
			t.Errorf("once its begin is %s, the snapshot is still awaited, or a request joins it", when)
		}
		b.Cancel(b.now, "", func(j *ledger.Job) bool { return j == request })
		b.Stored(b.now, b.Marks.Add())
	}
	b.Jobs.Outdate(table.TableName, []string{"marked"})
	if b.Restart("a test", func(*ledger.Job) bool { return true }); !b.job.Outdated {
		t.Error("the snapshot would end the table's staleness")
	}
}
