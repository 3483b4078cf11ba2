package leader

import (
	"context"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
)

// A sink that was reset needs a new generation, since its lanes may have changed. The others need the old
// one until they have been sent again all that an earlier leader may have sent, or those events would get new ids.
// So the next leader takes no snapshot, runs to a high watermark, drains, and only then raises the pipeline's.

// ahead is a sink that is in the new generation already.
type ahead struct {
	wiring.Sink
	generation uint64
}

func (a ahead) Write(ctx context.Context, change *gateway.Change) error {
	moved := *change
	moved.Position.Generation = a.generation
	return a.Sink.Write(ctx, &moved)
}

func (a ahead) Resolve(ctx context.Context, position gateway.Position) error {
	position.Generation = a.generation
	return a.Sink.Resolve(ctx, position)
}

func (l *Leader) prepareTurn() {
	head := &l.book.Head
	if l.trails = head.Trails(); !l.trails {
		return
	}
	l.machine.Stop()
	l.config.Sinks = slices.Clone(l.config.Sinks)
	for i, sink := range l.config.Pipeline.Sinks {
		if generation := head.Sinks[sink.Name].Ahead; generation > 0 {
			l.config.Sinks[i] = ahead{l.config.Sinks[i], generation}
		}
	}
}

// noteReset ends the term for the next one to carry a request out, if that would.
func (l *Leader) noteReset(request ledger.Request) {
	for _, sink := range l.config.Pipeline.Sinks {
		if sink.Name == request.Sink && ledger.Layout(sink.Lanes, sink.PartitionBy, l.config.Shaping.Blocks[sink.Name]) != request.Reset {
			l.config.Log.Warn("a sink's reset waits for a streamer whose file has the sink's new lanes, partition_by and groups",
				"sink", sink.Name, "fix", "restart the streamer with that file")
			return
		}
	}
	l.startAgain()
}
