package main

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice/sluice/internal/format/compress"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

const (
	limitedShards = 2
	tickInterval  = 5 * time.Millisecond
)

// shardUse is what a run made of a stream that enforces its rates.
type shardUse struct{ events, offered, used float64 }

var (
	shardEvents = figure{"rate", "", func(s sample) float64 { return s.shards.events }}
	shardsUsed  = figure{"rate", "", func(s sample) float64 { return s.shards.used }}
	offered     = figure{"bytes", "", func(s sample) float64 { return s.shards.offered }}
)

// shardJobs are those in which the shards are the limit, and the cost of compression where they are not.
func (b *bench) shardJobs(pg *dataSet, packed *side) (jobs []job) {
	// Compressed rows must be more, to keep the shards busy for as long.
	few, many := &dataSet{kind: pg.kind, shape: orders, rows: b.rows / 10}, &dataSet{kind: pg.kind, shape: orders, rows: b.rows / 2}
	fewer := &dataSet{kind: pg.kind, shape: orders, rows: b.rows / 25}
	for _, c := range []struct {
		name   string
		data   *dataSet
		p      pipeline
		events float64
	}{
		{"unpacked", fewer, pipeline{label: "unpacked"}, 0},
		{"packed", few, pipeline{label: "packed", packed: true}, 0},
		{"functions", few, pipeline{label: "packed, 8 functions", packed: true, functions: 8}, 0},
		{"zstd", many, pipeline{label: "zstd", packed: true, compression: "zstd"}, 15000},
		{"gzip", many, pipeline{label: "gzip", packed: true, compression: "gzip"}, 15000},
		// Fewer lanes make larger messages, which compress better.
		{"zstd-lanes", many, pipeline{label: "zstd, 4 lanes", packed: true, compression: "zstd", lanes: 4}, 15000},
		{"zstd-functions", many, pipeline{label: "zstd, 8 functions", packed: true, compression: "zstd", functions: 8}, 15000},
	} {
		s, name := b.limited(c.data, c.p), "shards-"+c.name
		jobs = append(jobs,
			job{name + "-events", "events a shard-second, " + c.p.label, s, nil, shardEvents, c.events},
			job{name + "-offered", "the same, bytes offered for each byte stored", s, nil, offered, 1.2},
			job{name + "-used", "the same, share of the shards' capacity used", s, nil, shardsUsed, 0.85},
			job{name + "-live", "the same, commit to shard", s, nil, p99, 200})
	}
	for _, compression := range []string{"zstd", "gzip"} {
		s := b.backlog(pg, pipeline{label: "Kinesis, " + compression, sink: "kinesis", packed: true, compression: compression})
		jobs = append(jobs, job{"kinesis-" + compression, "Postgres backlog to Kinesis, " + compression, s, packed, rate, 0.8})
	}
	return jobs
}

// limited snapshots to shards that enforce their rates and answer after 20 ms, and times live changes meanwhile.
func (b *bench) limited(d *dataSet, p pipeline) *side {
	p.label, p.sink, p.own, p.snapshot = "limited Kinesis, "+p.label, "kinesis", true, true
	var lambda *testbed.Lambda
	return &side{name: "sluice: " + p.title(), data: d, live: true, run: func(d *dataSet) sample {
		var env []string
		if p.functions > 0 {
			redis := testbed.StartRedis(b)
			defer redis.Kill()
			if p.redis = redis.URL; lambda == nil {
				lambda = testbed.StartLambda(b, testbed.LambdaConfig{
					Bootstrap: testbed.Binary(b, "bootstrap"), Endpoint: b.cloud.URL, Concurrency: p.functions,
					Env: []string{"SLUICE_PIPELINE=" + b.path("sluice.hcl"), "DATABASE_URL=" + d.db.URL},
				})
			}
			env = append(env, lambda.Env())
		}
		stream, restore := b.cloud.limit()
		defer restore()
		return b.withTicks(d, func() sample {
			cmd := b.sluice(d, p, "run")
			cmd.Env = append(cmd.Env, env...)
			result := b.fillShards(d, testbed.StartProcess(b, cmd), stream)
			b.teardown(d, p)
			return b.arrived(result, result.rows, d.rows)
		})
	}}
}

