// Package connect logs in to Postgres and runs transactions.
//
// Every transaction runs under the same settings, which are local to it, so that
// values are spelled alike everywhere and nothing reaches the application through
// a pooler. The server itself ends one that is in the application's way, or whose
// client has gone silent. No error quotes a password.
package connect

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/problem"
)

const (
	ControlConnections = 4
	// Connections open on demand, so the snapshot's concurrency is the real limit.
	readConnections = 1024
	// ControlTimeout bounds a short query, so that a silent server cannot hang its caller.
	ControlTimeout = 30 * time.Second
	HangUpTimeout  = 2 * time.Second
)

// DB opens connections to one database on demand. It is safe for concurrent use.
type DB struct {
	// refresh reads the secrets again, or is nil.
	refresh func(context.Context) (gateway.Source, error)
	parse   func(gateway.Source) (*pgx.ConnConfig, error)
	// login is replaced when the secrets have been read again.
	login atomic.Pointer[pgx.ConnConfig]
	// Long transactions have a pool of their own, so that they cannot starve short ones.
	control, reads *pgxpool.Pool
	hooks          *sql.DB
	// posting is full while a sentry is being started.
	posting chan struct{}
	// refused is when the server last refused one. Only who fills posting may use it.
	refused time.Time
	// open ends with Close.
	open  context.Context
	close context.CancelFunc
}

// Open checks the source's login, and does not connect yet.
func Open(config gateway.Source) (*DB, error) {
	return open(config, parseLogin)
}

// OpenReplica is Open for the source's SnapshotURL.
func OpenReplica(config gateway.Source) (*DB, error) {
	return open(config, parseReplicaLogin)
}

func open(config gateway.Source, parse func(gateway.Source) (*pgx.ConnConfig, error)) (*DB, error) {
	login, err := parse(config)
	if err != nil {
		return nil, err
	}
	db := &DB{refresh: config.Refresh, parse: parse, posting: make(chan struct{}, 1)}
	db.login.Store(login)
	if err := db.openPools(); err != nil {
		return nil, fmt.Errorf("prepare connections to Postgres: %w", err)
	}
	db.open, db.close = context.WithCancel(context.Background())
	return db, nil
}

// Close ends the SQL connections. A replication connection is closed by whoever opened it.
func (db *DB) Close() {
	db.close()
	db.control.Close()
	db.reads.Close()
	_ = db.hooks.Close() // it keeps no idle connection whose end could fail
}

// User returns the name of the role that logs in.
func (db *DB) User() string { return db.login.Load().User }

func (db *DB) openPools() (err error) {
	current := func(_ context.Context, config *pgx.ConnConfig) error {
		*config = *db.login.Load().Copy()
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
		config.PingTimeout = HangUpTimeout
		return pgxpool.NewWithConfig(context.Background(), config)
	}
	db.control, err = open(ControlConnections)
	if err != nil {
		return err
	}
	db.reads, err = open(readConnections)
	if err != nil {
		db.control.Close()
		return err
	}
	db.hooks = stdlib.OpenDB(*db.login.Load(), stdlib.OptionBeforeConnect(current))
	db.hooks.SetMaxIdleConns(0)
	return nil
}

// logIn calls connect and, if the server turns the login down, once more with the secrets read again.
func (db *DB) logIn(ctx context.Context, connect func() error) error {
	err := connect()
	if code := problem.SQLState(err); db.refresh == nil || code != problem.CodeBadPassword && code != problem.CodeNotAuthorized {
		return err
	}
	config, refreshErr := db.refresh(ctx)
	if refreshErr != nil {
		// The login's error is not wrapped: it is no Problem while the secret may yet cure it.
		return fmt.Errorf("%s; reading the secrets again: %w", err.Error(), refreshErr)
	}
	login, err := db.parse(config)
	if err != nil {
		return err
	}
	db.login.Store(login)
	return connect()
}

// HookConn returns a new connection, with the role's own settings, that ends when it is closed.
func (db *DB) HookConn(ctx context.Context) (conn *sql.Conn, err error) {
	err = db.logIn(ctx, func() (err error) {
		conn, err = db.hooks.Conn(ctx)
		return err
	})
	if err != nil {
		return nil, explainLogin(err, db.login.Load())
	}
	return conn, nil
}

// ReplicationConn opens a connection in logical replication mode, which the caller closes.
func (db *DB) ReplicationConn(ctx context.Context, applicationName string) (conn *pgconn.PgConn, err error) {
	var login *pgx.ConnConfig
	err = db.logIn(ctx, func() (err error) {
		login = db.login.Load().Copy()
		login.RuntimeParams["replication"] = "database"
		login.RuntimeParams["application_name"] = applicationName
		conn, err = pgconn.ConnectConfig(ctx, &login.Config)
		return err
	})
	if err != nil {
		return nil, explainLogin(err, login)
	}
	return conn, nil
}

// Address is the host, port and database that the source names.
func (db *DB) Address() string {
	login := db.login.Load()
	return net.JoinHostPort(strings.ToLower(login.Host), strconv.Itoa(int(login.Port))) + "/" + cmp.Or(login.Database, login.User)
}
