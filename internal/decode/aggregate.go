package decode

import (
	"context"

	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/internal/format/kpl"
)

// unpack appends the events of a message or, if it is a KPL aggregate, of each of its records.
func (d *Decoder) unpack(ctx context.Context, events []*Event, m *destination.Message) ([]*Event, error) {
	if d.Bare || !kpl.Is(m.Body) {
		return d.decode(ctx, events, m, m.Body)
	}
	records, err := kpl.Unpack(m.Body)
	for i := 0; i < len(records) && err == nil; i++ {
		events, err = d.decode(ctx, events, m, records[i])
	}
	if err != nil {
		return nil, err
	}
	return events, nil
}
