package gateway

// Range is the keys above After, up to and including Through, in the
// database's order. A nil bound is open.
type Range struct {
	After   Key `json:"after,omitempty"`
	Through Key `json:"through,omitempty"`
}

// Split is the part of a table that one attempt reads.
type Split struct {
	Table *Table `json:"table"`
	// Index counts a snapshot's splits from 0, in key order. The parts of a
	// split that proved too large share its index. It is negative for the keys
	// above the greatest that the snapshot began with, for which no hook runs.
	Index int   `json:"index"`
	Range Range `json:"range"`
	// Where is an SQL condition that rows must also meet, or "".
	Where string `json:"where,omitempty"`
	// Keys, if not empty, limits the rows to those that the database finds by these keys.
	Keys []Key `json:"keys,omitempty"`
	// Part, if not "", limits the rows to one partition. Identity, if not "", tells the table and
	// its columns from others that have taken their names. Only the source can read the two.
	Part     string `json:"part,omitempty"`
	Identity string `json:"identity,omitempty"`
}
