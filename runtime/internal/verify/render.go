package verify

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/formats"
)

var anyPosition = gateway.Between(1, 0, 0)

// renderer writes an event in the sink's format and reads it back, so that a table's values are spelled as consumers get them.
type renderer struct {
	codec   format.Codec
	decoder format.Decoder
	frame   func(dst, events []byte) []byte
	// numbersLabels says that the format sends an enum as its index.
	numbersLabels   bool
	encoded, framed []byte
}

func newRenderer(ctx context.Context, pipeline string, sink *gateway.Sink) (*renderer, error) {
	kind, err := formats.Table.Find(string(sink.Format))
	if err != nil {
		return nil, err
	}
	coders, err := kind.Open(ctx, format.Schemas{}) // in memory, so that no registry is written to
	if err != nil {
		return nil, err
	}
	r := &renderer{codec: coders.NewCodec(format.Settings{Pipeline: pipeline, Options: sink.FormatOptions}), decoder: coders.NewDecoder()}
	r.frame = r.codec.Framing().Frame

	probe := &gateway.Table{
		TableName: gateway.TableName{Schema: "sluice", Name: "probe"}, Engine: gateway.MySQL, Key: []int{0},
		Columns: []gateway.Column{{Name: "e", Type: "enum('a')", Base: "enum", Kind: gateway.KindEnum, Labels: []string{"a"}}},
	}
	event, err := r.render(ctx, &gateway.Change{Op: gateway.OpRead, Table: probe, After: gateway.Row{{Data: []byte("a")}}, Position: anyPosition})
	r.numbersLabels = err == nil && event.After["e"] != "a"
	return r, err
}

func (r *renderer) render(ctx context.Context, change *gateway.Change) (_ *format.Event, err error) {
	if r.encoded, err = r.codec.AppendChange(ctx, r.encoded[:0], change, format.Route{Lanes: 1}); err != nil {
		return nil, err
	}
	message := r.encoded
	if r.frame != nil {
		r.framed = r.frame(r.framed[:0], r.encoded)
		message = r.framed
	}
	events, err := r.decoder.Decode(ctx, message)
	if err == nil && len(events) != 1 {
		err = fmt.Errorf("a row came back as %d events", len(events))
	}
	if err != nil {
		return nil, err
	}
	return &events[0], nil
}
