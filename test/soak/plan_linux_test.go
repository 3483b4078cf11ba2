package soak

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// plan is all that a seed decides.
type plan struct {
	seed     uint64
	database testbed.Kind
	key      rig.KeyKind
	sinks    []sink
	// shaped, if not nil, is one more sink, which takes only items, through a filter and in groups.
	shaped *sink
	// swept is one more, which takes only items, with snapshot markers.
	swept  sink
	faults []fault

	exactlyOnce, redis, functions bool
	// freezes allows the faults after which order is judged by position.
	freezes bool
	// resnapshots keeps asking for snapshots. Without it the first one is slow, and is the only one.
	resnapshots bool
	// autoReset is on_position_lost = "snapshot".
	autoReset bool
	// A round has at most one of these, or else resets one sink, since each can start a new generation.
	failover, wipe bool
	// slotSynced says whether a Postgres standby has the slot when it is promoted.
	slotSynced bool
}

type sink struct {
	kind, mode, packing, partition string
	// compression applies wherever the sink packs.
	compression string
	// format is empty for json.
	format   string
	buffered bool
}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func newPlan(seed uint64) *plan {
	random := rand.New(rand.NewPCG(seed, 0))
	chance := func(percent int) bool { return random.IntN(100) < percent }
	p := &plan{
		seed:        seed,
		database:    []testbed.Kind{testbed.Postgres, testbed.MySQL, testbed.Postgres, testbed.MariaDB}[seed%4],
		key:         pick(random, rig.IntegerKey, rig.UUIDKey, rig.TextKey, rig.CompositeKey),
		exactlyOnce: chance(50), redis: seed%3 != 0, freezes: chance(50), autoReset: chance(30), slotSynced: chance(60),
	}
	p.functions = p.redis && chance(60)
	p.resnapshots = p.functions || chance(70)
	p.wipe = p.redis && chance(50)
	p.failover = !p.wipe && chance(60)

	// One consistent sink makes all snapshot rows go through the streamer, so half of the rounds have none.
	modes := pick(random, []string{"low_latency"}, []string{"low_latency", "ddl_consistent", "ddl_consistent", "txn_consistent", "txn_consistent"})
	for _, kind := range pick(random, [][]string{{"kinesis"}, {"kinesis", "sqs"}, {"kinesis", "file"}, {"sqs", "file"}, {"kinesis", "sqs", "file"}}...) {
		p.sinks = append(p.sinks, sink{
			kind: kind, mode: pick(random, modes...), packing: pick(random, "none", "batch"), partition: pick(random, "key", "key", "table", "pipeline"),
			buffered: kind != "file" && chance(60),
		})
	}

	for _, f := range catalog() {
		if f.fits == nil || f.fits(p) {
			p.faults = append(p.faults, slices.Repeat([]fault{f}, max(1, f.times))...)
		}
	}
	random.Shuffle(len(p.faults), func(i, j int) { p.faults[i], p.faults[j] = p.faults[j], p.faults[i] })
	if seed%5 != 0 {
		p.shaped = &sink{kind: pick(random, "kinesis", "sqs"), mode: pick(random, modes...), packing: pick(random, "none", "batch"), partition: "key", buffered: chance(30)}
	}
	p.swept = sink{kind: pick(random, "kinesis", "sqs"), mode: pick(random, modes...), packing: pick(random, "none", "batch"), partition: "key", buffered: chance(40)}
	for _, s := range append([]*sink{p.shaped, &p.swept}, pointersTo(p.sinks)...) {
		if s != nil {
			s.compression = pick(random, "none", "gzip", "zstd")
		}
	}
	for _, s := range append([]*sink{p.shaped, &p.swept}, pointersTo(p.sinks)...) {
		if s != nil && s.kind == "kinesis" && s.packing == "batch" && s.compression == "none" && chance(60) {
			s.packing = "kpl"
		}
	}
	for _, s := range append(pointersTo(p.sinks), p.shaped) {
		if s != nil && s.mode == "low_latency" {
			s.format = pick(random, "", "debezium", "maxwell", "dms")
		}
	}
	if p.swept.mode == "low_latency" {
		p.swept.format = pick(random, "", "maxwell", "dms")
	}
	return p
}

func pointersTo(sinks []sink) (pointers []*sink) {
	for i := range sinks {
		pointers = append(pointers, &sinks[i])
	}
	return pointers
}

func (p *plan) has(kind string) bool {
	return slices.ContainsFunc(p.sinks, func(s sink) bool { return s.kind == kind })
}

func (p *plan) buffered() []sink {
	return slices.DeleteFunc(slices.Clone(p.sinks), func(s sink) bool { return !s.buffered })
}

func (p *plan) semantics() string {
	if p.exactlyOnce {
		return "exactly_once"
	}
	return "at_least_once"
}

func (s sink) block() rig.Sink {
	lines := fmt.Sprintf("mode = %q\nformat = %q\n", s.mode, cmp.Or(s.format, "json"))
	compression := fmt.Sprintf("compression = %q\n", cmp.Or(s.compression, "none"))
	if s.kind == "file" {
		if s.packing == "batch" {
			lines += "packing = \"batch\"\n" + compression
		}
		return rig.Sink{Type: s.kind, Lines: lines}
	}
	// One lane without packing moves one event per round trip, which the writers would outrun.
	if s.packing != "kpl" && (s.mode == "txn_consistent" || s.partition != "key") {
		s.packing = "batch"
	}
	lines += fmt.Sprintf("packing = %q\npartition_by = %q\n", s.packing, s.partition)
	if s.packing == "batch" {
		lines += compression
	}
	if s.buffered {
		lines += fmt.Sprintf("buffer = \"s3://%s/soak\"\n", bufferBucket)
	}
	if s.partition != "pipeline" {
		lines += "lanes = 8"
	}
	return rig.Sink{Type: s.kind, Lines: lines}
}

func (p *plan) String() string {
	return fmt.Sprintf("%s, %s, %s key, sinks %v, shaped %v, swept %v, redis=%t functions=%t freezes=%t resnapshots=%t autoReset=%t",
		p.database, p.semantics(), p.key, p.sinks, p.shaped, p.swept, p.redis, p.functions, p.freezes, p.resnapshots, p.autoReset)
}
