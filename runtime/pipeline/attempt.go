package pipeline

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/snapshotter"
)

// ErrMismatch says that an attempt came from a streamer with another pipeline
// file or protocol version. A function returns it with its text unchanged,
// which is how the streamer knows not to count a failed attempt.
var ErrMismatch = attempt.ErrMismatch

// Attempt is the function's side of a snapshot. It takes the value of a
// payload's "attempt" field, runs that attempt, and returns the response. It
// stops cleanly before ctx's deadline. Connections are kept for the next call.
func (p *Pipeline) Attempt(ctx context.Context, payload json.RawMessage) (json.RawMessage, error) {
	order, err := attempt.ParseOrder(payload, p.config.Hash)
	if err != nil {
		return nil, err
	}
	if order.Probe {
		return json.Marshal(p.checkServers(ctx, p.functionReaches, false))
	}
	if err := p.runAttempt(ctx, p.warm, order); err != nil {
		return nil, fmt.Errorf("split %d of %s: %w", order.Split.Index, order.Split.Table.TableName, err)
	}
	return json.RawMessage("{}"), nil
}

func (p *Pipeline) runAttempt(ctx context.Context, targets *targets, order *attempt.Order) error {
	parts := wiring.Snapshotter{Pipeline: p.config, Reader: p.source, Store: p.store, OpenSink: targets.side, Log: p.log}
	parts.SinkProgress = func(name string) (int64, error) {
		if target := targets.opened()[name]; target != nil {
			return target.Stats().Messages, target.Failing()
		}
		return 0, nil
	}
	return snapshotter.Run(ctx, parts, order, p.hooks...)
}
