// Package source reads messages from Kinesis, SQS and files. It knows no format.
//
// A source returns each lane's messages in the order of storing, and never
// stops reading one lane because the reader holds another.
package source

import (
	"context"
	"log/slog"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/transport/awscall"
)

// Message is a record, an SQS message or a line.
type Message struct {
	// Body is nil in a message that only moves the cursor.
	Body []byte
	// Text says that a binary format is in base64.
	Text bool
	// Unordered says that it came from a standard queue, where any message may pass another.
	Unordered bool
	// Name says where to find the message, for errors.
	Name string
	// Cursor resumes Partition after this message. SQS has neither.
	Partition, Cursor string
	// Held counts its events that the reader has neither handed over nor dropped.
	Held int
}

// Source is an open stream, queue or file, for one goroutine.
type Source interface {
	// Read returns the next messages, or none after a short wait. Crowded says
	// that the reader holds much, so that only what is furthest behind should be read.
	Read(ctx context.Context, crowded bool) ([]*Message, error)
	// Mark notes the present. Drained reports whether Read has returned all that
	// was stored before the last Mark, or before the source was opened.
	Mark()
	Drained() bool
	// Settle is called when all that was handed over has been handled.
	Settle(context.Context) error
	Close()
}

// Call repeats an AWS call until it succeeds or needs a person. Size is about what it carries.
func Call(ctx context.Context, log *slog.Logger, caller *awscall.Caller, what string, size int, explain func(error) error, call func(context.Context) error) error {
	for failures := 1; ; failures++ {
		delivery := caller.Do(ctx, nil, size, explain, call)
		switch {
		case delivery.Status == transport.Stored || delivery.Status == transport.Fatal:
			return delivery.Err
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case failures%8 == 3: // not for a passing throttle, and then about twice a minute
			log.Warn("could not "+what+"; trying again", "error", delivery.Err)
		}
		if err := backoff.Sleep(ctx, backoff.Delay(failures)); err != nil {
			return err
		}
	}
}
