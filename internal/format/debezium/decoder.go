package debezium

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsonrow"
	"github.com/sluice/sluice/internal/format/stamp"
	"github.com/sluice/sluice/internal/format/value"
)

// newDecoder returns a decoder that leaves values as the payload spells them, with or without its schema.
func newDecoder() format.Decoder {
	return jsonrow.Decoder[payload]{Format: gateway.Debezium, Append: (*payload).appendEvents}
}

type payload struct {
	Op      string         `json:"op"`
	Before  map[string]any `json:"before"`
	After   map[string]any `json:"after"`
	Source  jsonrow.Source `json:"source"`
	Sluice  *ownFields     `json:"sluice"`
	Wrapped *payload       `json:"payload"`
}

type ownFields struct {
	stamp.Fields
	KeyJSON   string             `json:"key"`
	GroupJSON string             `json:"group"`
	Omitted   map[string]*string `json:"omitted"`
}

func (p *payload) appendEvents(events []format.Event) (_ []format.Event, err error) {
	p = cmp.Or(p.Wrapped, p)
	event := p.Source.Event()
	event.Before, event.After = value.MarkUnavailable(p.Before), value.MarkUnavailable(p.After)
	if event.Op, err = stamp.ParseOp(p.Op); err == nil && p.Sluice != nil {
		err = p.Sluice.apply(&event)
	}
	return append(events, event), err
}

func (f *ownFields) apply(event *format.Event) error {
	if f.GroupJSON != "" {
		f.Group = []byte(f.GroupJSON)
	}
	reader := json.NewDecoder(strings.NewReader(cmp.Or(f.KeyJSON, "null")))
	reader.UseNumber()
	if err := reader.Decode(&f.Key); err != nil {
		return fmt.Errorf("read its key: %w", err)
	}
	for place, text := range f.Omitted {
		side, name, _ := strings.Cut(place, ".")
		switch row := map[string]map[string]any{"before": event.Before, "after": event.After}[side]; {
		case row == nil:
			return fmt.Errorf("it omits a value of a row that it lacks, %.20q", side)
		case text == nil:
			delete(row, name)
		default:
			row[name] = *text
		}
	}
	return f.Apply(event)
}
