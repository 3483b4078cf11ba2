package sink

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/value"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/shaper"
	"github.com/sluice/sluice/producers"
)

// custom sends each row event as the message that the sink's table block makes of it.
type custom struct {
	lowLatency
	shaper *shaper.Shaper
	// refuses is nil if the destination takes any message.
	refuses func(*producers.Message) *gateway.Problem

	message producers.Message
	// text backs the message's attributes. When it grows, earlier ones keep the old array.
	text []byte
}

func newCustom(shaper *shaper.Shaper, refuses func(*producers.Message) *gateway.Problem, output *output) *custom {
	return &custom{lowLatency: lowLatency{baseEncoder{output: output}}, shaper: shaper, refuses: refuses}
}

func (c *custom) add(ctx context.Context, change *gateway.Change, to address) (err error) {
	if to.lane == everyLane {
		return nil
	}
	m := &c.message
	c.text, m.Attributes = c.text[:0], m.Attributes[:0]
	if m.Body, err = c.shaper.Message(m.Body[:0], change, c.attribute); err != nil {
		return err
	}
	c.keep("sluice.id", false, change.AppendID(c.text))
	c.keep("sluice.position", false, change.Position.Append(c.text))
	m.Group = appendGroup(m.Group[:0], change)
	if c.refuses != nil {
		if err := c.refuses(m); err != nil {
			return &gateway.Problem{
				Err: fmt.Errorf("the message for a row of table %s (%s) cannot be sent: %w", change.Table.TableName, shape.DescribeKey(change), err.Err),
				Fix: err.Fix + "; then start Sluice again, without a reset",
			}
		}
	}
	p := parcel{to: address{key: xxhash.Sum64(m.Group)}, body: m.Body, group: m.Group, attributes: m.Attributes, change: change}
	if cap(m.Body) > keptBytes {
		m.Body = nil
	}
	return c.output.send(ctx, &p)
}

// attribute leaves out an empty value, which no service takes.
func (c *custom) attribute(name string, text []byte, number bool) error {
	if len(text) > 0 {
		c.keep(name, number, append(c.text, text...))
	}
	return nil
}

// keep adds the attribute whose value has been appended to text.
func (c *custom) keep(name string, number bool, text []byte) {
	c.message.Attributes = append(c.message.Attributes, producers.Attribute{Name: name, Value: text[len(c.text):], Number: number})
	c.text = text
}

// appendGroup spells a string as it is, and all else as JSON. Without a group it spells the key, or the name of a table that has none.
func appendGroup(dst []byte, change *gateway.Change) []byte {
	table := change.Table
	switch {
	case change.Group != nil:
		dst = append(dst, change.Group...)
	case len(table.Key) == 0:
		return append(dst, table.String()...)
	case len(table.Key) == 1:
		dst = value.AppendJSON(dst, &table.Columns[table.Key[0]], change.KeyRow()[table.Key[0]].Data)
	default:
		for _, i := range table.Key {
			dst = value.AppendJSON(append(dst, ','), &table.Columns[i], change.KeyRow()[i].Data)
		}
		dst[0] = '['
		return append(dst, ']')
	}
	var text string
	if dst[0] == '"' && json.Unmarshal(dst, &text) == nil {
		return append(dst[:0], text...)
	}
	return dst
}
