package soak

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestOneOfTwoSinksIsDown(t *testing.T) {
	t.Parallel()
	outages := []outage{
		{kind: testbed.Postgres, mode: "low_latency", semantics: "at_least_once", deleted: true},
		{kind: testbed.MySQL, mode: "ddl_consistent", semantics: "exactly_once"},
		{kind: testbed.Postgres, mode: "txn_consistent", semantics: "at_least_once"},
		{kind: testbed.Postgres, mode: "low_latency", semantics: "exactly_once"},
		{kind: testbed.Postgres, mode: "ddl_consistent", semantics: "at_least_once", deleted: true},
		{kind: testbed.MariaDB, mode: "txn_consistent", semantics: "exactly_once", deleted: true},
	}
	for _, o := range testbed.Scale(outages[:3], outages) {
		t.Run(fmt.Sprintf("%s,%s,%s,deleted=%t", o.kind, o.mode, o.semantics, o.deleted), func(t *testing.T) {
			t.Parallel()
			o.run(t)
		})
	}
}

// outage is the time in which sink "lake" takes nothing, while sink "live" is well.
type outage struct {
	kind            testbed.Kind
	mode, semantics string
	// deleted says that its stream is gone, rather than out of reach.
	deleted bool

	t *testing.T
	p *rig.Pipeline
	w *rig.Workload
	// ticks counts the timed rows, and read the records of "live" that were searched for them.
	ticks, read int
	delays      []time.Duration
}

func (o *outage) run(t *testing.T) {
	db := testbed.NewDatabase(t, o.kind)
	o.t, o.w = t, rig.NewWorkload(t, db, "items", rig.IntegerKey, 500)
	db.Exec(t, "alter table items add column pad varchar(2000) default '"+strings.Repeat("x", 2000)+"'")
	db.Exec(t, "create table ticks (n int primary key)")
	lines := fmt.Sprintf("mode = %q\npacking = \"batch\"\n", o.mode)
	p := rig.New(t, db, rig.Config{
		Semantics: o.semantics, Tables: []string{"items", "ticks"}, RedisURL: testbed.StartRedis(t).URL, RealTimes: testbed.Scale(false, true),
		Sinks: []rig.Sink{
			{Type: "kinesis", Name: "live", Lines: lines},
			{Type: "kinesis", Name: "lake", Lines: lines + fmt.Sprintf(`buffer = "s3://%s/outage"`, bufferBucket)},
		},
	})
	o.p = p
	p.Cloud.CreateBucket(bufferBucket)
	p.CatchUp()
	leader := p.Start("run")
	o.tick()

	var before []rig.Event
	if o.deleted {
		before = p.Events("lake")
		p.Cloud.DeleteStream("lake")
	} else {
		p.Cloud.SetFaults(fakeaws.Faults{Down: true, Resource: "lake"})
	}
	stop := o.w.Write(t, db.DB, 1, 2, 40*time.Millisecond)
	var takeovers []time.Duration
	for term := range 3 {
		if term > 0 {
			// The first kill has a standby to take over, and the second a restart.
			next := (*testbed.Process)(nil)
			if term == 1 {
				next = p.Start("run")
				next.WaitForOutput(t, "holds the lease")
			}
			if leader.Kill(); next == nil {
				next = p.Start("run")
			}
			leader, takeovers = next, append(takeovers, o.tick().Round(100*time.Millisecond))
		}
		o.last(leader, testbed.Scale(0, 100*time.Second))
		db.Exec(t, fmt.Sprintf("alter table items add column extra%d int", term))
	}
	held := p.Status().Sink("lake")
	if want := map[bool]string{true: "stopped", false: "behind"}[o.deleted]; held.State != want || held.Error == "" {
		t.Errorf("status says %+v, want %s and a cause", held, want)
	}
	slices.Sort(o.delays)
	p99 := o.delays[len(o.delays)*99/100]
	t.Logf("%d commits, and %d MB in the buffer. The other sink's p99 is %s over %d rows, apart from takeovers of %v",
		o.w.Commits.Load(), held.BufferBytes>>20, p99.Round(time.Millisecond), len(o.delays), takeovers)
	if testbed.Scale(false, true) && p99 > time.Second {
		t.Error("the other sink was held up")
	}

	if p.Cloud.SetFaults(fakeaws.Faults{}); o.deleted {
		p.Cloud.CreateStream("lake", 4)
	}
	began := time.Now()
	testbed.EventuallyWithin(t, 3*testbed.Patience, "the buffer to drain under writes", func() bool { return p.Status().Sink("lake").State == "ok" })
	t.Logf("drained in %s, with %d MB resident at most", time.Since(began).Round(time.Second), leader.PeakRSS()>>20)
	stop()
	if leader.Signal(syscall.SIGTERM); leader.Wait(t) != 0 {
		t.Fatal("the streamer did not last")
	}
	p.CatchUp()
	if left := p.Cloud.Objects(bufferBucket); len(left) > 0 || p.Status().Sink("lake").BufferBytes != 0 {
		t.Errorf("the buffer still has %d objects", len(left))
	}
	promise := rig.Promise{ExactlyOnce: o.semantics == "exactly_once" && o.mode != "txn_consistent"}
	for _, events := range [][]rig.Event{p.Events("live"), append(before, p.Events("lake")...)} {
		must(t, rig.CheckMode(o.mode, events))
		must(t, o.w.Truth(t, db.DB).Check(events, promise))
	}
}

// last lets one leader lead for a time, and wants its checkpoint, the slot and the buffer to move on meanwhile.
func (o *outage) last(leader *testbed.Process, lasts time.Duration) {
	const slack = 16 << 20
	var early int64
	for began, steps := time.Now(), 0; steps < 2 || time.Since(began) < lasts; steps++ {
		from, slot := o.p.Status(), o.slot()
		testbed.Eventually(o.t, "the checkpoint, the slot and the buffer to move on", func() bool {
			for range 10 {
				o.delays = append(o.delays, o.tick())
			}
			now := o.p.Status()
			return now.Position > from.Position && now.Sink("lake").BufferBytes > from.Sink("lake").BufferBytes && (slot == 0 || o.slot() > slot)
		})
		if time.Since(began) < lasts/2 {
			early = leader.PeakRSS()
		}
	}
	if peak := leader.PeakRSS(); lasts > 0 {
		o.t.Logf("%d MB resident half-way through a term, and %d MB at its end", early>>20, peak>>20)
		if peak > early+slack {
			o.t.Error("memory grew with the buffer")
		}
	}
}

// slot returns how far the slot is confirmed, or 0 where there is none.
func (o *outage) slot() int64 {
	if o.kind != testbed.Postgres {
		return 0
	}
	return testbed.Value[int64](o.t, o.p.DB.Admin,
		"select (confirmed_flush_lsn - '0/0')::bigint from pg_replication_slots where database = current_database()")
}

// tick commits a row, and returns how long it took to reach the sink that is well.
func (o *outage) tick() (delay time.Duration) {
	o.ticks++
	key, _ := json.Marshal(map[string]int{"n": o.ticks})
	began := time.Now()
	o.p.DB.Exec(o.t, fmt.Sprintf("insert into ticks values (%d)", o.ticks))
	testbed.Eventually(o.t, "a row to reach the sink that is well", func() bool {
		for records := o.p.Cloud.Stream("live").Records(); o.read < len(records); o.read++ {
			if bytes.Contains(records[o.read].Data, key) {
				delay = records[o.read].Arrived.Sub(began)
				return true
			}
		}
		return false
	})
	return delay
}
