package pipeline

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/runtime/internal/sink"
)

// targets opens each sink's destination on first use, and shares it
// between the streamer and the attempts of one process.
type targets struct {
	pipeline *Pipeline

	// opening is held during I/O, so that metrics need only wait for mutex.
	opening sync.Mutex
	mutex   sync.Mutex
	open    map[string]*sink.Target
}

func (p *Pipeline) newTargets() *targets {
	return &targets{pipeline: p, open: map[string]*sink.Target{}}
}

func (t *targets) newSink(ctx context.Context, name string, options sink.Options) (wiring.Sink, error) {
	t.opening.Lock()
	defer t.opening.Unlock()
	target := t.opened()[name]
	if target == nil {
		config := t.pipeline.config
		i := slices.IndexFunc(config.Sinks, func(s gateway.Sink) bool { return s.Name == name })
		if i < 0 {
			return nil, fmt.Errorf("the pipeline has no sink %q", name)
		}
		var err error
		if target, err = sink.Open(ctx, config, config.Sinks[i], t.pipeline.sinkEnv()); err != nil {
			return nil, err
		}
		t.mutex.Lock()
		t.open[name] = target
		t.mutex.Unlock()
	}
	return target.NewSink(options), nil
}

// Live opens a sink for the streamer.
func (t *targets) Live(ctx context.Context, name string, state []byte, guard func() error) (wiring.Sink, error) {
	return t.newSink(ctx, name, sink.Options{State: state, Guard: guard})
}

// side opens a sink for an attempt.
func (t *targets) side(ctx context.Context, name string, guard func() error) (wiring.Sink, error) {
	return t.newSink(ctx, name, sink.Options{Guard: guard, Snapshot: true})
}

func (t *targets) opened() map[string]*sink.Target {
	t.mutex.Lock()
	defer t.mutex.Unlock()
	return maps.Clone(t.open)
}

// Close closes what is open. The next use opens it again.
func (t *targets) Close() error {
	t.mutex.Lock()
	open := t.open
	t.open = map[string]*sink.Target{}
	t.mutex.Unlock()
	var errs []error
	for _, target := range open {
		errs = append(errs, target.Close())
	}
	return errors.Join(errs...)
}
