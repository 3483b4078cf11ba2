package format

import (
	"context"
	"fmt"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
)

// Type is a format's entry in the table of package formats.
type Type struct {
	Name gateway.Format
	// Single is set if a message can hold only one event, so that only a KPL aggregate can pack it.
	Single bool
	// RowsOnly is set if there are no control events, which the consistent modes and snapshot markers need.
	RowsOnly bool
	// HasMarkers allows snapshot markers all the same.
	HasMarkers bool
	// AsLogged is set if a row says where it stands in its transaction, and a change of key is one update.
	AsLogged bool
	// HasSchemas is set if messages name schemas, which are kept in a registry or a folder.
	HasSchemas bool
	// PrintsAsIs is set if tail shows the format's own lines, and not what it decodes from them.
	PrintsAsIs bool
	// Bare is set if a message is a body of the user's making, with no lane and nothing to decode.
	Bare bool
	// Options lists what a sink's FormatOptions may set.
	Options []Option
	// Open makes no call, and is nil if the format is Bare. Only a format that HasSchemas uses its arguments.
	Open func(context.Context, Schemas) (Coders, error)
}

// Schemas says where a format keeps its schemas: in Registry or, if that is nil, in Folder, or without either in memory.
type Schemas struct {
	Registry *gateway.Registry
	Folder   string
	// AWS is called only for a registry on AWS.
	AWS func(context.Context) (aws.Config, error)
}

// Coders makes the two ends of an open format. It is safe for concurrent use.
type Coders struct {
	NewCodec   func(Settings) Codec
	NewDecoder func() Decoder
	// CheckSchemas reports whether the schemas can be reached. It is nil for a format without any.
	CheckSchemas func(context.Context) error
}

// WithoutSchemas returns the Open of a format whose messages stand alone.
func WithoutSchemas(newCodec func(Settings) Codec, newDecoder func() Decoder) func(context.Context, Schemas) (Coders, error) {
	return func(context.Context, Schemas) (Coders, error) {
		return Coders{NewCodec: newCodec, NewDecoder: newDecoder}, nil
	}
}

func (t *Type) String() string { return string(t.Name) }

// Conflicts returns what the format does not allow of a sink, which may lack its defaults.
func (t *Type) Conflicts(sink *gateway.Sink) []declare.Conflict {
	conflicts := t.optionConflicts(sink)
	name := t.String()
	title := strings.ToUpper(name[:1]) + name[1:]
	if t.RowsOnly && sink.Mode != "" && sink.Mode != gateway.LowLatency {
		conflicts = append(conflicts, declare.Conflict{
			Attribute: "mode",
			Summary:   fmt.Sprintf("Format %s cannot be %s", name, sink.Mode),
			Advice:    `In this format Sluice sends no DDL or transaction events. Use mode = "low_latency", or another format.`,
			Cause:     fmt.Sprintf("sink %s: %s has no DDL or transaction events, which %s needs", sink.Name, name, sink.Mode),
			Fix:       "use LowLatency, or another format",
		})
	}
	if t.RowsOnly && !t.HasMarkers && sink.SnapshotMarkers {
		conflicts = append(conflicts, declare.Conflict{
			Attribute: "snapshot_markers",
			Summary:   fmt.Sprintf("Format %s has no snapshot markers", name),
			Advice:    fmt.Sprintf("Each %s message is a row. Remove snapshot_markers, or use another format.", title),
			Cause:     fmt.Sprintf("sink %s: %s has no snapshot markers", sink.Name, name),
			Fix:       "leave SnapshotMarkers off, or use another format",
		})
	}
	if t.Single && sink.Packing == gateway.PackBatch || t.Bare && sink.Packing == gateway.PackKPL {
		conflicts = append(conflicts, declare.Conflict{
			Attribute: "packing",
			Summary:   fmt.Sprintf("Format %s cannot be packed", name),
			Advice:    fmt.Sprintf("Each %s message holds one event. Remove packing, or use another format.", title),
			Cause:     fmt.Sprintf("the %s messages of sink %q cannot be packed", name, sink.Name),
			Fix:       "use PackNone and LowLatency, or another format",
		})
	}
	if t.Bare && sink.Compression != "" {
		conflicts = append(conflicts, declare.Conflict{
			Attribute: "compression",
			Summary:   fmt.Sprintf("Format %s cannot be compressed", name),
			Advice:    "Each message is its body, byte for byte. Remove compression, or use another format.",
			Cause:     fmt.Sprintf("the %s messages of sink %q cannot be compressed", name, sink.Name),
			Fix:       "leave Compression empty, or use another format",
		})
	}
	if !t.Bare && sink.Compression != "" && sink.Packing == gateway.PackKPL {
		conflicts = append(conflicts, declare.Conflict{
			Attribute: "compression",
			Summary:   `packing = "kpl" cannot be compressed`,
			Advice:    "Readers of aggregates do not expand them. Remove compression, or choose another packing.",
			Cause:     fmt.Sprintf("the KPL aggregates of sink %q cannot be compressed", sink.Name),
			Fix:       "leave Compression empty, or use another Packing",
		})
	} else if !t.Bare && !t.Single && sink.Compression != "" && sink.Packing != gateway.PackBatch && sink.Mode != gateway.TxnConsistent {
		conflicts = append(conflicts, declare.Conflict{
			Attribute: "compression",
			Summary:   `compression needs packing = "batch"`,
			Advice:    `One event alone hardly shrinks. Set packing = "batch", or remove compression.`,
			Cause:     fmt.Sprintf("sink %q compresses messages that it does not pack", sink.Name),
			Fix:       "use PackBatch, or leave Compression empty",
		})
	}
	return conflicts
}
