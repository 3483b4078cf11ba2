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

func (t *targets) target(ctx context.Context, name string) (*sink.Target, error) {
	t.opening.Lock()
	defer t.opening.Unlock()
	if target := t.opened()[name]; target != nil {
		return target, nil
	}
	config := t.pipeline.config
	i := slices.IndexFunc(config.Sinks, func(s gateway.Sink) bool { return s.Name == name })
	if i < 0 {
		return nil, fmt.Errorf("the pipeline has no sink %q", name)
	}
	target, err := sink.Open(ctx, config, config.Sinks[i], t.pipeline.sinkEnv())
	if err != nil {
		return nil, err
	}
	t.mutex.Lock()
	defer t.mutex.Unlock()
	t.open[name] = target
	return target, nil
}

// Live opens a sink for the streamer.
func (t *targets) Live(ctx context.Context, name string, opening wiring.Opening) (wiring.Sink, error) {
	target, err := t.target(ctx, name)
	if err != nil {
		return nil, err
	}
	return target.Live(ctx, opening)
}

// side opens a sink for an attempt.
func (t *targets) side(ctx context.Context, name string, guard func() error) (wiring.Sink, error) {
	target, err := t.target(ctx, name)
	if err != nil {
		return nil, err
	}
	return target.Side(ctx, guard)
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
