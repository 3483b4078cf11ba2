package snapshots

import (
	"context"
	"errors"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/state/rowcodec"
	"github.com/sluice/sluice/streamer/internal/backfill"
	"github.com/sluice/sluice/streamer/internal/keyrange"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// cachedBytes is how much of a cut stays in memory between its check and its sending.
const cachedBytes = 16 << 20

var errPatchFull = errors.New("too many rows of the range changed during the attempt")

// backfill stores the window's changes as a patch to the attempt's staged rows.
func (r *Runner) backfill(ctx context.Context, a *machine.Attempt) error {
	open := r.open[a]
	visible := open.view.Table
	patch := backfill.New(visible)
	err := open.window.Each(func(changes []gateway.Change) error {
		changes, err := keyrange.Within(ctx, r.config.Source, a.Split, visible, changes)
		// Without a key there is no telling which row a change belongs to.
		for i := 0; i < len(changes) && len(visible.Key) > 0; i++ {
			patch.Apply(&changes[i])
		}
		if patch.Bytes() > machine.StageLimit {
			return errPatchFull
		}
		return err
	})
	writer := rowcodec.Writer{Put: func(index int, data []byte) error {
		return r.config.Blobs.PutChunk(ctx, a.ID, a.Outcome.Staged.Count+index, data)
	}}
	if err == nil {
		err = patch.Store(writer.Write)
	}
	var stored rowcodec.Chunks
	if err == nil {
		stored, err = writer.Flush()
	}
	if err == nil {
		r.config.Machine.Cut(a, ledger.Cut{Visible: visible, Masks: open.view.Masks(), Relation: open.relation}, stored)
		return nil
	}
	if ctx.Err() != nil || errors.Is(err, state.ErrLeaseLost) {
		return err
	}
	outcome := r.postponeIfStateFull(attempt.OutcomeOf(err))
	if errors.Is(err, keyrange.ErrKeyChanged) {
		outcome.Result = attempt.ColumnsChanged
	} else if errors.Is(err, errPatchFull) {
		outcome.Result = attempt.TooLarge
	}
	r.noteOutcome(a.Split, outcome)
	r.config.Machine.Abandon(r.config.Loop.Now(), a, outcome.Result, outcome.Error)
	return nil
}

// SendCutsUpTo sends, at their places in the stream, the cuts that an earlier leader made.
func (r *Runner) SendCutsUpTo(ctx context.Context, place uint64) error {
	for {
		send, due := r.config.Machine.Cuts.Due(place)
		if !due {
			return nil
		}
		if err := r.sendCut(ctx, send); err != nil {
			return err
		}
	}
}

func (r *Runner) sendCut(ctx context.Context, send machine.Send) error {
	if err := r.config.Save(); err != nil {
		return err
	}
	cut := send.Cut
	view, past, err := r.view(cut.Table, cut.Relation)
	if err != nil {
		return err
	}
	patch, staged, err := r.loadCut(ctx, cut, view)
	if errors.Is(err, state.ErrNoChunk) || errors.Is(err, rowcodec.ErrDamaged) {
		r.config.Machine.Missing(r.config.Loop.Now(), send)
		return r.config.Save()
	}
	if err != nil {
		return err
	}

	if err := r.config.Router.Resolve(ctx, gateway.Between(cut.Position.Generation, cut.Position.Place, 0)); err != nil {
		return err
	}
	justBefore := cut.Position
	justBefore.Index--
	if err := r.config.Router.Observe(ctx, cut.Table, past, justBefore); err != nil {
		return err
	}
	sinks := r.config.Router.Named(send.Job.Sinks)
	event := gateway.Change{Op: gateway.OpRead, Table: cut.Visible, Position: cut.Position}
	// Whether a new row meets a condition, only the database could say. Its create was sent anyway.
	err = patch.Merge(staged, send.Job.Whole(), func(row gateway.Row) error {
		event.After = row
		event.Ordinal++
		return sinks.Write(ctx, &event)
	})
	if err != nil {
		return err
	}
	r.config.Machine.Sent(send, int64(event.Ordinal))
	r.config.Monitor.SnapshotRows.Add(int64(event.Ordinal))
	return r.config.Router.Resolve(ctx, cut.Position)
}

// loadCut checks that the state has all of a cut, masked as today's rules say, before any of it is sent.
func (r *Runner) loadCut(
	ctx context.Context, cut *ledger.Cut, view *shape.View,
) (patch *backfill.Patch, staged func(func(gateway.Row) error) error, err error) {
	if !view.Table.SameShape(cut.Visible) || cut.Masks != "" && cut.Masks != view.Masks() {
		return nil, nil, rowcodec.ErrDamaged
	}
	cache, room := map[int][]byte{}, cachedBytes
	getStaged := func(index int) ([]byte, error) {
		if chunk, cached := cache[index]; cached {
			delete(cache, index) // its second use is its last
			return chunk, nil
		}
		chunk, err := r.config.Blobs.Chunk(ctx, cut.Blob, index)
		room -= len(chunk)
		if err == nil && room >= 0 {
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
	staged = func(visit func(gateway.Row) error) error { return cut.Staged.Each(getStaged, visit) }
	if err == nil && cut.Masks == "" && view.Table != cut.Table {
		// Only the values tell whether format 1 masked a text column.
		err = patch.Merge(staged, true, func(row gateway.Row) error {
			if !view.LooksMasked(row) {
				return rowcodec.ErrDamaged
			}
			return nil
		})
		if err == nil {
			patch = backfill.New(cut.Visible)
			err = cut.Patch.Each(getPatch, patch.Load)
		}
	}
	return patch, staged, err
}
