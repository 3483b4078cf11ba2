package convention

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
)

// pointerPrefix starts a pointer, and no other message.
const pointerPrefix = `{"sluice":{"kind":"overflow",`

// Pointer stands in for a message that is in S3. It is one line of JSON:
//
//	{"sluice":{"kind":"overflow","lane":3,"id":"...","url":"s3://bucket/key","size":15000000}}
type Pointer struct {
	Lane int `json:"lane"`
	// ID is that of the event that was too large.
	ID string `json:"id"`
	// URL is s3://bucket/key, with nothing escaped.
	URL string `json:"url"`
	// Size is the object's when it was written. A resend may replace it with one of another size.
	Size int `json:"size"`
}

// Append appends the pointer's message to dst.
func (p Pointer) Append(dst []byte) []byte {
	fields, _ := json.Marshal(p) // strings and integers cannot fail
	return append(append(append(dst, pointerPrefix...), fields[1:]...), "}\n"...)
}

// ResemblesPointer reports whether a reader could take a body, or in a file one of its lines, for a pointer.
func ResemblesPointer(body []byte) bool {
	return bytes.HasPrefix(body, []byte(pointerPrefix)) || bytes.Contains(body, []byte("\n"+pointerPrefix))
}

// ParsePointer reports whether a message is a pointer, and reads it if so.
func ParsePointer(message []byte) (pointer Pointer, is bool, err error) {
	if !bytes.HasPrefix(message, []byte(pointerPrefix)) {
		return Pointer{}, false, nil
	}
	var line struct{ Sluice Pointer }
	if err := json.Unmarshal(message, &line); err != nil {
		return Pointer{}, true, fmt.Errorf("read overflow pointer: %w", err)
	}
	if bucket, key, ok := SplitURL(line.Sluice.URL); !ok || bucket == "" || key == "" {
		return Pointer{}, true, fmt.Errorf("overflow pointer holds %.200q, which is not s3://bucket/key", line.Sluice.URL)
	}
	return line.Sluice, true, nil
}

// SplitURL splits s3://bucket/key. The key may be empty.
func SplitURL(url string) (bucket, key string, ok bool) {
	rest, ok := strings.CutPrefix(url, "s3://")
	bucket, key, _ = strings.Cut(rest, "/")
	return bucket, key, ok && bucket != ""
}
