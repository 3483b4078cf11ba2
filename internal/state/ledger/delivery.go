package ledger

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
)

// Delivery is how far a sink is behind the checkpoint, and why.
type Delivery struct {
	// Error is why its sends fail, or "". Stopped says that this needs a person.
	Error   string `json:"error,omitempty"`
	Stopped bool   `json:"stopped,omitempty"`
	// Bytes is what its buffer holds, and Since about when it took the oldest of that.
	Bytes int64     `json:"bytes,omitempty"`
	Since time.Time `json:"since,omitzero"`
	// Segments is nil unless Bytes is above 0.
	Segments *Segments `json:"segments,omitempty"`
}

// Segments lists a buffer's segments. They are consecutive parts of one log, each
// named by its term and its offset, so that one leads to the next.
type Segments struct {
	// Folder is a BufferFolder.
	Folder string         `json:"folder"`
	Format gateway.Format `json:"format"`
	// MessageBytes is the destination's limit, for a leader that cannot ask it.
	MessageBytes int `json:"message_bytes,omitempty"`
	// First is where the oldest segment begins, and End where the newest ends. All before Delivered is delivered.
	First     int64 `json:"first"`
	Delivered int64 `json:"delivered"`
	End       int64 `json:"end"`
	// Terms says who wrote each part of the log, and Rules what was hidden in it.
	Terms []From[uint64] `json:"terms"`
	Rules []From[[]Rule] `json:"rules"`
}

// From is a value that holds from an offset up to the next one's.
type From[T any] struct {
	Offset int64 `json:"offset"`
	Value  T     `json:"value"`
}

// Rule is a gateway.TableRule without its secret.
type Rule struct {
	Table   string                  `json:"table"`
	Columns []string                `json:"columns,omitzero"`
	Exclude []string                `json:"exclude,omitempty"`
	Mask    map[string]gateway.Mask `json:"mask,omitempty"`
	// Key tells one mask key from another.
	Key string `json:"key,omitempty"`
	// OfSink says that it is the sink's own, and Shape tells one where and body from another.
	OfSink bool   `json:"of_sink,omitempty"`
	Shape  string `json:"shape,omitempty"`
}

// Equal reports whether the two are stored alike.
func (r Rule) Equal(other Rule) bool {
	a, _ := json.Marshal(r) // it holds only text
	b, _ := json.Marshal(other)
	return bytes.Equal(a, b)
}

func (d *Delivery) validate() error {
	s := d.Segments
	if s != nil && (s.Folder == "" || s.First > s.Delivered || s.Delivered >= s.End ||
		len(s.Terms) == 0 || s.Terms[0].Offset > s.First || len(s.Rules) == 0 || s.Rules[0].Offset > s.First) {
		return errors.New("its segments do not add up")
	}
	return nil
}

// BufferFolder returns the s3:// prefix or the folder that holds a sink's segments, or "" if it has no buffer.
func BufferFolder(pipeline string, sink *gateway.Sink) string {
	place := sink.Buffer
	if place == "" {
		return ""
	}
	if absolute, err := filepath.Abs(place); err == nil && !strings.HasPrefix(place, "s3://") {
		place = absolute
	}
	return strings.TrimRight(place, "/") + "/" + pipeline + "/" + sink.Name + "/"
}

// HowToDiscard is the end of the fix for segments that cannot be sent.
func HowToDiscard(sink, folder, owner string) string {
	return fmt.Sprintf("to give the buffer up instead, stop Sluice, delete %s%s-*, start it once without this sink's buffer, "+
		"and run `sluice snapshot` with --sink %s (deletes that the buffer held are not recovered)", folder, owner, sink)
}

// FormatFor returns the Format of a state.Update that puts the records.
func FormatFor(records map[string][]byte) int {
	for name, data := range records {
		var delivery Delivery
		if strings.HasPrefix(name, sinkPrefix) && json.Unmarshal(data, &delivery) == nil && delivery.Segments != nil {
			return state.BufferFormat
		}
	}
	return 0
}
