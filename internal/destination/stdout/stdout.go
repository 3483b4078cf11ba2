// Package stdout is the sink type "stdout". Its producer is that of a file.
package stdout

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/producers/file"
)

// Type is the sink type's entry in the table.
var Type = destination.Type{
	Name:        "stdout",
	Location:    func(*gateway.Sink) string { return "the stdout of sluice run" },
	OneLane:     true,
	InProcess:   true,
	Synchronous: true,
	Writing:     writing{},
}

type writing struct{}

func (writing) Open(_ context.Context, _ *gateway.Sink, env destination.Env) (producers.Destination, error) {
	return file.To(env.Stdout), nil
}

func (writing) Check(context.Context, *gateway.Sink, destination.Env) destination.Report {
	return destination.Report{Success: "writes to standard output"}
}
