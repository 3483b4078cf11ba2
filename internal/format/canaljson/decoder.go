package canaljson

import (
	"errors"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsonrow"
	"github.com/sluice/sluice/internal/format/mysqlshape"
	"github.com/sluice/sluice/internal/format/stamp"
)

// NewDecoder returns a decoder, which is safe for concurrent use. Values are strings, or bytes
// for binary types. An update's Before holds the columns that changed, and is nil if none is known to have.
func NewDecoder() format.Decoder {
	return jsonrow.Decoder[flatMessage]{Format: gateway.CanalJSON, Append: (*flatMessage).appendStamped}
}

type flatMessage struct {
	Database  string            `json:"database"`
	Table     string            `json:"table"`
	Key       []string          `json:"pkNames"`
	Type      string            `json:"type"`
	Millis    int64             `json:"es"`
	SQL       string            `json:"sql"`
	MySQLType map[string]string `json:"mysqlType"`
	Data      []map[string]any  `json:"data"`
	Old       []map[string]any  `json:"old"`
	Sluice    *stamp.Fields     `json:"_sluice"`
}

func (m *flatMessage) appendStamped(events []format.Event) (_ []format.Event, err error) {
	first := len(events)
	events, err = m.appendEvents(events)
	for i := first; i < len(events) && err == nil; i++ {
		err = m.Sluice.Apply(&events[i])
	}
	return events, err
}

func (m *flatMessage) appendEvents(events []format.Event) ([]format.Event, error) {
	event := format.Event{
		Op: mysqlshape.Op(m.Type), Table: gateway.TableName{Schema: m.Database, Name: m.Table}, Micros: m.Millis * 1000,
	}
	switch {
	case m.Type == "":
		return nil, errors.New("it has no type")
	case m.Type == watermark:
		return append(events, format.Event{Kind: format.Resolved, Table: event.Table}), nil
	case event.Op == gateway.OpDDL && len(m.Data) > 0:
		return nil, fmt.Errorf("it has rows of the unknown type %.20q", m.Type)
	case event.Op == gateway.OpDDL || event.Op == gateway.OpTruncate:
		event.Kind, event.Statement = format.DDL, m.SQL
		return append(events, event), nil
	}
	for i, data := range m.Data {
		event.Before, event.After = nil, m.row(data)
		if event.Op == gateway.OpDelete {
			event.Before, event.After = event.After, nil
		} else if i < len(m.Old) && len(m.Old[i]) > 0 {
			event.Before = m.row(m.Old[i])
		}
		event.Key = stamp.Key(&event, m.Key)
		events = append(events, event)
	}
	return events, nil
}

func (m *flatMessage) row(row map[string]any) map[string]any {
	for name, v := range row {
		if text, ok := v.(string); ok {
			row[name] = mysqlshape.FromCanal(m.MySQLType[name], text)
		}
	}
	return row
}
