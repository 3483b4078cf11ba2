package mysql

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/binlog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

// reportInterval is the longest that a busy stream keeps its progress to itself.
const reportInterval = 200 * time.Millisecond

// stream turns events into changes, in two alternating phases: it collects a
// transaction's events in a spool, and once they are known to count, it decodes them.
type stream struct {
	source    *Source
	server    connect.Server
	selection string

	// mu lets Close wait for Next.
	mu   sync.Mutex
	dump *dump
	// err, once set, is all that Next returns.
	err error
	// cursor is the end of the last event.
	cursor coordinates

	// The last boundary. Its state.Done is stale: done holds that.
	place uint64
	done  *binlog.Set
	state resume
	time  time.Time
	// moved says that there is a boundary to report, and kept how many of the batch's changes lie before it.
	moved bool
	kept  int
	// rereading has, for each MariaDB domain that restarted early for an XA transaction, the last GTID that is done.
	rereading map[uint32]binlog.GTID

	txn   transaction
	spool *spool
	rows  binlog.Rows

	layouts map[string]*mapped
	tables  map[uint64]*mapped
	// shapes has each table's latest shape, as far as it is known.
	shapes map[gateway.TableName]*gateway.Table
	// dropped has the tables that have left their rows with the consumers, and refused those that are selected and not sent.
	dropped, refused map[gateway.TableName]bool
	warned           bool
}

// Stream continues after from, on whichever server the address leads to.
func (s *Source) Stream(ctx context.Context, owner string, from source.Boundary, known []*gateway.Table) (source.Stream, error) {
	state, err := parseResume(from)
	if err != nil {
		return nil, err
	}
	s.setReplica(nil)
	conn, err := s.pool.Dial(ctx)
	if err != nil {
		return nil, err
	}
	st := &stream{
		source: s, server: conn.Server, selection: s.selection(), place: from.Place, state: state, spool: new(spool),
		layouts: map[string]*mapped{}, tables: map[uint64]*mapped{}, shapes: map[gateway.TableName]*gateway.Table{},
		dropped: map[gateway.TableName]bool{}, refused: map[gateway.TableName]bool{},
	}
	for _, table := range known {
		st.shapes[table.TableName], st.dropped[table.TableName] = table, len(table.Columns) == 0
	}
	if err := st.open(ctx, conn, owner, from.Server); err != nil {
		conn.Close()
		return nil, err
	}
	s.setReplica(conn)
	return st, nil
}

func (s *stream) open(ctx context.Context, conn *connect.Conn, owner, formerServer string) error {
	settings, err := readSettings(ctx, conn)
	if err != nil {
		return err
	}
	if err := source.Refusal(settings.check()); err != nil {
		return err
	}
	restart := s.state.restart(s.selection)
	if err := verifyResume(ctx, conn, formerServer, s.state, restart); err != nil {
		return err
	}
	if formerServer != s.server.ID || s.state.Rough {
		s.state.At, s.state.Rough = coordinates{}, false
	}
	if s.done, err = binlog.ParseSet(s.state.Done); err != nil {
		return err
	}
	start, err := binlog.ParseSet(restart)
	if err != nil {
		return err
	}
	s.rereading = s.done.Domains()
	for domain, last := range start.Domains() {
		if s.rereading[domain] == last {
			delete(s.rereading, domain)
		}
	}
	if s.dump, err = startDump(ctx, conn, owner, s.source.config.ServerID, restart); err != nil {
		return err
	}
	// The first reply says whether the server accepts the position.
	for !s.dump.ready() {
		if err := errors.Join(ctx.Err(), s.dump.await()); err != nil {
			return err
		}
	}
	if err := s.collect(ctx); err != nil {
		return err
	}
	return s.source.passed.start(s.server, s.state.Done, s.state.At)
}

func (s *stream) Server() string { return s.server.ID }

// Confirm does nothing: the server discards its binlog by age alone.
func (s *stream) Confirm(source.Boundary) {}

func (s *stream) Close() {
	s.dump.conn.Close()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = errors.New("the stream is closed")
	s.spool.reset()
	for _, p := range s.state.Prepared {
		if p.rows != nil {
			p.rows.reset()
		}
	}
}