// limit replaces the stream with one that stores records, at its shards' rates.
func (c *cloud) limit() (stream *fakeaws.Stream, restore func()) {
	shards := len(c.Stream(c.stream).OpenShards())
	c.AcknowledgeOnly(false)
	c.EnforceRates(true)
	c.SetFaults(fakeaws.Faults{Latency: 20 * time.Millisecond})
	return c.CreateStream(c.stream, limitedShards), func() {
		c.AcknowledgeOnly(true)
		c.EnforceRates(false)
		c.SetFaults(fakeaws.Faults{})
		c.CreateStream(c.stream, shards)
	}
}

// arrivals follows a stream.
type arrivals struct {
	records, rows int
	// first and last are when the snapshot's rows arrived.
	first, last time.Time
	ticks       watcher
	expanded    []byte
}

func (b *bench) follow(a *arrivals, stream *fakeaws.Stream) {
	for _, record := range stream.Records()[a.records:] {
		a.records++
		a.expanded = b.expand(a.expanded[:0], record.Data)
		if rows := bytes.Count(a.expanded, []byte("@")); rows > 0 {
			a.rows, a.first, a.last = a.rows+rows, cmp.Or(a.first, record.Arrived), record.Arrived
		}
		b.check(a.ticks.time(a.expanded, record.Arrived))
	}
}

func (b *bench) expand(dst, message []byte) []byte {
	if !compress.Is(message) {
		return append(dst, message...)
	}
	dst, err := compress.Expand(dst, message)
	b.check(err)
	return dst
}

// fillShards commits ticks from the snapshot's first row to its last.
func (b *bench) fillShards(d *dataSet, process *testbed.Process, stream *fakeaws.Stream) sample {
	var a arrivals
	look := func() {
		if b.check(b.ctx.Err()); process.Exited() {
			b.Fatalf("sluice ended early:\n%.4000s", process.Stderr())
		}
		b.follow(&a, stream)
	}
	testbed.Eventually(b, "the first row", func() bool { look(); return a.rows > 0 })
	sent := 0
	for began := time.Now(); sent == 0 || a.rows < d.rows; sent++ {
		time.Sleep(time.Until(began.Add(time.Duration(sent) * tickInterval)))
		b.tick(d)
		look()
	}
	testbed.Eventually(b, "every commit to arrive", func() bool { look(); return len(a.ticks.delays) >= sent })
	process.Signal(syscall.SIGINT)
	result := b.await(process, 0)
	slices.Sort(a.ticks.delays)
	result.rows, result.wall, result.p99 = a.rows, a.last.Sub(a.first), a.ticks.delays[len(a.ticks.delays)*99/100]
	// A shard starts with a second's worth saved up.
	seconds, traffic := limitedShards*(result.wall.Seconds()+1), stream.Traffic()
	result.shards = shardUse{
		events: float64(a.rows+sent) / seconds, offered: float64(traffic.Offered) / float64(traffic.Stored),
		used: max(float64(traffic.Stored)/fakeaws.ShardBytes, float64(a.records)/fakeaws.ShardRecords) / seconds,
	}
	return result
}

// keepRequests returns a function that counts the rows in compressed requests, once that takes no CPU from the run.
func (b *bench) keepRequests() (count func() int) {
	var mu sync.Mutex
	var bodies [][]byte
	b.cloud.OnAcknowledge(func(body []byte) {
		mu.Lock()
		defer mu.Unlock()
		bodies = append(bodies, bytes.Clone(body))
	})
	return func() (rows int) {
		mu.Lock()
		defer mu.Unlock()
		var expanded []byte
		for _, body := range bodies {
			var request struct{ Records []struct{ Data []byte } }
			b.check(json.Unmarshal(body, &request))
			for _, record := range request.Records {
				expanded = b.expand(expanded[:0], record.Data)
				rows += markers(expanded)
			}
		}
		return rows
	}
}

