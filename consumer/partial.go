package consumer

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/destination"
)

// HandlePartial is [Trigger.Handle] for a trigger that has ReportBatchItemFailures among its FunctionResponseTypes.
// Without that setting Lambda ignores the answer, and the messages that failed are lost.
//
// It calls the handler once for each message, and answers with those that must come again. On Kinesis and a FIFO queue
// these are the first that failed and all after it. It stops in time to answer before ctx's deadline.
// If no message was handled, it returns the error.
func (t *Trigger) HandlePartial(ctx context.Context, payload json.RawMessage) (json.RawMessage, error) {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	messages, err := decode.Trigger(payload)
	if err != nil {
		return nil, err
	}
	if slices.ContainsFunc(messages, func(m *destination.Message) bool { return m.Cursor == "" }) {
		return nil, &gateway.Problem{
			Err: errors.New("the payload has a record without a sequence number or message id"),
			Fix: "make the sink's stream or queue the function's trigger, or use Handle",
		}
	}
	left, err := t.withStore().handleEach(ctx, messages)
	switch {
	case len(left) == len(messages) && err != nil:
		return nil, err
	case err != nil:
		t.options.Log.Error("a message failed, and will come again", "error", err, "unhandled", len(left))
	case len(left) > 0:
		t.options.Log.Warn("the invocation ran out of time, and the rest will come again", "unhandled", len(left))
	}
	return partialResponse(left)
}

// withStore returns t if it has a Store, and otherwise a Trigger with one that lasts for an invocation. A Memory would
// not do: it learns events before they are handled, and a standard queue's messages go on after a failure.
func (t *Trigger) withStore() *Trigger {
	if t.options.Store != nil {
		return t
	}
	each := &Trigger{options: t.options, decoder: t.decoder, handle: t.handle}
	each.options.Store = invocationStore{}
	if t.options.LinesOnly && t.decoder.HasLines() {
		each.handle = func(ctx context.Context, batch Batch) error {
			batch.Positions = nil
			return t.handle(ctx, batch)
		}
	}
	return each
}

type invocationStore map[string]gateway.Position

func (s invocationStore) Load(context.Context, []string) (map[string]gateway.Position, error) {
	return s, nil
}

func (s invocationStore) Save(_ context.Context, positions map[string]gateway.Position) error {
	maps.Copy(s, positions)
	return nil
}

// handleEach returns the messages that were not handled, and the first failure.
func (t *Trigger) handleEach(ctx context.Context, messages []*destination.Message) (left []*destination.Message, failure error) {
	early, cancel := beforeDeadline(ctx)
	defer cancel()
	memory := newMemory() // the store remembers instead, but nil would say that the lanes are merged
	var slowest time.Duration
	for i, message := range messages {
		// The first has all the time: there is no progress to report yet, and a slow message must get through once it leads.
		if i > 0 {
			if ctx = early; !hasTime(ctx, slowest) {
				return append(left, messages[i:]...), failure
			}
		}
		start := time.Now()
		_, err := t.round(ctx, messages[i:i+1], memory)
		slowest = max(slowest, time.Since(start))
		if err == nil {
			continue
		}
		failure = cmp.Or(failure, fmt.Errorf("handle %s: %w", message.Name, err))
		if !message.Unordered {
			return append(left, messages[i:]...), failure
		}
		left = append(left, message)
	}
	return left, failure
}

// beforeDeadline leaves time to answer. An invocation that times out reports nothing.
func beforeDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	deadline, ok := ctx.Deadline()
	if !ok {
		return context.WithCancel(ctx)
	}
	return context.WithDeadline(ctx, deadline.Add(-min(time.Until(deadline)/10, grace)))
}

func hasTime(ctx context.Context, needed time.Duration) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() == nil && (!ok || time.Until(deadline) > needed)
}

func partialResponse(left []*destination.Message) (json.RawMessage, error) {
	failures := make([]map[string]string, len(left))
	for i, message := range left {
		failures[i] = map[string]string{"itemIdentifier": message.Cursor}
	}
	return json.Marshal(map[string]any{"batchItemFailures": failures})
}
