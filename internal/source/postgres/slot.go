package postgres

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
)

// slot is the one that the source names, with what decides whose it is and whether it can be used.
type slot struct {
	name             string
	exists           bool
	plugin, database string
	// holderPID is the process that has it in use, or 0. holder is its application_name, if it still shows.
	holderPID          int32
	holder             *string
	status, invalidity string
	confirmed, restart pglogrepl.LSN

	server      server
	publication publication
}

const slotQuery = `
SELECT coalesce(s.plugin, ''), coalesce(s.database, ''), coalesce(s.active_pid, 0), a.application_name,
       coalesce(s.wal_status, ''), coalesce(to_jsonb(s) ->> 'invalidation_reason', ''),
       coalesce(s.confirmed_flush_lsn, '0/0')::text, coalesce(s.restart_lsn, '0/0')::text
FROM pg_replication_slots s LEFT JOIN pg_stat_activity a ON a.pid = s.active_pid
WHERE s.slot_name = $1`

func (s *Source) loadSlot(ctx context.Context) (*slot, error) {
	t := &slot{name: s.config.Slot}
	err := s.briefly(ctx, readLatest, func(ctx context.Context, conn *pgx.Conn) error {
		err := eachRow(ctx, conn, slotQuery, []any{t.name},
			[]any{&t.plugin, &t.database, &t.holderPID, &t.holder, &t.status, &t.invalidity, &t.confirmed, &t.restart}, func() { t.exists = true })
		if err != nil {
			return fmt.Errorf("look up slot %s: %w", t.name, err)
		}
		if t.server, err = loadServer(ctx, conn); err != nil {
			return err
		}
		t.publication, err = s.loadPublication(ctx, conn)
		return err
	})
	return t, err
}

const foreignFix = "if another deployment uses it, give this pipeline another name or slot; if none does, `sluice reset --force` or `sluice teardown --force` drops it"

func takenOver(slot string) error {
	return lost(foreignFix, "%w: slot %s and its publication now belong to another", source.ErrForeignSlot, slot)
}

// foreign returns ErrForeignSlot if there is any sign that the slot is not the owner's.
func (t *slot) foreign(owner string) error {
	var sign string
	switch {
	case !t.exists:
		return nil
	case t.database != t.server.database || t.plugin != "pgoutput":
		sign = fmt.Sprintf("has database %q and plugin %q", t.database, t.plugin)
	case t.holder != nil && *t.holder != ownerName(owner):
		sign = fmt.Sprintf("is in use by process %d (%q)", t.holderPID, *t.holder)
	case owner == "" || t.publication.anothers(owner):
		sign = "already exists"
	default:
		return nil
	}
	return problem(foreignFix, "%w: slot %s %s", source.ErrForeignSlot, t.name, sign)
}

// continues returns ErrPositionLost unless the slot can deliver everything after the point.
func (t *slot) continues(owner string, from point) error {
	const rightServer = "check that the url names the server and database that this pipeline has been reading"
	switch {
	case t.server.system != from.system:
		return lost(rightServer, "the server has system identifier %s, and the stored position is in the log of %s", t.server.system, from.system)
	case !t.exists:
		return lost("a slot is lost when it is dropped, in most failovers and in major upgrades", "slot %s does not exist", t.name)
	case t.database != t.server.database || t.plugin != "pgoutput":
		return lost(rightServer, "%w: slot %s has database %q and plugin %q", source.ErrForeignSlot, t.name, t.database, t.plugin)
	case t.publication.anothers(owner):
		return takenOver(t.name)
	case t.status == "lost" || t.invalidity != "":
		reason := t.invalidity
		if reason == "" {
			reason = "wal_removed"
		}
		return lost("keep Sluice running, or raise max_slot_wal_keep_size (and idle_replication_slot_timeout)", "the server has invalidated slot %s (%s)", t.name, reason)
	case t.server.flushed < from.lsn:
		return lost(rightServer, "the server's log ends at %s, before the stored position %s: it lacks transactions that were sent", t.server.flushed, from.lsn)
	case t.confirmed > from.lsn:
		return lost("something else has read the slot, or the state is an old copy", "slot %s is at %s, ahead of the stored position %s", t.name, t.confirmed, from.lsn)
	case !t.publication.exists:
		return t.publication.dropped()
	}
	return nil
}

// freeSlot ends the process that holds the slot, if allow has no objection, and returns the slot once none does.
func (s *Source) freeSlot(ctx context.Context, allow func(*slot) error) (t *slot, err error) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	err = backoff.Poll(ctx, func() (bool, error) {
		if t, err = s.loadSlot(ctx); err != nil {
			return false, err
		}
		if err := allow(t); err != nil || t.holder == nil {
			return t.holderPID == 0, err
		}
		return false, s.briefly(ctx, readLatest, func(ctx context.Context, conn *pgx.Conn) error {
			_, err := conn.Exec(ctx, "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1 AND active_pid = $2", t.name, t.holderPID)
			if sqlState(err) == codeNoPrivilege {
				// An earlier leader's connection times out by itself, so this is no Problem.
				return fmt.Errorf("slot %s is in use by process %d of another role, which only a member of pg_signal_backend can end", t.name, t.holderPID)
			}
			return err
		})
	})
	return t, err
}

func (s *Source) dropSlot(ctx context.Context) error {
	return s.briefly(ctx, write, func(ctx context.Context, conn *pgx.Conn) error {
		if _, err := conn.Exec(ctx, "SELECT pg_drop_replication_slot($1)", s.config.Slot); err != nil {
			return fmt.Errorf("drop slot %s: %w", s.config.Slot, err)
		}
		return nil
	})
}

