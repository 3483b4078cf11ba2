package jsonrow

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/stamp"
)

// Decoder reads a run of JSON objects, each into an M. It is safe for concurrent use.
type Decoder[M any] struct {
	Format gateway.Format
	// Noun is what errors call an object, if not "object".
	Noun string
	// Append appends an object's events.
	Append func(object *M, events []format.Event) ([]format.Event, error)
}

// Decode implements format.Decoder.
func (d Decoder[M]) Decode(_ context.Context, message []byte) ([]format.Event, error) {
	reader := json.NewDecoder(bytes.NewReader(message))
	reader.UseNumber()
	var events []format.Event
	for count := 1; ; count++ {
		var object M
		err := reader.Decode(&object)
		if errors.Is(err, io.EOF) {
			return events, nil
		}
		if err == nil {
			events, err = d.Append(&object, events)
		}
		if err != nil {
			return nil, fmt.Errorf("%s %d of a %s message: %w", cmp.Or(d.Noun, "object"), count, d.Format, err)
		}
	}
}

// Source is the source block of Debezium's envelope.
type Source struct {
	Database string `json:"db"`
	Schema   string `json:"schema"`
	Table    string `json:"table"`
	Millis   int64  `json:"ts_ms"`
}

// Event returns an event with the block's table and time. MySQL's block has no schema.
func (s *Source) Event() format.Event {
	return format.Event{Table: gateway.TableName{Schema: cmp.Or(s.Schema, s.Database), Name: s.Table}, Micros: s.Millis * 1000}
}

// Stamp is what AppendStamp wrote.
type Stamp struct {
	stamp.Fields
	Millis int64          `json:"ts_ms"`
	OldKey map[string]any `json:"old_key"`
}

// Append completes an event and appends it. A change of key becomes the delete and the create that it
// is in other formats, so that a reader can order each key by position. A nil Stamp adds nothing.
func (s *Stamp) Append(events []format.Event, event format.Event) ([]format.Event, error) {
	if s == nil {
		return append(events, event), nil
	}
	if err := s.Apply(&event); err != nil {
		return nil, err
	}
	if s.Millis != 0 {
		event.Micros = s.Millis * 1000
	}
	if s.OldKey == nil {
		return append(events, event), nil
	}
	gone := event
	gone.Position.Index--
	gone.Op, gone.ID, gone.Key, gone.After = gateway.OpDelete, gone.Position.String(), s.OldKey, nil
	gone.Before = maps.Clone(s.OldKey)
	maps.Copy(gone.Before, event.Before)
	event.Op, event.Before, event.SameLine = gateway.OpCreate, nil, true
	return append(events, gone, event), nil
}
