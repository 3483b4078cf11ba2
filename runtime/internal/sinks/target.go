// Package sinks joins a sink's configuration to a codec, a mode's encoder and a
// transport. A [Target] is the open destination, and a [Sink] is one ordered
// flow of changes into it.
//
// A Sink drops nothing: what it takes is stored, or it fails, and no Seal from
// then on reports success. Package convention describes what it sends.
package sinks

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/transport/overflow"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/producers/file"
	"github.com/sluice/sluice/producers/kinesis"
	"github.com/sluice/sluice/producers/sqs"
)

// Env is what sinks need from the process.
type Env struct {
	// AWS is called only for sinks that use AWS.
	AWS    func(context.Context) (aws.Config, error)
	Stdout io.Writer
	Log    *slog.Logger
}

// Target is an open destination. It is safe for concurrent use.
type Target struct {
	pipeline    *gateway.Pipeline
	config      gateway.Sink
	destination producers.Destination
	newCodec    codecMaker
	// overflow is nil unless it is configured.
	overflow *overflow.Bucket
	meter    *meter
}

// Open reads a destination's limits, and refuses one that cannot keep the sink's
// promise. The pipeline has its defaults set. Only a leader may open a file.
func Open(ctx context.Context, pipeline *gateway.Pipeline, config gateway.Sink, env Env) (*Target, error) {
	if env.Log == nil {
		env.Log = slog.Default()
	}
	t := &Target{pipeline: pipeline, config: config, meter: newMeter(env.Log.With("sink", config.Name), config.Mode)}
	if err := t.open(ctx, env); err != nil {
		_ = t.Close() // nothing was written, and the first error says more
		return nil, named(config, err)
	}
	return t, nil
}

func (t *Target) open(ctx context.Context, env Env) (err error) {
	if t.newCodec, _, err = codecFor(ctx, t.pipeline, t.config, env); err != nil {
		return err
	}
	switch t.config.Type {
	case "file":
		t.destination, err = file.Open(t.config.Path)
		return err
	case "stdout":
		if env.Stdout == nil {
			env.Stdout = os.Stdout
		}
		t.destination = file.To(env.Stdout)
		return nil
	case "kinesis", "sqs":
	default:
		return unknownType(t.config)
	}

	awsConfig, err := env.AWS(ctx)
	if err != nil {
		return err
	}
	if t.config.Type == "kinesis" {
		t.destination, err = kinesis.Open(ctx, awsConfig, t.config.Stream)
	} else {
		t.destination, err = sqs.Open(ctx, awsConfig, t.config.QueueURL)
	}
	if err != nil {
		return err
	}
	if t.config.Overflow != "" {
		if t.overflow, err = overflow.New(awsConfig, t.config.Overflow); err != nil {
			return err
		}
	}
	return checkOrder(t.config, t.destination.Limits())
}

func unknownType(config gateway.Sink) error {
	return &gateway.Problem{Err: fmt.Errorf("there is no sink type %q", config.Type), Fix: `use "kinesis", "sqs", "file" or "stdout"`}
}

func checkOrder(config gateway.Sink, limits producers.Limits) error {
	switch {
	case !limits.Unordered:
		return nil
	case config.Mode != gateway.LowLatency:
		return &gateway.Problem{
			Err: fmt.Errorf("%s is a standard queue, which keeps no order, and %s depends on order", config.QueueURL, config.Mode),
			Fix: `use a FIFO queue, or set mode = "low_latency" and ordered = false`,
		}
	case !config.Unordered:
		return &gateway.Problem{
			Err: fmt.Errorf("%s is a standard queue, which keeps no order", config.QueueURL),
			Fix: "use a FIFO queue, or set ordered = false if its consumers compare positions",
		}
	}
	return nil
}

// named puts the sink's name in an error. In a Problem it goes inside, where those who print the fix apart will find it.
func named(config gateway.Sink, err error) error {
	if problem, ok := errors.AsType[*gateway.Problem](err); ok {
		return &gateway.Problem{Err: fmt.Errorf("sink %s: %w", config.Name, problem.Err), Fix: problem.Fix}
	}
	return fmt.Errorf("sink %s: %w", config.Name, err)
}

// Stats returns the counters, summed over the Target's sinks.
func (t *Target) Stats() Stats { return t.meter.stats() }

// Failing returns the cause while sends have kept failing, and otherwise nil.
func (t *Target) Failing() error {
	if err := t.meter.failure(); err != nil {
		return named(t.config, err)
	}
	return nil
}

// Close releases the destination. The Target's sinks are closed first.
func (t *Target) Close() error {
	if t.overflow != nil {
		t.overflow.Close()
	}
	if t.destination == nil {
		return nil
	}
	return t.destination.Close()
}
