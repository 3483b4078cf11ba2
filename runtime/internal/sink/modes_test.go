package sink_test

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/runtime/internal/sink"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

// TestModes writes transactions, barriers and snapshot rows through every mode,
// format and transport, while entries fail, and holds what is stored to the protocol.
func TestModes(t *testing.T) {
	seed := uint64(0)
	for _, kind := range []string{"kinesis", "sqs", "file"} {
		for _, mode := range []gateway.Mode{gateway.LowLatency, gateway.DDLConsistent, gateway.TxnConsistent} {
			for _, f := range []gateway.Format{gateway.JSON, gateway.Canal, gateway.CanalJSON, gateway.OpenProtocol, gateway.Avro} {
				if f == gateway.Avro && mode != gateway.LowLatency {
					continue
				}
				seed++
				plainRandom, compressingRandom := rand.New(rand.NewPCG(seed, 2)), rand.New(rand.NewPCG(seed, 3))
				config := gateway.Sink{Type: kind, Mode: mode, Format: f, PartitionBy: gateway.ByKey, Lanes: 4, Overflow: "s3://big"}
				if seed%2 == 0 {
					config.Packing = gateway.PackBatch
				}
				t.Run(fmt.Sprint(kind, "/", mode, "/", f), func(t *testing.T) { checkMode(t, config, plainRandom) })
				if aggregating, random := config, rand.New(rand.NewPCG(seed, 4)); kind == "kinesis" {
					aggregating.Packing = gateway.PackKPL
					t.Run(fmt.Sprint(kind, "/", mode, "/", f, "/kpl"), func(t *testing.T) { checkMode(t, aggregating, random) })
				}
				compressing := config
				compressing.Packing, compressing.Compression = gateway.PackBatch, []gateway.Compression{gateway.Gzip, gateway.Zstd}[seed%2]
				t.Run(fmt.Sprint(kind, "/", mode, "/", f, "/", compressing.Compression), func(t *testing.T) { checkMode(t, compressing, compressingRandom) })
			}
		}
	}
}

func checkMode(t *testing.T, config gateway.Sink, random *rand.Rand) {
	t.Parallel()
	r := newRig(t, config)
	r.queue.SetAttribute("MaximumMessageSize", "2048") // brings fragments and overflow
	r.start(sink.Options{}).cloud.SetFaults(fakeaws.Faults{Seed: random.Uint64(), EntryFailure: 0.2})
	w := runWorkload(r, random)
	if checkBarriers(r, w); config.Mode != gateway.LowLatency {
		checkLanes(r)
	}
	if config.Mode == gateway.TxnConsistent {
		checkTransactions(r, w)
	}
}

type workload struct {
	rows, barriers int
	// sizes is each transaction's number of rows.
	sizes map[string]int64
}

func runWorkload(r *rig, random *rand.Rand) workload {
	w := workload{sizes: map[string]int64{}}
	for range 25 {
		for range 1 + random.IntN(16) {
			switch n := random.IntN(60); n {
			case 0:
				r.write(gateway.OpTruncate, nil)
				w.barriers++
			case 1:
				if r.write(gateway.OpDDL, nil); r.config.Mode != gateway.LowLatency {
					w.barriers++
				}
			default:
				r.update(random.IntN(20), strings.Repeat("x", 3000/(n*n*n)*8))
				w.sizes[r.transaction.ID]++
				w.rows++
			}
		}
		switch random.IntN(8) {
		case 0:
			r.commit()
			cut := gateway.Between(1, r.position.Place, 1)
			for id := range 5 {
				r.must(r.sink.Write(r.Context(), &gateway.Change{Op: gateway.OpRead, Table: orders, After: row(id, ""), Position: cut, Ordinal: uint64(id + 1)}))
				w.rows++
			}
			r.must(r.sink.Resolve(r.Context(), cut))
		case 1:
			r.commit()
			r.seal()
		case 2, 3:
			r.commit()
		default:
			r.transaction = nil // the batch goes on with another transaction
		}
	}
	r.drain()
	return w
}

// checkBarriers looks across lanes: nothing is stored on the wrong side of any copy of a barrier.
func checkBarriers(r *rig, w workload) {
	var newest, barrier gateway.Position
	var rows, copies int
	for _, event := range slices.Concat(r.messages()...) {
		switch {
		case event.Kind == format.DDL || event.Op == gateway.OpTruncate:
			if newest.Compare(event.Position) > 0 {
				r.Fatalf("%s came before the barrier at %s", newest, event.Position)
			}
			barrier, copies = event.Position, copies+1
		case event.Kind == format.Row:
			if rows++; event.Position.Compare(barrier) < 0 {
				r.Fatalf("%s came after the barrier at %s", event.Position, barrier)
			}
		case r.config.Mode == gateway.LowLatency:
			r.Fatalf("low_latency sent %+v", event)
		default:
			continue
		}
		if event.Position.Compare(newest) > 0 {
			newest = event.Position
		}
	}
	if rows != w.rows || copies != w.barriers*r.config.Lanes {
		r.Errorf("got %d rows and %d copies of barriers, want %d and %d on each lane", rows, copies, w.rows, w.barriers)
	}
}

