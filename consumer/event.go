package consumer

import (
	"encoding/json"
	"iter"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/format"
)

// Unavailable stands for a large Postgres value that did not change and was not logged: keep the one that you have.
const Unavailable = format.Unavailable

// Event is a row's change, a TRUNCATE, a DDL or, with Options.Markers, the begin or end of a snapshot.
type Event struct {
	Op    gateway.Op
	Table gateway.TableName
	// Key, Before and After map column names to nil, bool, json.Number, string,
	// []byte, []any or map[string]any, as the format spells each type. A column
	// that the event does not carry is not in the map. Key is empty for a table without one.
	Key, Before, After map[string]any
	// Group is the value of the sink's group for this row, or nil if it gives the table none.
	// A row that changes group is a delete in the old one and a create in the new, which may come
	// first. To keep a table by Key alone, store Position with each row and skip events below it.
	Group json.RawMessage

	// Statement is a DDL's SQL, where known. On Postgres it is made up from the
	// difference in columns, and shows a rename as a drop and an add.
	Statement string
	// Columns is the table's columns after a DDL.
	Columns []Column

	// Rows is, at a snapshot's end, how many it sent to the sink over all lanes. SweepBelow is zero unless it
	// read all of a table that has a key. Every row of the table whose last event has a lower Position is then gone.
	Rows       int64
	SweepBelow gateway.Position

	ID       string
	Position gateway.Position
	// Lanes is how many the sink has. It is set on a TRUNCATE, a DDL and a marker.
	Lane, Lanes int
	// OneLane marks a TRUNCATE, DDL or marker that is handed over once for each lane. Such
	// a TRUNCATE clears only the rows that came on its Lane with a lower Position, and such an
	// end sweeps only those of its Lane. Read leaves it unset on the last lane's end, which sweeps all.
	OneLane bool
	// Replay marks a change that was sent again to overrule an older snapshot row.
	Replay bool
	// Transaction is the source transaction's id, in txn_consistent.
	Transaction string
	// Time is the commit time, or when a snapshot row was read. It is zero if unknown.
	Time time.Time
	// Line is the event as it was sent, without its newline, in the formats that are text.
	// In custom it is the message's body, and the only field that is set.
	// Lines that were read together may share memory, so copy one that is to outlast the others.
	Line []byte
}

// Column is a column's name, and its type as the source database spells it.
type Column struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// Batch is what a [Handler] is given, and may keep.
type Batch struct {
	// Events is in the order in which to apply them. It is empty if only the checkpoint has moved.
	Events []Event
	// Checkpoint, as Options.Checkpoint, resumes after these events. It is JSON
	// text. Store it with their effects, or after them.
	Checkpoint []byte
	// Positions is what Store.Save will be given, for a handler that saves it in its own transaction.
	Positions map[string]gateway.Position
}

// Transactions divides the events by source transaction. Each run of events
// that belong to none, such as snapshot rows, is one part.
func (b Batch) Transactions() iter.Seq[[]Event] {
	return func(yield func([]Event) bool) {
		for start, end := 0, 0; start < len(b.Events); start = end {
			for end < len(b.Events) && b.Events[end].Transaction == b.Events[start].Transaction {
				end++
			}
			if !yield(b.Events[start:end:end]) {
				return
			}
		}
	}
}

func publish(events []*decode.Event, merged, linesOnly bool) []Event {
	published := make([]Event, len(events))
	for i, e := range events {
		published[i] = Event{
			Op: e.Op, Table: e.Table, Group: e.Group, Statement: e.Statement,
			ID: e.ID, Position: e.Position, Lane: e.Lane, Lanes: e.Lanes, Replay: e.Replay, Transaction: e.Transaction, Line: e.Line,
			Rows: e.Summary.Rows, SweepBelow: e.Summary.SweepBelow,
			OneLane: !merged && !e.AllLanes && (e.Op == gateway.OpTruncate || e.IsBarrier()),
		}
		if !linesOnly {
			published[i].Key, published[i].Before, published[i].After = e.Key, e.Before, e.After
		}
		if e.Micros != 0 {
			published[i].Time = time.UnixMicro(e.Micros).UTC()
		}
		for _, column := range e.Columns {
			published[i].Columns = append(published[i].Columns, Column(column))
		}
	}
	return published
}
