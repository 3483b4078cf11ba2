package openprotocol

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/stamp"
	"github.com/sluice/sluice/internal/format/tso"
)

// NewDecoder returns a decoder, which is safe for concurrent use. Values are numbers, strings, or bytes for binary types.
func NewDecoder() format.Decoder { return decoder{} }

type decoder struct{}

type eventKey struct {
	TS     uint64        `json:"ts"`
	Schema string        `json:"scm"`
	Table  string        `json:"tbl"`
	Type   int           `json:"t"`
	Sluice *stamp.Fields `json:"sluice"`
}

type eventValue struct {
	Updated  map[string]column `json:"u"`
	Previous map[string]column `json:"p"`
	Deleted  map[string]column `json:"d"`
	Query    string            `json:"q"`
	Type     int               `json:"t"`
}

type column struct {
	Code   int  `json:"t"`
	Handle bool `json:"h"`
	Flags  int  `json:"f"`
	Value  any  `json:"v"`
}

func (decoder) Decode(_ context.Context, message []byte) ([]format.Event, error) {
	if len(message) < lengthSize || binary.BigEndian.Uint64(message) != version {
		return nil, errors.New("an open_protocol message starts with version 1 in 8 bytes, and this one does not")
	}
	var events []format.Event
	for rest := message[lengthSize:]; len(rest) > 0; {
		var key eventKey
		var val eventValue
		var event format.Event
		var err error
		if rest, err = readPart(rest, &key); err == nil {
			rest, err = readPart(rest, &val)
		}
		if err == nil {
			event, err = decodeEvent(&key, &val)
		}
		if err != nil {
			return nil, fmt.Errorf("event %d of an open_protocol message: %w", len(events)+1, err)
		}
		events = append(events, event)
	}
	return events, nil
}

// readPart reads a length and that much JSON.
func readPart(data []byte, into any) (rest []byte, err error) {
	if len(data) < lengthSize || binary.BigEndian.Uint64(data) > uint64(len(data)-lengthSize) {
		return nil, errors.New("it is cut short")
	}
	end := lengthSize + int(binary.BigEndian.Uint64(data))
	if end > lengthSize {
		reader := json.NewDecoder(bytes.NewReader(data[lengthSize:end]))
		reader.UseNumber()
		err = reader.Decode(into)
	}
	return data[end:], err
}

func decodeEvent(key *eventKey, val *eventValue) (format.Event, error) {
	event := format.Event{Table: gateway.TableName{Schema: key.Schema, Name: key.Table}, Micros: int64(key.TS>>tso.CounterBits) * 1000}
	switch key.Type {
	case eventRow:
		if err := val.fill(&event); err != nil {
			return event, err
		}
	case eventDDL:
		event.Kind, event.Op, event.Statement = format.DDL, gateway.OpDDL, val.Query
		if val.Type == ddlTruncate {
			event.Op = gateway.OpTruncate
		}
	case eventResolved:
		event.Kind = format.Resolved
	default:
		return event, fmt.Errorf("its type is %d, not 1, 2 or 3", key.Type)
	}
	err := key.Sluice.Apply(&event)
	if !event.Position.InTransaction() || event.Replay {
		event.Micros = 0 // Its ts is borrowed from the transaction before.
	}
	return event, err
}

func (v *eventValue) fill(event *format.Event) (err error) {
	var key []string
	switch {
	case v.Deleted != nil:
		event.Op = gateway.OpDelete
		event.Before, key, err = decodeRow(v.Deleted)
	case v.Updated == nil:
		err = errors.New("its value has neither u nor d")
	case v.Previous == nil:
		event.Op = gateway.OpCreate
		event.After, key, err = decodeRow(v.Updated)
	default:
		event.Op = gateway.OpUpdate
		if event.Before, _, err = decodeRow(v.Previous); err == nil {
			event.After, key, err = decodeRow(v.Updated)
		}
	}
	event.Key = stamp.Key(event, key)
	return err
}

func decodeRow(columns map[string]column) (row map[string]any, key []string, err error) {
	row = make(map[string]any, len(columns))
	for name, c := range columns {
		if row[name], err = c.decode(); err != nil {
			return nil, nil, fmt.Errorf("column %.64q: %w", name, err)
		}
		if c.Handle || c.Flags&flagHandle != 0 {
			key = append(key, name)
		}
	}
	return row, key, nil
}

func (c *column) decode() (_ any, err error) {
	text, ok := c.Value.(string)
	if !ok {
		return c.Value, nil
	}
	isBinary := c.Flags&flagBinary != 0
	switch spellingOf(c.Code, isBinary) {
	case asBase64:
		var data []byte
		data, err = base64.StdEncoding.DecodeString(text)
		text = string(data)
	case asGoQuoted:
		text, err = strconv.Unquote(`"` + text + `"`)
	default:
		return text, nil
	}
	if isBinary && text != format.Unavailable {
		return []byte(text), err
	}
	return text, err
}
