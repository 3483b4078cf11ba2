package term

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"testing"
	"testing/synctest"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

// connection yields its batches, and then breaks.
type connection struct {
	server    string
	batches   []source.Batch
	confirmed uint64
}

func (c *connection) Server() string             { return c.server }
func (c *connection) Confirm(at source.Boundary) { c.confirmed = at.Place }
func (c *connection) Close()                     {}

func (c *connection) Next(_ context.Context, batch *source.Batch) error {
	if len(c.batches) == 0 {
		return io.EOF
	}
	*batch, c.batches = c.batches[0], c.batches[1:]
	return nil
}

// reconnects is a source that hands out its connections in turn.
type reconnects struct {
	source.Source
	connections []*connection
	from        []uint64
}

func (s *reconnects) Stream(_ context.Context, _ string, from source.Boundary, _ []*gateway.Table) (source.Stream, error) {
	s.from = append(s.from, from.Place)
	return s.connections[len(s.from)-1], nil
}

func TestEachChangeReachesTheLoopOnceAcrossReconnects(t *testing.T) {
	table := parttest.Table("t", "id")
	batch := func(end *source.Boundary, place uint64, indexes ...uint64) source.Batch {
		b := source.Batch{End: end}
		for _, index := range indexes {
			b.Changes = append(b.Changes, gateway.Change{Table: table, Position: gateway.Position{Place: place, Index: index}})
		}
		return b
	}
	synctest.Test(t, func(t *testing.T) {
		first := &connection{batches: []source.Batch{batch(&source.Boundary{Place: 1}, 1, 0), batch(nil, 2, 0, 1)}}
		second := &connection{batches: []source.Batch{batch(&source.Boundary{Place: 1}, 0), batch(&source.Boundary{Place: 2}, 2, 0, 1, 2)}}
		database := &reconnects{connections: []*connection{second, {server: "another"}}}
		config := Config{Source: database, Monitor: &monitor.Monitor{}, Log: slog.New(slog.DiscardHandler)}
		f := feed{reader: newReader(config, &ledger.Head{}, nil, first), loop: newEventLoop(t.Context())}
		f.Confirm(source.Boundary{Place: 1})
		f.loop.Go(func() error { return f.run(f.loop.ctx) })

		var got []string
		consume := func(batch *source.Batch) error {
			for _, change := range batch.Changes {
				got = append(got, fmt.Sprint(change.Position.Place, ".", change.Position.Index))
			}
			if batch.End != nil {
				got = append(got, fmt.Sprint("end ", batch.End.Place))
			}
			return nil
		}
		err := f.Next(nil)
		parttest.Equal(t, "batches that wait while the stream is held", len(f.batches), 2)
		for err == nil {
			err = f.Next(consume)
		}
		f.loop.close()

		parttest.Equal(t, "the loop got", got, []string{"1.0", "end 1", "2.0", "2.1", "2.2", "end 2"})
		parttest.Equal(t, "the connections began at", database.from, []uint64{1, 2})
		parttest.Equal(t, "confirmed to the new connection", second.confirmed, 1)
		if cause := context.Cause(f.loop.ctx); !errors.Is(err, context.Canceled) || cause.Error() != "the source is now another server" {
			t.Errorf("the term ended with %v, caused by %v", err, cause)
		}
	})
}
