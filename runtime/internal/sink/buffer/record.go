package buffer

import (
	"encoding/binary"
	"errors"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/producers"
)

// A record of the log is its size (4 bytes), its kind (1), and then, as part of state.BufferFormat,
//
//	message  flags (1), lane (4), key (8), the id, schema and table, each after its size as a varint, and the body.
//	         With groupFlag, before the body: the group, a count, and each attribute's name, behind an n or s, and value
//	rest     the time, in Unix milliseconds (8)
//	barrier  nothing
const (
	messageRecord = 'm'
	restRecord    = 'r'
	barrierRecord = 'b'

	sizeBytes, fixedBytes              = 4, 13
	aloneFlag, verbatimFlag, groupFlag = 1, 2, 4
)

var errMalformed = errors.New("it holds a malformed record")

type record struct {
	kind    byte
	message producers.Message
	time    time.Time
}

func (r *record) table() (name gateway.TableName) {
	if r.message.Table != nil {
		name = r.message.Table.TableName
	}
	return name
}

func (r *record) mostBytes() int {
	table := r.table()
	return 64 + len(r.message.ID) + len(table.Schema) + len(table.Name) + len(r.message.Body) + len(r.message.Group) + 2*r.message.LabelBytes()
}

func (r *record) append(dst []byte) []byte {
	start := len(dst)
	dst = append(dst, 0, 0, 0, 0, r.kind)
	switch m, table := &r.message, r.table(); r.kind {
	case restRecord:
		dst = binary.BigEndian.AppendUint64(dst, uint64(r.time.UnixMilli()))
	case messageRecord:
		var flags byte
		if m.Alone {
			flags |= aloneFlag
		}
		if m.Verbatim {
			flags |= verbatimFlag
		}
		if m.Group != nil {
			flags |= groupFlag
		}
		dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(append(dst, flags), uint32(m.Lane)), m.Key)
		if dst = appendField(appendField(appendField(dst, m.ID), table.Schema), table.Name); m.Group != nil {
			dst = appendLabels(dst, m)
		}
		dst = append(dst, m.Body...)
	}
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start))
	return dst
}

func appendLabels(dst []byte, m *producers.Message) []byte {
	dst = binary.AppendUvarint(appendField(dst, m.Group), uint64(len(m.Attributes)))
	for _, a := range m.Attributes {
		kind := "s"
		if a.Number {
			kind = "n"
		}
		dst = appendField(appendField(dst, kind+a.Name), a.Value)
	}
	return dst
}

func appendField[T string | []byte](dst []byte, field T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

func recordSize(log []byte) int { return int(binary.BigEndian.Uint32(log)) }

// read takes the place of the log's first record, and points into the log. It returns the record's size.
func (r *record) read(log []byte) (int, error) {
	if len(log) <= sizeBytes || recordSize(log) <= sizeBytes || recordSize(log) > len(log) {
		return 0, errMalformed
	}
	size := recordSize(log)
	r.kind = log[sizeBytes]
	switch rest := log[sizeBytes+1 : size]; {
	case r.kind == barrierRecord:
	case r.kind == restRecord && len(rest) == 8:
		r.time = time.UnixMilli(int64(binary.BigEndian.Uint64(rest)))
	case r.kind == messageRecord && len(rest) >= fixedBytes:
		return size, r.readMessage(rest)
	default:
		return 0, errMalformed
	}
	return size, nil
}

func (r *record) readMessage(data []byte) error {
	rest, sound := data[fixedBytes:], true
	count := func() uint64 {
		size, n := binary.Uvarint(rest)
		if sound = sound && n > 0 && size <= uint64(len(rest)-n); !sound {
			return 0
		}
		rest = rest[n:]
		return size
	}
	field := func() (next []byte) {
		size := count()
		next, rest = rest[:size:size], rest[size:]
		return next
	}
	fields := [3][]byte{field(), field(), field()}
	var group []byte
	var attributes []producers.Attribute
	if data[0]&groupFlag != 0 {
		group = field()
		for range count() {
			if name, value := field(), field(); len(name) > 0 {
				attributes = append(attributes, producers.Attribute{Name: string(name[1:]), Value: value, Number: name[0] == 'n'})
			}
		}
	}
	if !sound {
		return errMalformed
	}
	table := r.message.Table
	if last := r.table(); last.Schema != string(fields[1]) || last.Name != string(fields[2]) {
		if table = nil; len(fields[2]) > 0 {
			table = &gateway.Table{TableName: gateway.TableName{Schema: string(fields[1]), Name: string(fields[2])}}
		}
	}
	r.message = producers.Message{
		Lane: int(binary.BigEndian.Uint32(data[1:])), Key: binary.BigEndian.Uint64(data[5:]), Body: rest[:len(rest):len(rest)], ID: fields[0],
		Alone: data[0]&aloneFlag != 0, Verbatim: data[0]&verbatimFlag != 0, Table: table, Group: group, Attributes: attributes,
	}
	return nil
}
