package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// heapAim keeps the process near 85 MB with a sink's queue full, where Go's default lets it reach 100 MB.
	heapAim = 38 << 20
	// Garbage may add this much to the live heap, in percent. The least keeps the collector from running all
	// the time when large rows or many sinks need more than heapAim, as it would under a memory limit.
	leastGarbage, mostGarbage = 20, 75
)

func gcPercent(live uint64) int {
	return min(max(int(100*heapAim/max(live, 1))-100, leastGarbage), mostGarbage)
}

// steerHeap collects earlier as the queues fill, unless GOGC is set. It runs again after each collection.
func steerHeap() {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(gcPercent(live[0].Value.Uint64()))
	runtime.AddCleanup(new(*byte), func(struct{}) { steerHeap() }, struct{}{})
}
