package machine

import (
	"time"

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
	// Open says that the job has no end yet, so that the range's last key is needed instead if
	// it has more than Rows. Eager asks for that key even if it has not.
	Open, Eager bool

	job   *job
	epoch int
	// piece is the one being cut smaller, or nil for the job's next.
	piece *ledger.Piece
	began time.Time
}

// Ask asks, in the background, whether the pipeline's pause_when holds. Answer with Asked.
type Ask struct{ isEffect }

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

// Replay asks for the window's changes in the attempt's range to be sent again, at this place in the stream.
// The window is not needed afterwards.
type Replay struct {
	isEffect
	*Attempt
}

// Backfill asks for this place in the stream to be kept, and for the window's changes to be
// stored as a patch to the staged rows. Answer with Cut or Abandon. The window is not needed afterwards.
type Backfill struct {
	isEffect
	*Attempt
}

// Discard says that a staged attempt's window is not needed.
type Discard struct {
	isEffect
	*Attempt
}

// Send asks for a durable cut's rows to be verified, and to be sent at its place in the stream,
// which no mark may pass until then. Answer with Sent or Missing.
type Send struct {
	isEffect
	Job *ledger.Job
	Cut *ledger.Cut
	// Suspects are the keys that it covers, if it is part of a repair.
	Suspects []ledger.Suspect

	job   *job
	piece *ledger.Piece
}

// Notify asks for a TRUNCATE of the table, or a marker, to be sent to the sinks.
type Notify struct {
	isEffect
	Op       gateway.Op
	Job      *ledger.Job
	Table    *gateway.Table
	Sinks    []string
	Position gateway.Position
	// SweepBelow is as in a gateway.Summary.
	SweepBelow gateway.Position
}
