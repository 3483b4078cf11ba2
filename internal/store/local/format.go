package local

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"strconv"

	"github.com/sluice/sluice/internal/state"
)

// The journal, a request and a chunk are all laid out as
//
//	"sluice state format N\n"  seal  frame...
//	seal:  length (8 bytes), CRC-32C of it (4)
//	frame: size (4 bytes), CRC-32C of size and payload (4), payload
//
// The seal says how much of the file is known to have reached the disk. A fault within that length
// is damage. One beyond it is a write that a crash tore, and that nobody was told had succeeded.
//
// The journal's N is the state's format. Requests and chunks have not changed since the first, and
// keep its number, so that a leader of an older release can read this one's requests.
const (
	magic         = "sluice state format "
	sealSize      = 12
	frameOverhead = 8
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

func firstLine(format int) string { return magic + strconv.Itoa(format) + "\n" }

// newerFormat is the error for a file of that version.
type newerFormat int

func (v newerFormat) Error() string {
	return fmt.Sprintf("has format version %d, and this Sluice reads version %d", int(v), state.FormatVersion)
}

func appendSeal(dst []byte, length int) []byte {
	dst = binary.BigEndian.AppendUint64(dst, uint64(length))
	return binary.BigEndian.AppendUint32(dst, crc32.Checksum(dst[len(dst)-8:], castagnoli))
}

func frameSum(size, payload []byte) uint32 {
	return crc32.Update(crc32.Checksum(size, castagnoli), castagnoli, payload)
}

func appendFrame(dst, payload []byte) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(payload)))
	dst = binary.BigEndian.AppendUint32(dst, frameSum(dst[len(dst)-4:], payload))
	return append(dst, payload...)
}

// sealedFile returns a whole file with one frame.
func sealedFile(format int, payload []byte) []byte {
	line := firstLine(format)
	length := len(line) + sealSize + frameOverhead + len(payload)
	return appendFrame(appendSeal(append(make([]byte, 0, length), line...), length), payload)
}

// parseFormat reads the first line.
func parseFormat(data []byte) (int, error) {
	rest, ours := bytes.CutPrefix(data, []byte(magic))
	digits, _, _ := bytes.Cut(rest, []byte("\n"))
	format, err := strconv.Atoi(string(digits))
	switch {
	case !ours || err != nil:
	case format > state.FormatVersion:
		return 0, newerFormat(format)
	case format >= state.FirstFormat && bytes.HasPrefix(data, []byte(firstLine(format))):
		return format, nil
	}
	return 0, errors.New("it does not start as a state file does")
}

// parsedFile has at least one payload, each pointing into the file's data, and where the last one ends.
type parsedFile struct {
	format, end int
	payloads    [][]byte
}

func parseFile(data []byte) (parsedFile, error) {
	format, err := parseFormat(data)
	if err != nil {
		return parsedFile{}, err
	}
	end := len(firstLine(format)) + sealSize
	if len(data) < end {
		return parsedFile{}, errors.New("its header is cut short")
	}
	seal := data[end-sealSize : end]
	if crc32.Checksum(seal[:8], castagnoli) != binary.BigEndian.Uint32(seal[8:]) {
		return parsedFile{}, errors.New("its header fails its checksum")
	}
	var payloads [][]byte
	for len(data)-end >= frameOverhead {
		head, rest := data[end:end+frameOverhead], data[end+frameOverhead:]
		size := binary.BigEndian.Uint32(head)
		if uint64(size) > uint64(len(rest)) || frameSum(head[:4], rest[:size]) != binary.BigEndian.Uint32(head[4:]) {
			break
		}
		payloads = append(payloads, rest[:size:size])
		end += frameOverhead + int(size)
	}
	if sealed := binary.BigEndian.Uint64(seal); uint64(end) < sealed || len(payloads) == 0 {
		return parsedFile{}, fmt.Errorf("only %d of its %d bytes are intact", end, sealed)
	}
	return parsedFile{format: format, end: end, payloads: payloads}, nil
}

func appendField[T string | []byte](dst []byte, field T) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

// encodeUpdate writes each change as a letter and its fields. Handled holds the names of request files.
func encodeUpdate(update state.Update) (payload []byte) {
	for _, name := range update.Delete {
		payload = appendField(append(payload, 'd'), name)
	}
	for name, value := range update.Put {
		payload = appendField(appendField(append(payload, 'p'), name), value)
	}
	for _, name := range update.Handled {
		payload = appendField(append(payload, 'h'), name)
	}
	return payload
}

// decodeUpdate's values point into payload.
func decodeUpdate(payload []byte) (state.Update, error) {
	update := state.Update{Put: map[string][]byte{}}
	valid := true
	field := func() []byte {
		size, n := binary.Uvarint(payload)
		if n <= 0 || size > uint64(len(payload)-n) {
			valid = false
			return nil
		}
		value := payload[n:][:size:size]
		payload = payload[n+int(size):]
		return value
	}
	for valid && len(payload) > 0 {
		op := payload[0]
		payload = payload[1:]
		switch name := string(field()); op {
		case 'd':
			update.Delete = append(update.Delete, name)
		case 'p':
			update.Put[name] = field()
		case 'h':
			update.Handled = append(update.Handled, name)
		default:
			valid = false
		}
	}
	if !valid {
		return state.Update{}, errors.New("it holds a malformed update")
	}
	return update, nil
}
