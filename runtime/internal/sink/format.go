package sink

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/formats"
)

// openedFormat is a format's entry with its coders.
type openedFormat struct {
	*format.Type
	format.Coders
}

// openFormat opens the sink's format, with its schemas where all its writers can reach them.
func openFormat(ctx context.Context, pipeline *gateway.Pipeline, config *gateway.Sink, kind *destination.Type, env Env) (openedFormat, error) {
	chosen, err := formats.Table.Find(string(config.Format))
	if err != nil || chosen.Bare {
		return openedFormat{Type: chosen}, err
	}
	if chosen.HasSchemas && config.Registry == nil && pipeline.Snapshot.Function != "" && !kind.InProcess {
		return openedFormat{}, &gateway.Problem{
			Err: fmt.Errorf("%s without a registry keeps its schemas in a local folder, which a snapshot function cannot reach", chosen),
			Fix: `add registry "glue" { name = "..." } or registry "confluent" { url = "..." } to the sink`,
		}
	}
	coders, err := chosen.Open(ctx, format.Schemas{Registry: config.Registry, Folder: kind.SchemaFolder(pipeline, config), AWS: env.AWS})
	return openedFormat{chosen, coders}, err
}
