package consumer

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/sluice/sluice/internal/decode"
)

// Trigger decodes the events of a Lambda function's Kinesis or SQS trigger.
//
// It follows overflow pointers, and drops what Options.Store knows to be old. All
// instances of the function must share that store. Without one, it drops resends
// only within an invocation.
//
// An invocation sees only some lanes, and cannot wait for the others. So a DDL, a TRUNCATE
// or a marker comes once for each lane, in that lane's order, and a transaction comes
// in parts, one for each lane and fragment. Joining those takes [Read].
type Trigger struct {
	mutex   sync.Mutex
	options Options
	decoder *decode.Decoder
	handle  Handler
}

// NewTrigger returns a Trigger that calls handle. Options.Mode, Checkpoint, From, Spool and StopAtEnd do not apply.
func NewTrigger(ctx context.Context, options Options, handle Handler) (_ *Trigger, err error) {
	t := &Trigger{options: options, handle: handle}
	if t.decoder, err = t.options.prepare(ctx); err != nil {
		return nil, err
	}
	return t, nil
}

// Handle is the function to give to lambda.Start. It hands over an invocation's events
// as one batch, if any are left. After an error, Lambda sends them all again.
func (t *Trigger) Handle(ctx context.Context, payload json.RawMessage) error {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	messages, err := decode.Trigger(payload)
	if err != nil {
		return err
	}
	defer t.decoder.Recycle()
	var all []*decode.Event
	for _, message := range messages {
		if all, err = t.decoder.Append(ctx, all, message); err != nil {
			return err
		}
	}
	// An instance that remembered more would drop the replay or resend that repairs
	// an old row which another instance has let through.
	batch, err := t.options.batch(ctx, t.decoder, all, newMemory())
	if err != nil || len(batch.Events) == 0 {
		return err
	}
	return t.options.handOver(ctx, batch, t.handle)
}
