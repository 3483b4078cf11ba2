package slot

import (
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/problem"
)

// Position is a place in one cluster's log: the first byte that has not been passed.
type Position struct {
	SystemID string
	// Timeline is 0 where it is not known.
	Timeline int32
	LSN      pglogrepl.LSN
}

// Boundary returns the position as it is stored.
// Its Place lies one below the LSN, because the next transaction's commit record may start exactly there.
func (p Position) Boundary() *source.Boundary {
	resume := p.SystemID + ":" + strconv.Itoa(int(p.Timeline)) + ":" + p.LSN.String()
	return &source.Boundary{Place: uint64(p.LSN) - 1, Resume: resume}
}

// ParsePosition is the inverse of Position.Boundary. It returns ErrPositionLost for another source's boundary.
func ParsePosition(b source.Boundary) (Position, error) {
	if parts := strings.Split(b.Resume, ":"); len(parts) == 3 {
		timeline, err := strconv.ParseInt(parts[1], 10, 32)
		p := Position{SystemID: parts[0], Timeline: int32(timeline), LSN: pglogrepl.LSN(b.Place + 1)}
		if err == nil && p.LSN != 0 && *p.Boundary() == b {
			return p, nil
		}
	}
	return Position{}, problem.PositionLost("use the state that belongs to this database",
		"the stored position %.80q is not one in a Postgres log", b.Resume)
}
