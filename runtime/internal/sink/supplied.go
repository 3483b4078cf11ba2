package sink

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/producers"
)

// suppliedType is the type of a sink whose destination is the program's own.
// Nothing is known of that but its limits, so it gets ids and a settle time in case it needs them.
func suppliedType(own producers.Destination) *destination.Type {
	return &destination.Type{
		Location:     func(*gateway.Sink) string { return "" },
		InProcess:    true,
		Deduplicates: true,
		Overflows:    true,
		Aggregates:   true,
		Writing:      borrowed{own},
	}
}

// borrowed is a destination that outlives every term, and so is never closed here.
type borrowed struct{ producers.Destination }

func (b borrowed) Open(context.Context, *gateway.Sink, destination.Env) (producers.Destination, error) {
	return b, nil
}

func (b borrowed) Check(context.Context, *gateway.Sink, destination.Env) destination.Report {
	return destination.Report{Limits: b.Limits(), Success: "writes to the program's own destination"}
}

func (borrowed) Close() error { return nil }
