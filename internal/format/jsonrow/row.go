// Package jsonrow is what the formats of JSON lines share: their reading, and for dms, maxwell
// and debezium, rows that are spelled as another tool does, with Sluice's own fields beside them.
package jsonrow

import (
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsontext"
	"github.com/sluice/sluice/internal/format/stamp"
	"github.com/sluice/sluice/internal/format/value"
)

// Spell appends a present value as JSON. If it reports false, it has appended nothing.
type Spell func(dst []byte, column *gateway.Column, data []byte) ([]byte, bool)

// AsInJSON is the Spell of the json format.
func AsInJSON(dst []byte, column *gateway.Column, data []byte) ([]byte, bool) {
	return value.AppendJSON(dst, column, data), true
}

// AsText is the Spell that leaves every value to the server's text.
func AsText(dst []byte, _ *gateway.Column, _ []byte) ([]byte, bool) { return dst, false }

// Columns writes one table's columns.
type Columns struct {
	Table *gateway.Table
	// Members holds each name, quoted and followed by a colon.
	Members [][]byte
}

// ColumnsOf returns a table's Columns.
func ColumnsOf(table *gateway.Table) Columns {
	c := Columns{Table: table}
	for i := range table.Columns {
		c.Members = append(c.Members, jsontext.Member(table.Columns[i].Name))
	}
	return c
}

// AppendValue appends column i of a row. What spell refuses is sent as the server's text.
func (c *Columns) AppendValue(dst []byte, spell Spell, row gateway.Row, i int) []byte {
	switch row[i].Presence {
	case gateway.Present:
		if out, ok := spell(dst, &c.Table.Columns[i], row[i].Data); ok {
			return out
		}
		return jsontext.AppendString(dst, row[i].Data)
	case gateway.Unavailable:
		return jsontext.AppendQuoted(dst, format.Unavailable)
	}
	return append(dst, "null"...)
}

// AppendRow appends an object of the columns that were logged and that keep lets pass.
func (c *Columns) AppendRow(dst []byte, spell Spell, row gateway.Row, keep func(i int) bool) []byte {
	dst = append(dst, '{')
	for i := range row {
		if row[i].Presence != gateway.Absent && keep(i) {
			dst = append(c.AppendValue(append(dst, c.Members[i]...), spell, row, i), ',')
		}
	}
	return jsontext.Close(dst, '}')
}

// AppendKey appends a row's key as the json format spells it, since the tools' own spellings can merge two keys.
func (c *Columns) AppendKey(dst []byte, row gateway.Row) []byte {
	if row == nil || len(c.Table.Key) == 0 {
		return append(dst, "null"...)
	}
	dst = append(dst, '{')
	for _, i := range c.Table.Key {
		dst = append(c.AppendValue(append(dst, c.Members[i]...), AsInJSON, row, i), ',')
	}
	return jsontext.Close(dst, '}')
}

// AppendStamp ends a change's line with the member sluice.
func (c *Columns) AppendStamp(dst []byte, change *gateway.Change, route format.Route) []byte {
	dst = stamp.AppendOp(stamp.AppendPlace(append(dst, `,"sluice":{`...), change, route), change.Op)
	if change.Transaction != nil {
		dst = strconv.AppendInt(append(dst, `,"ts_ms":`...), change.Transaction.CommitMicros/1000, 10)
	}
	if dst = c.AppendKey(append(dst, `,"key":`...), change.KeyRow()); route.KeyChange {
		dst = c.AppendKey(append(dst, `,"old_key":`...), change.Before)
	}
	return append(dst, "}}\n"...)
}

// AppendMarkerStamp ends a marker's line with the member sluice.
func AppendMarkerStamp(dst []byte, marker format.Control) []byte {
	return append(stamp.AppendControl(append(dst, `,"sluice":{`...), marker), "}}\n"...)
}

// Stateless completes a format.Codec of lines that carries nothing over a restart.
type Stateless struct{}

// State implements format.Codec.
func (Stateless) State() []byte { return nil }

// Framing implements format.Codec.
func (Stateless) Framing() format.Framing { return format.Framing{} }
