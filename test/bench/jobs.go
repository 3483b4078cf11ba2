package main

import (
	"fmt"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

// job is one line of the report: a figure of one side, as a rule relative to another's.
type job struct {
	name, title   string
	side, against *side
	figure        figure
	goal          float64 // 0: none
}

func (b *bench) jobs() []job {
	var (
		tenth     = b.rows / 10
		noRows    = map[testbed.Kind]*dataSet{testbed.Postgres: {kind: testbed.Postgres}, testbed.MySQL: {kind: testbed.MySQL}}
		dataSetOf = func(kind testbed.Kind, shape shape, rows int) *dataSet {
			return &dataSet{kind: kind, shape: shape, rows: rows, empty: noRows[kind]}
		}
		pg, pgTenth = dataSetOf(testbed.Postgres, inserts, b.rows), dataSetOf(testbed.Postgres, inserts, tenth)
		my, myTenth = dataSetOf(testbed.MySQL, inserts, b.rows), dataSetOf(testbed.MySQL, inserts, tenth)
		spread      = dataSetOf(testbed.Postgres, manyTables, tenth)

		file     = pipeline{label: "file", sink: "file"}
		packed   = pipeline{label: "Kinesis, packed", sink: "kinesis", packed: true}
		unpacked = pipeline{label: "Kinesis, unpacked", sink: "kinesis"}
		queue    = pipeline{label: "SQS FIFO, unpacked", sink: "sqs"}
		exact    = pipeline{label: "file, exactly_once", sink: "file", semantics: "exactly_once"}
		hundred  = pipeline{label: "file, 100 of the tables", sink: "file", hundredTables: true}

		recvlogical, binlog, copyOut, dump = b.recvlogical(pg), b.mysqlbinlog(my), b.copyOut(pg), b.mysqldump(my)

		pgFile, pgFileTenth = b.backlog(pg, file), b.backlog(pgTenth, file)
		myFile, myFileTenth = b.backlog(my, file), b.backlog(myTenth, file)
		pgPacked, pgQueue   = b.backlog(pg, packed), b.backlog(pgTenth, queue)
		pgUnpacked          = b.backlog(pg, unpacked)
		pgSnap, pgSnapTenth = b.snapshot(pg, file), b.snapshot(pgTenth, file)
		mySnap, mySnapTenth = b.snapshot(my, file), b.snapshot(myTenth, file)
		pgExact, myExact    = b.snapshot(pg, exact), b.snapshot(my, exact)
		eight               = b.functions(pgTenth, 8)
		tap                 = b.recvlogicalLatency(pg)
	)
	inMode := func(mode string) *side {
		return b.backlog(pg, pipeline{label: "Kinesis, " + mode, sink: "kinesis", packed: true, mode: mode})
	}
	delayed := func(data *dataSet, p pipeline) *side {
		p.label, p.delay = p.label+", 20 ms", 20*time.Millisecond
		return b.backlog(data, p)
	}
	slowPacked := delayed(pg, packed)
	filtered := pipeline{label: "file, filtered", sink: "file", filters: []string{`row.id > 0 && row.quantity >= 0 && row.name != "none"`}}
	fifty := pipeline{label: "Kinesis, 50 filtered sinks", sink: "kinesis"}
	for i := range 50 {
		fifty.filters = append(fifty.filters, fmt.Sprint("row.id % 50 == ", i))
	}
	const gentle = "load_limit = 0.05"
	writes, reads := b.pgbench(pg, "tpcb-like", ""), b.pgbench(pg, "select-only", "")
	jobs := []job{
		{"postgres-file", "Postgres backlog to a file", pgFile, recvlogical, rate, 0.9},
		{"postgres-file-cpu", "the same, CPU", pgFile, recvlogical, cpu, 1.3},
		{"kinesis-packed", "Postgres backlog to Kinesis, packed", pgPacked, recvlogical, rate, 0.7},
		{"kinesis-unpacked", "Postgres backlog to Kinesis, unpacked", pgUnpacked, recvlogical, rate, 0.4},
		{"sqs", "Postgres backlog to SQS FIFO, unpacked", pgQueue, b.bareSQS(pgTenth), rate, 0.7},
		{"mysql-file", "MySQL backlog to a file", myFile, binlog, rate, 2.5},
		{"snapshot-postgres", "Postgres snapshot to a file", pgSnap, copyOut, rate, 1},
		{"snapshot-postgres-exact", "the same, `exactly_once`", pgExact, copyOut, rate, 0.4},
		{"snapshot-mysql", "MySQL snapshot to a file", mySnap, dump, rate, 0.8},
		{"snapshot-mysql-exact", "the same, `exactly_once`", myExact, dump, rate, 0.4},
		{"mode-ddl", "`ddl_consistent`", inMode("ddl_consistent"), pgPacked, rate, 0.8},
		{"mode-txn", "`txn_consistent`", inMode("txn_consistent"), pgPacked, rate, 0.8},
		{"delay-packed", "Kinesis answers after 20 ms, packed", slowPacked, pgPacked, rate, 0.7},
		{"delay-unpacked", "Kinesis answers after 20 ms, unpacked", delayed(pg, unpacked), pgUnpacked, rate, 0.7},
		{"delay-sqs", "SQS answers after 20 ms, unpacked", delayed(pgTenth, queue), pgQueue, rate, 0.7},
		{"functions", fmt.Sprintf("snapshot by 8 functions, each on a link of %d MB/s", slowLink/1_000_000), eight, b.functions(pgTenth, 1), rate, 6},
		{"functions-streamer", "the same, the streamer's share of a core", eight, nil, busy, 0.1},
		{"latency", "commit to stdout at 1,000 commits a second", b.latency(pg, false, false), tap, p99, 3},
		{"latency-snapshot", "the same, during a snapshot to that stdout", b.latency(pg, true, false), tap, p99, 10},
		{"latency-snapshot-serial", "the same, with `concurrency = 1`", b.latency(pg, true, true), tap, p99, 10},
		{"latency-no-wait", "the same, during an `exactly_once` snapshot, on a Redis without `WAIT`", b.latencyWithoutWait(pgTenth), nil, p99, 500},
		{"load-limit", "`pgbench` during a snapshot at `load_limit = 0.05`", b.pgbench(pg, "tpcb-like", gentle), writes, rate, 0.9},
		{"load-slot", "the same, with a slot and no snapshot", b.pgbench(pg, "tpcb-like", noSnapshot), writes, rate, 0},
		{"load-reads", "`pgbench --select-only` during that snapshot", b.pgbench(pg, "select-only", gentle), reads, rate, 0.9},
		{"filter", "a `where` of three comparisons that all rows pass", b.backlog(pg, filtered), pgFile, cpu, 1.25},
		{"filter-sinks", "peak memory, 50 sinks with a `where` each", b.backlog(pg, fifty), nil, peak, 300},
	}
	for _, pair := range []struct {
		name, title string
		full, tenth *side
	}{
		{"postgres", "Postgres backlog", pgFile, pgFileTenth}, {"mysql", "MySQL backlog", myFile, myFileTenth},
		{"postgres-table", "Postgres snapshot", pgSnap, pgSnapTenth}, {"mysql-table", "MySQL snapshot", mySnap, mySnapTenth},
	} {
		jobs = append(jobs,
			job{"memory-" + pair.name, "peak memory, " + pair.title, pair.full, nil, peak, 60},
			job{"memory-growth-" + pair.name, "the same, relative to a tenth of the rows", pair.full, pair.tenth, peak, 0},
			job{"scale-" + pair.name, "ten times the rows, " + pair.title, pair.full, pair.tenth, rate, 1})
	}
	jobs = append(jobs,
		job{"memory-kinesis", "peak memory, backlog to Kinesis, unpacked", pgUnpacked, nil, peak, 60},
		job{"memory-kinesis-packed", "peak memory, backlog to Kinesis, packed", pgPacked, nil, peak, 60},
		job{"memory-kinesis-delay", "the same, answered after 20 ms", slowPacked, nil, peak, 60},
		job{"memory-sqs", "peak memory, backlog to SQS FIFO, unpacked", pgQueue, nil, peak, 60},
		job{"memory-exact", "peak memory, `exactly_once` snapshot", pgExact, nil, peak, 60},
		job{"tables-backlog", "backlog over 1,000 tables", b.backlog(spread, file), b.recvlogical(spread), rate, 0},
		job{"tables-snapshot", "snapshot of 1,000 tables, relative to 100 of them", b.snapshot(spread, file), b.snapshot(spread, hundred), rate, 1})
	for _, other := range []struct {
		name  string
		shape shape
	}{{"mix", updates}, {"wide", wide}} {
		onPostgres, onMySQL := dataSetOf(testbed.Postgres, other.shape, tenth), dataSetOf(testbed.MySQL, other.shape, tenth)
		jobs = append(jobs,
			job{other.name + "-postgres", "Postgres backlog to a file, " + string(other.shape), b.backlog(onPostgres, file), b.recvlogical(onPostgres), rate, 0},
			job{other.name + "-mysql", "MySQL backlog to a file, " + string(other.shape), b.backlog(onMySQL, file), b.mysqlbinlog(onMySQL), rate, 0})
	}
	jobs = append(jobs, b.shardJobs(pg, pgPacked)...)
	for _, format := range []string{"canal", "canal_json", "open_protocol", "avro"} {
		encoded := b.backlog(pgTenth, pipeline{label: "file, " + format, sink: "file", format: format})
		jobs = append(jobs, job{"format-" + format, "format `" + format + "`", encoded, pgFileTenth, rate, 0})
	}
	for _, c := range []struct {
		name, title, format, options string
		figure                       figure
	}{
		{"maxwell", "", "maxwell", "", rate}, {"dms", "", "dms", "", rate},
		{"debezium", ", by bytes", "debezium", "", byteRate}, {"debezium-bare", " without schemas", "debezium", "schemas = false", rate},
	} {
		// A snapshot is bound by Sluice's CPU, where a backlog waits for the server.
		encoded := b.snapshot(pg, pipeline{label: "file, " + c.name, sink: "file", format: c.format, options: c.options})
		jobs = append(jobs, job{"format-" + c.name, "snapshot in `" + c.format + "`" + c.title, encoded, pgSnap, c.figure, 0.7})
	}
	return append(jobs, b.tailJob(pgSnap, file))
}
