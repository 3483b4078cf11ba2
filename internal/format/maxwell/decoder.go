package maxwell

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsonrow"
	"github.com/sluice/sluice/internal/format/stamp"
)

// newDecoder returns a decoder whose updates have, as Before, the columns that changed.
func newDecoder() format.Decoder {
	return jsonrow.Decoder[message]{Format: gateway.Maxwell, Append: (*message).appendEvents}
}

type message struct {
	Database string         `json:"database"`
	Table    string         `json:"table"`
	Type     string         `json:"type"`
	Time     int64          `json:"ts"`
	SQL      string         `json:"sql"`
	Key      []string       `json:"primary_key_columns"`
	Data     map[string]any `json:"data"`
	Old      map[string]any `json:"old"`
	Sluice   *jsonrow.Stamp `json:"sluice"`
}

var ops = func() map[string]gateway.Op {
	byType := map[string]gateway.Op{}
	for op, name := range types {
		byType[name] = op
	}
	return byType
}()

func (m *message) appendEvents(events []format.Event) ([]format.Event, error) {
	event := format.Event{Op: ops[m.Type], Table: gateway.TableName{Schema: m.Database, Name: m.Table}, Micros: m.Time * 1e6}
	switch event.Op {
	case gateway.OpRead, gateway.OpCreate, gateway.OpUpdate:
		event.Before, event.After = m.Old, m.Data
	case gateway.OpDelete:
		event.Before = m.Data
	case gateway.OpTruncate:
	case gateway.OpSnapshotBegin, gateway.OpSnapshotEnd:
		if m.Sluice == nil {
			return events, nil // Maxwell's own say nothing of lanes
		}
	default:
		if !strings.HasPrefix(m.Type, "table-") && !strings.HasPrefix(m.Type, "database-") {
			return nil, fmt.Errorf("it has the unknown type %.20q", m.Type)
		}
		event.Kind, event.Op, event.Statement, event.Micros = format.DDL, gateway.OpDDL, m.SQL, m.Time*1000
	}
	event.Key = stamp.Key(&event, m.Key)
	return m.Sluice.Append(events, event)
}
