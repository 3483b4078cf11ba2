package streamer

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/term"
)

// Reset deposes a live leader, drops the slot and forgets the position, so that
// the next leader starts over from a new snapshot. Only with force does it drop
// a slot that this state did not create.
func Reset(ctx context.Context, config wiring.Streamer, force bool) error {
	lease, err := evict(ctx, config)
	if err != nil {
		return err
	}
	defer release(ctx, config, lease)
	return explainForeign(wipe(ctx, config, lease, wiping{phase: ledger.WasReset, force: force}), "reset")
}

// Teardown stops a live leader, and drops the slot and the state. With
// stayDown, or if there was a live leader for some supervisor to restart, it
// leaves a marker that keeps a streamer from making the slot again.
func Teardown(ctx context.Context, config wiring.Streamer, force, stayDown bool) error {
	var lease state.Lease
	var err error
	if !stayDown {
		lease, err = awaitLease(ctx, config, true, &term.Past{})
		stayDown = errors.Is(err, state.ErrLeaseHeld)
	}
	if stayDown {
		lease, err = evict(ctx, config)
	}
	if err != nil {
		return err
	}
	defer release(ctx, config, lease)
	if err := wipe(ctx, config, lease, wiping{phase: ledger.TornDown, force: force}); err != nil {
		return explainForeign(err, "teardown")
	}
	if stayDown {
		config.Log.Info("a marker stays in the state, so that a restarted streamer does not make the slot again; `sluice reset` or another `sluice teardown` removes it")
		return nil
	}
	return lease.Erase(ctx)
}

// wiping is what a wipe leaves.
type wiping struct {
	phase ledger.Phase
	force bool
	// keepsBuffers is set where no person has agreed to lose them.
	keepsBuffers bool
}

// wipe drops the slot, and leaves only a head in the given phase. The slot goes
// first: a state that has lost its slot is noticed, and still owns the name.
func wipe(ctx context.Context, config wiring.Streamer, lease state.Lease, how wiping) error {
	phase, force := how.phase, how.force
	ctx, stop := state.During(ctx, lease)
	defer stop()
	view, err := config.Store.Read(ctx)
	if err != nil {
		return fmt.Errorf("read the state: %w", err)
	}
	// Nothing is known of what a lost state's streamer was sending.
	old := ledger.Head{Unsettled: force}
	if data, found := view.Records[ledger.HeadRecord]; found {
		book, err := ledger.Decode(map[string][]byte{ledger.HeadRecord: data})
		if err == nil {
			old = book.Head
		} else if !force {
			return err
		}
	}
	// The database cannot fence, and another leader's slot would have the same name and owner.
	if err := lease.Err(); err != nil {
		return err
	}
	if err := config.Source.Drop(ctx, old.Owner, force); err != nil {
		return err
	}

	head := ledger.Head{Phase: phase, Owner: old.Owner, Generation: old.Generation, Unsettled: old.Unsettled, Resnapshot: true}
	update := state.Update{Put: map[string][]byte{ledger.HeadRecord: ledger.Encode(&head)}}
	deliveries := map[string]*ledger.Delivery{}
	for name, data := range view.Records {
		// Only force gives up a record that is damaged.
		book, damage := ledger.Decode(map[string][]byte{name: data})
		kept := phase == ledger.WasReset && ledger.OutlastsReset(name) && (damage == nil || !force)
		if damage == nil && len(book.Deliveries) > 0 {
			maps.Copy(deliveries, book.Deliveries)
			kept = how.keepsBuffers
		}
		if name != ledger.HeadRecord && !kept {
			update.Delete = append(update.Delete, name)
		}
	}
	for _, request := range view.Requests {
		update.Handled = append(update.Handled, request.ID)
	}
	if err := lease.Save(ctx, update); err != nil {
		return err
	}
	if !how.keepsBuffers && old.Owner != "" {
		term.DiscardBuffers(ctx, config, lease, old.Owner, deliveries, config.Pipeline.Sinks)
	}
	return state.Sweep(ctx, lease, nil)
}
