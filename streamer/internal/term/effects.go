package term

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/streamer/internal/machine"
	"github.com/sluice/sluice/streamer/internal/window"
)

// openWindow is an attempt's part of its table's log.
type openWindow struct {
	table *table
	start int64
	// visible is the split's shape after masks.
	visible *gateway.Table
	abort   context.CancelFunc
}

func (t *term) performAll(at *machine.Point) error {
	for {
		effect := t.machine.Next(time.Now(), at)
		if effect == nil {
			return nil
		}
		if err := t.perform(effect); err != nil {
			return err
		}
	}
}

func (t *term) perform(effect machine.Effect) error {
	switch effect := effect.(type) {
	case machine.Plan:
		t.plan(effect)
	case machine.TakeWatermark:
		t.background(func() func() error {
			watermark, err := t.Source.HighWatermark(t.ctx)
			return func() error {
				t.machine.Watermarked(time.Now(), effect, watermark, attempt.OutcomeOf(err))
				return nil
			}
		})
	case machine.Open:
		return t.open(effect.Attempt)
	case machine.Abort:
		t.windows[effect.Attempt].abort()
	case machine.Discard:
		t.closeWindow(effect.Attempt)
	case machine.Replay:
		defer t.closeWindow(effect.Attempt)
		return t.replay(effect.Attempt)
	case machine.Backfill:
		defer t.closeWindow(effect.Attempt)
		return t.backfill(effect.Attempt)
	case machine.Send:
		return t.sendCut(effect)
	case machine.Clear:
		return t.clear(effect)
	default:
		return fmt.Errorf("unknown effect %T", effect)
	}
	return nil
}

func (t *term) plan(plan machine.Plan) {
	t.background(func() func() error {
		ctx, cancel := context.WithTimeout(t.ctx, t.Pipeline.Snapshot.AttemptTimeout)
		defer cancel()
		bound, err := t.Source.Bound(ctx, plan.Split, plan.Rows)
		return func() error {
			outcome := attempt.OutcomeOf(err)
			t.noteOutcome(plan.Split, outcome)
			t.machine.Planned(time.Now(), plan, bound, outcome)
			return nil
		}
	})
}

// excuse keeps a full state from using up a split's attempts, so that the
// snapshot goes on once there is room. A run that has an end cannot wait for that.
func (t *term) excuse(outcome attempt.Outcome) attempt.Outcome {
	if outcome.StateFull && outcome.Result == attempt.Failed && !t.UntilCaughtUp {
		outcome.Result = attempt.Postponed
	}
	return outcome
}

func (t *term) noteOutcome(split gateway.Split, outcome attempt.Outcome) {
	log := t.Log.With("table", split.Table.String(), "split", split.Index, "cause", outcome.Error)
	switch outcome.Result {
	case attempt.ColumnsChanged:
		t.doubt(t.tables[split.Table.TableName])
	case attempt.Failed:
		t.Monitor.FailedAttempts.Add(1)
		log.Warn("an attempt at a split failed")
	case attempt.TooLarge:
		log.Info("a split proved too large; cutting it smaller")
	case attempt.Postponed:
		log.Warn("an attempt at a split was postponed")
	case attempt.Succeeded:
	}
}

func (t *term) open(a *machine.Attempt) error {
	view, err := shape.New(t.Pipeline.Tables, a.Split.Table)
	if err != nil {
		return err
	}
	tb := t.tables[a.Job.Table]
	if tb.log == nil {
		tb.log = &window.Log{}
	}
	ctx, abort := context.WithCancel(t.ctx)
	t.windows[a] = &openWindow{table: tb, start: tb.log.End(), visible: view.Table, abort: abort}

	order := &attempt.Order{
		Protocol: attempt.Protocol, Hash: t.Pipeline.Hash, ID: a.ID, Split: a.Split,
		RowsPerSecond: a.RowsPerSecond, Timeout: t.Pipeline.Snapshot.AttemptTimeout,
	}
	sideWriter := 0
	if a.Direct {
		order.Sinks, order.Position = a.Sinks, a.Position
		if t.Pipeline.Snapshot.Function != "" {
			sideWriter = 1
		}
	} else if len(a.Split.Table.Key) > 0 {
		order.StageLimit = machine.StageLimit
	}
	t.sideWriters += sideWriter
	t.background(func() func() error {
		outcome, err := t.supervise(ctx, order)
		aborted := ctx.Err() != nil
		return func() error {
			if err != nil {
				return err
			}
			t.sideWriters -= sideWriter
			if outcome.SinkRefused && t.Pipeline.Snapshot.Function == "" {
				return &gateway.Problem{Err: errors.New(outcome.Error), Fix: outcome.Fix}
			}
			if outcome = t.excuse(outcome); !aborted {
				t.noteOutcome(a.Split, outcome)
			}
			if a.Direct && outcome.Result == attempt.Succeeded {
				t.Monitor.SnapshotRows.Add(outcome.Rows)
			}
			t.machine.Ended(time.Now(), a, outcome)
			return nil
		}
	})
	return nil
}

func (t *term) closeWindow(a *machine.Attempt) {
	closed := t.windows[a]
	closed.abort()
	delete(t.windows, a)
	oldest := int64(math.MaxInt64)
	for _, other := range t.windows {
		if other.table == closed.table {
			oldest = min(oldest, other.start)
		}
	}
	log := closed.table.log
	if log.Trim(min(oldest, log.End())); oldest == math.MaxInt64 {
		closed.table.log = nil
	}
}

// replay sends the window's changes again, to overrule older rows that landed after them.
func (t *term) replay(a *machine.Attempt) error {
	if a.Outcome.Settled && a.Outcome.Rows == 0 {
		return nil
	}
	w, sinks := t.windows[a], t.sinksNamed(a.Sinks)
	return w.table.log.Each(w.start, func(changes []gateway.Change) error {
		// If the range is in doubt, all are sent: one too many does no harm.
		if inside, err := t.inRange(a.Split, w.visible, changes); err == nil {
			changes = inside
		}
		t.Monitor.Replayed.Add(int64(len(changes)))
		for i := range changes {
			changes[i].Replay = true
			if err := t.write(sinks, &changes[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

func (t *term) clear(effect machine.Clear) error {
	view, err := shape.New(t.Pipeline.Tables, effect.Table)
	if err != nil {
		return err
	}
	truncate := &gateway.Change{Op: gateway.OpTruncate, Table: view.Table, Position: effect.Position}
	if err := t.write(t.tables[effect.Table.TableName].sinks, truncate); err != nil {
		return err
	}
	return t.resolve(effect.Position)
}

func (t *term) sinksNamed(names []string) []sink {
	return slices.DeleteFunc(slices.Clone(t.sinks), func(s sink) bool { return !slices.Contains(names, s.config.Name) })
}
