package source

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/gateway"
)

// ErrForeignState says that a state belongs to another database than the source's.
var ErrForeignState = errors.New("the state belongs to another database")

// Database tells one database from another. It holds no part of a login.
type Database struct {
	// Address is the host, port and database that a file names. It outlasts a restore and a failover.
	Address string `json:"address"`
	// Name is the database's, and ID its number if it has one. On MySQL it is the URL's, which may be "".
	Name string `json:"name,omitempty"`
	ID   uint32 `json:"id,omitempty"`
	// Server is the same at every address of one running server, and differs on each copy of it.
	Server string `json:"server,omitempty"`
}

// Claim is all that a state knows of its database.
type Claim struct {
	// Database has at most a Name in a state from before releases recorded it.
	Database
	Owner string
	// At is the checkpoint, or nil if there is none.
	At     *Boundary
	Tables []gateway.TableName
}

// Schemas lists those of the tables, in order.
func (c *Claim) Schemas() (schemas []string) {
	for _, table := range c.Tables {
		schemas = append(schemas, table.Schema)
	}
	slices.Sort(schemas)
	return slices.Compact(schemas)
}

// Foreign returns a Problem that wraps ErrForeignState. Also is more advice, or "".
func Foreign(theirs, ours, also string) error {
	fix := "give this pipeline its own `name` in the pipeline block, or its own state"
	if also != "" {
		fix += "; " + also
	}
	return &gateway.Problem{Err: fmt.Errorf("%w: it is that of %s, and this file points at %s", ErrForeignState, theirs, ours), Fix: fix}
}

// IfReplaced is the advice for a database that may be the restored copy of a state's own.
const IfReplaced = `if this database has taken that one's place for good, see "A new endpoint" in the runbook`
