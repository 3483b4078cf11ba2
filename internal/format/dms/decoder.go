package dms

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsonrow"
)

// newDecoder returns a decoder whose rows lack the columns that their records leave out.
func newDecoder() format.Decoder {
	return jsonrow.Decoder[record]{Format: gateway.DMS, Append: (*record).appendEvents}
}

// record is read member by member, since the sink names its before image.
type record map[string]json.RawMessage

type metadata struct {
	Sent      time.Time `json:"timestamp"`
	Committed time.Time `json:"commit-timestamp"`
	Type      string    `json:"record-type"`
	Operation string    `json:"operation"`
	Schema    string    `json:"schema-name"`
	Table     string    `json:"table-name"`
}

func (r *record) appendEvents(events []format.Event) ([]format.Event, error) {
	var event format.Event
	var m metadata
	var stamp *jsonrow.Stamp
	known := map[string]any{"data": &event.After, "metadata": &m, "sluice": &stamp, "control": new(any)}
	if len(*r) > len(known) {
		return nil, errors.New("it has too many members")
	}
	for name, member := range *r {
		reader := json.NewDecoder(bytes.NewReader(member))
		reader.UseNumber()
		if err := reader.Decode(cmp.Or[any](known[name], &event.Before)); err != nil {
			return nil, err
		}
	}
	event.Table, event.Micros = gateway.TableName{Schema: m.Schema, Name: m.Table}, max(cmp.Or(m.Committed, m.Sent).UnixMicro(), 0)
	if m.Type == "control" {
		return stamp.Append(events, format.Event{Kind: format.DDL, Op: gateway.OpDDL, Table: event.Table, Micros: event.Micros})
	}
	for op, name := range operations {
		if name == m.Operation {
			event.Op = op
		}
	}
	if len(event.Before) == 0 {
		event.Before = nil
	}
	switch event.Op {
	case 0:
		return nil, fmt.Errorf("it has the unknown operation %.20q", m.Operation)
	case gateway.OpDelete:
		event.Before, event.After = event.After, nil
	}
	return stamp.Append(events, event)
}
