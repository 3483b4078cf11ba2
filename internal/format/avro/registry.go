package avro

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/twmb/avro"

	"github.com/sluice/sluice/gateway"
)

// Registry keeps schemas. It is safe for concurrent use. An error that trying
// again will not cure is a *gateway.Problem; codecs and decoders retry the others.
type Registry interface {
	// Register stores a schema as a version of the subject, unless it is one
	// already, and returns the header of the messages that are written with it.
	Register(ctx context.Context, subject, schema string) (header []byte, err error)
	// Lookup returns the schema that a message's header names.
	Lookup(ctx context.Context, header []byte) (schema string, err error)
	// Check reports whether the registry can be reached and read. It changes nothing.
	Check(ctx context.Context) error
}

// Header is one way for a message to name its schema.
type Header struct {
	magic  string
	length int
	source string
}

// The headers.
var (
	ConfluentHeader    = Header{"\x00", 5, `a Confluent registry`}
	GlueHeader         = Header{"\x03\x00", 18, `a Glue registry`}
	SingleObjectHeader = Header{"\xc3\x01", 10, `no registry, and needs its writer's folder of schemas`}
)

// With returns the header that holds id.
func (h Header) With(id []byte) []byte { return append([]byte(h.magic), id...) }

func (h Header) starts(message []byte) bool {
	return len(message) >= h.length && string(message[:len(h.magic)]) == h.magic
}

// ID returns the id in a header. It fails if the header is of another kind.
func (h Header) ID(header []byte) ([]byte, error) {
	if h.starts(header) {
		return header[len(h.magic):h.length], nil
	}
	other, err := headerOf(header)
	if err != nil {
		return nil, err
	}
	return nil, other.wrongRegistry()
}

func (h Header) wrongRegistry() error {
	return &gateway.Problem{
		Err: fmt.Errorf("the Avro message was written with %s", h.source),
		Fix: "give the reader the registry that the writer used",
	}
}

func headerOf(message []byte) (Header, error) {
	for _, h := range []Header{ConfluentHeader, GlueHeader, SingleObjectHeader} {
		if h.starts(message) {
			return h, nil
		}
	}
	return Header{}, errors.New("the message has no Confluent, Glue or single-object Avro header")
}

// fingerprint returns a schema's CRC-64-AVRO, little-endian.
func fingerprint(schema string) ([]byte, error) {
	parsed, err := avro.Parse(schema)
	if err != nil {
		return nil, err
	}
	sum := parsed.Fingerprint(avro.NewRabin())
	slices.Reverse(sum)
	return sum, nil
}

func register(ctx context.Context, registry Registry, subject, schema string) ([]byte, error) {
	if registry == nil {
		id, err := fingerprint(schema)
		return SingleObjectHeader.With(id), err
	}
	return retry(ctx, func() ([]byte, error) { return registry.Register(ctx, subject, schema) })
}

// retry calls a registry until it answers, has a Problem, or has failed for about half a minute.
func retry[T any](ctx context.Context, call func() (T, error)) (T, error) {
	for delay := 50 * time.Millisecond; ; delay *= 2 {
		result, err := call()
		if _, final := errors.AsType[*gateway.Problem](err); err == nil || final || ctx.Err() != nil || delay > 20*time.Second {
			return result, err
		}
		slog.WarnContext(ctx, "the schema registry failed; trying again", "error", err, "in", delay)
		select {
		case <-ctx.Done():
			return result, errors.Join(ctx.Err(), err)
		case <-time.After(delay):
		}
	}
}
