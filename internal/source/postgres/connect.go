package postgres

import (
	"context"
	"database/sql"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
)

const (
	controlConnections = 4
	// Connections open on demand, so the snapshot's concurrency is the real limit.
	readConnections = 1024
	// controlTimeout bounds a short query, so that a silent server cannot hang its caller.
	controlTimeout = 30 * time.Second
	hangUpTimeout  = 2 * time.Second
)

// pinned is what decides how values are spelled and how statements are read.
var pinned = []string{
	"DateStyle = 'ISO, MDY'", "TimeZone = 'UTC'", "IntervalStyle = postgres", "bytea_output = hex",
	"extra_float_digits = 3", "lc_monetary = 'C'", "quote_all_identifiers = off", "standard_conforming_strings = on",
	"array_nulls = on", "row_security = off", "jit = off",
}

// Catalog queries see only the system's names. Values are spelled under
// valuePath, on which the text of a regclass depends.
const (
	catalogPath = "pg_catalog"
	valuePath   = "pg_catalog, public"
)

// settings returns statements that pin the settings. A timeout of zero is none.
func settings(verb string, conn *pgconn.PgConn, path string, timeout time.Duration) string {
	millis := strconv.FormatInt(min(timeout.Milliseconds(), math.MaxInt32), 10)
	all := append([]string{
		"search_path = " + path, "lock_timeout = 0", "statement_timeout = " + millis, "idle_in_transaction_session_timeout = " + millis,
	}, pinned...)
	if majorVersion(conn) >= 17 {
		all = append(all, "transaction_timeout = 0")
	}
	return verb + " " + strings.Join(all, "; "+verb+" ")
}

func majorVersion(conn *pgconn.PgConn) (major int) {
	for _, c := range conn.ParameterStatus("server_version") {
		if c < '0' || c > '9' {
			break
		}
		major = major*10 + int(c-'0')
	}
	return major
}

func (s *Source) openPools() (err error) {
	current := func(_ context.Context, config *pgx.ConnConfig) error {
		*config = *s.login.Load().Copy()
		return nil
	}
	open := func(size int32) (*pgxpool.Pool, error) {
		config, err := pgxpool.ParseConfig("sslmode=disable") // each connection gets the current login instead
		if err != nil {
			return nil, err
		}
		config.BeforeConnect = current
		config.MaxConns = size
		config.MaxConnIdleTime = time.Minute
		// A connection that idled, or was frozen with its function, is pinged before use.
		config.PingTimeout = hangUpTimeout
		return pgxpool.NewWithConfig(context.Background(), config)
	}
	if s.control, err = open(controlConnections); err != nil {
		return err
	}
	if s.reads, err = open(readConnections); err != nil {
		s.control.Close()
		return err
	}
	s.hooks = stdlib.OpenDB(*s.login.Load(), stdlib.OptionBeforeConnect(current))
	s.hooks.SetMaxIdleConns(0)
	return nil
}

// logIn calls connect and, if the server turns the login down, once more with the secrets read again.
func (s *Source) logIn(ctx context.Context, connect func() error) error {
	err := connect()
	if code := sqlState(err); s.config.Refresh == nil || code != codeBadPassword && code != codeNotAuthorized {
		return err
	}
	config, refreshErr := s.config.Refresh(ctx)
	if refreshErr != nil {
		// The login's error is not wrapped: it is no Problem while the secret may yet cure it.
		return fmt.Errorf("%s; reading the secrets again: %w", err.Error(), refreshErr)
	}
	login, err := parseLogin(config)
	if err != nil {
		return err
	}
	s.login.Store(login)
	return connect()
}

// HookConn returns a new connection, with the role's own settings, that ends when it is closed.
func (s *Source) HookConn(ctx context.Context) (conn *sql.Conn, err error) {
	err = s.logIn(ctx, func() (err error) {
		conn, err = s.hooks.Conn(ctx)
		return err
	})
	if err != nil {
		return nil, explainLogin(err, s.login.Load())
	}
	return conn, nil
}

// access is how a transaction begins and ends.
type access struct{ begin, end string }

var (
	// readLatest takes a new snapshot for each statement, after that statement
	// has its locks. An older one would see a rewritten table as empty.
	readLatest = access{"BEGIN ISOLATION LEVEL READ COMMITTED READ ONLY", "ROLLBACK"}
	readStable = access{"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "ROLLBACK"}
	// write is flushed, so that it is decoded at once, but waits for no standby.
	write = access{"BEGIN ISOLATION LEVEL READ COMMITTED READ WRITE; SET LOCAL synchronous_commit = local", "COMMIT"}
)

type work func(ctx context.Context, conn *pgx.Conn) error

// briefly runs a short transaction.
func (s *Source) briefly(ctx context.Context, mode access, do work) error {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	return s.transact(ctx, s.control, mode, do)
}

// transact runs a transaction. Its settings are local to it, so that none
// reaches the application through a pooler.
func (s *Source) transact(ctx context.Context, pool *pgxpool.Pool, mode access, do work) error {
	conn, err := s.begin(ctx, pool, mode)
	if err != nil {
		return err
	}
	defer conn.Release()
	pg := conn.Conn().PgConn()
	if err = do(ctx, conn.Conn()); err == nil {
		return pg.Exec(ctx, mode.end).Close()
	}
	// The pool discards a connection that is still busy or in its transaction.
	if !pg.IsBusy() && ctx.Err() == nil {
		_ = pg.Exec(ctx, "ROLLBACK").Close()
	}
	return explain(err)
}

// begin passes over pooled connections that have died since their last use.
func (s *Source) begin(ctx context.Context, pool *pgxpool.Pool, mode access) (conn *pgxpool.Conn, err error) {
	// The server enforces the deadline too: a frozen client must not keep its locks.
	var timeout time.Duration
	if deadline, ok := ctx.Deadline(); ok {
		timeout = max(time.Until(deadline), 0) + time.Second
	}
	for stale := pool.Stat().IdleConns(); ; stale-- {
		err = s.logIn(ctx, func() (err error) {
			conn, err = pool.Acquire(ctx)
			return err
		})
		if err != nil {
			return nil, explainLogin(err, s.login.Load())
		}
		pg := conn.Conn().PgConn()
		if err = pg.Exec(ctx, mode.begin+"; "+settings("SET LOCAL", pg, catalogPath, timeout)).Close(); err == nil {
			return conn, nil
		}
		dead := pg.IsClosed()
		conn.Release()
		if !dead || stale <= 0 || ctx.Err() != nil {
			return nil, fmt.Errorf("begin a transaction: %w", err)
		}
	}
}

// eachRow scans every row of a query into scans, and calls visit after each.
func eachRow(ctx context.Context, conn *pgx.Conn, query string, args, scans []any, visit func()) error {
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
