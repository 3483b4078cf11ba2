// Package pipeline builds and runs a declared pipeline. It is the entry point
// for programs that embed Sluice, and the only place that chooses which
// database, state store and invoker a declaration means.
//
// A declaration keeps the same promises whether it was read from a file or
// built in Go: what would weaken one is refused.
package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql"
	"github.com/sluice/sluice/internal/source/postgres"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/store/local"
	"github.com/sluice/sluice/internal/store/redis"
	"github.com/sluice/sluice/internal/transport/awscall"
	"github.com/sluice/sluice/runtime/internal/sinks"
	"github.com/sluice/sluice/snapshotter"
)

// Pipeline is a declared pipeline, ready to run or to be managed. It connects
// to its servers as it needs them. An error that needs a person is a *gateway.Problem.
type Pipeline struct {
	config *gateway.Pipeline
	log    *slog.Logger
	stdout io.Writer
	hooks  []snapshotter.Hooks
	source source.Source
	store  state.Store
	// warm holds the destinations that Attempt keeps between invocations.
	warm *destinations

	inFunction bool

	awsMutex sync.Mutex
	aws      *aws.Config
}

// Option adjusts a Pipeline.
type Option func(*Pipeline)

// WithLogger sets where logs go. The default is slog.Default().
func WithLogger(log *slog.Logger) Option { return func(p *Pipeline) { p.log = log } }

// WithStdout sets where stdout sinks write. The default is os.Stdout.
func WithStdout(w io.Writer) Option { return func(p *Pipeline) { p.stdout = w } }

// WithHooks adds Go hooks, which run after the declared ones in the attempts
// that this process runs. With Snapshot.Function, give them to a function of
// your own that calls Attempt.
func WithHooks(hooks snapshotter.Hooks) Option {
	return func(p *Pipeline) { p.hooks = append(p.hooks, hooks) }
}

// New builds a pipeline without connecting to anything. The caller must Close it.
func New(declared *gateway.Pipeline, options ...Option) (*Pipeline, error) {
	config := *declared
	config.Sinks, config.Snapshot.Hooks = slices.Clone(config.Sinks), slices.Clone(config.Snapshot.Hooks)
	config.SetDefaults()
	if err := validate(&config); err != nil {
		return nil, err
	}
	p := &Pipeline{config: &config, log: slog.Default(), stdout: os.Stdout}
	for _, option := range options {
		option(p)
	}
	p.warm = p.newDestinations()

	var err error
	if p.source, err = openSource(config.Source, p.log); err != nil {
		return nil, err
	}
	if p.store, err = openStore(&config, p.log); err != nil {
		p.source.Close()
		return nil, err
	}
	return p, nil
}

// Close ends the pipeline's connections. Call it after its other methods have returned.
func (p *Pipeline) Close() error {
	p.source.Close()
	return errors.Join(p.warm.Close(), p.store.Close())
}

// Discover lists the tables of a database that could be captured as they are,
// with a warning for each of the others. It changes nothing.
func Discover(ctx context.Context, config gateway.Source) ([]gateway.TableName, []gateway.Finding, error) {
	source, err := openSource(config, slog.Default())
	if err != nil {
		return nil, nil, err
	}
	defer source.Close()
	return source.Discover(ctx)
}

func openSource(config gateway.Source, log *slog.Logger) (source.Source, error) {
	switch config.Type {
	case "postgres":
		return postgres.New(config, log)
	case "mysql":
		return mysql.New(config, log)
	}
	return nil, &gateway.Problem{Err: fmt.Errorf("unknown source type %q", config.Type), Fix: `use "postgres" or "mysql"`}
}

func openStore(config *gateway.Pipeline, log *slog.Logger) (state.Store, error) {
	switch config.State.Type {
	case "local":
		return local.Open(config.Name, config.State, log)
	case "redis":
		return redis.Open(config.Name, config.State, log)
	}
	return nil, &gateway.Problem{Err: fmt.Errorf("unknown state type %q", config.State.Type), Fix: `use "local" or "redis"`}
}

func (p *Pipeline) sinkEnv() sinks.Env {
	return sinks.Env{AWS: p.awsConfig, Stdout: p.stdout, Log: p.log}
}

// awsConfig loads the SDK's settings on first use, so that a pipeline without AWS needs none.
func (p *Pipeline) awsConfig(ctx context.Context) (aws.Config, error) {
	p.awsMutex.Lock()
	defer p.awsMutex.Unlock()
	if p.aws == nil {
		loaded, err := awscall.LoadConfig(ctx)
		if err != nil {
			return aws.Config{}, err
		}
		p.aws = &loaded
	}
	return *p.aws, nil
}
