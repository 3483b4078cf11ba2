package catalog

import "math"

// Write is the transaction that wrote a row of the catalog, and the command within it, counted from 0.
type Write struct{ XID, Command uint32 }

// An attempt to update a row overwrites its command, even if it is rolled back.
const (
	unknownCommand    = math.MaxUint32
	UnknownCommandSQL = "'4294967295'::cid"
)

// Precedes reports whether one transaction is known to have made both writes, and w first.
func (w Write) Precedes(later Write) bool {
	return w.XID == later.XID && w.Command < later.Command && later.Command != unknownCommand
}

// BeganBefore reports whether transaction a got its number before b. It may still have committed later.
func BeganBefore(a, b uint32) bool { return int32(a-b) < 0 }
