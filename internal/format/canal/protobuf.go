package canal

import (
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/sluice/sluice/internal/format/value"
)

// The field numbers of CanalProtocol.proto and EntryProtocol.proto.
const (
	packetVersion, packetType, packetCompression, packetBody = 2, 3, 4, 5

	messagesItem = 2

	entryHeader, entryType, entryStoreValue = 1, 2, 3

	headerVersion, headerLogFile, headerLogOffset, headerServerID, headerEncoding = 1, 2, 3, 4, 5
	headerExecuteTime, headerSourceType, headerSchema, headerTable                = 6, 7, 8, 9
	headerEventType, headerProps                                                  = 11, 12

	changeEventType, changeIsDDL, changeSQL, changeRows, changeDDLSchema = 2, 10, 11, 12, 14

	rowBefore, rowAfter = 1, 2

	columnIndex, columnSQLType, columnName, columnIsKey, columnUpdated = 1, 2, 3, 4, 5
	columnIsNull, columnValue, columnMySQLType                         = 6, 8, 10

	transactionExecuteTime, transactionID = 1, 2

	pairKey, pairValue = 1, 2
)

// The values of its enums.
const (
	typeMessages    = 7
	compressionNone = 1

	entryBegin, entryRowData, entryEnd, entryHeartbeat = 1, 2, 3, 4

	sourceMySQL, sourcePostgres = 2, 3
)

var eventTypes = []string{
	1: "INSERT", 2: "UPDATE", 3: "DELETE", 4: "CREATE", 5: "ALTER", 6: "ERASE",
	7: "QUERY", 8: "TRUNCATE", 9: "RENAME", 10: "CINDEX", 11: "DINDEX",
}

func eventType(name string) uint64 { return uint64(slices.Index(eventTypes, name)) }

func appendVarint(dst []byte, field protowire.Number, n uint64) []byte {
	return protowire.AppendVarint(append(dst, byte(field<<3)|byte(protowire.VarintType)), n)
}

// appendText appends a string field. Readers of proto3 refuse a message with one that is not UTF-8.
func appendText(dst []byte, field protowire.Number, text []byte) []byte {
	return protowire.AppendBytes(append(dst, byte(field<<3)|byte(protowire.BytesType)), value.ValidUTF8(text))
}

func appendString(dst []byte, field protowire.Number, text string) []byte {
	return appendText(dst, field, []byte(text))
}

// open starts a field whose length is not yet known, and returns where its content starts.
func open(dst []byte, field protowire.Number) (_ []byte, start int) {
	return append(dst, byte(field<<3)|byte(protowire.BytesType), 0), len(dst) + 2
}

// seal writes the length of the field that was opened at start, making room if one byte is too few.
func seal(dst []byte, start int) []byte {
	length := len(dst) - start
	if extra := protowire.SizeVarint(uint64(length)) - 1; extra > 0 {
		dst = slices.Grow(dst, extra)[:len(dst)+extra]
		copy(dst[start+extra:], dst[start:])
	}
	protowire.AppendVarint(dst[:start-1], uint64(length))
	return dst
}

// fields is a parsed message: the varint and length-delimited fields, in order.
type fields []field

type field struct {
	number protowire.Number
	varint uint64
	data   []byte
}

// parser keeps the first error, so that a decoder can read on and ask once.
type parser struct{ err error }

func (p *parser) parse(message []byte) (parsed fields) {
	for len(message) > 0 && p.err == nil {
		number, kind, n := protowire.ConsumeTag(message)
		if n >= 0 {
			message = message[n:]
			f := field{number: number}
			switch kind {
			case protowire.VarintType:
				f.varint, n = protowire.ConsumeVarint(message)
			case protowire.BytesType:
				f.data, n = protowire.ConsumeBytes(message)
			default:
				n = protowire.ConsumeFieldValue(number, kind, message)
			}
			parsed = append(parsed, f)
		}
		if n < 0 {
			p.err = fmt.Errorf("malformed protobuf: %w", protowire.ParseError(n))
			return nil
		}
		message = message[n:]
	}
	return parsed
}

// get returns a singular field, of which the last copy counts.
func (fs fields) get(number protowire.Number) field {
	for _, f := range slices.Backward(fs) {
		if f.number == number {
			return f
		}
	}
	return field{}
}

func (fs fields) text(number protowire.Number) string { return string(fs.get(number).data) }

// all returns the items of a repeated field.
func (fs fields) all(number protowire.Number) (items [][]byte) {
	for _, f := range fs {
		if f.number == number {
			items = append(items, f.data)
		}
	}
	return items
}
