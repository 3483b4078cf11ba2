package source

import (
	"fmt"

	"github.com/sluice/sluice/gateway"
)

// A database tells what became of a table in one of two ways. One that logs its DDL, as MySQL
// does, tells it in Steps, by name. One that does not, as Postgres, numbers its tables and
// columns: its log says which table a name meant, and its catalog says the rest.

// StepKind says what a Step tells.
type StepKind uint8

// The kinds of step. A database that numbers its tables has only Seen, and any other has all the rest.
const (
	// Seen says that the next changes under the name Table are those of table ID, and have Columns.
	Seen StepKind = iota + 1
	// Created says that Table is new and empty, and has Columns or is like From.
	Created
	// Renamed says that From is now called Table.
	Renamed
	// Altered says that Table's definition changed. Columns are those that it added.
	Altered
	// Exchanged says that rows moved, either way, between Table and From. Either may be new.
	Exchanged
	// Dropped says that Table is gone or, if it has no Name, that every table of its Schema is.
	Dropped
)

// Step is what the log tells of a table besides its rows. Steps cover tables that are not
// selected too, since one may be renamed into the selection. They hold no value of a row.
type Step struct {
	// Position has a Place and an Index, as a change's. The step comes before every change at or after it.
	Position gateway.Position
	Kind     StepKind
	Table    gateway.TableName
	From     gateway.TableName
	Columns  []string

	// ID numbers the table, and XID the transaction whose change follows. Root is 0, or else
	// the table that this one is a partition of, under whose name that change is sent.
	ID, XID, Root uint32

	// IfNotExists says that a Created did nothing if the table was there.
	IfNotExists bool
	// Renames maps the earlier names of the columns that an Altered renamed to their new ones,
	// and of those that it dropped to "". They apply all at once.
	Renames map[string]string
	// Drifts are Table's.
	Drifts []Drift
}

// Drift is a reason why a table's rows may have changed without being logged.
type Drift struct {
	// Reason is a clause such as `column "plan" was added with a default`. It holds no value of a row.
	Reason string
	// Column is the only one that changed, by its latest name, or "".
	Column string
	// Deletes says that rows may be gone.
	Deletes bool
	// Renamed says that Column has only a new name, and its old values.
	Renamed bool
}

// Relation is a table or partition as the catalog of a database that numbers them has it.
type Relation struct {
	ID   uint32            `json:"id"`
	Name gateway.TableName `json:"name"`
	// Root is the selected table that it is a partition of, at any depth, or 0.
	Root uint32 `json:"root,omitempty"`
	// Attributes is in the order of their numbers. It is nil if the table was not examined.
	Attributes []Attribute `json:"attributes"`
}

// Attribute is a column that a Relation has, or had.
type Attribute struct {
	// Number is never given to another column of the table.
	Number int `json:"number"`
	// Name is "" for a column that was dropped. DroppedBy is then the transaction that did it, or 0 if that was long ago.
	Name      string `json:"name,omitempty"`
	DroppedBy uint32 `json:"dropped_by,omitempty"`
	// Unsent says that the log does not carry it.
	Unsent bool `json:"unsent,omitempty"`
}

// Identity tells the table and its sent columns from any others that have the same names.
func (r *Relation) Identity() string {
	identity := fmt.Append(nil, r.ID)
	for _, a := range r.Attributes {
		if a.Name != "" && !a.Unsent {
			identity = fmt.Append(identity, " ", a.Number)
		}
	}
	return string(identity)
}

// Align returns the attribute behind each of the columns that a transaction's change was logged with,
// or nil if there are too few. The log lists the columns of that time in order, but not their numbers.
//
// It takes a column to have been there if it was dropped by a later transaction. Transactions are
// numbered as they begin, so that can be wrong for one that overlapped the drop: compare the names too.
func (r *Relation) Align(columns []string, xid uint32) []Attribute {
	var then, now []Attribute
	overlaps := false
	for _, a := range r.Attributes {
		later := a.Name == "" && a.DroppedBy != 0 && int32(a.DroppedBy-xid) >= 0
		if a.Name != "" && !a.Unsent {
			then, now = append(then, a), append(now, a)
		} else if later {
			then, overlaps = append(then, a), overlaps || a.DroppedBy == xid
		}
	}
	if overlaps && named(now, columns) {
		return now // the change came after its own transaction's DDL
	}
	if len(then) < len(columns) {
		return nil
	}
	return then[:len(columns)]
}

func named(attributes []Attribute, names []string) bool {
	if len(attributes) != len(names) {
		return false
	}
	for i, a := range attributes {
		if a.Name != names[i] {
			return false
		}
	}
	return true
}

// Traits is what one look at the catalog shows of how a table's rows are stored and logged.
type Traits interface {
	// Encode returns JSON for the state. It is the same for as long as nothing changes.
	Encode() []byte
	// Since compares with what an earlier look encoded. It also returns, as values for
	// gateway.Split.Part, the partitions that were attached meanwhile and may have brought rows.
	Since(earlier []byte, logged Logged) (drifts []Drift, attached []string)
}

// Logged is what the log showed of a table that an earlier look does not account for.
type Logged struct {
	// Truncates lists the latest transactions that truncated it.
	Truncates []uint32 `json:"truncates,omitempty"`
	// Partitions maps those that were written to the first transaction that did.
	Partitions map[uint32]uint32 `json:"partitions,omitempty"`
}
