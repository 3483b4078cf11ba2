package connect

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sluice/sluice/internal/source/postgres/problem"
)

// Mode is how a transaction begins and ends.
type Mode struct{ begin, end string }

var (
	// ReadLatest takes a new snapshot for each statement, after that statement
	// has its locks. An older one would see a rewritten table as empty.
	ReadLatest = Mode{"BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY", "ROLLBACK"}
	ReadStable = Mode{"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "ROLLBACK"}
	// Write is flushed, so that it is decoded at once, but waits for no standby.
	Write = Mode{"BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL synchronous_commit = local", "COMMIT"}
)

// Work is the body of a transaction, which is rolled back if it returns an error.
type Work func(ctx context.Context, conn *pgx.Conn) error

// Transact runs a short transaction, which fails after ControlTimeout.
func (db *DB) Transact(ctx context.Context, mode Mode, do Work) error {
	ctx, cancel := context.WithTimeout(ctx, ControlTimeout)
	defer cancel()
	return db.transact(ctx, db.control, mode, do)
}

// TransactLong runs a transaction that only the context's deadline bounds.
func (db *DB) TransactLong(ctx context.Context, mode Mode, do Work) error {
	return db.transact(ctx, db.reads, mode, do)
}

// transact runs a transaction. Its settings are local to it, so that none
// reaches the application through a pooler.
func (db *DB) transact(ctx context.Context, pool *pgxpool.Pool, mode Mode, do Work) error {
	conn, err := db.begin(ctx, pool, mode)
	if err != nil {
		return err
	}
	defer conn.Release()
	pg := conn.Conn().PgConn()
	err = do(ctx, conn.Conn())
	if err == nil {
		return pg.Exec(ctx, mode.end).Close()
	}
	// The pool discards a connection that is still busy or in its transaction.
	if !pg.IsBusy() && ctx.Err() == nil {
		_ = pg.Exec(ctx, "ROLLBACK").Close()
	}
	return problem.Explain(err)
}

// begin passes over pooled connections that have died since their last use.
func (db *DB) begin(ctx context.Context, pool *pgxpool.Pool, mode Mode) (conn *pgxpool.Conn, err error) {
	// The server enforces the deadline too: a frozen client must not keep its locks.
	var timeout time.Duration
	if deadline, ok := ctx.Deadline(); ok {
		timeout = max(time.Until(deadline), 0) + time.Second
	}
	for stale := pool.Stat().IdleConns(); ; stale-- {
		err = db.logIn(ctx, func() (err error) {
			conn, err = pool.Acquire(ctx)
			return err
		})
		if err != nil {
			return nil, explainLogin(err, db.login.Load())
		}
		pg := conn.Conn().PgConn()
		err = pg.Exec(ctx, mode.begin+"; "+PinSettings("SET LOCAL", pg, catalogPath, timeout)).Close()
		if err == nil {
			return conn, nil
		}
		dead := pg.IsClosed()
		conn.Release()
		if !dead || stale <= 0 || ctx.Err() != nil {
			return nil, fmt.Errorf("begin a transaction: %w", err)
		}
	}
}

// EachRow scans every row of a query into scans, and calls visit after each.
func EachRow(ctx context.Context, conn *pgx.Conn, query string, args, scans []any, visit func()) error {
	rows, err := conn.Query(ctx, query, args...)
	if err != nil {
		return err
	}
	_, err = pgx.ForEachRow(rows, scans, func() error {
		visit()
		return nil
	})
	return err
}

// Alter runs statements in one transaction that gives up on a lock after the timeout.
func (db *DB) Alter(ctx context.Context, lockTimeout string, statements ...string) error {
	return db.Transact(ctx, Write, func(ctx context.Context, conn *pgx.Conn) error {
		return ExecAll(ctx, conn, lockTimeout, statements...)
	})
}

// ExecAll runs statements in the open transaction, which from then on gives up on a lock after the timeout.
func ExecAll(ctx context.Context, conn *pgx.Conn, lockTimeout string, statements ...string) error {
	return conn.PgConn().Exec(ctx, "SET LOCAL lock_timeout = "+Literal(lockTimeout)+"; "+strings.Join(statements, "; ")).Close()
}
