// Package format is the one interface that every message format implements.
// Each format has a folder below, with its encoder beside its decoder, and a
// [Type] in the table of package formats.
//
// An encoded event is a self-contained run of bytes. A message is a frame
// around one or more of them joined end to end, so whoever packs messages
// needs to know no format.
package format

import (
	"context"

	"github.com/sluice/sluice/gateway"
)

// Codec encodes events for one sink. It is not safe for concurrent use, but
// its Framing is. It keeps no reference to dst or to a change's rows.
type Codec interface {
	// AppendChange appends a row event, a TRUNCATE or a DDL. Only a codec that
	// asks a schema registry uses ctx.
	AppendChange(ctx context.Context, dst []byte, change *gateway.Change, route Route) ([]byte, error)
	// AppendControl appends a control event, or nothing if the format has no such event.
	AppendControl(dst []byte, control Control) []byte
	// State returns what a new codec must be given so that a resend repeats
	// the same values. It is called between transactions, and is nil for most formats.
	State() []byte
	Framing() Framing
}

// Framing says how events become messages.
type Framing struct {
	// Frame appends a message that holds the joined events. If it is nil, the
	// joined events are the message.
	Frame func(dst, events []byte) []byte
	// Overhead is the most that Frame adds.
	Overhead int
	// Binary is set if messages are not text. SQS, files and stdout then carry
	// them as base64, in files one to a line.
	Binary bool
	// LoneBarriers is set if a DDL or resolved event needs a message of its own.
	LoneBarriers bool
}

// Settings is what a codec is made from.
type Settings struct {
	Pipeline string
	Options  Options
	// State is an earlier codec's State, or nil.
	State []byte
}

// Route is what the sink's mode adds to a change.
type Route struct {
	Lane, Lanes int
	// Barrier is set on a DDL or TRUNCATE in the consistent modes, where both are ddl events.
	Barrier bool
	// These are set in txn_consistent, on changes inside a transaction.
	// Order counts the transaction's row events from 1, over all lanes.
	InTransaction bool
	Order         int64
	// Count is the transaction's number of row events, over all lanes. It is set
	// on the last row event that each lane gets, as the end mark of formats that have no End.
	Count int64
	// Fragment numbers, from 1, the messages that one lane needs for a
	// transaction too large for one. It is 0 otherwise.
	Fragment int

	// A format that is AsLogged gets Order on the changes of a transaction, and these too.
	// More says that another row follows, and KeyChange that the update's Before has another key.
	More, KeyChange bool
}

// Kind is a kind of event.
type Kind uint8

// The kinds.
const (
	// Row is a row event, or a TRUNCATE in low_latency.
	Row Kind = iota
	// DDL is a barrier: a DDL or a TRUNCATE, sent to every lane.
	DDL
	// Begin and End enclose the part of a transaction that one lane gets.
	Begin
	End
	// Resolved says that a lane has been sent every change up to a position.
	Resolved
	// SnapshotBegin and SnapshotEnd enclose a table's snapshot, on every lane.
	SnapshotBegin
	SnapshotEnd
)

// IsMarker reports whether it begins or ends a snapshot.
func (k Kind) IsMarker() bool { return k == SnapshotBegin || k == SnapshotEnd }

// Control is an event of any kind but Row and DDL.
type Control struct {
	Kind        Kind
	Lane, Lanes int
	// Position is that of the transaction's first change for Begin, and of its last for End.
	Position    gateway.Position
	Transaction *gateway.Transaction
	// Count is, for End, the transaction's number of row events over all lanes.
	Count int64
	// Table is a marker's, and Summary a SnapshotEnd's.
	Table   *gateway.Table
	Summary gateway.Summary
}

// Decoder reads messages back. It never panics, whatever it is given.
type Decoder interface {
	// Decode returns a message's events. It also reads what the format's other
	// producers write, leaving Sluice's own fields zero.
	Decode(ctx context.Context, message []byte) ([]Event, error)
}

// Scannable is a Decoder of lines that has a faster way with the usual ones.
type Scannable interface {
	// NewScanner returns a Scanner, for one goroutine. Without maps, it leaves Key, Before and After nil.
	NewScanner(maps bool) Scanner
}

// Scanner reads some of the lines that its Decoder reads, with the same result, and sets KeyText.
type Scanner interface {
	// Scan fills a zero event, which may then refer to line. If it reports false, the event is spoilt and the Decoder must be asked.
	Scan(line []byte, event *Event) bool
}

// Event is a decoded event.
type Event struct {
	Kind Kind
	// Op is OpDDL or OpTruncate for a DDL, a marker's own, and zero for the other control events.
	Op          gateway.Op
	ID          string
	Position    gateway.Position
	Lane, Lanes int
	Replay      bool
	// SameLine says that it was read from the same line as the event before.
	SameLine bool
	// Micros is the commit time, or when a snapshot row was read; 0 if unknown.
	Micros int64

	Table gateway.TableName
	// Key, Before and After map column names to nil, bool, json.Number, string,
	// []byte, []any or map[string]any, as the format spells each type. A column
	// that the event does not carry is not in the map. Key is empty for a table
	// without one. An unavailable value is the string Unavailable.
	Key, Before, After map[string]any
	// KeyText, if not nil, is a key that is not empty, as json.Marshal spells Key.
	KeyText []byte
	// Group is a row event's group, as JSON, or nil if it has none.
	Group []byte

	// Statement and Columns belong to a DDL.
	Statement string
	Columns   []Column
	// Summary is a SnapshotEnd's.
	Summary gateway.Summary

	// Transaction is the id. Order, Count and Fragment are as in Route, and End has a Count too.
	Transaction string
	Order       int64
	Count       int64
	Fragment    int
}

// Column is a column in a DDL event.
type Column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// Unavailable stands for a large value that did not change and was not logged.
const Unavailable = "__debezium_unavailable_value"