// Vacant returns ErrForeignSlot if the slot exists.
func (s *Source) Vacant(ctx context.Context) error {
	t, err := s.loadSlot(ctx)
	if err != nil {
		return err
	}
	return t.foreign("")
}

// Begin publishes the tables and then creates the slot, which must not be older than its publication.
func (s *Source) Begin(ctx context.Context, owner string) (source.Boundary, error) {
	s.captureMu.Lock()
	defer s.captureMu.Unlock()
	t, err := s.freeSlot(ctx, func(t *slot) error {
		if !t.publication.exists {
			return t.foreign("") // an interrupted Begin would have left the publication too
		}
		return t.foreign(owner)
	})
	if err != nil {
		return source.Boundary{}, err
	}
	v, err := s.survey(ctx, s.config.Tables, s.config.ExcludeTables)
	if err != nil {
		return source.Boundary{}, err
	}
	if err := source.Refusal(v.preconditions(t)); err != nil {
		return source.Boundary{}, err
	}
	if t.exists {
		if err := s.dropSlot(ctx); err != nil {
			return source.Boundary{}, err
		}
	}
	if err := s.claimPublication(ctx, v, owner); err != nil {
		return source.Boundary{}, err
	}
	if _, _, err := s.reconcile(ctx, v); err != nil {
		return source.Boundary{}, err
	}
	start, err := s.createSlot(ctx, owner, &v.server)
	if err != nil {
		return source.Boundary{}, err
	}
	if err := s.awaitHeldCommits(ctx, v); err != nil {
		return source.Boundary{}, err
	}
	s.arrivals = nil
	s.passed.clear()
	// Creating the slot has waited for every earlier writer.
	if p := &v.publication; len(p.mark.Arriving) > 0 && p.managed {
		p.mark.Arriving = nil
		if err := s.alter(ctx, patientLock, p.commentSQL(p.mark)); err != nil {
			return source.Boundary{}, fmt.Errorf("comment on publication %s: %w", p.sql, err)
		}
	}
	return *start.boundary(), nil
}

func (s *Source) createSlot(ctx context.Context, owner string, on *server) (point, error) {
	query := "SELECT lsn::text FROM pg_create_logical_replication_slot($1, 'pgoutput')"
	if on.major() >= 17 {
		query = "SELECT lsn::text FROM pg_create_logical_replication_slot($1, 'pgoutput', failover => true)"
	}
	slow := time.AfterFunc(5*time.Second, func() {
		s.log.Info("creating the slot waits for the server's open write transactions to end", "slot", s.config.Slot)
	})
	defer slow.Stop()
	start := point{system: on.system}
	err := s.transact(ctx, s.reads, write, func(ctx context.Context, conn *pgx.Conn) error {
		// If this process dies while the server waits, the next Begin knows the backend by its name.
		if _, err := conn.Exec(ctx, "SET LOCAL application_name = "+literal(ownerName(owner))); err != nil {
			return err
		}
		if err := conn.QueryRow(ctx, query, s.config.Slot).Scan(&start.lsn); err != nil {
			return fmt.Errorf("create slot %s: %w", s.config.Slot, err)
		}
		return nil
	})
	return start, err
}

// Drop removes the slot, and then the publication if Sluice created it.
func (s *Source) Drop(ctx context.Context, owner string, force bool) error {
	s.captureMu.Lock()
	defer s.captureMu.Unlock()
	t, err := s.freeSlot(ctx, func(t *slot) error {
		if force {
			return nil
		}
		return t.foreign(owner)
	})
	if err != nil {
		return err
	}
	if t.exists {
		if err := s.dropSlot(ctx); err != nil && sqlState(err) != codeUndefinedObject {
			return err
		}
	}
	if p := &t.publication; p.managed && (force || !p.anothers(owner)) {
		if err := s.alter(ctx, patientLock, "DROP PUBLICATION IF EXISTS "+p.sql); err != nil {
			return fmt.Errorf("drop publication %s: %w", p.sql, err)
		}
	}
	return nil
}

// Backlog measures the whole server's log, since that is what a slot retains and a stream must pass.
func (s *Source) Backlog(ctx context.Context, at source.Boundary) (source.Backlog, error) {
	t, err := s.loadSlot(ctx)
	if err != nil {
		return source.Backlog{}, err
	}
	end := int64(t.server.flushed)
	backlog := source.Backlog{Behind: max(end-int64(at.Place+1), 0)}
	if t.restart != 0 {
		backlog.Retained = max(end-int64(t.restart), 0)
	}
	return backlog, nil
}

// errStandby is no Problem: during a failover a host name can point to a standby for a while.
var errStandby = errors.New("the server is a standby, and Sluice needs the primary")

// findings judges the slot for a state that has reached a boundary, or has none yet.
func (t *slot) findings(owner string, at *source.Boundary) []gateway.Finding {
	var err error
	if at != nil {
		var from point
		if from, err = parsePoint(*at); err == nil {
			err = t.continues(owner, from)
		}
	}
	if err == nil {
		err = t.foreign(owner)
	}
	switch {
	case err != nil:
		f := gateway.Failed(subject, err, "")
		if errors.Is(err, source.ErrPositionLost) {
			f.Fix += "; `sluice reset` starts over from a new snapshot"
		}
		return []gateway.Finding{f}
	case !t.exists:
		return []gateway.Finding{finding(gateway.OK, "", "slot %s will be created", t.name)}
	case t.status == "unreserved":
		return []gateway.Finding{finding(gateway.Warning, "let Sluice catch up now, or raise max_slot_wal_keep_size",
			"slot %s needs more log than max_slot_wal_keep_size allows, and is lost at the next checkpoint", t.name)}
	}
	return []gateway.Finding{finding(gateway.OK, "", "slot %s is healthy", t.name)}
}
