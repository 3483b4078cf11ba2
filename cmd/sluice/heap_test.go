package main

import (
	"runtime"
	"runtime/debug"
	"testing"
)

func TestGarbageShrinksAsTheHeapFillsButNeverToNothing(t *testing.T) {
	for live, want := range map[uint64]int{0: mostGarbage, heapAim / 4: mostGarbage, heapAim * 2 / 3: 50, heapAim: leastGarbage, 1 << 40: leastGarbage} {
		if got := gcPercent(live); got != want {
			t.Errorf("with %d live bytes GOGC is %d, want %d", live, got, want)
		}
	}
}

// BenchmarkHeapWithFullQueues shows what steering trades: a smaller heap for more collections.
// The memory jobs of test/bench show it in the whole program, with and without GOGC=100.
func BenchmarkHeapWithFullQueues(b *testing.B) {
	const live, message = 28 << 20, 1 << 10
	for name, percent := range map[string]int{"steered": gcPercent(live), "default": 100} {
		b.Run(name, func(b *testing.B) {
			defer debug.SetGCPercent(debug.SetGCPercent(percent))
			queue := make([][]byte, live/message)
			refill := func() {
				for i := range queue {
					queue[i] = make([]byte, message)
				}
			}
			refill()
			runtime.GC()
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			for b.Loop() {
				refill()
			}
			runtime.GC()
			runtime.ReadMemStats(&after)
			b.ReportMetric(float64(after.NextGC)/1e6, "heap-MB")
			b.ReportMetric(float64(after.NumGC-before.NumGC)/float64(b.N), "collections/op")
			runtime.KeepAlive(queue)
		})
	}
}
