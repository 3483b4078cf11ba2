package pipeline

import (
	"context"
	"errors"

	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

// ErrForeignState says that the state belongs to another database than the declaration's, so that nothing was changed.
var ErrForeignState = source.ErrForeignState

// ownsState returns a Problem that says whose the state is, if it is another database's. It also fails if it cannot tell.
// It asks the database only if the file names another address than the state has.
func (p *Pipeline) ownsState(ctx context.Context, book *ledger.Book) error {
	return book.BelongsTo(ctx, p.source)
}

// readOwnState is for requests, which wait in the state while the database is away.
// An older release's state has no address, so it gets the benefit of the doubt then.
func (p *Pipeline) readOwnState(ctx context.Context) (*ledger.Book, state.View, error) {
	book, view, err := ledger.Read(ctx, p.store)
	if err != nil {
		return nil, view, err
	}
	if err := p.ownsState(ctx, book); errors.Is(err, source.ErrForeignState) || err != nil && book.Head.Database.Address != "" {
		return nil, view, err
	}
	return book, view, nil
}
