package canal

import (
	"context"
	"encoding/json"
	"fmt"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/mysqlshape"
	"github.com/sluice/sluice/internal/format/stamp"
)

// NewDecoder returns a decoder, which is safe for concurrent use. Values are strings, or bytes for binary types.
func NewDecoder() format.Decoder { return decoder{} }

type decoder struct{}

func (decoder) Decode(_ context.Context, message []byte) ([]format.Event, error) {
	var p parser
	var events []format.Event
	switch packet := p.parse(message); {
	case p.err != nil:
	case packet.get(packetType).varint != typeMessages:
		p.err = fmt.Errorf("its type is %d, not MESSAGES", packet.get(packetType).varint)
	case packet.get(packetCompression).varint > compressionNone:
		p.err = fmt.Errorf("its compression is %d, and only NONE is read", packet.get(packetCompression).varint)
	default:
		for _, entry := range p.parse(packet.get(packetBody).data).all(messagesItem) {
			events = append(events, p.entry(p.parse(entry))...)
		}
	}
	if p.err != nil {
		return nil, fmt.Errorf("canal packet: %w", p.err)
	}
	return events, nil
}

func (p *parser) entry(entry fields) (events []format.Event) {
	header := p.parse(entry.get(entryHeader).data)
	event := format.Event{
		Table:  gateway.TableName{Schema: header.text(headerSchema), Name: header.text(headerTable)},
		Micros: int64(header.get(headerExecuteTime).varint) * 1000,
	}
	own := p.stamp(header)
	switch entry.get(entryType).varint {
	case entryRowData:
		events = p.rowChange(p.parse(entry.get(entryStoreValue).data), event)
	case entryBegin:
		event.Kind = format.Begin
		events = append(events, event)
	case entryEnd:
		event.Kind, event.Transaction = format.End, p.parse(entry.get(entryStoreValue).data).text(transactionID)
		events = append(events, event)
	case entryHeartbeat:
		if own != nil { // Canal's own heartbeats promise nothing.
			events = append(events, format.Event{Table: event.Table})
		}
	}
	for i := range events {
		p.fail(own.Apply(&events[i]))
	}
	return events
}

func (p *parser) fail(err error) {
	if p.err == nil {
		p.err = err
	}
}

func (p *parser) rowChange(change fields, event format.Event) (events []format.Event) {
	event.Op = gateway.OpDDL
	if kind := change.get(changeEventType).varint; kind < uint64(len(eventTypes)) {
		event.Op = mysqlshape.Op(eventTypes[kind])
	}
	if event.Op == gateway.OpDDL || event.Op == gateway.OpTruncate {
		event.Kind, event.Statement = format.DDL, change.text(changeSQL)
		return []format.Event{event}
	}
	for _, data := range change.all(changeRows) {
		row := p.parse(data)
		var key, afterKey []string
		event.Before, key = p.columns(row.all(rowBefore))
		if event.After, afterKey = p.columns(row.all(rowAfter)); event.After != nil {
			key = afterKey
		}
		event.Key = stamp.Key(&event, key)
		events = append(events, event)
	}
	return events
}

func (p *parser) columns(columns [][]byte) (row map[string]any, key []string) {
	if len(columns) == 0 {
		return nil, nil
	}
	row = make(map[string]any, len(columns))
	for _, data := range columns {
		column := p.parse(data)
		name := column.text(columnName)
		row[name] = nil
		if column.get(columnIsNull).varint == 0 {
			row[name] = mysqlshape.FromCanal(column.text(columnMySQLType), column.text(columnValue))
		}
		if column.get(columnIsKey).varint != 0 {
			key = append(key, name)
		}
	}
	return row, key
}

// stamp returns Sluice's fields, or nil if the header has none.
func (p *parser) stamp(header fields) *stamp.Fields {
	props := map[string]string{}
	for _, data := range header.all(headerProps) {
		pair := p.parse(data)
		if name, ok := strings.CutPrefix(pair.text(pairKey), "sluice."); ok {
			props[name] = pair.text(pairValue)
		}
	}
	if len(props) == 0 {
		return nil
	}
	number := func(name string) int64 {
		if props[name] == "" {
			return 0
		}
		n, err := strconv.ParseInt(props[name], 10, 64)
		if err != nil {
			p.fail(fmt.Errorf("sluice.%s is %.20q, not a number", name, props[name]))
		}
		return n
	}
	own := &stamp.Fields{
		Kind: props["kind"], ID: props["id"], Position: props["position"], Op: props["op"],
		Lane: int(number("lane")), Lanes: int(number("lanes")), Replay: props["replay"] == "true",
		Transaction: props["transaction"], Order: number("order"), Count: number("count"), Fragment: int(number("fragment")),
		Rows: number("rows"), SweepBelow: props["sweep_below"],
	}
	if group, ok := props["group"]; ok {
		own.Group = []byte(group)
	}
	if columns, ok := props["columns"]; ok {
		p.fail(json.Unmarshal([]byte(columns), &own.Columns))
	}
	return own
}
