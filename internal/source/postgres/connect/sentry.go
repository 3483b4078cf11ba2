package connect

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/problem"
)

// The sentry is a statement that ends a read for which another session waits. It runs in the server, since a
// client that is frozen or cut off can end nothing, and no timeout interrupts a backend whose socket is full.
// One serves all of a role's reads in a database, whichever process makes them.
//
// They find each other by advisory locks, whose second number stands for the role.
const (
	// Each read holds a share of watchedLock. The sentry leaves only while it has all of it.
	watchedLock = 0x536c7500 + iota
	// postLock admits one sentry.
	postLock
	// dutyLock shows that it is there. Reads try this one, so that they are never taken for a sentry.
	dutyLock
)

const enlistSQL = `SELECT pg_advisory_xact_lock_shared(%[1]d, %[4]d);
SELECT CASE WHEN pg_try_advisory_lock_shared(%[3]d, %[4]d) THEN NOT pg_advisory_unlock_shared(%[3]d, %[4]d) ELSE true END`

// A read is cancelled within 0.9 s, before the waiter's deadlock check, and at once if one has given way to that waiter before.
// If it takes no notice for two rounds, its connection is ended. Each round commits, so that vacuum does not wait.
// The role's statement_timeout fires only once, and cannot be lifted beforehand without leaking through a pooler.
const sentrySQL = `DO $$ -- Sluice's sentry ends a snapshot's read when another session waits for it.
DECLARE idle int := 0; announced bool := false; met text[] := '{}'; blocker record;
BEGIN LOOP
  BEGIN
    %[5]s; SET LOCAL role = NONE; SET LOCAL client_connection_check_interval = 0;
    IF idle >= 10 THEN EXIT WHEN pg_try_advisory_xact_lock(%[1]d, %[4]d); END IF;
    EXIT WHEN NOT pg_try_advisory_xact_lock(%[2]d, %[4]d);
    PERFORM pg_advisory_xact_lock(%[3]d, %[4]d);
    IF NOT announced THEN
      PERFORM pg_sleep(0), pg_cancel_backend(0), pg_terminate_backend(0) LIMIT 0; -- only tests the rights
      announced := true; RAISE INFO 'on duty';
    END IF;
    PERFORM pg_sleep(0.2);
    idle := idle + 1;
    FOR blocker IN
      WITH locks AS MATERIALIZED (
        SELECT *, (locktype, database, relation, virtualxid, classid, objid, objsubid)::text AS tag FROM pg_locks
      ), waits AS MATERIALIZED (
        SELECT * FROM locks WHERE NOT granted AND (waitstart < clock_timestamp() - interval '0.7 s' OR virtualtransaction = ANY (met))
      )
      SELECT r.pid, r.virtualtransaction AS id, ARRAY(
        SELECT w.virtualtransaction FROM waits w JOIN locks held USING (tag)
        WHERE held.pid = r.pid AND held.granted AND (w.mode = 'AccessExclusiveLock' OR held.mode <> 'AccessShareLock')) AS waiters
      FROM locks r WHERE r.locktype = 'advisory' AND r.classid = %[1]d AND r.objid = %[4]d AND r.objsubid = 2 AND r.mode = 'ShareLock'
        AND r.database = (SELECT oid FROM pg_database WHERE datname = current_database())
    LOOP
      idle := 0;
      CONTINUE WHEN blocker.waiters = '{}';
      IF cardinality(array_positions(met, blocker.id)) < 2 THEN PERFORM pg_cancel_backend(blocker.pid);
      ELSE PERFORM pg_terminate_backend(blocker.pid); END IF;
      met := (blocker.id || blocker.waiters[:4] || met)[:10000];
    END LOOP;
  EXCEPTION WHEN query_canceled THEN NULL;
  END;
  COMMIT;
END LOOP; END $$`

const (
	// briefTime is the longest that a read may take without a sentry.
	briefTime = 900 * time.Millisecond
	// refusalTime is how long reads do without one after the server has refused it.
	refusalTime = 5 * time.Second
)

// ErrUnwatched is the error of a read that had no sentry, and took too long for that.
var ErrUnwatched = fmt.Errorf("%w, or might have: the role lacks a connection or a right for the statement that watches reads, "+
	"so a read may take only %v", source.ErrGaveWay, briefTime)

