package sink

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/formats"
	"github.com/sluice/sluice/internal/shaper"
	"github.com/sluice/sluice/producers"
)

// Preview is a Sink for one table's rows, whose messages become lines of JSON. It reaches no destination, registry or folder.
type Preview struct {
	sink   *Sink
	change gateway.Change
	// decoder is nil for the formats that are shown as they are.
	decoder format.Decoder
	caught  catcher
	lines   bytes.Buffer

	wanted, read, passed int
	err                  error
}

// previewLine is one message. Lane is nil, and Group a string, in the custom format.
type previewLine struct {
	Sink       string         `json:"sink"`
	Table      string         `json:"table"`
	Lane       *int           `json:"lane,omitempty"`
	Group      any            `json:"group,omitempty"`
	Attributes map[string]any `json:"attributes,omitempty"`
	Message    any            `json:"message"`
}

// NewPreview takes a table as the pipeline's rules leave it, and how many messages are wanted. The caller must Close it.
func NewPreview(ctx context.Context, pipeline *gateway.Pipeline, config gateway.Sink, env Env, table *gateway.Table, wanted int) (*Preview, error) {
	// The mode adds only control events, and no row has an earlier one to differ from.
	config.Mode, config.Rules = gateway.LowLatency, slices.Clone(config.Rules)
	config.Compression = "" // what a reader expands is what is shown
	for i := range config.Rules {
		config.Rules[i].WhenChanged = nil
	}
	t := &Target{pipeline: pipeline, config: config, meter: newMeter(slog.New(slog.DiscardHandler), config.Mode)}
	var err error
	if t.kind, err = env.TypeOf(&config); err != nil {
		return nil, err
	}
	if t.rules, err = shaper.Parse(pipeline, &t.config); err != nil {
		return nil, err
	}
	if t.format.Type, err = formats.Table.Find(string(config.Format)); err != nil {
		return nil, err
	}
	p := &Preview{wanted: wanted, change: firstChange(&config, table)}
	if !t.format.Bare {
		if t.format.Coders, err = t.format.Open(ctx, format.Schemas{}); err != nil {
			return nil, err
		}
		p.decoder = t.format.NewDecoder()
	}
	p.sink = t.newSink(Options{}, func(options producers.Options) producers.Producer {
		p.caught.framing = options.Framing
		return &p.caught
	})
	return p, nil
}

// firstChange poses as a snapshot row or, to a sink that takes none, as the first kind of change that it does take.
func firstChange(config *gateway.Sink, table *gateway.Table) gateway.Change {
	ops := []gateway.Op{gateway.OpRead, gateway.OpCreate, gateway.OpUpdate, gateway.OpDelete}
	change := gateway.Change{Op: ops[max(slices.IndexFunc(ops, config.TakesOp), 0)], Table: table, Position: gateway.Between(0, 0, 0)}
	if change.Op != gateway.OpRead {
		change.Position, change.Transaction = gateway.Position{}, &gateway.Transaction{CommitMicros: time.Now().UnixMicro()}
	}
	return change
}

// Offer sends a row if more messages are wanted, and reports whether they still are.
func (p *Preview) Offer(ctx context.Context, row gateway.Row) (more bool) {
	if p.passed == p.wanted || p.err != nil {
		return false
	}
	p.read++
	change := p.change
	if change.Op == gateway.OpRead {
		change.Ordinal = uint64(p.read)
	} else {
		change.Position.Index = uint64(p.read)
	}
	if change.Op != gateway.OpDelete {
		change.After = row
	}
	if change.Op == gateway.OpDelete || change.Op == gateway.OpUpdate {
		change.Before = row
	}
	p.caught.message = nil
	if p.err = p.sink.Write(ctx, &change); p.err == nil && p.caught.message != nil {
		p.passed++
		p.err = p.print(ctx, p.caught.message)
	}
	return p.passed < p.wanted && p.err == nil
}

func (p *Preview) print(ctx context.Context, m *producers.Message) error {
	t := p.sink.target
	line := previewLine{Sink: t.config.Name, Table: p.change.Table.String(), Message: json.RawMessage(m.Body)}
	if t.format.Bare {
		line.Group = string(m.Group)
		if !json.Valid(m.Body) || m.Body[0] != '{' && m.Body[0] != '[' {
			line.Message = string(m.Body)
		}
		if t.kind.Refuses != nil { // the others have no attributes
			line.Attributes = attributesOf(m)
		}
	} else if err := p.decode(ctx, m, &line); err != nil {
		return err
	}
	encoder := json.NewEncoder(&p.lines)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(line)
}

func attributesOf(m *producers.Message) map[string]any {
	attributes := map[string]any{}
	for _, a := range m.Attributes {
		if attributes[a.Name] = string(a.Value); a.Number {
			attributes[a.Name] = json.Number(a.Value)
		}
	}
	return attributes
}

// decode completes a line from the one event that a message holds.
func (p *Preview) decode(ctx context.Context, m *producers.Message, line *previewLine) error {
	events, err := p.decoder.Decode(ctx, m.Body)
	for _, e := range events {
		if line.Lane = &e.Lane; e.Group != nil {
			line.Group = json.RawMessage(e.Group)
		}
		if p.sink.target.format.PrintsAsIs {
			continue
		}
		readable := formats.Readable{
			Op: e.Op.String(), Table: e.Table.String(), Key: e.Key, Group: e.Group, Before: e.Before, After: e.After, Position: e.Position, Lane: e.Lane,
		}
		if e.Micros != 0 {
			readable.Time = time.UnixMicro(e.Micros).UTC()
		}
		line.Message = readable
	}
	return err
}

// Lines returns the messages so far.
func (p *Preview) Lines() []byte { return p.lines.Bytes() }

// Finding says how it went. Whole says that the table has no rows but those that were offered.
func (p *Preview) Finding(whole bool) gateway.Finding {
	subject := Subject(p.sink.target.config.Name)
	if p.err != nil {
		failure := gateway.Failed(subject, p.err, "")
		failure.Message = strings.TrimPrefix(failure.Message, subject+": ")
		return failure
	}
	finding := gateway.Finding{
		Level: gateway.OK, Subject: subject, Message: fmt.Sprintf("table %s: %d read, %d passed", p.change.Table.TableName, p.read, p.passed),
	}
	if p.change.Op != gateway.OpRead {
		finding.Message += fmt.Sprintf(", as %q since the sink takes no snapshot rows", p.change.Op)
	}
	switch {
	case p.passed == p.wanted:
	case whole:
		finding.Message += "; it has no more rows"
	default:
		finding.Message += "; a preview reads no further"
	}
	if p.passed == 0 {
		finding.Level = gateway.Warning
	}
	return finding
}

// Close stops the Sink.
func (p *Preview) Close() { p.sink.Close() }

// catcher is a producer that keeps the last message, framed. Its labels last until the Sink's next Write.
type catcher struct {
	framing producers.Framing
	message *producers.Message
}

func (c *catcher) Send(m producers.Message) error {
	m.Body, c.message = c.framing.Append(nil, m), &m
	return nil
}

func (c *catcher) Flush() error                { return nil }
func (c *catcher) Ready(context.Context) error { return nil }
func (c *catcher) Close()                      {}

func (c *catcher) Mark() func(context.Context) error { return c.Ready }
