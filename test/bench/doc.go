// Command bench runs the real sluice beside each database's own tool on the same data, and prints Markdown tables of
// the ratios and of what lies behind them. A run whose rows do not all arrive fails it; a missed goal does not.
//
//	make bench                                                       # five rounds, in 40 minutes
//	make bench ARGS='-list'                                          # the jobs' names
//	make bench ARGS='-jobs ^snapshot -rows 10000000 -runs 3'
//	make bench ARGS='-jobs kinesis -runs 1 -profiles /tmp/profiles'  # then: go tool pprof -top FILE
//
// SLUICE_CPU_PROFILE=FILE makes any sluice command write a CPU profile. Decoders, encoders and producers have
// benchmarks of their own:
//
//	go test -run '^$' -bench . ./internal/... ./runtime/... ./producers/...
//
// # Method
//
//   - The data is 1,000,000 rows of about 200 bytes (a bigint key, an int, a numeric, two texts, a boolean, a
//     timestamp and JSON), inserted 100 to a transaction. A row's json event has about 670 bytes. The jobs with SQS or
//     functions have 100,000 rows.
//   - Kinesis and SQS are the real SDK talking to a local stand-in without TLS, which only acknowledges. Functions run
//     in AWS's Runtime Interface Emulator.
//   - The jobs that fill shards snapshot a shop's orders, of 150 bytes, whose values are drawn at random. The stand-in
//     then has two shards, enforces their rates and answers after 20 ms, while 200 live changes a second are timed.
//   - Each data set is loaded once, on a server of its own. A run replays it from a copy of the slot and of the state
//     folder, or from the same binlog. Sluice has its default settings and local state; with functions, Redis and 16
//     splits.
//   - Each round runs every program once, and a ratio compares the rounds' medians.
//   - Both sides write to a file and sync it. Sluice runs with --until caught-up, and the time of the same run on an
//     empty table is taken off. Its CPU seconds keep that start-up.
//   - Every run's rows are counted where they arrive, and one too few or too many fails the benchmark.
//   - pg_recvlogical stores pgoutput's bytes without decoding them. mysqlbinlog reads from the server, as Sluice does.
//     The bare SQS loop has its messages ready and reads no database.
//   - Latency runs from sending an INSERT to reading its row from the program's stdout. During a snapshot the table's
//     rows go down the same pipe, while pg_recvlogical is still timed on an idle server.
//   - pgbench has four clients at scale 4, for ten seconds from the streamer's start. Its tables are not captured.
//   - CPU and memory are the named program's, without the database's. Peak memory is the resident set, of which about
//     30 MB is the executable's own pages, which the kernel can drop and share.
//
// # What limits the figures
//
// These hold on the two cores of docs/performance.md. The figures for shards hardly move between runs.
//
//   - The goal for a shard allows 66 bytes an event. With 32 lanes a shard, a compressed event takes 84.
//   - In a Postgres snapshot, system calls and JSON take about a third of the CPU each.
//   - concurrency = 1 cuts a live change's wait during a snapshot to under a third.
//   - With a slot and no snapshot, pgbench runs at between 0.73 and 0.97 of its own rate.
//   - A smaller send queue saves 10 MB, and loses a third of the rate at 20 ms.
//   - SQS has at most 112 requests of 10 messages in flight, which at 20 ms allows 56,000 messages a second.
//     txn_consistent has one lane, and so one message in flight.
package main
