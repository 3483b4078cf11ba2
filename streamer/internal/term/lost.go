package term

import (
	"context"
	"errors"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

// noticeLostState marks an empty state that is known to have held a position.
// A source without slots could not tell it from a first start.
func (t *term) noticeLostState(ctx context.Context, head *ledger.Head) error {
	if head.Phase != ledger.NotStarted || t.past.Generation == 0 {
		return nil
	}
	if err := t.Source.Vacant(ctx); err != nil {
		return err
	}
	database, err := t.Source.Identify(ctx)
	if err != nil {
		return err
	}
	*head = ledger.Head{Phase: ledger.Lost, Database: database, Generation: t.past.Generation, Unsettled: true}
	return t.saveHead(ctx, head)
}

// recordSent keeps a lost position lost. The source may still have the
// checkpoint, which is all that the next leader would otherwise ask for. The
// term's goroutines must have ended.
func (t *term) recordSent(ctx context.Context, cause error) {
	if t.reader == nil || !errors.Is(cause, source.ErrPositionLost) {
		return
	}
	book, _, err := ledger.Read(ctx, t.Store)
	if err == nil && book.Head.Phase == ledger.Streaming && t.reader.from.Place > book.Head.Boundary.Place {
		book.Head.Sent = &t.reader.from
		err = t.saveHead(ctx, &book.Head)
	}
	if err != nil {
		t.Log.Error("could not record that the position is lost, so the next start may not notice", "error", err)
	}
}

// verifySent fails unless the source has all that an earlier leader recorded as sent.
func (t *term) verifySent(ctx context.Context, head *ledger.Head, known []*gateway.Table) error {
	if head.Sent == nil {
		return nil
	}
	stream, err := t.Source.Stream(ctx, head.Owner, *head.Sent, known)
	if err == nil {
		stream.Close()
		head.Sent = nil
	}
	return err
}

// saveHead writes a head while no leader does.
func (t *term) saveHead(ctx context.Context, head *ledger.Head) error {
	return t.lease.Save(ctx, state.Update{Put: map[string][]byte{ledger.HeadRecord: ledger.Encode(head)}})
}
