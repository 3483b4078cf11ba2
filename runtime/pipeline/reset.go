package pipeline

import (
	"context"

	"github.com/sluice/sluice/streamer"
)

// ResetOptions adjusts Reset.
type ResetOptions struct {
	// Force also drops a slot that this pipeline's state did not create.
	Force bool
}

// Reset drops the slot and forgets the position, so that the streamer starts
// over from a new snapshot. A live leader is deposed, and starts over by
// itself. Deletes made before the new slot exists are not recovered, and what
// buffers have not delivered is logged and deleted.
func (p *Pipeline) Reset(ctx context.Context, options ResetOptions) error {
	return streamer.Reset(ctx, p.streamerConfig(), options.Force)
}

// TeardownOptions adjusts Teardown.
type TeardownOptions struct {
	// Force also drops a slot that this pipeline's state did not create.
	Force bool
	// StayDown leaves a marker that makes a streamer refuse to start until a
	// Reset. The marker is also left whenever a live leader had to be stopped.
	StayDown bool
}

// Teardown stops a live leader, and drops the slot, the publication that
// Sluice created, the state, and what buffers have not delivered.
func (p *Pipeline) Teardown(ctx context.Context, options TeardownOptions) error {
	return streamer.Teardown(ctx, p.streamerConfig(), options.Force, options.StayDown)
}
