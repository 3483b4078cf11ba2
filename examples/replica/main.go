// Command replica keeps a copy of Postgres tables in a second Postgres database.
// It reads a txn_consistent sink in canal_json, such as the one in pipeline.hcl,
// and stores its checkpoint in the transaction that applies the rows.
//
// Create the tables first, with their primary keys and no other constraints or triggers. Then:
//
//	sluice run examples/replica/pipeline.hcl &
//	REPLICA_URL=postgres://localhost/copy go run ./examples/replica -file examples/replica/changes.jsonl
//
// The sink may give tables a group: a transaction comes in order, so a row that changes group
// is deleted before it is created. A reader in another mode must compare positions for that.
//
// It adds a column sluice_position to each table. At the end of a snapshot it deletes the rows
// that the snapshot did not bring, so the copy ends equal even after a lost slot has hidden deletes.
//
// It follows TRUNCATE and added or dropped columns, and stops at any other change of
// columns until you have made it. The log does not hold a new column's default for
// old rows: take a snapshot after adding one. It does not convert hstore, or arrays of bytea or json.
package main

import (
	"context"
	"errors"
	"flag"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
)

func main() {
	file := flag.String("file", "", "read this file")
	stream := flag.String("stream", "", "read this Kinesis stream")
	once := flag.Bool("once", false, "stop at the end")
	flag.Parse()
	url := os.Getenv("REPLICA_URL")
	if url == "" || (*file == "") == (*stream == "") {
		slog.Error("set REPLICA_URL, and give one of -file and -stream")
		os.Exit(2)
	}
	from := consumer.File(*file)
	if *stream != "" {
		from = consumer.Kinesis(*stream)
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, url, from, *once)
	if stop(); err != nil && !errors.Is(err, context.Canceled) {
		slog.Error(err.Error())
		os.Exit(1)
	}
}

func run(ctx context.Context, url string, from consumer.Source, once bool) error {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return err
	}
	defer conn.Close(context.WithoutCancel(ctx))
	// The lock makes a second copy of this program wait for the first.
	if _, err := conn.Exec(ctx, `set timezone = 'UTC';
		select pg_advisory_lock(hashtext('sluice_replica'));
		create table if not exists sluice_replica as select ''::text as checkpoint, ''::text as stopped_at`); err != nil {
		return err
	}
	r := &replica{conn: conn, tables: map[gateway.TableName]table{}}
	var checkpoint string
	if err := conn.QueryRow(ctx, "select checkpoint, stopped_at from sluice_replica").Scan(&checkpoint, &r.stoppedAt); err != nil {
		return err
	}
	options := consumer.Options{Format: gateway.CanalJSON, Mode: gateway.TxnConsistent, Markers: true, Checkpoint: []byte(checkpoint), StopAtEnd: once}
	return consumer.Read(ctx, from, options, r.apply)
}

type replica struct {
	conn   *pgx.Conn
	tables map[gateway.TableName]table
	// stoppedAt is the position of the last DDL that was left to a person. All before it has been applied.
	stoppedAt string
}

// apply commits a batch, which holds whole source transactions, together with its checkpoint.
func (r *replica) apply(ctx context.Context, batch consumer.Batch) error {
	tx, err := r.conn.Begin(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback(ctx) }() // fails once it is committed
	for _, event := range batch.Events {
		if event.Position.String() < r.stoppedAt {
			continue
		}
		err := r.change(ctx, tx, event)
		if errors.Is(err, errAmbiguous) {
			// The rows before it need the old columns, so they are committed now.
			_, stored := tx.Exec(ctx, "update sluice_replica set stopped_at = $1", event.Position.String())
			return errors.Join(err, stored, tx.Commit(ctx))
		}
		if err != nil {
			return err
		}
	}
	if _, err := tx.Exec(ctx, "update sluice_replica set checkpoint = $1", string(batch.Checkpoint)); err != nil {
		return err
	}
	return tx.Commit(ctx)
}
