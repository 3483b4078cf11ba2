// Package registries joins the avro format to the schema registry that a sink
// declares, so that its writers and its readers choose alike.
package registries

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/avro"
	"github.com/sluice/sluice/internal/format/avro/glue"
)

// Avro is the format's entry in the table. It is not in package avro, which package glue imports.
var Avro = format.Type{Name: gateway.Avro, Single: true, RowsOnly: true, HasSchemas: true, Open: open}

func open(ctx context.Context, schemas format.Schemas) (format.Coders, error) {
	registry, err := openRegistry(ctx, schemas)
	if err != nil {
		return format.Coders{}, err
	}
	return format.Coders{
		NewCodec:     func(settings format.Settings) format.Codec { return avro.New(settings, registry) },
		NewDecoder:   func() format.Decoder { return avro.NewDecoder(registry) },
		CheckSchemas: registry.Check,
	}, nil
}

func openRegistry(ctx context.Context, schemas format.Schemas) (avro.Registry, error) {
	declared := schemas.Registry
	switch {
	case declared == nil && schemas.Folder == "":
		return avro.NewMemory(), nil
	case declared == nil:
		return avro.NewFolder(schemas.Folder), nil
	case declared.Type == "confluent":
		return avro.NewConfluent(declared.URL, declared.User, declared.Password)
	case declared.Type != "glue":
		return nil, &gateway.Problem{Err: fmt.Errorf("there is no registry type %q", declared.Type), Fix: `use "glue" or "confluent"`}
	}
	config, err := schemas.AWS(ctx)
	if err != nil {
		return nil, err
	}
	return glue.New(config, declared.Name), nil
}