// briefly runs a read that has no sentry. It cannot see a waiter, so it ends before one would have waited long.
func briefly(ctx context.Context, conn *pgx.Conn, do Work) error {
	brief, cancel := context.WithTimeout(ctx, briefTime)
	defer cancel()
	err := conn.PgConn().Exec(brief, fmt.Sprintf("SET LOCAL statement_timeout = %[1]d; SET LOCAL idle_in_transaction_session_timeout = %[1]d; "+
		"SET LOCAL tcp_user_timeout = %[1]d", briefTime.Milliseconds())).Close()
	if err == nil {
		err = do(brief, conn)
	}
	if err != nil && ctx.Err() == nil && (brief.Err() != nil || problem.SQLState(err) == problem.CodeCanceled) {
		return ErrUnwatched
	}
	return err
}

// SentryFix says how to give a role, named as SQL spells it, what the sentry needs.
func SentryFix(user string) string {
	return "run: GRANT USAGE ON LANGUAGE plpgsql TO " + user + "; GRANT EXECUTE ON FUNCTION pg_sleep, pg_cancel_backend, pg_terminate_backend TO " + user
}

func (db *DB) withLocks(sql string, more ...any) string {
	role := fnv.New32a()
	_, _ = role.Write([]byte(db.User()))
	return fmt.Sprintf(sql, append([]any{watchedLock, postLock, dutyLock, role.Sum32() >> 1}, more...)...)
}

// awaitSentry returns once the transaction on conn is watched, or with false if the server refuses a sentry.
// Results end with the answer to enlistSQL.
func (db *DB) awaitSentry(ctx context.Context, conn *pgconn.PgConn, results []*pgconn.Result) (_ bool, err error) {
	watched := func() bool { return string(results[len(results)-1].Rows[0][0]) == "t" }
	if watched() {
		return true, nil
	}
	select {
	case db.posting <- struct{}{}:
		defer func() { <-db.posting }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	if time.Since(db.refused) < refusalTime {
		return false, nil
	}
	const tries = 8
	for range tries {
		if results, err = conn.Exec(ctx, db.withLocks(enlistSQL)).ReadAll(); err != nil || watched() {
			return err == nil, err
		}
		err = db.postSentry(ctx)
		switch code := problem.SQLState(err); {
		case code == problem.CodeNoPrivilege || code == problem.CodeUndefinedObject || code == problem.CodeTooManyConnections:
			db.refused = time.Now()
			return false, nil
		case err != nil:
			return false, fmt.Errorf("start the statement that makes reads give way: %w", err)
		}
	}
	return false, errors.New("the statement that makes reads give way does not run on their server: the url must name one server, and no load balancer")
}

// postSentry returns when its sentry is on duty, or has found another.
func (db *DB) postSentry(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, ControlTimeout)
	defer cancel()
	pooled, _, err := db.begin(ctx, db.reads, func(*pgconn.PgConn) string { return "SELECT" })
	if err != nil {
		return err
	}
	conn := pooled.Conn().PgConn()
	conn.Frontend().Send(&pgproto3.Query{String: db.withLocks(sentrySQL, PinSettings("SET LOCAL", conn, catalogPath, 0))})
	onDuty := false
	if err = conn.Frontend().Flush(); err == nil {
		onDuty, err = hear(ctx, conn)
	}
	if !onDuty {
		_ = conn.Close(ctx)
		pooled.Release()
		return err
	}
	go func() {
		_, err := hear(db.open, conn)
		if err != nil {
			_ = conn.Close(db.open) // after DB.Close the sentry goes on, for as long as other processes read
		}
		pooled.Release()
		if err != nil && db.open.Err() == nil {
			_ = db.postSentry(db.open) // a long read may still need one; if this fails, the next read tries
		}
	}()
	return nil
}

// hear waits for the sentry to say that it is on duty, or for its end.
func hear(ctx context.Context, conn *pgconn.PgConn) (onDuty bool, err error) {
	for {
		message, err := conn.ReceiveMessage(ctx)
		switch message := message.(type) {
		case nil:
			return false, err
		case *pgproto3.ErrorResponse:
			return false, pgconn.ErrorResponseToPgError(message)
		case *pgproto3.ReadyForQuery:
			return false, nil
		case *pgproto3.NoticeResponse:
			if message.SeverityUnlocalized == "INFO" {
				return true, nil
			}
		}
	}
}