func checkLanes(r *rig) {
	latest, resolved := make([]gateway.Position, r.config.Lanes), make([]gateway.Position, r.config.Lanes)
	for _, message := range r.messages() {
		for _, event := range message {
			if r.config.Format == gateway.OpenProtocol && event.Kind != format.Row && len(message) > 1 {
				r.Fatalf("%+v shares its message", event)
			}
			if event.Kind == format.Begin || event.Kind == format.End {
				continue
			}
			if event.Position.Compare(latest[event.Lane]) < 0 || event.Position == resolved[event.Lane] {
				r.Fatalf("lane %d got %s after %s", event.Lane, event.Position, latest[event.Lane])
			}
			if latest[event.Lane] = event.Position; event.Kind == format.Resolved {
				resolved[event.Lane] = event.Position
			}
		}
	}
	if !slices.Equal(latest, resolved) || slices.MinFunc(resolved, gateway.Position.Compare).Place != r.position.Place {
		r.Errorf("the lanes end at %v, resolved at %v", latest, resolved)
	}
}

func checkTransactions(r *rig, w workload) {
	type share struct {
		id   string
		lane int
	}
	type state struct {
		message, fragment int
		counted           bool
	}
	marked := r.config.Format == gateway.JSON || r.config.Format == gateway.Canal
	shares, open, orders := map[share]state{}, map[int]bool{}, map[string][]int64{}
	fragmented := false
	for i, message := range r.messages() {
		for _, event := range message {
			if event.Kind == format.Begin || event.Kind == format.End {
				if open[event.Lane] != (event.Kind == format.End) || event.Kind == format.End && event.Count != w.sizes[event.Transaction] {
					r.Fatalf("unexpected %+v", event)
				}
				open[event.Lane] = !open[event.Lane]
			}
			inside := event.Kind == format.Row && event.Op != gateway.OpRead
			if marked && (event.Kind == format.Row || event.Kind == format.Resolved) && open[event.Lane] != inside {
				r.Fatalf("%+v is on the wrong side of begin or end", event)
			}
			if !inside {
				continue
			}
			before, seen := shares[share{event.Transaction, event.Lane}]
			want := before.fragment
			if !seen && event.Fragment > 0 || seen && before.message != i && (r.config.Type != "file" || event.Fragment != want) {
				want++
			}
			if event.Fragment != want || seen && want > 0 && before.fragment == 0 || before.counted || event.Count != 0 && event.Count != w.sizes[event.Transaction] {
				r.Fatalf("%+v in message %d follows %+v", event, i, before)
			}
			shares[share{event.Transaction, event.Lane}] = state{i, event.Fragment, event.Count > 0}
			orders[event.Transaction] = append(orders[event.Transaction], event.Order)
			fragmented = fragmented || event.Fragment > 1
		}
	}
	for share, state := range shares {
		got := slices.Compact(slices.Sorted(slices.Values(orders[share.id])))
		if size := w.sizes[share.id]; !state.counted || open[share.lane] || int64(len(got)) != size || got[0] != 1 || got[len(got)-1] != size {
			r.Fatalf("%+v ends with %+v, and has orders %v of %d", share, state, got, size)
		}
	}
	if r.config.Type == "sqs" && (!fragmented || len(r.cloud.Objects("big")) == 0 && r.config.Compression == "") {
		r.Error("the workload brought no fragment, or no overflow")
	}
}

func TestResolvedFollowsDataAndThenStops(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Sink{Type: "kinesis", Mode: gateway.TxnConsistent, PartitionBy: gateway.ByKey, Lanes: 8})
	for range 200 {
		r.update(0, "")
		r.commit()
	}
	testbed.Eventually(t, "every lane is resolved without a further call", func() bool {
		return len(slices.DeleteFunc(r.events(format.Resolved), func(e format.Event) bool { return e.Position != r.boundary() })) == 8
	})
	sent := len(r.events(format.Resolved))
	for range 3 {
		r.position.Place++
		r.drain()
	}
	if now := len(r.events(format.Resolved)); now != sent || sent >= 200*8 {
		t.Errorf("%d resolved events followed the data, and %d idleness", sent, now-sent)
	}
}

