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
const loadTime = 4 * time.Second

// pgbench runs its usual transactions on every core, alone or, with a load_limit, during snapshots of the data set.
func (b *bench) pgbench(d *dataSet, loadLimit float64) *side {
	p := pipeline{label: "file, under pgbench", sink: "file", own: true, snapshot: true, tuning: fmt.Sprint("load_limit = ", loadLimit)}
	s := &side{name: "pgbench", program: "`pgbench` alone", data: d, live: true}
	if loadLimit > 0 {
		s.name = "pgbench, during a snapshot at " + p.tuning
	}
	s.run = func(d *dataSet) sample {
		url := d.db.URL
		d.db.Grant(b, "CREATE ON SCHEMA public")
		b.execute(b.command("pgbench", "--initialize", "--scale=4", "--quiet", url), "")
		defer func() { b.execute(b.command("pgbench", "--initialize", "--init-steps=d", url), "") }()
		if loadLimit > 0 {
			streamer := testbed.StartProcess(b, b.sluice(d, p, "run"))
			streamer.WaitForOutput(b, "snapshot running")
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
		clients := testbed.StartProcess(b, b.command("pgbench", "--client=4", "--jobs=2", "--no-vacuum", fmt.Sprint("--time=", loadTime.Seconds()), url))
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
