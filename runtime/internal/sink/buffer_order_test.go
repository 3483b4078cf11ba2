package sink_test

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/runtime/internal/sink"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

func padded(version, size int) string { return strconv.Itoa(version) + strings.Repeat(" ", size) }

// Through outages, crashes and takeovers, a sink with a buffer gets the first copies that one without gets from a quiet run.
func TestABufferKeepsOrderAcrossSpillDrainCrashAndResume(t *testing.T) {
	t.Parallel()
	modes, kinds := []gateway.Mode{gateway.LowLatency, gateway.DDLConsistent, gateway.TxnConsistent}, []string{"kinesis", "sqs", "file"}
	for seed := range testbed.Scale(18, 360) {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		config := gateway.Sink{
			Mode: modes[seed%3], Type: kinds[seed/3%3], Lanes: 4, Buffer: []string{inS3, inFolder}[seed/9%2],
			Packing: []gateway.Packing{gateway.PackNone, gateway.PackBatch}[random.IntN(2)],
			Format:  []gateway.Format{gateway.JSON, gateway.Avro}[random.IntN(2)],
		}
		if config.Type == "file" {
			config.Lanes = 1
		} else {
			config.Overflow = "s3://big"
		}
		if config.Mode != gateway.LowLatency {
			config.Format = gateway.JSON
		}
		t.Run(fmt.Sprint(seed, ",", config.Mode, ",", config.Type, ",", config.Packing, ",", config.Format), func(t *testing.T) {
			t.Parallel()
			const transactions = 60
			b := newBuffered(t, config)
			b.pipeline.Semantics = []gateway.Semantics{gateway.AtLeastOnce, gateway.ExactlyOnce}[seed%2]
			spilled := b.suffer(random, seed, transactions)
			if !spilled {
				t.Error("the state never listed a segment")
			}

			config.Buffer = ""
			quiet := start(t, config)
			for range transactions {
				quiet.transact(seed)
				quiet.commit()
			}
			quiet.drain()
			got, want := b.firstCopies(), quiet.firstCopies()
			for line := range want {
				if !slices.Equal(got[line], want[line]) {
					t.Fatalf("%s has\n%v, want\n%v", line, got[line], want[line])
				}
			}
		})
	}
}

// transact writes the transaction that the seed has at the next place.
func (r *rig) transact(seed int) {
	random := rand.New(rand.NewPCG(uint64(seed), r.position.Place+1))
	for range 1 + random.IntN(5) {
		switch draw := random.IntN(100); {
		case draw < 5:
			r.write(gateway.OpTruncate, nil)
		case r.position.Place == 20 && r.position.Index == 1:
			r.update(random.IntN(6), padded(draw, 1<<20))
		default:
			r.update(random.IntN(6), padded(draw, random.IntN(1500)))
		}
	}
}

// suffer writes transactions under faults, and begins with an outage.
func (b *buffered) suffer(random *rand.Rand, seed int, transactions uint64) (spilled bool) {
	weather := []fakeaws.Faults{
		{}, throttled, denied,
		{EntryFailure: 0.2, LostReply: 0.1, Seed: uint64(seed)},
		{Actions: []string{"PutObject", "GetObject", "ListObjectsV2", "DeleteObject"}, ServerError: 0.2, ErrorAfterWrite: 0.2, Seed: uint64(seed)},
	}
	b.cloud.SetFaults(throttled)
	b.must(os.Mkdir(b.config.Path, 0o700)) // no file can be opened there
	b.lead().transact(seed)
	b.checkpoint()
	spilled = b.opening.Delivery != nil && b.opening.Delivery.Bytes > 0
	for blocked := true; b.position.Place < transactions || blocked; {
		if b.position.Place < transactions {
			b.transact(seed)
		}
		switch draw := random.IntN(100); {
		case draw < 6:
			b.crash() // within the transaction
			b.lead()
		case draw < 12:
			b.commit()
			b.save() // and die before the buffer hears of it
			b.crash()
			b.lead()
		case draw < 45:
			b.checkpoint()
		case draw < 60:
			b.cloud.SetFaults(weather[random.IntN(len(weather))])
			fallthrough
		default:
			b.commit()
		}
		if blocked && b.position.Place > transactions/2 {
			b.must(os.Remove(b.config.Path))
			blocked = false
		}
	}
	b.cloud.SetFaults(fakeaws.Faults{})
	b.finish()
	b.sink.Close()
	return spilled
}

// firstCopies returns the ids of each key or, where it is in order, each lane. None may cross a barrier.
func (r *rig) firstCopies() map[string][]string {
	r.Helper()
	lines, seen, open := map[string][]string{}, map[string]bool{}, map[int]bool{}
	var newest, barrier gateway.Position
	copies := r.config.Lanes
	for _, message := range r.messages() {
		for _, e := range message {
			if e.Kind == format.Begin || e.Kind == format.End {
				open[e.Lane] = e.Kind == format.Begin
			}
			name, line := fmt.Sprint(e.ID, " on ", e.Lane), fmt.Sprint("lane ", e.Lane)
			if e.Kind != format.Row && e.Kind != format.DDL || seen[name] {
				continue
			}
			isBarrier := e.Op == gateway.OpTruncate
			switch {
			case isBarrier && e.Position == barrier:
				copies++
			case copies < r.config.Lanes || e.Position.Compare(barrier) < 0 || isBarrier && e.Position.Compare(newest) < 0:
				r.Fatalf("%s crossed a barrier: the last was at %s, on %d lanes, and the newest change at %s", name, barrier, copies, newest)
			case isBarrier:
				barrier, copies = e.Position, 1
			case r.config.Mode == gateway.TxnConsistent && !open[e.Lane]:
				r.Fatalf("%s is outside its transaction", name)
			case r.config.Mode == gateway.LowLatency:
				line = fmt.Sprint("key ", e.After["id"])
			}
			if e.Position.Compare(newest) > 0 {
				newest = e.Position
			}
			seen[name], lines[line] = true, append(lines[line], fmt.Sprint(e.ID, "/", len(fmt.Sprint(e.After["note"]))))
		}
	}
	return lines
}

// A queue drops the copies by their ids, so those must come out of a segment as they went in.
func TestABufferKeepsDeduplicationIDs(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "sqs", Buffer: inS3})
	b.pipeline.Semantics = gateway.ExactlyOnce
	b.cloud.SetFaults(throttled)
	b.lead().versions(1, 3)
	b.crash()
	b.cloud.SetFaults(fakeaws.Faults{})
	b.lead().finish()

	b.config.Buffer = ""
	b.start(sink.Options{})
	for version := 1; version <= 3; version++ {
		for key := range 3 {
			b.update(key, padded(version, 100))
		}
		b.drain()
	}
	if got := len(b.queue.Messages()); got != 9 {
		t.Errorf("the queue has %d messages, want 9", got)
	}
}
