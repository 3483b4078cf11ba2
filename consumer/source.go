package consumer

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/internal/destination/destinations"
	"github.com/sluice/sluice/internal/destination/file"
	"github.com/sluice/sluice/internal/destination/kinesis"
	"github.com/sluice/sluice/internal/destination/sqs"
)

// Source names what to read.
type Source struct {
	kind, location string
	// declared is set by Sink, for the attributes of its type.
	declared *gateway.Sink
}

// Kinesis names a stream, by name or ARN.
func Kinesis(stream string) Source { return Source{kind: kinesis.Type.Name, location: stream} }

// SQS names a queue. Reading it deletes the messages.
func SQS(queueURL string) Source { return Source{kind: sqs.Type.Name, location: queueURL} }

// File names a file sink's file.
func File(path string) Source { return Source{kind: file.Type.Name, location: path} }

// Sink names the destination of a declared sink, whatever its type. Its format and mode still go in the Options.
func Sink(declared gateway.Sink) Source {
	from := Source{kind: declared.Type, declared: &declared}
	if kind, err := destinations.Table.Find(declared.Type); err == nil {
		from.location = kind.Location(&declared)
	}
	return from
}

// reading returns the reading side of the source's type.
func (s Source) reading() (destination.Reading, error) {
	kind, err := destinations.Table.Find(s.kind)
	switch {
	case err != nil && s.declared != nil:
		return nil, err
	case s.location == "":
		return nil, &gateway.Problem{Err: errors.New("the source has no name"), Fix: "give Kinesis, SQS or File the sink's stream, queue URL or path"}
	case kind.Reading == nil:
		return nil, &gateway.Problem{Err: fmt.Errorf("%s keeps nothing to read back", s.location), Fix: "read a sink of another type"}
	}
	return kind.Reading, nil
}

// identity is how a checkpoint names the source.
func (s Source) identity(reading destination.Reading) string {
	if identity := reading.Identity(s.location); identity != "" {
		return s.kind + " " + identity
	}
	return s.kind
}

func (s Source) attributes() map[string]string {
	if s.declared == nil {
		return nil
	}
	return s.declared.Attributes
}
