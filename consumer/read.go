package consumer

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/consumer/internal/order"
	"github.com/sluice/sluice/consumer/internal/progress"
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/internal/format"
)

const (
	checkpointVersion = 1
	// crowdedAt is how many events may wait before shards that are ahead are paused.
	crowdedAt = 50_000
	// grace is how long a reader that is told to stop may take to record what has been handled.
	grace = 5 * time.Second
)

type checkpoint struct {
	Version int               `json:"version"`
	Source  string            `json:"source"`
	Cursors map[string]string `json:"cursors,omitempty"`
	// Since, if set, is where partitions without a cursor begin, or what a file has yet to reach.
	Since time.Time  `json:"since,omitzero"`
	Ends  order.Ends `json:"ends,omitempty"`
	order.State
}

// Read hands a sink's events to handle, one batch at a time, until ctx ends, handle fails or
// Options.StopAtEnd applies. In txn_consistent a batch holds only whole transactions.
//
// Failures of AWS that can pass are retried for ever. Those that need a person are [gateway.Problem]s.
func Read(ctx context.Context, from Source, options Options, handle Handler) (err error) {
	r := &reader{Options: options, handle: handle, checkpoint: checkpoint{Version: checkpointVersion, Cursors: map[string]string{}}}
	if r.decoder, err = r.prepare(ctx); err != nil {
		return err
	}
	defer r.decoder.Close()
	reading, err := from.reading()
	if err != nil {
		return err
	}
	if err := r.resume(from.identity(reading)); err != nil {
		return err
	}
	where := destination.ReadOptions{
		Location: from.location, Attributes: from.attributes(), Mode: r.Mode, Follow: !r.StopAtEnd,
		Cursors: r.cursors.At, Spool: r.Spool, AWS: r.aws, Log: r.Log,
	}
	if err := r.begin(reading, &where); err != nil {
		return err
	}
	if r.source, err = reading.OpenReader(ctx, where); err != nil {
		return err
	}
	defer r.source.Close()
	for ctx.Err() == nil {
		if err := r.round(ctx); err != nil {
			return err
		}
		if r.StopAtEnd && r.drained() {
			if r.merger != nil && r.merger.Held() > 0 {
				r.Log.Warn("stopping with events that wait for other lanes, or for the rest of their transaction", "events", r.merger.Held())
			}
			return nil
		}
	}
	return context.Cause(ctx)
}

type reader struct {
	Options
	handle  Handler
	source  destination.Reader
	decoder *decode.Decoder
	cursors *progress.Cursors
	// pending has been read, and is not yet decoded or known to cursors.
	pending []*destination.Message
	// merger is nil in low_latency, and memory in the other modes.
	memory     *order.Memory
	merger     *order.Merger
	checkpoint checkpoint
	// stored is the checkpoint that the handler last saw.
	stored []byte
	// seeking is set while messages are passed over for their events' times.
	seeking bool
}

// resume takes up the checkpoint, which must be that of the wanted source.
func (r *reader) resume(want string) (err error) {
	r.checkpoint.Source = want
	if len(r.Checkpoint) > 0 {
		r.checkpoint.Version = 0
		switch err = json.Unmarshal(r.Checkpoint, &r.checkpoint); {
		case err != nil:
		case r.checkpoint.Version != checkpointVersion:
			err = fmt.Errorf("its version is %d, not %d", r.checkpoint.Version, checkpointVersion)
		case r.checkpoint.Source != want:
			err = fmt.Errorf("it belongs to %q, not %q", r.checkpoint.Source, want)
		}
		if err != nil {
			return &gateway.Problem{Err: fmt.Errorf("read the checkpoint: %w", err), Fix: "pass the last Batch.Checkpoint of this source as it was, or none to start over"}
		}
	}
	if r.checkpoint.Cursors == nil {
		r.checkpoint.Cursors = map[string]string{}
	}
	if r.checkpoint.Ends == nil {
		r.checkpoint.Ends = order.Ends{}
	}
	r.cursors = progress.NewCursors(r.checkpoint.Cursors)
	if r.Mode == "" || r.Mode == gateway.LowLatency {
		r.memory = newMemory()
	} else if r.merger, err = order.NewMerger(r.Mode == gateway.TxnConsistent, r.checkpoint.State, r.Log); err != nil {
		return err
	}
	r.stored, err = json.Marshal(r.checkpoint)
	return err
}

