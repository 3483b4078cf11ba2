package postgres

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// Stream opens the replication connection and continues after from.
func (s *Source) Stream(ctx context.Context, owner string, from source.Boundary, known []*gateway.Table) (source.Stream, error) {
	s.captureMu.Lock()
	s.arrivals = nil // another leader may have published tables since
	s.captureMu.Unlock()
	start, err := parsePoint(from)
	if err != nil {
		return nil, err
	}
	t, err := s.freeSlot(ctx, func(t *slot) error {
		if t.server.standby {
			return errStandby
		}
		if err := t.continues(owner, start); err != nil {
			return err
		}
		if err := source.Refusal(t.server.streamingFailures()); err != nil {
			return err
		}
		return t.foreign(owner)
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	w, err := s.connectForReplication(ctx, owner, &start)
	if err != nil {
		return nil, err
	}
	describer := &describer{source: s, database: t.server.database, known: make(map[gateway.TableName]*gateway.Table, len(known))}
	for _, table := range known {
		describer.known[table.TableName] = table
	}
	st := newStream(s, w, start, describer)
	if err = st.start(ctx); err == nil {
		// The server skips to the slot's position without a word, so look again now that nobody else can move it.
		if t, err = s.loadSlot(ctx); err == nil {
			err = t.continues(owner, start)
		}
	}
	if err != nil {
		st.Close()
		return nil, err
	}
	return st, nil
}

// senderTimeoutSQL makes a busy server answer within half of defaultSilence, and notice a dead client as soon.
var senderTimeoutSQL = fmt.Sprintf(`SELECT pg_catalog.set_config(name, '%[1]d', false) FROM pg_catalog.pg_settings
	WHERE name = 'wal_sender_timeout' AND setting::int NOT BETWEEN 1 AND %[1]d`, defaultSilence.Milliseconds())

// connectForReplication returns an idle replication connection, and moves start to the server's timeline.
func (s *Source) connectForReplication(ctx context.Context, owner string, start *point) (_ *wire, err error) {
	var conn *pgconn.PgConn
	var login *pgx.ConnConfig
	err = s.logIn(ctx, func() (err error) {
		login = s.login.Load().Copy()
		login.RuntimeParams["replication"] = "database"
		login.RuntimeParams["application_name"] = ownerName(owner)
		conn, err = pgconn.ConnectConfig(ctx, &login.Config)
		return err
	})
	if err != nil {
		return nil, explainLogin(err, login)
	}
	defer func() {
		if err != nil {
			_ = conn.Close(ctx)
		}
	}()
	setUp := settings("SET", conn, valuePath, 0) + "; SET client_min_messages = warning; SET idle_session_timeout = 0; " + senderTimeoutSQL
	if err := conn.Exec(ctx, setUp).Close(); err != nil {
		return nil, fmt.Errorf("set up the replication connection: %w", err)
	}
	if err := followTimeline(ctx, conn, start); err != nil {
		return nil, err
	}
	// From here on the socket is read without the driver, in larger pieces than it would.
	if err := conn.SyncConn(ctx); err != nil {
		return nil, err
	}
	hijacked, err := conn.Hijack()
	if err != nil {
		return nil, err
	}
	return newWire(hijacked.Conn), nil
}

// followTimeline catches a promoted standby that lacks transactions, even if its own log has since grown past them.
func followTimeline(ctx context.Context, conn *pgconn.PgConn, start *point) error {
	const fix = "set synchronized_standby_slots, so that Sluice is sent nothing that the standby lacks"
	system, err := pglogrepl.IdentifySystem(ctx, conn)
	switch {
	case err != nil:
		return fmt.Errorf("identify the server: %w", err)
	case system.SystemID != start.system:
		return fmt.Errorf("the replication connection reached system %s, and SQL connections reach %s", system.SystemID, start.system)
	case system.Timeline < start.timeline:
		return lost("check that the url names the current primary", "the server is on timeline %d, and the stored position on the later timeline %d", system.Timeline, start.timeline)
	case system.Timeline > start.timeline && start.timeline != 0:
		history, err := pglogrepl.TimelineHistory(ctx, conn, system.Timeline)
		if err != nil {
			return fmt.Errorf("read the history of timeline %d: %w", system.Timeline, err)
		}
		if end, ok := timelineEnd(history.Content, start.timeline); !ok || end < start.lsn {
			return lost(fix, "the server left timeline %d before the stored position %s: it lacks transactions that were sent", start.timeline, start.lsn)
		}
	}
	start.timeline = system.Timeline
	return nil
}

// start asks for the log, and begins to keep the connection alive.
func (s *stream) start(ctx context.Context) error {
	config := &s.source.config
	command, err := (&pgproto3.Query{String: fmt.Sprintf("START_REPLICATION SLOT %s LOGICAL %s (proto_version '1', messages 'true', publication_names %s)",
		quote(config.Slot), s.at.lsn, literal(quote(config.Publication)))}).Encode(nil)
	if err != nil {
		return err
	}
	if err := s.feedback.write(command); err != nil {
		return fmt.Errorf("start replication: %w", err)
	}
	defer context.AfterFunc(ctx, s.interrupt)()
	for {
		kind, body, ok := s.wire.take()
		switch {
		case !ok:
			err = s.wait(ctx, time.Now().Add(heartbeat))
		case kind == 'W':
			s.feedback.start(s.source)
			return nil
		default:
			err = s.aside(kind, body)
		}
		if err != nil {
			return fmt.Errorf("start replication: %w", err)
		}
	}
}

// aside handles a message that is not replication data.
func (s *stream) aside(kind byte, body []byte) error {
	switch kind {
	case 'E', 'N':
		var response pgproto3.ErrorResponse
		if err := response.Decode(body); err != nil {
			return fmt.Errorf("%w: %w", errMalformed, err)
		}
		err := pgconn.ErrorResponseToPgError(&response)
		// Postgres 18 only warns of a missing publication, and sends no rows. The routine is the same in every language.
		if err.Routine == "LoadPublications" || err.Code == codeUndefinedObject && (err.Routine == "get_publication_oid" || err.Routine == "GetPublicationByName") {
			return (&publication{sql: quote(s.source.config.Publication)}).dropped()
		}
		if kind == 'E' {
			return explain(err)
		}
		s.source.log.Warn("Postgres warns on the replication connection", "code", err.Code, "message", err.Message)
		return nil
	case 'S':
		return nil
	case 'c', 'C', 'Z':
		return errEnded
	}
	return fmt.Errorf("%w: its type is %q", errMalformed, kind)
}
