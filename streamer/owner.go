package streamer

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/term"
)

// checkOwner refuses another database's state, unless config.Replaces names that database.
func checkOwner(ctx context.Context, config wiring.Streamer, book *ledger.Book) error {
	replaces := config.Replaces
	err := book.BelongsTo(ctx, config.Source)
	if replaces == "" || !errors.Is(err, source.ErrForeignState) {
		return err
	}
	if former := book.Head.DatabaseName(); replaces != former {
		return &gateway.Problem{
			Err: fmt.Errorf("%w: it is that of %s, and not of %.200q", source.ErrForeignState, former, replaces),
			Fix: "check that this is the pipeline that you mean",
		}
	}
	return nil
}

// standby watches the state while another streamer leads.
type standby struct {
	config wiring.Streamer
	past   *term.Past
	// sure says that the state has been seen to be this database's, with a position in it.
	sure bool
}

// look is called each time that the lease is refused. It fails only for another database's state.
func (s *standby) look(ctx context.Context) error {
	if s.sure {
		return nil
	}
	book, _, err := ledger.Read(ctx, s.config.Store)
	if err == nil {
		err = book.BelongsTo(ctx, s.config.Source)
		if errors.Is(err, source.ErrForeignState) {
			return err
		}
		// A Redis that loses everything frees the lease too, so a standby is the first to find it empty.
		s.past.Generation = max(s.past.Generation, book.Head.Generation)
		s.sure = err == nil && book.Head.Phase == ledger.Streaming
	}
	gauges := monitor.Gauges{Standby: true}
	if err != nil && book != nil {
		gauges = monitor.Gauges{Trouble: err.Error()}
	}
	s.config.Monitor.Update(func(g *monitor.Gauges) { *g = gauges })
	return nil
}
