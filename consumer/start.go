package consumer

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/destination"
)

// Start says where a reader without a checkpoint begins. The zero value is the oldest message.
// In txn_consistent, a transaction that lies partly before it is skipped whole.
type Start struct {
	latest bool
	since  time.Time
}

// Latest passes over all that is stored when reading begins.
func Latest() Start { return Start{latest: true} }

// Since begins with the first record that Kinesis stored at or after a time. A file
// does not know that, so there it is the first line with an event whose Time is no earlier.
func Since(t time.Time) Start { return Start{since: t} }

// begin applies Options.From, and notes in the checkpoint what a later reader must know of it.
func (r *reader) begin(reading destination.Reading, options *destination.ReadOptions) error {
	if len(r.Checkpoint) == 0 && r.From != (Start{}) {
		switch {
		case reading.Consumes():
			return &gateway.Problem{Err: errors.New("a queue can be read only from its oldest message"), Fix: "leave Options.From out"}
		case r.From.since.After(time.Now()):
			return &gateway.Problem{Err: fmt.Errorf("the start, %s, lies in the future", r.From.since.Format(time.RFC3339)), Fix: "give an earlier time, or Latest"}
		case !r.From.latest && !reading.KeepsTimes() && r.decoder.Bare:
			return &gateway.Problem{Err: fmt.Errorf("neither %s nor the format %s has times", options.Location, r.Format), Fix: "read from the oldest or the latest message"}
		}
		options.Latest, r.checkpoint.Since = r.From.latest, r.From.since
		if r.From.latest && reading.KeepsTimes() {
			r.checkpoint.Since = time.Now()
		}
	}
	options.Since, r.seeking = r.checkpoint.Since, !r.checkpoint.Since.IsZero() && !reading.KeepsTimes()
	return nil
}

// early reports whether a message's events lie before a start that its source could not find.
func (r *reader) early(events []*decode.Event) bool {
	// Most formats have only milliseconds.
	if r.seeking && slices.ContainsFunc(events, func(e *decode.Event) bool { return e.Micros/1000 >= r.checkpoint.Since.UnixMilli() }) {
		r.seeking, r.checkpoint.Since = false, time.Time{}
	}
	return r.seeking
}
