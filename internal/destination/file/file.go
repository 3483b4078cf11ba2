// Package file is the sink type "file". Its producer is public, in producers/file.
package file

import (
	"context"
	"fmt"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/producers/file"
)

// Type is the sink type's entry in the table.
var Type = destination.Type{
	Name:          "file",
	Attributes:    []string{"path"},
	Decode:        decode,
	Conflicts:     conflicts,
	Location:      func(sink *gateway.Sink) string { return sink.Path },
	OneLane:       true,
	InProcess:     true,
	Synchronous:   true,
	SchemasBeside: true,
	Writing:       writing{},
	Reading:       reading{},
}

func decode(b declare.Block, pipeline *gateway.Pipeline, sink *gateway.Sink) {
	b.Require("path", `"changes.jsonl"`)
	path := b.Text("path")
	if path == "" {
		return
	}
	sink.Path = b.LocalPath("path", path)
	switch {
	case strings.HasSuffix(path, "/") || sink.Path == pipeline.State.Dir:
		b.Invalid("path", `It must name a file, such as "changes.jsonl", not a folder.`)
	case sink.Path == b.Origin():
		b.Invalid("path", "It is the pipeline file itself. Choose another.")
	}
}

func conflicts(sink *gateway.Sink, earlier []gateway.Sink) (found []declare.Conflict) {
	for _, other := range earlier {
		if sink.Path != "" && other.Type == sink.Type && other.Path == sink.Path {
			found = append(found, declare.Conflict{
				Attribute: "path",
				Summary:   "Two sinks write to one file",
				Advice:    fmt.Sprintf("Sink %q has the same path. Give each its own.", other.Name),
				Cause:     fmt.Sprintf("the Path of sink %q is used twice", sink.Name),
				Fix:       "give each sink its own file",
			})
		}
	}
	return found
}

type writing struct{}

func (writing) Open(_ context.Context, sink *gateway.Sink, _ destination.Env) (producers.Destination, error) {
	return file.Open(sink.Path)
}

func (writing) Check(_ context.Context, sink *gateway.Sink, _ destination.Env) destination.Report {
	return destination.Report{Success: sink.Path + " can be written", Err: file.Check(sink.Path), Fix: "free some space on its disk"}
}
