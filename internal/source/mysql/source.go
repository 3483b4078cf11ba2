// Package mysql is the source for MySQL and MariaDB.
//
// It hands out only committed work, each transaction at the same position
// whenever it is read from the same server, and each row with the columns that
// it had when it was written. It writes nothing to the server. A change of a
// captured table that the log does not show whole stops the stream.
package mysql

import (
	"context"
	"database/sql"
	"log/slog"
	"sync"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

// Source is one MySQL or MariaDB server, or whichever takes its place behind the same address.
type Source struct {
	config   gateway.Source
	log      *slog.Logger
	pool     *connect.Pool
	charsets charsets
	passed   passed

	// hooks keeps no idle connection, so what a hook leaves behind ends with it.
	hooks *sql.DB

	mu sync.Mutex
	// replica is the latest stream's connection.
	replica *connect.Conn
	// listed has every table that Capture has returned.
	listed map[gateway.TableName]bool
}

var _ source.Source = (*Source)(nil)

// New checks the configuration. It does no I/O.
func New(config gateway.Source, log *slog.Logger) (*Source, error) {
	pool, err := connect.NewPool(config)
	if err != nil {
		return nil, err
	}
	if log == nil {
		log = slog.New(slog.DiscardHandler)
	}
	hooks := sql.OpenDB(pool.Connector())
	hooks.SetMaxIdleConns(0)
	return &Source{config: config, log: log, pool: pool, hooks: hooks, listed: map[gateway.TableName]bool{}}, nil
}

// Close closes the connections.
func (s *Source) Close() {
	s.setReplica(nil)
	s.pool.Close()
	_ = s.hooks.Close() // it has no idle connection that could fail to close
}

// setReplica ends the earlier stream, so that there is never a second replication connection.
func (s *Source) setReplica(conn *connect.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.replica != nil {
		s.replica.Close()
	}
	s.replica = conn
}

// followAddress ends a stream that still reads a server which the address no
// longer leads to: that one gets no more writes, and no watermark would be reached.
func (s *Source) followAddress(server connect.Server) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.replica != nil && s.replica.Server.ID != server.ID {
		s.log.Warn("the source's address now leads to another server", "was", s.replica.Server.ID, "now", server.ID)
		s.replica.Close()
		s.replica = nil
	}
}

// HookConn returns a writable connection of its own.
func (s *Source) HookConn(ctx context.Context) (*sql.Conn, error) { return s.hooks.Conn(ctx) }

// Vacant never fails: MySQL keeps nothing for a reader.
func (s *Source) Vacant(context.Context) error { return nil }

// Drop has nothing to remove.
func (s *Source) Drop(context.Context, string, bool) error { return nil }

// selects never covers the server's own tables, which hold password hashes.
func (s *Source) selects(name gateway.TableName) bool {
	return !systemSchema(name.Schema) && s.config.Captures(name)
}

func systemSchema(name string) bool {
	return name == "mysql" || name == "sys" || name == "information_schema" || name == "performance_schema"
}

func engineOf(server connect.Server) gateway.Engine {
	if server.MariaDB {
		return gateway.MariaDB
	}
	return gateway.MySQL
}

func quoteTable(name gateway.TableName) string {
	return connect.Identifier(name.Schema) + "." + connect.Identifier(name.Name)
}
