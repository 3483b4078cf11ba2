package term

import (
	"context"
	"maps"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// mark is a candidate checkpoint: all that a leader needs to start from a boundary.
type mark struct {
	number   int
	boundary source.Boundary
	time     time.Time
	// states has each sink's encoder state, and shapes those that changed since the mark before.
	states [][]byte
	shapes map[gateway.TableName]ledger.Shape
}

type checkpoints struct {
	// marks are those after the checkpoint, oldest first.
	marks  []mark
	shapes map[gateway.TableName]ledger.Shape
	// unmarked says that the stream has moved since the last mark, made at markedAt.
	unmarked bool
	markedAt time.Time
	// waiting is set while the last mark is not yet stored. One at a time is enough.
	waiting bool
	// states has the last logged state of each job that is under way.
	states map[*ledger.Job]ledger.JobState
}

func (c *checkpoints) noteShape(shape ledger.Shape) {
	if c.shapes == nil {
		c.shapes = map[gateway.TableName]ledger.Shape{}
	}
	c.shapes[shape.Table.TableName] = shape
}

func (t *term) markIfDue() error {
	c := &t.checkpoints
	if t.at == nil || c.waiting {
		return nil
	}
	if !t.machine.WantsMark() && (!c.unmarked || !t.ending.draining && time.Since(c.markedAt) < t.Pipeline.CheckpointInterval) {
		return nil
	}
	next := mark{number: t.machine.Mark(), boundary: *t.at, time: t.atTime, shapes: c.shapes}
	var waits []func(context.Context) error
	for _, s := range t.sinks {
		stored, state, err := s.Seal(t.ctx)
		if err != nil {
			return err
		}
		waits, next.states = append(waits, stored), append(next.states, state)
	}
	c.marks, c.shapes = append(c.marks, next), nil
	c.unmarked, c.waiting, c.markedAt = false, true, time.Now()

	t.background(func() func() error {
		// The next leader will not know these transactions, so its reads must already see them.
		err := backoff.Retry(t.ctx, t.Log, "see that sent transactions are visible", func() error {
			passed, err := t.Source.Passed(t.ctx)
			if err != nil {
				return err
			}
			return t.Source.AwaitVisible(t.ctx, passed)
		})
		for _, stored := range waits {
			if err == nil {
				err = stored(t.ctx)
			}
		}
		return func() error {
			if c.waiting = false; err == nil {
				t.advance(next.number)
			}
			return err
		}
	})
	return nil
}

// advance moves the checkpoint as far as the machine allows, now that a mark is stored.
func (t *term) advance(stored int) {
	upTo, moved := t.machine.Stored(time.Now(), stored)
	if !moved {
		return
	}
	c := &t.checkpoints
	shapes := map[gateway.TableName]ledger.Shape{}
	var last mark
	for len(c.marks) > 0 && c.marks[0].number <= upTo {
		last, c.marks = c.marks[0], c.marks[1:]
		maps.Copy(shapes, last.shapes)
	}
	for name, shape := range shapes {
		t.saver.put(ledger.ShapeRecord(name), ledger.Encode(&shape))
	}
	t.head.Boundary, t.head.Time = last.boundary, last.time
	for i, s := range t.sinks {
		record := t.head.Sinks[s.config.Name]
		record.State = last.states[i]
		t.head.Sinks[s.config.Name] = record
	}
	t.save()
}

func (t *term) saveChanges() {
	if t.machine.Changed() || t.saver.drafted() {
		t.save()
	}
}

// save starts one atomic write of the head and of all else that has changed.
func (t *term) save() <-chan struct{} {
	changes := t.machine.TakeChanges()
	ended := false
	for _, job := range changes.Jobs {
		t.saver.put(ledger.JobRecord(job.ID), ledger.Encode(job))
		ended = t.logJob(job) || ended
	}
	for _, id := range changes.Removed {
		t.saver.remove(ledger.JobRecord(id))
	}
	if ended || len(changes.Removed) > 0 || t.at == nil {
		active, failed := t.machine.Tally()
		t.Monitor.Update(func(g *monitor.Gauges) { g.ActiveSnapshots, g.FailedSnapshots = active, failed })
	}
	return t.saver.commit(&t.head, changes.Blobs)
}

func (t *term) saveAndWait() error {
	select {
	case <-t.save():
		return nil
	case <-t.ctx.Done():
		return t.ctx.Err()
	}
}

// logJob logs a job's state if it is new, and reports whether it was.
func (t *term) logJob(job *ledger.Job) bool {
	c := &t.checkpoints
	if c.states[job] == job.State {
		return false
	}
	if c.states == nil {
		c.states = map[*ledger.Job]ledger.JobState{}
	}
	if c.states[job] = job.State; !job.Owed() {
		delete(c.states, job)
	}
	switch job.State {
	case ledger.Running:
		t.Log.Info("snapshot running", "table", job.Table.String(), "sinks", job.Sinks)
	case ledger.Done:
		t.Log.Info("snapshot done", "table", job.Table.String(), "rows", job.Rows, "splits", job.Splits)
	case ledger.Cancelled:
		t.Log.Warn("snapshot cancelled", "table", job.Table.String(), "reason", job.Error)
	case ledger.Failed:
		t.Log.Error("snapshot failed; the live stream goes on", "table", job.Table.String(), "error", job.Error,
			"changes_withheld", len(job.Withhold) > 0)
	case ledger.Waiting:
	}
	return true
}
