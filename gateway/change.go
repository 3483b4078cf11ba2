package gateway

import "strconv"

// Op says what a change does.
type Op byte

// The operations. Those up to OpTruncate appear as the letter in the json format.
const (
	OpRead     Op = 'r' // a snapshot row
	OpCreate   Op = 'c'
	OpUpdate   Op = 'u'
	OpDelete   Op = 'd'
	OpTruncate Op = 't'
	OpDDL      Op = 's' // a change of a table's definition
	// The markers enclose a table's snapshot, for a sink that asks for them.
	OpSnapshotBegin Op = 'b'
	OpSnapshotEnd   Op = 'e'
)

func (o Op) String() string {
	switch o {
	case OpDDL:
		return "ddl"
	case OpSnapshotBegin:
		return "snapshot_begin"
	case OpSnapshotEnd:
		return "snapshot_end"
	}
	return string(rune(o))
}

// IsMarker reports whether it begins or ends a snapshot.
func (o Op) IsMarker() bool { return o == OpSnapshotBegin || o == OpSnapshotEnd }

// Summary is what the end of a snapshot tells.
type Summary struct {
	// Rows counts the rows that the sink was sent, over all lanes and without resends.
	Rows int64
	// SweepBelow is zero unless the snapshot read all of a table that has a key. Every row
	// that was last sent with a lower position is then gone.
	SweepBelow Position
}

// Presence says whether a Value holds data.
type Presence uint8

// The presences.
const (
	Present Presence = iota
	Null
	// Absent marks a column of an old row that the database did not log.
	Absent
	// Unavailable marks a large value that did not change and was not logged.
	Unavailable
)

// Value is one column of a row. Data is spelled as the column's Kind says.
type Value struct {
	Data     []byte
	Presence Presence
}

// Row holds one value for each of its table's columns, in their order.
type Row []Value

// Transaction is what the changes of one transaction share.
type Transaction struct {
	// ID is "xid:commit LSN" on Postgres, both in decimal, and the GTID on MySQL.
	ID string
	// CommitMicros is the commit time, in microseconds since the Unix epoch.
	CommitMicros int64
	// XID is the database's transaction number, where it logs one.
	XID uint64
	// File and Offset are the binlog coordinates. On Postgres, Offset is the commit LSN.
	File   string
	Offset uint64
	// ServerID is the MySQL server that first committed it.
	ServerID uint32
}

// Change is one event. Its rows may point into a buffer that is reused, so a
// receiver copies what it keeps. Table and Transaction are never modified and may be kept.
type Change struct {
	Op    Op
	Table *Table
	// Before is the old row of an update or delete. It is nil for an update
	// whose old row was not logged.
	Before Row
	// After is the row of a read, create or update.
	After    Row
	Position Position
	// Transaction is nil for what lies between transactions, such as snapshot rows.
	Transaction *Transaction
	// Ordinal tells apart snapshot rows that share a position. It counts from 1.
	Ordinal uint64
	// Replay marks a change that is sent again to overrule an older snapshot row.
	Replay bool
	// Statement is the SQL of a DDL or TRUNCATE, where the database logs it.
	Statement string
	// Previous is the table as it was before a DDL, where known.
	Previous *Table
	// Group is the value of a sink's group, as JSON, or nil if the sink gives the table none.
	Group []byte
	// Summary is set on OpSnapshotEnd alone.
	Summary *Summary
	// Repair marks a delete that takes a key, which is all that Before has, out of Group. After is
	// the row that has the key now, or nil. A sink drops the delete if that row belongs there.
	Repair bool
}

// KeyRow returns the row that holds the change's key: nil for DDL, TRUNCATE and markers.
func (c *Change) KeyRow() Row {
	if c.After != nil {
		return c.After
	}
	return c.Before
}

// AppendID appends the event's id, which a resend repeats, to dst.
func (c *Change) AppendID(dst []byte) []byte {
	dst = c.Position.Append(dst)
	if c.Ordinal > 0 {
		dst = strconv.AppendUint(append(dst, '-'), c.Ordinal, 10)
	}
	return dst
}
