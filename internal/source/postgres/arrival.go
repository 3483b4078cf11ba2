package postgres

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/internal/backoff"
)

// arrival follows a table from being published to being readable. What a
// transaction wrote before the table was published is not in the log, and no
// read sees it until that transaction ends.
type arrival struct {
	// writers are such transactions that were still running at the last look.
	writers []uint32
	// pending says that a managed publication has yet to admit the table.
	pending bool
}

// writerPatience is how long the Capture that finds writers waits for them. Later ones look again.
const writerPatience = 250 * time.Millisecond

// A transaction keeps its locks until it is visible, also when it is prepared or waits for a standby.
const writersQuery = `
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT t.relation, x.transactionid::text::oid, age(x.transactionid)
FROM locks t JOIN locks x USING (virtualtransaction)
WHERE t.locktype = 'relation' AND t.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
  AND t.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'`

type writer struct {
	xid uint32
	age int32
}

// loadWriters returns the running transactions that have written to each table.
func (s *Source) loadWriters(ctx context.Context) (map[uint32][]writer, error) {
	writers := map[uint32][]writer{}
	err := s.briefly(ctx, readLatest, func(ctx context.Context, conn *pgx.Conn) error {
		var table uint32
		var w writer
		return eachRow(ctx, conn, writersQuery, nil, []any{&table, &w.xid, &w.age}, func() { writers[table] = append(writers[table], w) })
	})
	if err != nil {
		return nil, fmt.Errorf("look for transactions that write to newly published tables: %w", err)
	}
	return writers, nil
}

// awaitHeldCommits follows the creation of the slot. A transaction that began during it can have
// committed before the slot's start and still wait for a standby, in neither the log nor a read.
// Only a privileged role could tell it from the tables' other writers, so it waits for them all.
func (s *Source) awaitHeldCommits(ctx context.Context, v *survey) error {
	if v.server.standbyNames == "" {
		return nil
	}
	slow := time.AfterFunc(5*time.Second, func() {
		s.log.Info("the first start waits for open transactions that wrote to the captured tables", "slot", s.config.Slot)
	})
	defer slow.Stop()
	var waiting map[uint32]bool
	return backoff.Poll(ctx, func() (bool, error) {
		writers, err := s.loadWriters(ctx)
		still := map[uint32]bool{}
		for _, r := range v.selected {
			for _, member := range r.family() {
				for _, w := range writers[member.oid] {
					if waiting == nil || waiting[w.xid] {
						still[w.xid] = true
					}
				}
			}
		}
		waiting = still
		return len(waiting) == 0, err
	})
}

// awaitEarlierWriters brings s.arrivals up to date for the published tables.
func (s *Source) awaitEarlierWriters(ctx context.Context, v *survey, published []*relation) error {
	found, err := s.noteArrivals(ctx, &v.publication, published)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(writerPatience)
	err = backoff.Poll(ctx, func() (bool, error) {
		waiting, err := s.dropEndedWriters(ctx, published)
		return !waiting || !found || time.Now().After(deadline), err
	})
	if err != nil {
		return err
	}
	next := v.publication.mark
	next.Arriving = nil
	var ready []*relation
	for _, r := range published {
		if a := s.arrivals[r.identity()]; len(a.writers) > 0 {
			next.Arriving = append(next.Arriving, r.oid)
		} else if a.pending {
			ready = append(ready, r)
		}
	}
	// Any one of the tables will do, so a locked one does not hold up the others.
	for _, r := range ready[:min(len(ready), 3)] {
		err := s.admit(ctx, v, r, next)
		if contended(err) {
			continue
		}
		if err != nil {
			return fmt.Errorf("alter publication %s: %w", v.publication.sql, err)
		}
		for _, r := range ready {
			s.arrivals[r.identity()].pending = false
		}
		break
	}
	return nil
}

// admit records that the tables not in the mark have arrived, of which r is one.
//
// Before 17.5 and its sibling releases, decoding an earlier writer leaves a table
// cached as unpublished, and all its later changes are dropped. Publishing any table
// anew clears that cache, and in one transaction it leaves no gap.
func (s *Source) admit(ctx context.Context, v *survey, r *relation, next mark) error {
	p := &v.publication
	if !v.server.missesDDL() {
		return s.alter(ctx, patientLock, p.commentSQL(next))
	}
	alter := "ALTER PUBLICATION " + p.sql
	var membership uint32
	err := s.briefly(ctx, write, func(ctx context.Context, conn *pgx.Conn) error {
		err := execAll(ctx, conn, patientLock, alter+" DROP TABLE ONLY "+r.def.sql, alter+" ADD TABLE ONLY "+r.def.sql,
			alter+" SET (publish_via_partition_root = true)", p.commentSQL(next))
		if err != nil {
			return err
		}
		return conn.QueryRow(ctx, "SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE p.pubname = $1 AND r.prrelid = $2",
			s.config.Publication, r.oid).Scan(&membership)
	})
	if err == nil {
		a := s.arrivals[r.identity()]
		r.membership = membership
		s.arrivals[r.identity()] = a
	}
	return err
}

// noteArrivals records the writers of tables that are new to this process, and reports whether there were any.
func (s *Source) noteArrivals(ctx context.Context, p *publication, published []*relation) (found bool, err error) {
	var writers map[uint32][]writer
	arrivals := make(map[string]*arrival, len(published))
	for _, r := range published {
		identity := r.identity()
		if arrivals[identity] = s.arrivals[identity]; arrivals[identity] != nil {
			continue
		}
		if writers == nil {
			if writers, err = s.loadWriters(ctx); err != nil {
				return false, err
			}
		}
		// After a restart most tables were published long ago, and their writers must not hold them up.
		recent := s.arrivals != nil || slices.Contains(p.mark.Arriving, r.oid)
		a := &arrival{pending: recent && p.managed}
		for _, member := range r.family() {
			for _, w := range writers[member.oid] {
				if recent || r.membershipAge >= 0 && w.age > r.membershipAge {
					a.writers, a.pending, found = append(a.writers, w.xid), p.managed, true
				}
			}
		}
		slices.Sort(a.writers)
		a.writers = slices.Compact(a.writers)
		arrivals[identity] = a
	}
	s.arrivals = arrivals
	return found, nil
}

func (s *Source) dropEndedWriters(ctx context.Context, published []*relation) (waiting bool, err error) {
	var writers map[uint32][]writer
	for _, r := range published {
		a := s.arrivals[r.identity()]
		if len(a.writers) == 0 {
			continue
		}
		if writers == nil {
			if writers, err = s.loadWriters(ctx); err != nil {
				return false, err
			}
		}
		running := map[uint32]bool{}
		for _, member := range r.family() {
			for _, w := range writers[member.oid] {
				running[w.xid] = true
			}
		}
		a.writers = slices.DeleteFunc(a.writers, func(xid uint32) bool { return !running[xid] })
		waiting = waiting || len(a.writers) > 0
	}
	return waiting, nil
}
