package avro

import (
	"bytes"
	"compress/zlib"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/stamp"
	"github.com/sluice/sluice/internal/format/value"
)

const (
	maxSchemas  = 4096
	maxInflated = 64 << 20
)

// NewDecoder returns a decoder, which is safe for concurrent use. It needs the registry
// that the writer used, and asks it once for each schema.
func NewDecoder(registry Registry) format.Decoder {
	return &decoder{registry: registry, schemas: map[string]*layout{}}
}

type decoder struct {
	registry Registry

	mu      sync.Mutex
	schemas map[string]*layout
}

func (d *decoder) Decode(ctx context.Context, message []byte) ([]format.Event, error) {
	message, err := inflate(message)
	if err != nil {
		return nil, fmt.Errorf("compressed Avro message: %w", err)
	}
	kind, err := headerOf(message)
	if err != nil {
		return nil, err
	}
	if d.registry == nil {
		return nil, kind.wrongRegistry()
	}
	schema, err := d.schema(ctx, message[:kind.length])
	if err != nil {
		return nil, fmt.Errorf("schema of an Avro message: %w", err)
	}
	var event format.Event
	datum, err := readDatum(schema, message[kind.length:])
	if err == nil {
		event, err = eventOf(datum)
	}
	if err != nil {
		return nil, fmt.Errorf("datum of an Avro message: %w", err)
	}
	return []format.Event{event}, nil
}

// inflate undoes the compression that Glue's own serializer offers.
func inflate(message []byte) ([]byte, error) {
	if len(message) < GlueHeader.length || string(message[:2]) != "\x03\x05" {
		return message, nil
	}
	reader, err := zlib.NewReader(bytes.NewReader(message[GlueHeader.length:]))
	if err != nil {
		return nil, err
	}
	plain := bytes.NewBuffer(GlueHeader.With(message[2:GlueHeader.length]))
	_, err = plain.ReadFrom(io.LimitReader(reader, maxInflated))
	return plain.Bytes(), err
}

func (d *decoder) schema(ctx context.Context, header []byte) (*layout, error) {
	d.mu.Lock()
	schema := d.schemas[string(header)]
	d.mu.Unlock()
	if schema != nil {
		return schema, nil
	}
	text, err := retry(ctx, func() (string, error) { return d.registry.Lookup(ctx, header) })
	if err != nil {
		return nil, err
	}
	if schema, err = parseLayout(text); err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.schemas) >= maxSchemas {
		clear(d.schemas)
	}
	d.schemas[string(header)] = schema
	return schema, nil
}

// record is a decoded Avro record. Its getters give zero for a field that is missing or of another type.
type record map[string]any

func (r record) text(name string) string {
	text, _ := r[name].(string)
	return text
}

func (r record) number(name string) int64 {
	text, _ := r[name].(json.Number)
	n, _ := text.Int64()
	return n
}

func (r record) record(name string) record {
	inner, _ := r[name].(map[string]any)
	return inner
}

func eventOf(datum any) (event format.Event, err error) {
	fields, _ := datum.(map[string]any)
	envelope := record(fields)
	source, own := envelope.record("source"), envelope.record("sluice")
	if source == nil {
		return event, errors.New("it is not a change event: it has no record named source")
	}
	event = format.Event{
		Table:  gateway.TableName{Schema: source.text("schema"), Name: source.text("table")},
		Micros: source.number("ts_ms") * 1000, Before: envelope.record("before"), After: envelope.record("after"),
	}
	if event.Table.Schema == "" {
		event.Table.Schema = source.text("db")
	}
	if event.Op, err = stamp.ParseOp(envelope.text("op")); err != nil {
		return event, err
	}
	restore(event.Before, "before.", own.record("omitted"))
	restore(event.After, "after.", own.record("omitted"))
	if own == nil {
		return event, nil
	}
	var key []string
	names, _ := own["key"].([]any)
	for _, name := range names {
		key = append(key, fmt.Sprint(name))
	}
	var group []byte
	if text, ok := own["group"].(string); ok {
		group = []byte(text)
	}
	err = (&stamp.Fields{
		ID: own.text("id"), Position: own.text("position"), Lane: int(own.number("lane")), Lanes: int(own.number("lanes")),
		Replay: own["replay"] == true, Key: stamp.Key(&event, key), Group: group,
	}).Apply(&event)
	return event, err
}

// restore undoes what a row suffered from having to fit its schema.
func restore(row map[string]any, side string, omitted record) {
	for path, text := range omitted {
		if name, ok := strings.CutPrefix(path, side); ok && text == nil {
			delete(row, name)
		} else if ok && row != nil {
			row[name] = text
		}
	}
	for name, v := range row {
		if value.IsUnavailable(v) {
			row[name] = format.Unavailable
		}
	}
}
