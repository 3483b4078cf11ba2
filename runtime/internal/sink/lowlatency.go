package sink

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

// lowLatency sends each change as it comes, and no control events.
type lowLatency struct{ baseEncoder }

func (l *lowLatency) add(ctx context.Context, change *gateway.Change, to address) error {
	if to.lane == everyLane {
		return l.broadcast(ctx, change, format.Route{})
	}
	return l.sendChange(ctx, change, to, format.Route{})
}

func (l *lowLatency) resolve(ctx context.Context, _ gateway.Position) error {
	return l.output.flush(ctx)
}

func (l *lowLatency) canAnnounce() bool { return false }

func (l *lowLatency) announce(context.Context) error { return nil }
