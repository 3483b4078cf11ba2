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
//	message  flags (1), lane (4), key (8), the id, schema and table, each after its size as a varint, and the body
//	rest     the time, in Unix milliseconds (8)
//	barrier  nothing
const (
	messageRecord = 'm'
	restRecord    = 'r'
	barrierRecord = 'b'

	sizeBytes, fixedBytes   = 4, 13
	aloneFlag, verbatimFlag = 1, 2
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
	return 64 + len(r.message.ID) + len(table.Schema) + len(table.Name) + len(r.message.Body)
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
		dst = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(append(dst, flags), uint32(m.Lane)), m.Key)
		dst = append(appendField(appendField(appendField(dst, m.ID), table.Schema), table.Name), m.Body...)
	}
	binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start))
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
	var fields [3][]byte
	rest := data[fixedBytes:]
	for i := range fields {
		size, n := binary.Uvarint(rest)
		if n <= 0 || size > uint64(len(rest)-n) {
			return errMalformed
		}
		fields[i], rest = rest[n:][:size:size], rest[n:][size:]
	}
	table := r.message.Table
	if last := r.table(); last.Schema != string(fields[1]) || last.Name != string(fields[2]) {
		if table = nil; len(fields[2]) > 0 {
			table = &gateway.Table{TableName: gateway.TableName{Schema: string(fields[1]), Name: string(fields[2])}}
		}
	}
	r.message = producers.Message{
		Lane: int(binary.BigEndian.Uint32(data[1:])), Key: binary.BigEndian.Uint64(data[5:]), Body: rest[:len(rest):len(rest)], ID: fields[0],
		Alone: data[0]&aloneFlag != 0, Verbatim: data[0]&verbatimFlag != 0, Table: table,
	}
	return nil
}
