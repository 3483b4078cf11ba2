package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/source"
)

const recognizeTimeout = 10 * time.Second

// BelongsTo returns source.ErrForeignState if the book is another database's. Any other error says that it could not tell.
func (b *Book) BelongsTo(ctx context.Context, database source.Admin) error {
	claim, claims := b.claim()
	if !claims {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, recognizeTimeout)
	defer cancel()
	err := database.Recognize(ctx, claim)
	if err != nil && !errors.Is(err, source.ErrForeignState) {
		return fmt.Errorf("find out whether the state is this database's: %w", err)
	}
	return err
}

func (b *Book) claim() (claim source.Claim, claims bool) {
	head := &b.Head
	claim = source.Claim{Database: head.Database, Owner: head.Owner}
	if head.Phase == Streaming {
		claim.At = &head.Boundary
	}
	for _, table := range b.SortedTables() {
		if table.Gone {
			continue
		}
		claim.Tables = append(claim.Tables, table.Name)
		if shape := b.Shapes[table.Name].Table; claim.Address == "" && shape != nil && table.ID() != 0 {
			claim.Name = shape.Database // all that an older release kept
		}
	}
	// A first start may have failed for the very reason that the file named the wrong database.
	neverRan := head.Generation == 0 && b.Failure != nil
	return claim, claim.At != nil || claim.Address != "" && !neverRan
}

// DatabaseName is what a person calls the state's database: its address or, in an older release's state, its server's id.
func (h *Head) DatabaseName() string {
	system, _, _ := strings.Cut(h.Boundary.Resume, ":")
	return cmp.Or(h.Database.Address, h.Boundary.Server, system)
}
