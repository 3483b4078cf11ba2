package kinesis

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"slices"
	"strconv"
	"unicode/utf16"

	"github.com/sluice/sluice/internal/format/convention"
	"github.com/sluice/sluice/internal/format/jsontext"
	"github.com/sluice/sluice/internal/transport/queue"
)

// recordOverhead is the most JSON around one record's data.
const recordOverhead = 96

// putRecords spells the body of a PutRecords request.
type putRecords struct {
	head []byte
	// lanes has the start of each lane's records, up to the data.
	lanes [][]byte
}

func (s *stream) newPutRecords(lanes int) *putRecords {
	member := "StreamName"
	if s.arn != nil {
		member = "StreamARN"
	}
	p := &putRecords{head: append(jsontext.AppendQuoted([]byte(`{"`+member+`":`), s.label), `,"Records":[`...)}
	for lane := range lanes {
		p.lanes = append(p.lanes, []byte(`{"PartitionKey":"`+strconv.Itoa(lane)+`","ExplicitHashKey":"`+convention.HashKey(lane, lanes).String()+`","Data":"`))
	}
	return p
}

func (p *putRecords) size(entries, data int) int {
	return len(p.head) + entries*recordOverhead + base64.StdEncoding.EncodedLen(data)
}

func (p *putRecords) append(dst []byte, batch []*queue.Entry) []byte {
	dst = append(dst, p.head...)
	for _, entry := range batch {
		if entry.Group == nil {
			dst = append(dst, p.lanes[entry.Lane]...)
		} else {
			dst = append(jsontext.AppendString(append(dst, `{"PartitionKey":`...), partitionKey(entry.Group)), `,"Data":"`...)
		}
		dst = append(appendBase64(dst, entry.Body), `"},`...)
	}
	return append(jsontext.Close(dst, ']'), '}')
}

func partitionKey(group []byte) []byte {
	const mostCharacters = 256
	if len(group) == 0 || len(group) > mostCharacters && len(utf16.Encode(bytes.Runes(group))) > mostCharacters {
		return convention.Digest(group)
	}
	return group
}

// base64Pairs has the two characters for each 12 bits.
var base64Pairs = func() (pairs [1 << 12]uint16) {
	var text [4]byte
	for bits := range pairs {
		base64.StdEncoding.Encode(text[:], []byte{byte(bits >> 4), byte(bits << 4), 0})
		pairs[bits] = binary.LittleEndian.Uint16(text[:])
	}
	return pairs
}()

// appendBase64 is base64.StdEncoding.AppendEncode, six bytes at a step. Every byte that goes to Kinesis passes here.
func appendBase64(dst, data []byte) []byte {
	dst = slices.Grow(dst, base64.StdEncoding.EncodedLen(len(data)))
	room := dst[len(dst):cap(dst)]
	for len(data) >= 8 && len(room) >= 8 {
		bits := binary.BigEndian.Uint64(data)
		binary.LittleEndian.PutUint64(room, uint64(base64Pairs[bits>>52])|uint64(base64Pairs[bits>>40&0xfff])<<16|
			uint64(base64Pairs[bits>>28&0xfff])<<32|uint64(base64Pairs[bits>>16&0xfff])<<48)
		data, room = data[6:], room[8:]
	}
	return base64.StdEncoding.AppendEncode(dst[:cap(dst)-len(room)], data)
}
