package main

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

const (
	tickTable = "items_ticks"
	// A tick's row holds tickMarker and the time at which its INSERT was sent.
	tickMarker = "^tick"
	tickDigits = 19
	// ticksPerRun is how many commits are timed, unless a snapshot's end ends the run.
	ticksPerRun = 2000
)

// watcher is a program's stdout. It times ticks, and counts a snapshot's rows.
type watcher struct {
	mu     sync.Mutex
	rest   []byte // an unfinished line
	delays []time.Duration
	tildes int
}

func (w *watcher) Write(chunk []byte) (int, error) {
	now := time.Now()
	w.mu.Lock()
	defer w.mu.Unlock()
	w.tildes += bytes.Count(chunk, []byte(marker[:1]))
	w.rest = append(w.rest, chunk...)
	end := bytes.LastIndexByte(w.rest, '\n') + 1
	err := w.time(w.rest[:end], now)
	w.rest = append(w.rest[:0], w.rest[end:]...)
	return len(chunk), err
}

// time notes the delay of each tick in some whole lines.
func (w *watcher) time(lines []byte, arrived time.Time) error {
	for {
		var found bool
		if _, lines, found = bytes.Cut(lines, []byte(tickMarker)); !found {
			return nil
		}
		sent, err := strconv.ParseInt(string(lines[:min(tickDigits, len(lines))]), 10, 64)
		if err != nil {
			return err
		}
		w.delays = append(w.delays, arrived.Sub(time.Unix(0, sent)))
	}
}

func (w *watcher) seen() (ticks, rows int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.delays), w.tildes / len(marker)
}

// timeTicks commits a row each millisecond, and times its way to the program's stdout. With snapshotRows it does so
// from the first of those rows to the last.
func (b *bench) timeTicks(d *dataSet, cmd *exec.Cmd, slot string, snapshotRows int) sample {
	w := &watcher{}
	cmd.Stdout = w
	process := testbed.StartProcess(b, cmd)
	await := func(what string, cond func(ticks, rows int) bool) {
		testbed.Eventually(b, what, func() bool {
			if b.check(b.ctx.Err()); process.Exited() {
				b.Fatalf("a program ended early:\n%.4000s", process.Stderr())
			}
			return cond(w.seen())
		})
	}
	await("the stream to start", func(_, rows int) bool {
		return rows >= min(snapshotRows, 1) && testbed.Value[bool](b, d.db.Admin,
			"SELECT count(*) > 0 FROM pg_stat_replication JOIN pg_replication_slots ON pid = active_pid WHERE slot_name = $1 AND state = 'streaming'", slot)
	})
	began, sent := time.Now(), 0
	for more := true; more; {
		time.Sleep(time.Until(began.Add(time.Duration(sent) * time.Millisecond)))
		b.tick(d)
		sent++
		_, rows := w.seen()
		more = rows < snapshotRows && !process.Exited() || snapshotRows == 0 && sent < ticksPerRun
	}
	wall := time.Since(began)
	await("every commit to arrive", func(ticks, _ int) bool { return ticks >= sent })
	process.Signal(syscall.SIGINT)
	result := b.await(process, 0)
	slices.Sort(w.delays)
	result.rows, result.wall, result.p99 = sent, wall, w.delays[len(w.delays)*99/100]
	return result
}

func (b *bench) tick(d *dataSet) {
	b.exec(d, fmt.Sprintf("INSERT INTO %s (sent) VALUES ('%s%0*d')", tickTable, tickMarker, tickDigits, time.Now().UnixNano()))
}

func (b *bench) withTicks(d *dataSet, run func() sample) sample {
	b.exec(d, "CREATE TABLE "+tickTable+" (id bigserial PRIMARY KEY, sent text)")
	result := run()
	b.exec(d, "DROP TABLE "+tickTable)
	b.clear()
	return result
}

func (b *bench) recvlogicalLatency(d *dataSet) *side {
	return &side{name: "pg_recvlogical: commits to stdout", program: "`pg_recvlogical`", data: d, live: true, run: func(d *dataSet) sample {
		return b.withTicks(d, func() sample {
			d.db.AdminExec(b, "CREATE PUBLICATION ticks FOR TABLE "+tickTable)
			d.db.AdminExec(b, "SELECT pg_create_logical_replication_slot('ticks', 'pgoutput')")
			result := b.timeTicks(d, b.recvlogicalCommand(d, "ticks", "ticks"), "ticks", 0)
			b.dropSlot(d, "ticks")
			d.db.AdminExec(b, "DROP PUBLICATION ticks")
			return result
		})
	}}
}

func (b *bench) latency(d *dataSet, duringSnapshot, serial bool) *side {
	p, rows, name := pipeline{label: "stdout", sink: "stdout", own: true, table: tickTable}, 0, "sluice: commits to stdout"
	if duringSnapshot {
		p.table, p.snapshot, rows, name = "", true, d.rows, name+", during a snapshot"
	}
	if serial {
		p.tuning, name = "concurrency = 1", name+", concurrency 1"
	}
	return &side{name: name, data: d, live: true, run: func(d *dataSet) sample {
		return b.withTicks(d, func() sample {
			result := b.timeTicks(d, b.sluice(d, p, "run"), "sluice_own", rows)
			b.teardown(d, p)
			return result
		})
	}}
}

// latencyWithoutWait times live changes while another table's cuts each take two seconds to be durable.
func (b *bench) latencyWithoutWait(d *dataSet) *side {
	const splits = 10
	p := pipeline{
		label: "stdout, no WAIT", sink: "stdout", semantics: "exactly_once", own: true, snapshot: true,
		tuning: fmt.Sprint("split_rows = ", d.rows/splits),
	}
	return &side{name: "sluice: commits to stdout, during an exactly_once snapshot, Redis without WAIT", data: d, live: true, run: func(d *dataSet) sample {
		redis := testbed.StartRedis(b, testbed.Set("rename-command WAIT", ""))
		defer redis.Kill()
		p.redis = redis.URL
		return b.withTicks(d, func() sample {
			// The ticks' own first snapshot is done beforehand, or it would withhold them.
			ticks := p
			ticks.table, ticks.label = tickTable, ""
			b.execute(b.sluice(d, ticks, "run", "--until", "caught-up"), "")
			result := b.timeTicks(d, b.sluice(d, p, "run"), "sluice_own", d.rows)
			b.teardown(d, p)
			return result
		})
	}}
}
