package term

import (
	"errors"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/state/rowcodec"
	"github.com/sluice/sluice/streamer/internal/backfill"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// cachedBytes is how much of a cut stays in memory between its check and its sending.
const cachedBytes = 16 << 20

var errPatchFull = errors.New("too many rows of the range changed during the attempt")

// backfill stores the window's changes as a patch to the attempt's staged rows.
func (t *term) backfill(a *machine.Attempt) error {
	w := t.windows[a]
	patch := backfill.New(w.visible)
	err := w.table.log.Each(w.start, func(changes []gateway.Change) error {
		changes, err := t.inRange(a.Split, w.visible, changes)
		// Without a key there is no telling which row a change belongs to.
		for i := 0; i < len(changes) && len(w.visible.Key) > 0; i++ {
			patch.Apply(&changes[i])
		}
		if patch.Bytes() > machine.StageLimit {
			return errPatchFull
		}
		return err
	})
	writer := rowcodec.Writer{Put: func(index int, data []byte) error {
		return t.lease.PutChunk(t.ctx, a.ID, a.Outcome.Staged.Count+index, data)
	}}
	if err == nil {
		err = patch.Store(writer.Write)
	}
	var stored rowcodec.Chunks
	if err == nil {
		stored, err = writer.Flush()
	}
	if err == nil {
		t.machine.Cut(a, w.visible, stored)
		return nil
	}
	if t.ctx.Err() != nil || errors.Is(err, state.ErrLeaseLost) {
		return err
	}
	outcome := t.excuse(attempt.OutcomeOf(err))
	if errors.Is(err, errUnordered) {
		outcome.Result = attempt.ColumnsChanged
	} else if errors.Is(err, errPatchFull) {
		outcome.Result = attempt.TooLarge
	}
	t.noteOutcome(a.Split, outcome)
	t.machine.Abandon(time.Now(), a, outcome.Result, outcome.Error)
	return nil
}

// sendCutsUpTo sends, at their places in the stream, the cuts that an earlier leader made.
func (t *term) sendCutsUpTo(place uint64) error {
	for {
		send, due := t.machine.Due(place)
		if !due {
			return nil
		}
		if err := t.sendCut(send); err != nil {
			return err
		}
	}
}

func (t *term) sendCut(send machine.Send) error {
	if err := t.saveAndWait(); err != nil {
		return err
	}
	cut := send.Cut
	patch, staged, err := t.loadCut(cut)
	if errors.Is(err, state.ErrNoChunk) || errors.Is(err, rowcodec.ErrDamaged) {
		if t.machine.Missing(time.Now(), send) {
			t.warnRestart(send.Job, "its stored rows are missing from the state, or were masked under other rules")
		}
		return t.saveAndWait()
	}
	if err != nil {
		return err
	}

	if err := t.resolve(gateway.Between(cut.Position.Generation, cut.Position.Place, 0)); err != nil {
		return err
	}
	justBefore := cut.Position
	justBefore.Index--
	if err := t.observe(t.tables[send.Job.Table], cut.Table, justBefore, nil); err != nil {
		return err
	}
	sinks := t.sinksNamed(send.Job.Sinks)
	event := gateway.Change{Op: gateway.OpRead, Table: cut.Visible, Position: cut.Position}
	// Whether a new row meets a condition, only the database could say. Its create was sent anyway.
	err = patch.Merge(staged, send.Job.Where == "", func(row gateway.Row) error {
		event.After = row
		event.Ordinal++
		return t.write(sinks, &event)
	})
	if err != nil {
		return err
	}
	t.machine.Sent(send, int64(event.Ordinal))
	t.Monitor.SnapshotRows.Add(int64(event.Ordinal))
	return t.resolve(cut.Position)
}

// loadCut checks that the state has all of a cut, before any of it is sent.
func (t *term) loadCut(cut *ledger.Cut) (patch *backfill.Patch, staged func(func(gateway.Row) error) error, err error) {
	view, err := shape.New(t.Pipeline.Tables, cut.Table)
	if err != nil {
		return nil, nil, err
	}
	if !view.Table.SameShape(cut.Visible) {
		return nil, nil, rowcodec.ErrDamaged
	}
	cache, room := map[int][]byte{}, cachedBytes
	getStaged := func(index int) ([]byte, error) {
		if chunk, cached := cache[index]; cached {
			delete(cache, index) // its second use is its last
			return chunk, nil
		}
		chunk, err := t.lease.Chunk(t.ctx, cut.Blob, index)
		if room -= len(chunk); err == nil && room >= 0 {
			cache[index] = chunk
		}
		return chunk, err
	}
	getPatch := func(index int) ([]byte, error) { return getStaged(cut.Staged.Count + index) }

	patch = backfill.New(cut.Visible)
	if err = cut.Patch.Verify(getPatch); err == nil {
		err = cut.Patch.Each(getPatch, patch.Load)
	}
	if err == nil {
		err = cut.Staged.Verify(getStaged)
	}
	return patch, func(visit func(gateway.Row) error) error { return cut.Staged.Each(getStaged, visit) }, err
}
