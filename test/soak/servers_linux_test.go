package soak

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

func (r *round) restartDatabase() {
	defer r.application.rest()()
	if server := r.db.Server; r.random.IntN(2) == 0 {
		server.Stop(r.t)
		r.struck["database restart"]++
	} else {
		server.Kill()
		r.struck["database crash"]++
	}
	r.db.Server.Start(r.t)
}

func (r *round) restartRedis() {
	if r.random.IntN(2) == 0 {
		r.store.Stop(r.t)
	} else {
		r.store.Kill()
	}
	r.hold(0, leaseTime+time.Second)
	r.store.Start(r.t)
}

func (r *round) failOverRedis() {
	replica := r.store.StartReplica(r.t)
	r.awaitDelivery()
	replica.Pause()
	offset := func(node *testbed.Redis) string {
		return node.Client.InfoMap(r.t.Context(), "replication").Val()["Replication"]["master_repl_offset"]
	}
	r.hold(200*time.Millisecond, time.Second)
	r.await("a write that the replica lacks", func() bool { return offset(r.store) != offset(replica.Redis) })
	r.store.Kill()
	replica.Promote(r.t)
	r.store = replica.Redis
	r.storeLink.Retarget(r.store.Addr)
	// A new replica writes its append-only file in the background, and one that is killed before that comes back empty.
	r.await("Redis to persist its data", func() bool {
		info := r.store.Client.InfoMap(r.t.Context(), "persistence").Val()["Persistence"]
		return info["aof_rewrite_in_progress"] == "0" && info["aof_rewrite_scheduled"] == "0"
	})
}

func (r *round) fillRedis() {
	refusals := func() string {
		return r.store.Client.InfoMap(r.t.Context(), "errorstats").Val()["Errorstats"]["errorstat_OOM"]
	}
	before := refusals()
	r.store.Do(r.t, "CONFIG", "SET", "maxmemory", "1")
	r.hold(1500*time.Millisecond, 3*time.Second)
	r.store.Do(r.t, "CONFIG", "SET", "maxmemory", "0")
	// Checkpoints are let through, so only a round that stages rows meets a refusal.
	if refusals() != before {
		r.struck["Redis is full, and refuses a write"]++
	} else {
		r.struck["Redis is full, and refuses nothing"]++
	}
}

func (r *round) wipeRedis() {
	from := r.log.end()
	r.store.Wipe(r.t)
	if r.database == testbed.Postgres {
		// Nothing says any more that the slot is this pipeline's, so it is not dropped unasked.
		r.expectStop(from, "already exists", "--force")
	} else {
		r.expectLoss(from, "the state is gone")
	}
	r.p.Cloud.WaitForLateRequests()
	r.orphans = slices.AppendSeq(r.orphans, maps.Keys(r.p.Cloud.Objects(bufferBucket)))
}

// expectLoss wants a lost position to be named, and sees the pipeline through its reset.
func (r *round) expectLoss(from int, cause string) {
	if !r.autoReset {
		r.expectStop(from, cause)
		return
	}
	r.awaitLog(from, "starting over from a new snapshot; rows deleted in the gap are not recovered")
	r.awaitLog(from, cause)
	r.awaitLog(from+strings.Index(r.log.since(from), "starting over"), "msg=streaming")
	r.wasReset = true
}

func (r *round) expectStop(from int, cause string, resetFlags ...string) {
	r.await("the streamer to stop", r.streamer.Exited)
	if status := r.streamer.Wait(r.t); status != 1 {
		r.t.Fatalf("the streamer stopped with status %d, want 1", status)
	}
	for _, want := range []string{cause, strings.Join(append([]string{"sluice reset"}, resetFlags...), " "), "not recovered"} {
		if !strings.Contains(r.log.since(from), want) {
			r.t.Fatalf("the streamer stopped without saying %q", want)
		}
	}
	r.p.Run(0, "reset", append(resetFlags, "--yes")...)
	from = r.log.end()
	r.streamer, r.wasReset = r.start(), true
	r.awaitLog(from, "msg=streaming")
}

// failOver promotes a replica that has every commit, while Sluice has not read them all.
func (r *round) failOver() {
	primary, postgres := r.db.Server, r.database == testbed.Postgres
	var options []testbed.Option
	if postgres && r.slotSynced {
		options = append(options, testbed.Set("hot_standby_feedback", "on"), testbed.Set("sync_replication_slots", "on"))
	}
	replica := primary.StartReplica(r.t, options...)
	if postgres && r.slotSynced {
		r.syncSlot(replica)
	}
	r.dbLink.Stall()
	r.hold(100*time.Millisecond, 600*time.Millisecond)
	r.stopWriters()
	defer r.application.rest()()
	replica.CatchUp(r.t)
	from := r.log.end()
	r.dbLink.Down()
	primary.Kill()
	r.dbLink.Resume()
	r.dbLink.Retarget(replica.Addr)
	replica.Promote(r.t)
	r.dbLink.Up()
	r.db = r.db.At(r.t, replica)
	r.startWriters()
	if r.moved = !postgres; postgres && !r.slotSynced {
		r.expectLoss(from, "does not exist")
	}
}

func (r *round) syncSlot(replica *testbed.Replica) {
	primary := replica.Primary
	standby := testbed.Value[string](r.t, primary.Admin, "select slot_name from pg_replication_slots where slot_type = 'physical'")
	primary.Exec(r.t, "alter system set synchronized_standby_slots = '"+standby+"'", "select pg_reload_conf()")
	r.await("the standby to have the slot", func() bool {
		primary.Exec(r.t, "select pg_log_standby_snapshot()") // the copy is ready once the slot has passed one
		return testbed.Value[bool](r.t, replica.Admin, "select count(*) > 0 from pg_replication_slots where synced and not temporary")
	})
}