func TestFilters(t *testing.T) {
	t.Parallel()
	pattern, _ := gateway.ParsePattern("public.ord*")
	r := start(t, gateway.Sink{Type: "file", Mode: gateway.TxnConsistent, Tables: gateway.Patterns{pattern}, Ops: []gateway.Op{gateway.OpCreate}})
	other := *orders
	other.Name = "users"
	for _, op := range []gateway.Op{gateway.OpCreate, gateway.OpUpdate, gateway.OpTruncate, gateway.OpDDL} {
		change := r.next(op, row(0, ""))
		r.must(r.sink.Write(t.Context(), change))
		change.Table = &other
		r.must(r.sink.Write(t.Context(), change))
	}
	r.drain()
	if rows, ddls := r.events(format.Row), r.events(format.DDL); len(rows) != 1 || rows[0].Count != 1 || len(ddls) != 1 || ddls[0].Op != gateway.OpDDL {
		t.Errorf("got %+v and %+v", rows, ddls)
	}
}

func TestPartitioning(t *testing.T) {
	t.Parallel()
	keyless := *orders
	keyless.Key = nil
	for _, test := range []struct {
		by    gateway.Partitioning
		table *gateway.Table
		lanes int
	}{{gateway.ByKey, orders, 8}, {gateway.ByTable, orders, 1}, {gateway.ByPipeline, orders, 1}, {gateway.ByKey, &keyless, 1}} {
		r := newRig(t, gateway.Sink{Type: "kinesis", PartitionBy: test.by, Lanes: 8}).start(sink.Options{Snapshot: true})
		for id := range 200 {
			r.must(r.sink.Write(t.Context(), &gateway.Change{Op: gateway.OpRead, Table: test.table, After: row(id, ""), Ordinal: uint64(id + 1)}))
		}
		r.must(r.seal()(t.Context()))
		lanes := map[string]bool{}
		for _, record := range r.stream.Records() {
			lanes[record.HashKey] = true
		}
		if len(lanes) != test.lanes || len(r.stream.Records()) != 200 || len(r.cloud.Calls()) > 5 {
			t.Errorf("%+v: %d records on %d lanes took %d calls", test, len(r.stream.Records()), len(lanes), len(r.cloud.Calls()))
		}
	}
}

func TestCodecStateCarriesOver(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Sink{Type: "file", Format: gateway.OpenProtocol, Mode: gateway.TxnConsistent})
	r.update(0, "")
	r.commit()
	_, first, err := r.sink.Seal(t.Context())
	r.must(err)
	_, second, err := r.start(sink.Options{State: first}).sink.Seal(t.Context())
	r.must(err)
	if !slices.Equal(first, second) || strings.Trim(string(first), "\x00") == "" {
		t.Errorf("state %x came back as %x", first, second)
	}
}

func TestSpilledTransactionKeepsTheProtocol(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Sink{Type: "kinesis", Mode: gateway.TxnConsistent, PartitionBy: gateway.ByKey, Lanes: 3})
	const rows = 700
	for id := range rows {
		r.update(id, strings.Repeat("x", 10_000))
	}
	testbed.Eventually(t, "fragments leave before the commit", func() bool { return len(r.stream.Records()) > 0 })
	r.drain()
	checkTransactions(r, workload{sizes: map[string]int64{"t1": rows}})
}

func TestHugeTransactionTakesBoundedMemory(t *testing.T) {
	r := newRig(t, gateway.Sink{Type: "stdout", Mode: gateway.TxnConsistent})
	r.env.Stdout = io.Discard
	r.start(sink.Options{})
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	before, after, rows := heap(), row(1, strings.Repeat("x", 200)), testbed.Scale(200_000, 1_000_000)
	for i := 1; i <= rows; i++ {
		if r.write(gateway.OpCreate, after); i%50_000 == 0 {
			if grown := heap() - before; grown > 28<<20 {
				t.Fatalf("%d rows hold %d MB", i, grown>>20)
			}
		}
	}
	if r.drain(); r.target.Stats().Messages != int64(rows)+3 {
		t.Errorf("got %d lines for begin, %d rows, end and resolved", r.target.Stats().Messages, rows)
	}
}

func TestCancelledWriteFailsTheSink(t *testing.T) {
	t.Parallel()
	r := start(t, gateway.Sink{Type: "kinesis", Mode: gateway.DDLConsistent})
	r.cloud.SetFaults(fakeaws.Faults{Down: true})
	r.update(0, "")
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := r.sink.Write(ctx, r.next(gateway.OpDDL, nil)); err == nil {
		t.Fatal("a barrier did not wait")
	}
	if _, _, err := r.sink.Seal(t.Context()); err == nil {
		t.Error("a checkpoint could pass a barrier that was never sent")
	}
}
