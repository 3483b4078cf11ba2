package machine

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

// Effect is something that the caller must do before it asks for the next.
type Effect interface{ effect() }

type isEffect struct{}

func (isEffect) effect() {}

// Plan asks, in the background, for the key of a range's nth row. Answer with Planned.
type Plan struct {
	isEffect
	Split gateway.Split
	Rows  int

	job   *job
	epoch int
	// piece is the one being cut smaller, or nil for the job's next.
	piece *ledger.Piece
}

// TakeWatermark asks, in the background, for a high watermark. Answer with Watermarked.
type TakeWatermark struct {
	isEffect
	job *job
}

// Open asks for a window on the attempt's table from here on, and then for the
// attempt to be run in the background. Answer with Ended once it can start no further request.
type Open struct {
	isEffect
	*Attempt
}

// Abort asks for a running attempt to be ended early.
type Abort struct {
	isEffect
	*Attempt
}

// Replay asks for the window's changes in the attempt's range to be sent again.
// The window is not needed afterwards.
type Replay struct {
	isEffect
	*Attempt
}

// Backfill asks for the window's changes to be stored as a patch to the staged
// rows. Answer at once with Cut or Abandon. The window is not needed afterwards.
type Backfill struct {
	isEffect
	*Attempt
}

// Discard says that a staged attempt's window is not needed.
type Discard struct {
	isEffect
	*Attempt
}

// Send asks, in this order, for the machine's changes to be made durable, for
// the stored rows to be verified, and for them to be sent. Answer at once with Sent or Missing.
type Send struct {
	isEffect
	Job *ledger.Job
	Cut *ledger.Cut

	job   *job
	piece *ledger.Piece
}

// Clear asks for a TRUNCATE of the table to be sent to the sinks.
type Clear struct {
	isEffect
	Table    *gateway.Table
	Sinks    []string
	Position gateway.Position
}