// orderColumns is a shop's orders, of about 150 bytes each. Every value is drawn by itself, and the only "@" is the e-mail's.
func orderColumns() (definition, values string) {
	number := func(salt string, below int) string {
		return fmt.Sprintf("abs(hashtextextended(concat('%s', i), 0) %% %d)", salt, below)
	}
	pick := func(salt, words string) string {
		return fmt.Sprintf("('{%s}'::text[])[1 + %s]", words, number(salt, strings.Count(words, ",")+1))
	}
	first := pick("first", "James,Mary,Robert,Patricia,John,Jennifer,Michael,Linda,David,Elizabeth,William,Barbara,Richard,Susan,Joseph,"+
		"Jessica,Thomas,Sarah,Carlos,Karen,Wei,Lisa,Daniel,Nancy,Matthew,Priya,Anthony,Sandra,Mark,Fatima,Ahmed,Ashley,Steven,Emily,"+
		"Andrew,Yuki,Paul,Michelle,Joshua,Olga,Kenneth,Amanda,Kevin,Sofia,Brian,Ingrid,Mateo,Rebecca,Noah,Chloe")
	stem := pick("stem", "Ander,Black,Brad,Carl,Chap,Craw,David,Ed,Fair,Fitz,Gold,Green,Hart,Hen,Holm,John,Kirk,Lang,Lind,Mac,Mar,"+
		"Middle,New,Nor,Oak,Peter,Rad,Rich,Rosen,Sand,Stan,Stein,Thorn,Under,Wake,Wash,West,Whit,Wil,Wood")
	last := stem + " || " + pick("ending", "son,man,ford,field,berg,ley,ton,wood,well,er,s,ham,worth,by,more,stone,ridge,land,ing,strom")
	return "id bigint PRIMARY KEY, customer_id int, name text, email text, street text, city text, postcode text, " +
			"status text, amount numeric(12,2), created timestamptz",
		strings.Join([]string{
			"i", number("customer", 200_000), fmt.Sprintf("concat(%s, ' ', %s)", first, last),
			fmt.Sprintf("lower(concat(%s, '.', %s, %s, '@', %s))", first, last, number("suffix", 100),
				pick("domain", "example.com,example.org,example.net,mail.example,post.example,inbox.example")),
			fmt.Sprintf("concat(1 + %s, ' ', %s, ' ', %s)", number("house", 2000),
				pick("street", "Main,Oak,Pine,Maple,Cedar,Elm,Washington,Lake,Hill,Park,Church,Mill,River,Spring,Highland,Sunset,Union,"+
					"Franklin,Jefferson,Lincoln,Meadow,Forest,Willow,Chestnut,Walnut,Station,Bridge,Market,School,Victoria"),
				pick("kind", "Street,Avenue,Road,Lane,Drive,Court,Boulevard,Way")),
			pick("city", "New York,Los Angeles,Chicago,Houston,Phoenix,Philadelphia,San Antonio,San Diego,Dallas,Austin,Jacksonville,"+
				"Columbus,Charlotte,Indianapolis,Seattle,Denver,Nashville,Boston,Portland,Memphis,Detroit,Baltimore,Milwaukee,Tucson,Omaha"),
			"10000 + " + number("postcode", 90_000), pick("status", "delivered,delivered,delivered,delivered,shipped,paid,pending,returned"),
			number("amount", 50_000) + " / 100.0",
			"timestamptz '2024-01-01 00:00Z' + (i * 3000000 + " + number("time", 3_000_000) + ") * interval '1 microsecond'",
		}, ", ")
}
