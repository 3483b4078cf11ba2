package pipeline_test

import (
	"context"
	"fmt"
	"log"

	"github.com/sluice/sluice/hcl"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/runtime/pipeline"
)

// screen is a destination that takes messages of any size, and keeps their order.
type screen struct{}

func (screen) Limits() producers.Limits { return producers.Limits{} }

func (screen) NewProducer(options producers.Options) producers.Producer { return printer{options} }

func (screen) Close() error { return nil }

// printer stores each message before Send returns, so it never has anything to
// flush or to wait for. A producer for a slow service would queue in Send instead.
type printer struct{ options producers.Options }

func (p printer) Send(message producers.Message) error {
	// The guard fails once another process leads.
	if err := p.options.Guard(); err != nil {
		return err
	}
	_, err := fmt.Printf("lane %d: %s", message.Lane, p.options.Framing.Append(nil, message))
	return err
}

func (printer) Flush() error { return nil }

func (printer) Ready(context.Context) error { return nil }

func (printer) Mark() func(context.Context) error { return func(context.Context) error { return nil } }

func (printer) Close() {}

// This program gives the file's sink "out" a destination of its own.
func ExampleWithDestination() {
	ctx := context.Background()
	declared, err := hcl.Load(ctx, "sluice.hcl")
	if err != nil {
		log.Print(err)
		return
	}
	p, err := pipeline.New(declared, pipeline.WithDestination("out", screen{}))
	if err != nil {
		log.Print(err)
		return
	}
	defer func() { _ = p.Close() }()
	if err := p.Run(ctx, pipeline.RunOptions{UntilCaughtUp: true}); err != nil {
		log.Print(err)
	}
}
