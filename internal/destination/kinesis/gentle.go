package kinesis

import (
	"time"

	"github.com/sluice/sluice/internal/destination"
)

// A shard gives all its readers together five calls and 2 MiB a second. A larger page
// would also have every reader refused until the shard has made up for it.
const (
	gentlePoll      = 600 * time.Millisecond
	gentleRate      = 900 << 10
	gentlePageBytes = gentleRate * 6 / 10
	// firstLimit is small, since a packed record can have a MiB.
	firstLimit = 2
	// lagError allows for how roughly a shard tells how far behind a page is.
	lagError = 5 * time.Second
)

// gentle paces a reader that leaves most of each shard's calls and bytes to others.
type gentle struct {
	end time.Time
}

// limit returns a call's Limit. The receiver may be nil.
func (g *gentle) limit(sh *shard) *int32 {
	if g == nil {
		return nil
	}
	sh.limit = max(sh.limit, firstLimit)
	return new(int32(sh.limit))
}

// pace sets when and for how much a shard is asked next, and reports whether the page was as large as was asked for.
func (g *gentle) pace(sh *shard, asked time.Time, page []*destination.Message) (full bool) {
	size := bodyBytes(page)
	full = len(page) >= sh.limit
	sh.due = asked.Add(max(gentlePoll, time.Duration(size)*time.Second/gentleRate))
	if size > 0 {
		sh.limit = min(gentlePageBytes*len(page)/size, pageRecords)
	}
	// A shard that is written faster than this has no tip to reach, but its reader still passes the end.
	if sh.behind > 0 && !sh.closed && asked.Add(-sh.behind).After(g.end.Add(lagError)) {
		sh.drained = true
	}
	return full
}
