package machine

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

// repairKeys is the most keys that one attempt looks up, and that its order has to carry.
const repairKeys = 500

// planRepair cuts a repair's keys into pieces, which needs no database.
func (j *job) planRepair(snapshot gateway.Snapshot) {
	size := min(repairKeys, j.nextSplitRows(snapshot))
	for from := 0; from < len(j.Keys); from += size {
		j.Pieces = append(j.Pieces, &ledger.Piece{Index: j.NextIndex, Span: [2]int{from, min(from+size, len(j.Keys))}})
		j.NextIndex++
	}
	j.PlannedAll = true
}

// halve cuts a repair's piece in two, unless it has one key.
func (j *job) halve(piece *ledger.Piece) bool {
	from, to := piece.Span[0], piece.Span[1]
	if to-from < 2 {
		return false
	}
	piece.Span[1] = (from + to) / 2
	j.Pieces = slices.Insert(j.Pieces, slices.Index(j.Pieces, piece)+1, &ledger.Piece{Index: piece.Index, Span: [2]int{piece.Span[1], to}})
	return true
}

// fits reports whether a repair's keys can be those of a table.
func (j *job) fits(table *gateway.Table) bool {
	return !slices.ContainsFunc(j.Keys, func(s ledger.Suspect) bool { return len(s.Key) != len(table.Key) || len(s.Key) == 0 })
}

func keysOf(suspects []ledger.Suspect) (keys []gateway.Key) {
	for _, suspect := range suspects {
		keys = append(keys, suspect.Key)
	}
	return keys
}
