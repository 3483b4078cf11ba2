package main

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

// loadTime is shorter than the limited snapshot of the main data set.
const loadTime = 10 * time.Second

const noSnapshot = "no snapshot"

// pgbench runs one of its scripts on every core: alone, or beside a streamer that has these settings for its snapshot of the data set.
func (b *bench) pgbench(d *dataSet, script, tuning string) *side {
	p := pipeline{label: "file, under pgbench", sink: "file", own: true, snapshot: tuning != noSnapshot}
	if p.snapshot {
		p.tuning = tuning
	}
	s := &side{name: "pgbench " + script, program: "`pgbench` alone", data: d, live: true}
	if tuning != "" {
		s.name += ", with " + tuning
	}
	s.run = func(d *dataSet) sample {
		url := d.db.URL
		d.db.Grant(b, "CREATE ON SCHEMA public")
		b.execute(b.command("pgbench", "--initialize", "--scale=4", "--quiet", url), "")
		defer func() { b.execute(b.command("pgbench", "--initialize", "--init-steps=d", url), "") }()
		if tuning != "" {
			streamer := testbed.StartProcess(b, b.sluice(d, p, "run"))
			streamer.WaitForOutput(b, "msg=streaming")
			defer func() {
				if strings.Contains(streamer.Stderr(), "snapshot done") {
					b.Logf("the snapshot ended before pgbench did, which flatters its rate: raise -rows")
				}
				streamer.Signal(syscall.SIGINT)
				b.await(streamer, 0)
				b.teardown(d, p)
				b.clear()
			}()
		}
		clients := testbed.StartProcess(b, b.command("pgbench", "--client=4", "--jobs=2", "--no-vacuum", "--builtin="+script, fmt.Sprint("--time=", loadTime.Seconds()), url))
		result := b.await(clients, 0)
		count := regexp.MustCompile(`actually processed: (\d+)`).FindStringSubmatch(clients.Stdout())
		if count == nil {
			b.Fatalf("pgbench gave no count:\n%s", clients.Stdout())
		}
		result.rows, _ = strconv.Atoi(count[1]) // it matched as digits
		result.wall = loadTime
		return result
	}
	return s
}