func (s *stream) Next(ctx context.Context, batch *source.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch.Reset()
	if s.err != nil {
		return s.err
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	s.moved, s.kept = false, 0
	if s.err = s.fill(ctx, batch); s.err != nil {
		if errors.Is(s.err, binlog.ErrMalformed) {
			s.err = &gateway.Problem{
				Err: fmt.Errorf("%w, near %s:%d", s.err, s.cursor.File, s.cursor.Offset),
				Fix: "inspect it with mysqlbinlog; if the file is damaged, point the url at a replica, or run sluice reset",
			}
		}
		// The transactions before the error are whole, and must not be overtaken by it.
		if batch.Changes = batch.Changes[:s.kept]; !s.moved {
			return s.err
		}
	} else if len(batch.Changes) == 0 && !s.moved && ctx.Err() != nil {
		return ctx.Err()
	}
	if s.txn.shared == nil || s.err != nil {
		s.state.Done = s.done.String()
		end := s.state.boundary(s.place, s.server.ID)
		batch.End = &end
	}
	if batch.Time = s.time; s.time.IsZero() {
		batch.Time = time.Now()
	}
	return nil
}

func (s *stream) fill(ctx context.Context, batch *source.Batch) error {
	for began := time.Now(); ; {
		switch {
		case batch.Overfull() && s.txn.shared != nil, batch.Full() && s.txn.shared == nil:
			return nil
		case s.txn.decoding:
			if err := s.decode(ctx, batch); err != nil {
				return err
			}
		case s.dump.ready():
			if err := s.collect(ctx); err != nil {
				return err
			}
		case s.moved && !s.txn.active, ctx.Err() != nil:
			return nil
		default:
			if err := s.dump.await(); err != nil {
				return err
			}
			paused, news := !s.dump.ready(), s.moved || len(batch.Changes) > 0
			// Inside a long transaction on other tables, the last boundary is reported again.
			if paused && news || s.txn.shared == nil && (news || s.txn.active) && time.Since(began) > reportInterval {
				return nil
			}
		}
	}
}

// decode takes one step through the spool.
func (s *stream) decode(ctx context.Context, batch *source.Batch) error {
	if s.rows.More() {
		return s.rows.Decode(batch)
	}
	r, err := s.spool.next()
	switch {
	case errors.Is(err, io.EOF):
		s.spool.reset()
		if s.txn.decoding = false; s.txn.ended {
			s.finish()
			s.kept = len(batch.Changes)
		}
		return nil
	case err != nil:
		return err
	case r.layout == nil:
		return s.decodeStatement(ctx, r, batch)
	}
	table := r.layout.Table
	if known := s.shapes[table.TableName]; known != table {
		if admitted, err := s.admits(ctx, table.TableName); !admitted {
			return err
		}
		r.layout.Table = s.adopt(table)
	}
	return s.explainRows(table.TableName, s.rows.Open(r.kind, r.body, r.layout, s.change(r.ordinal)))
}

// change returns the first change of an event.
func (s *stream) change(ordinal uint64) gateway.Change {
	t := &s.txn
	if t.shared == nil {
		t.shared = &gateway.Transaction{
			ID: t.GTID.String(), CommitMicros: t.CommitMicros, XID: t.xid, File: t.at.File, Offset: t.at.Offset, ServerID: t.serverID,
		}
	}
	return gateway.Change{Transaction: t.shared, Position: gateway.Position{Place: s.place + 1, Index: ordinal << binlog.RowBits}}
}

// explainRows names the setting that makes a table's rows unreadable.
func (s *stream) explainRows(table gateway.TableName, err error) error {
	var name, value string
	switch {
	case err == nil:
		return nil
	case errors.Is(err, binlog.ErrNoMetadata):
		name, value = "binlog_row_metadata", "FULL"
	case errors.Is(err, binlog.ErrPartialImage):
		name, value = "binlog_row_image", "FULL"
	case errors.Is(err, binlog.ErrPartialJSON):
		name, value = "binlog_row_value_options", "''"
	case errors.Is(err, binlog.ErrUnknownType):
		return undecodable(table, err)
	default:
		return fmt.Errorf("table %s: %w", table, err)
	}
	return s.badSetting(fmt.Errorf("a change of table %s %w", table, err), name, value)
}

func (s *stream) badSetting(cause error, name, value string) error {
	return &gateway.Problem{
		Err: fmt.Errorf("%w, because %s was not %s for transaction %s", cause, name, value, s.txn.GTID),
		Fix: "that change cannot be read, so start over with sluice reset once no connection overrides the setting; " + settingFix(s.server, name, value),
	}
}
