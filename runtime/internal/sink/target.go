package sink

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/internal/destination/destinations"
	"github.com/sluice/sluice/internal/shaper"
	"github.com/sluice/sluice/internal/transport/bucket"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/runtime/internal/sink/buffer"
)

// Env is what sinks need from the process.
type Env struct {
	// AWS is called only for sinks that use AWS.
	AWS    func(context.Context) (aws.Config, error)
	Stdout io.Writer
	Log    *slog.Logger
	// Supplied holds the program's own destinations, by the name of their sink.
	Supplied map[string]producers.Destination
	// Pace, if set, replaces a buffer's usual one.
	Pace buffer.Pace
}

// TypeOf returns a sink's type: its entry in the table, unless the program supplies its destination.
func (e Env) TypeOf(config *gateway.Sink) (*destination.Type, error) {
	if own, found := e.Supplied[config.Name]; found {
		return suppliedType(own), nil
	}
	return destinations.Table.Find(config.Type)
}

func (e Env) forDestination() destination.Env {
	return destination.Env{AWS: e.AWS, Stdout: cmp.Or[io.Writer](e.Stdout, os.Stdout)}
}

// Target is an open destination. It is safe for concurrent use.
type Target struct {
	pipeline *gateway.Pipeline
	config   gateway.Sink
	kind     *destination.Type
	env      Env
	format   openedFormat
	rules    *shaper.Rules
	packs    bool
	// overflow is nil unless it is configured.
	overflow *bucket.Bucket
	meter    *meter
	// buffer is the live Sink's, if it has one.
	buffer atomic.Pointer[buffer.Buffer]

	mu sync.Mutex
	// connection is nil until the destination has been opened.
	connection *connection
	known      producers.Limits
}

// Open reads a destination's limits, and refuses one that cannot keep the sink's
// promise. The pipeline is valid, and has its defaults set. Only a leader may open a file.
// The destination of a sink with a buffer is left for Live or Side to open.
func Open(ctx context.Context, pipeline *gateway.Pipeline, config gateway.Sink, env Env) (*Target, error) {
	log := cmp.Or(env.Log, slog.Default()).With("sink", config.Name)
	t := &Target{pipeline: pipeline, config: config, env: env, meter: newMeter(log, config.Mode)}
	if err := t.open(ctx, env); err != nil {
		_ = t.Close() // nothing was written, and the first error says more
		return nil, Named(config.Name, err)
	}
	return t, nil
}

func (t *Target) open(ctx context.Context, env Env) (err error) {
	config := &t.config
	if t.kind, err = env.TypeOf(config); err != nil {
		return err
	}
	if t.format, err = openFormat(ctx, t.pipeline, config, t.kind, env); err != nil {
		return err
	}
	if t.rules, err = shaper.Parse(t.pipeline, config); err != nil {
		return err
	}
	t.packs = config.Packing == gateway.PackBatch && !t.format.Single || config.Packing == gateway.PackKPL
	if t.known = t.kind.Usual; config.Buffer == "" {
		if err := t.connect(ctx, false); err != nil {
			return err
		}
	}
	t.overflow, err = openOverflow(ctx, config, t.kind, env)
	return err
}

// openOverflow returns the sink's bucket, or nil if it has none.
func openOverflow(ctx context.Context, config *gateway.Sink, kind *destination.Type, env Env) (*bucket.Bucket, error) {
	if config.Overflow == "" || !kind.Overflows {
		return nil, nil
	}
	awsConfig, err := env.AWS(ctx)
	if err != nil {
		return nil, err
	}
	return bucket.New(awsConfig, bucket.Overflow, config.Overflow)
}

// Stats returns the counters, summed over the Target's sinks.
func (t *Target) Stats() Stats { return t.meter.stats() }

// Failing returns the cause while sends have kept failing, and otherwise nil.
func (t *Target) Failing() error {
	err := t.meter.failure()
	if b := t.buffer.Load(); b != nil {
		err = cmp.Or(b.Trouble(), err)
	}
	if err != nil {
		return Named(t.config.Name, err)
	}
	return nil
}

// Close releases the destination. The Target's sinks are closed first.
func (t *Target) Close() error {
	if t.overflow != nil {
		t.overflow.Close()
	}
	return t.current().release()
}
