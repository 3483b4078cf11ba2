package postgres

import (
	"encoding/binary"
	"strconv"
	"strings"

	"github.com/jackc/pglogrepl"

	"github.com/sluice/sluice/internal/source"
)

// point is a place in one cluster's log: the first byte that has not been passed.
type point struct {
	system string
	// timeline is 0 where it is not known.
	timeline int32
	lsn      pglogrepl.LSN
}

// boundary lies one below the LSN, because the next transaction's commit record may start exactly there.
func (p point) boundary() *source.Boundary {
	return &source.Boundary{Place: uint64(p.lsn) - 1, Resume: p.system + ":" + strconv.Itoa(int(p.timeline)) + ":" + p.lsn.String()}
}

func parsePoint(b source.Boundary) (point, error) {
	if parts := strings.Split(b.Resume, ":"); len(parts) == 3 {
		timeline, err := strconv.ParseInt(parts[1], 10, 32)
		if p := (point{parts[0], int32(timeline), pglogrepl.LSN(b.Place + 1)}); err == nil && p.lsn != 0 && *p.boundary() == b {
			return p, nil
		}
	}
	return point{}, lost("use the state that belongs to this database", "the stored position %.80q is not one in a Postgres log", b.Resume)
}

// Reached reports whether a boundary is at or past a high watermark.
func (s *Source) Reached(at source.Boundary, watermark []byte) bool {
	return len(watermark) == 8 && at.Place+1 >= binary.BigEndian.Uint64(watermark)
}

// timelineEnd returns where a timeline ended, according to a later one's history file.
func timelineEnd(history []byte, timeline int32) (pglogrepl.LSN, bool) {
	for line := range strings.Lines(string(history)) {
		if fields := strings.Fields(line); len(fields) >= 2 && fields[0] == strconv.Itoa(int(timeline)) {
			end, err := pglogrepl.ParseLSN(fields[1])
			return end, err == nil
		}
	}
	return 0, false
}
