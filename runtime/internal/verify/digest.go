package verify

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/maphash"

	"github.com/sluice/sluice/internal/format"
)

// A digest has a hash of this size for each column that is compared. The hash of a value that was not sent is 0.
const hashBytes = 4

// seed is drawn by each process, so that a hash tells nothing of its value.
var seed = maphash.MakeSeed()

func isUnavailable(hash []byte) bool { return binary.BigEndian.Uint32(hash) == 0 }

// appendDigest takes a decoded row. A column that it lacks counts as NULL, as one that was added later does.
func (t *table) appendDigest(dst []byte, row map[string]any) []byte {
	for _, column := range t.Current {
		dst = binary.BigEndian.AppendUint32(dst, hashOf(row[t.Sent.Columns[column].Name]))
	}
	return dst
}

func hashOf(value any) uint32 {
	var hash uint64
	switch v := value.(type) {
	case string:
		if v == format.Unavailable {
			return 0
		}
		hash = maphash.String(seed, v) + 1 // unlike the JSON that it may spell
	case json.Number:
		hash = maphash.String(seed, string(v))
	default:
		hash = maphash.Bytes(seed, appendJSON(nil, v))
	}
	return max(uint32(hash), 1)
}

func appendJSON(dst []byte, value any) []byte {
	text, err := json.Marshal(value)
	if err != nil { // a NaN
		text, _ = json.Marshal(fmt.Sprint(value))
	}
	return append(dst, text...)
}
