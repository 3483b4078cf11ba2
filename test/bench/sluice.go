package main

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

const (
	slowLink       = 2_000_000 // bytes a second between one function and the database
	functionSplits = 16
)

// pipeline describes a pipeline file. All that it does not mention has the product's default.
type pipeline struct {
	label                         string
	sink, semantics, mode, format string
	packed                        bool
	compression, options          string
	delay                         time.Duration // before the sink answers
	lanes                         int
	hundredTables                 bool
	// own gives the pipeline a slot of its own. Otherwise it replays the data set's backlog.
	own, snapshot bool
	table         string // default: the data set's
	// tuning is further lines of the snapshot block.
	tuning string
	// filters, if not nil, has a where for each of as many sinks.
	filters []string
	// redis, which functions need, is the state's URL.
	functions int
	redis     string
}

func (b *bench) file(d *dataSet, p pipeline) string {
	name, table, state, snapshot := "backlog", "items*", `state "local" { dir = "state" }`, p.tuning
	if p.own {
		name = "own"
	}
	if p.hundredTables && d.shape == manyTables {
		table = "items0*"
	}
	if p.redis != "" {
		state = fmt.Sprintf(`state "redis" { url = %q }`, p.redis)
	}
	if p.functions > 0 {
		snapshot = fmt.Sprintf("function = \"snapshot\"\nconcurrency = %d\nsplit_rows = %d", p.functions, max(d.rows, b.rows/10)/functionSplits)
	}
	sink := map[string]string{
		"file": `path = "out"`, "kinesis": fmt.Sprintf("stream = %q", b.cloud.stream), "sqs": fmt.Sprintf("queue_url = %q", b.cloud.queue),
	}[p.sink]
	if p.packed {
		sink += "\npacking = \"batch\""
	}
	if p.compression != "" {
		sink += fmt.Sprintf("\ncompression = %q", p.compression)
	}
	if p.lanes > 0 {
		sink += fmt.Sprint("\nlanes = ", p.lanes)
	}
	if p.options != "" {
		sink += "\nformat_options {\n" + p.options + "\n}"
	}
	mode, format := cmp.Or(p.mode, "low_latency"), cmp.Or(p.format, "json")
	block := func(suffix, rules string) string {
		return fmt.Sprintf("sink %q %q {\nmode = %q\nformat = %q\n%s\n%s\n}\n", p.sink, p.sink+"-"+mode+"-"+format+suffix, mode, format, sink, rules)
	}
	var sinks string
	for i, where := range p.filters {
		sinks += block(fmt.Sprint("-", i), fmt.Sprintf("ops = [\"c\"]\ntable %q { where = %s }", d.db.Table("items"), where))
	}
	return fmt.Sprintf(`pipeline %q {
		semantics = %q
		source %q {
			url    = env("DATABASE_URL")
			tables = [%q]
		}
		snapshot {
			initial = %t
			%s
		}
		%s
		%s
	}`, name, cmp.Or(p.semantics, "at_least_once"), d.kind.Source(), d.db.Schema+"."+cmp.Or(p.table, table),
		p.snapshot, snapshot, state, cmp.Or(sinks, block("", "")))
}

// sluice writes the pipeline file, and returns a command on it.
func (b *bench) sluice(d *dataSet, p pipeline, command string, args ...string) *exec.Cmd {
	b.check(os.WriteFile(b.path("sluice.hcl"), []byte(b.file(d, p)), 0o600))
	cmd := exec.Command(testbed.Binary(b, "sluice"), append([]string{command, b.path("sluice.hcl")}, args...)...)
	cmd.Env = testbed.Environ(b.cloud.URL, "DATABASE_URL="+d.db.URL)
	if b.profiles != "" && command == "run" && d.rows > 0 && p.label != "" {
		b.check(os.MkdirAll(b.profiles, 0o755))
		name := regexp.MustCompile(`\W+`).ReplaceAllString(fmt.Sprintf("%s %d %s", d, d.rows, p.title()), "-")
		cmd.Env = append(cmd.Env, "SLUICE_CPU_PROFILE="+filepath.Join(b.profiles, name+".prof"))
	}
	return cmd
}

func (p pipeline) title() string {
	if p.snapshot {
		return "snapshot to " + p.label
	}
	return "log to " + p.label
}

func (b *bench) sluiceSide(d *dataSet, p pipeline, run func(*dataSet) sample) *side {
	return &side{name: fmt.Sprintf("sluice: %s, %s", d, p.title()), program: "sluice, " + p.label, data: d, run: run, lessEmpty: true}
}

// catchUp times a run to its end, and counts what it delivers.
func (b *bench) catchUp(d *dataSet, p pipeline, env ...string) (result sample, rows int) {
	cmd := b.sluice(d, p, "run", "--until", "caught-up")
	cmd.Env = append(cmd.Env, env...)
	if p.compression != "" {
		count := b.keepRequests()
		return b.execute(cmd, ""), count()
	}
	b.cloud.expect(p.sink, p.delay)
	result = b.execute(cmd, "")
	if p.sink == "file" {
		out, err := os.Stat(b.path("out"))
		b.check(err)
		result.written = out.Size()
		return result, b.countRows(oneEvent)
	}
	return result, int(b.cloud.rows.Load())
}

func (b *bench) replay(d *dataSet, p pipeline) (result sample, rows int) {
	defer b.rewind(d)()
	b.check(os.CopyFS(b.path("state"), os.DirFS(d.state)))
	return b.catchUp(d, p)
}

func (b *bench) backlog(d *dataSet, p pipeline) *side {
	return b.sluiceSide(d, p, func(d *dataSet) sample {
		result, rows := b.replay(d, p)
		return b.arrived(result, rows, d.rows)
	})
}

func (b *bench) snapshot(d *dataSet, p pipeline) *side {
	p.own, p.snapshot = true, true
	return b.sluiceSide(d, p, func(d *dataSet) sample {
		result, rows := b.catchUp(d, p)
		b.teardown(d, p)
		if p.hundredTables {
			return b.arrived(result, rows, d.rows*100/tableCount)
		}
		return b.arrived(result, rows, d.rows)
	})
}

func (b *bench) teardown(d *dataSet, p pipeline) { b.execute(b.sluice(d, p, "teardown", "--yes"), "") }

// functions snapshots to Kinesis through Lambda emulators. The streamer's own link to the database is not slowed.
func (b *bench) functions(d *dataSet, count int) *side {
	p := pipeline{label: fmt.Sprintf("Kinesis, functions: %d", count), sink: "kinesis", packed: true, own: true, snapshot: true, functions: count}
	lambdas := map[*dataSet]*testbed.Lambda{}
	var redis *testbed.Redis
	return b.sluiceSide(d, p, func(d *dataSet) sample {
		if redis == nil {
			redis = testbed.StartRedis(b)
			p.redis = redis.URL
		}
		if lambdas[d] == nil {
			link := testbed.StartProxy(b, d.db.Server.Addr)
			link.Limit(slowLink)
			lambdas[d] = testbed.StartLambda(b, testbed.LambdaConfig{
				Bootstrap: testbed.Binary(b, "bootstrap"), Endpoint: b.cloud.URL, Concurrency: count,
				Env: []string{"SLUICE_PIPELINE=" + b.path("sluice.hcl"), "DATABASE_URL=" + d.db.URLVia(link.Addr)},
			})
		}
		result, rows := b.catchUp(d, p, lambdas[d].Env())
		b.teardown(d, p)
		redis.Do(b, "FLUSHALL")
		return b.arrived(result, rows, d.rows)
	})
}
