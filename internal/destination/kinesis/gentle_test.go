package kinesis

import (
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/destination"
)

func TestGentleReaderTakesUnderHalfOfAShard(t *testing.T) {
	for _, size := range []int{10, 300, 50_000, 1 << 20} {
		start := time.Now()
		g, sh := &gentle{end: start}, &shard{due: start}
		const calls = 50
		read := 0
		for range calls {
			page := slices.Repeat([]*destination.Message{{Body: make([]byte, size)}}, int(*g.limit(sh)))
			if read += bodyBytes(page); !g.pace(sh, sh.due, page) || bodyBytes(page) > 2<<20 {
				t.Fatalf("a page of %d records of %d bytes is too large, or does not count as full", len(page), size)
			}
		}
		seconds := sh.due.Sub(start).Seconds()
		if rate := float64(read) / seconds; calls/seconds > 2 || rate > 1<<20 || size > 100 && rate < 700<<10 {
			t.Errorf("records of %d bytes were read in %.1f calls and %.0f bytes a second", size, calls/seconds, rate)
		}
	}
}

func TestGentleReaderPassesTheEndOfAShardThatIsStillWritten(t *testing.T) {
	end := time.Now()
	g := &gentle{end: end}
	for behind, want := range map[time.Duration]bool{0: false, 10 * time.Second: true, 58 * time.Second: false, time.Hour: false} {
		sh := &shard{behind: behind}
		if g.pace(sh, end.Add(time.Minute), nil); sh.drained != want {
			t.Errorf("a minute after the end and %v behind, drained is %v", behind, sh.drained)
		}
	}
}