// drained reports whether all that was stored before the source's end has been decoded.
func (r *reader) drained() bool { return len(r.pending) == 0 && r.source.Drained() }

// next returns the events of the pending messages, up to expandedBytes. It reads only if there are none.
func (r *reader) next(ctx context.Context) (_ []*decode.Event, err error) {
	if len(r.pending) == 0 {
		if r.pending, err = r.source.Read(ctx, r.merger != nil && r.merger.Held() > crowdedAt); err != nil {
			return nil, err
		}
		for _, message := range r.pending {
			message.Held++ // or a queue would delete it
		}
	}
	events := make([]*decode.Event, 0, len(r.pending))
	for limit := r.decoder.Expanded + expandedBytes; len(r.pending) > 0 && r.decoder.Expanded < limit; {
		message := r.pending[0]
		r.pending[0], r.pending = nil, r.pending[1:]
		message.Held--
		first := len(events)
		if events, err = r.decoder.Append(ctx, events, message); err != nil {
			return nil, err
		}
		if r.early(events[first:]) {
			events = events[:first]
		}
		for _, e := range events[first:] {
			if !readsIn(r.Mode, e) {
				return nil, &gateway.Problem{
					Err: fmt.Errorf("%s was not written in the mode %s", message.Where(), cmp.Or(r.Mode, gateway.LowLatency)),
					Fix: "give the reader the sink's mode; if that has been changed, give it low_latency, which reads them all by key",
				}
			}
		}
		r.cursors.Add(message)
	}
	return events, nil
}

// round hands over what the next messages let go.
func (r *reader) round(ctx context.Context) error {
	events, err := r.next(ctx)
	if err != nil {
		return err
	}
	var gap error // reported once all before it has been handed over
	if r.merger != nil {
		if err := r.add(events); err != nil {
			return err
		}
		events, gap = r.merger.Take()
		r.checkpoint.State = r.merger.State()
	} else if r.Markers {
		events = r.checkpoint.Ends.Follow(events)
	}
	batch, err := r.batch(ctx, r.decoder, events, r.memory)
	if err != nil {
		return err
	}
	if r.merger == nil {
		r.decoder.Recycle()
	}
	r.cursors.Advance()
	if batch.Checkpoint, err = json.Marshal(r.checkpoint); err != nil {
		return err
	}
	if len(batch.Events) > 0 || !bytes.Equal(batch.Checkpoint, r.stored) {
		r.stored = bytes.Clone(batch.Checkpoint)
		if err := r.handOver(ctx, batch, r.handle); err != nil {
			return err
		}
	}
	ctx, cancel := withGrace(ctx)
	defer cancel()
	return errors.Join(r.source.Acknowledge(ctx), gap)
}

// add gives the merger events. A reset may change the lanes, so only the source can tell when those from before it have all come.
func (r *reader) add(events []*decode.Event) error {
	before, _ := r.merger.Newest()
	for _, e := range events {
		if err := r.merger.Add(e); err != nil {
			return err
		}
	}
	if newest, waiting := r.merger.Newest(); waiting && newest != before {
		r.source.MoveEnd()
	} else if r.drained() {
		r.merger.EndOlder()
	}
	return nil
}

// readsIn reports whether a reader in this mode can keep its promise with such an event.
func readsIn(mode gateway.Mode, e *decode.Event) bool {
	switch {
	case mode == gateway.LowLatency || e.Kind.IsMarker():
		return true
	case mode == "":
		return e.Kind == format.Row && e.Transaction == ""
	case e.Kind != format.Row:
		return e.Transaction == "" || mode == gateway.TxnConsistent
	}
	return !e.Replay && e.Op != gateway.OpTruncate && (e.Transaction != "") == (mode == gateway.TxnConsistent && e.Position.InTransaction())
}

// withGrace returns a context that ends a little after ctx does.
func withGrace(ctx context.Context) (context.Context, func()) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return longer, func() { stop(); cancel() }
}
