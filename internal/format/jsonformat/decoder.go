package jsonformat

import (
	"errors"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsonrow"
	"github.com/sluice/sluice/internal/format/stamp"
	"github.com/sluice/sluice/internal/format/value"
)

// NewDecoder returns a decoder, which is safe for concurrent use. The format
// names no types, so bytes stay base64 strings.
func NewDecoder() format.Decoder {
	return decoder{jsonrow.Decoder[line]{Format: gateway.JSON, Noun: "event", Append: (*line).appendEvent}}
}

type decoder struct{ jsonrow.Decoder[line] }

type line struct {
	Op          string         `json:"op"`
	Before      map[string]any `json:"before"`
	After       map[string]any `json:"after"`
	Source      jsonrow.Source `json:"source"`
	Transaction struct {
		ID    string `json:"id"`
		Order int64  `json:"total_order"`
	} `json:"transaction"`

	DDL     string          `json:"ddl"`
	Columns []format.Column `json:"columns"`

	Status string `json:"status"`
	ID     string `json:"id"`
	Count  int64  `json:"event_count"`
	Millis int64  `json:"ts_ms"`

	Sluice *stamp.Fields `json:"sluice"`
	// Payload holds the rest when Debezium is told to send schemas.
	Payload *line `json:"payload"`
}

func (l *line) appendEvent(events []format.Event) ([]format.Event, error) {
	event, err := l.event()
	return append(events, event), err
}

func (l *line) event() (event format.Event, err error) {
	if l.Payload != nil {
		l = l.Payload
	}
	event = l.Source.Event()
	event.Transaction, event.Order = l.Transaction.ID, l.Transaction.Order
	switch {
	case l.Op != "":
		event.Before, event.After = value.MarkUnavailable(l.Before), value.MarkUnavailable(l.After)
		if event.Op, err = stamp.ParseOp(l.Op); err != nil {
			return event, err
		}
	case l.Status == "BEGIN":
		event.Kind, event.Transaction, event.Micros = format.Begin, l.ID, l.Millis*1000
	case l.Status == "END":
		event.Kind, event.Transaction, event.Micros, event.Count = format.End, l.ID, l.Millis*1000, l.Count
	case l.DDL != "" || l.Columns != nil:
		event.Kind, event.Op, event.Statement, event.Columns = format.DDL, gateway.OpDDL, l.DDL, l.Columns
	case l.Sluice == nil || l.Sluice.Kind == "":
		return event, errors.New("it has neither op nor sluice.kind")
	}
	err = l.Sluice.Apply(&event)
	return event, err
}
