package migration

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

const logFile = "sluice.log"

// launch starts `sluice COMMAND FILE ARGS...`. All commands share one log.
func (r *round) launch(command string, args ...string) *testbed.Process {
	line := strings.Join(append([]string{"sluice", command}, args...), " ")
	if command != "status" {
		r.note("%s", line)
	}
	_, _ = fmt.Fprintf(r.log, "=== %s, at line %d of the history\n", line, len(r.history))
	cmd := exec.Command(testbed.Binary(r.t, "sluice"), append([]string{command, r.path("sluice.hcl"), "--log-level", r.logLevel}, args...)...)
	cmd.Env, cmd.Stderr = r.env, r.log
	return testbed.StartProcess(r.t, cmd)
}

// finish runs a command to its end, and returns its output.
func (r *round) finish(command string, args ...string) string {
	p := r.launch(command, args...)
	r.awaitExit(p, "sluice "+command)
	return p.Stdout()
}

func (r *round) awaitExit(p *testbed.Process, what string) {
	r.await(p, what+" to end", p.Exited)
	if status := p.Wait(r.t); status != 0 {
		r.t.Fatalf("stop: %s ended with status %d: %s", what, status, r.lastWords())
	}
}

// await fails the round if the streamer ends, or if p hangs, before the condition holds.
func (r *round) await(p *testbed.Process, what string, condition func() bool) {
	ticker := time.NewTicker(5 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(testbed.Patience); !condition(); <-ticker.C {
		if r.wantRunning(); time.Now().After(deadline) {
			for _, hung := range []*testbed.Process{r.streamer, p} {
				if hung != nil && hung.Signal(syscall.SIGQUIT) { // it prints its goroutines
					hung.Wait(r.t)
				}
			}
			r.t.Fatalf("hang: waited %s for %s", testbed.Patience, what)
		}
	}
}

func (r *round) wantRunning() {
	if r.streamer != nil && r.streamer.Exited() {
		r.t.Fatalf("stop: the streamer ended with status %d: %s", r.streamer.Wait(r.t), r.lastWords())
	}
}

func (r *round) read(file string) []byte {
	data, err := os.ReadFile(r.path(file))
	if !os.IsNotExist(err) {
		r.must(err)
	}
	return data
}

func (r *round) lastWords() string {
	log := string(r.read(logFile))
	for _, start := range []string{"\npanic: ", "\nerror: "} {
		if i := strings.LastIndex(log, start); i >= 0 {
			return log[i+1 : min(len(log), i+1500)]
		}
	}
	return log[max(0, len(log)-1500):]
}

// start does not wait, so the next statements race with the streamer's first look.
func (r *round) start() {
	if r.streamer == nil {
		r.startedAt = len(r.read(logFile))
		r.streamer = r.launch("run")
	}
}

func (r *round) awaitStreaming() {
	r.await(nil, "the streamer to start", func() bool { return bytes.Contains(r.read(logFile)[r.startedAt:], []byte("msg=streaming")) })
}

// halt ends the streamer, if one runs, in either way.
func (r *round) halt() {
	if r.streamer == nil {
		return
	}
	p, kill := r.streamer, r.chance(35)
	if !kill || r.chance(70) {
		r.awaitStreaming()
	}
	r.wantRunning()
	if r.streamer = nil; kill {
		r.note("kill -9")
		r.count("events", "kill -9")
		p.Kill()
	} else {
		r.note("kill -TERM")
		r.count("events", "clean stop")
		p.Signal(syscall.SIGTERM)
		r.awaitExit(p, "the streamer")
	}
	r.checkSecrets() // staged rows are in the state now, and may be gone by the next check
}

// heartbeat is a table that no migration touches.
func (r *round) heartbeat() name { return name{r.schemas.main, "heartbeat"} }

// awaitDelivery waits until the streamer has read all that the log holds.
func (r *round) awaitDelivery() {
	beat := r.fresh("beat") + "."
	r.awaitStreaming()
	r.db.Exec(r.t, fmt.Sprintf("update %s set beat = '%s'", r.heartbeat(), beat))
	r.note("the streamer has read up to here")
	r.await(nil, "a change to be delivered", func() bool { return bytes.Contains(r.read("heartbeat.jsonl"), []byte(beat)) })
}

// awaitLook relies on a requested snapshot's starting only after a fresh look.
func (r *round) awaitLook() {
	r.awaitDelivery()
	r.finish("snapshot", "--table", r.heartbeat().String(), "--sink", "heartbeat", "--wait")
	r.looked()
}

// perhapsPause lets the streamer see a migration that is half done.
func (r *round) perhapsPause() {
	if r.streamer != nil && r.pending == nil && r.chance(35) {
		r.awaitDelivery()
	}
}

type sinkTable struct {
	sink  string
	table string
}

// catchUp runs a streamer until it has caught up, and returns why each stale table is so.
func (r *round) catchUp() map[sinkTable]string {
	from := len(r.read(logFile))
	p := r.launch("run", "--until", "caught-up")
	r.await(p, "the streamer to catch up", p.Exited)
	// A request for a table that has gone since fails the run, once that has caught up.
	if log := r.read(logFile)[from:]; r.requested && bytes.Contains(log, []byte("a snapshot request was refused")) && bytes.Contains(log, []byte("stopped cleanly")) {
		p = r.launch("run", "--until", "caught-up")
	}
	r.awaitExit(p, "sluice run --until caught-up")
	var status struct {
		Stale []struct {
			Table, Reason string
			Sinks         []string
		}
	}
	output := r.finish("status", "--json")
	_, _ = r.log.WriteString(output)
	r.must(json.Unmarshal([]byte(output), &status))
	stale := map[sinkTable]string{}
	for _, entry := range status.Stale {
		r.note("%s is stale for %v: %s", entry.Table, entry.Sinks, entry.Reason)
		for _, sink := range entry.Sinks {
			stale[sinkTable{sink, entry.Table}] = entry.Reason
		}
	}
	return stale
}
