package publication

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/connect"
	"github.com/sluice/sluice/internal/source/postgres/selection"
)

// readiness follows a table from being published to being readable. What a
// transaction wrote before the table was published is not in the log, and no
// read sees it until that transaction ends.
type readiness struct {
	// writers are such transactions that were still running at the last look.
	writers []uint32
	// unrecorded says that a managed publication's comment does not say yet that the table is ready.
	unrecorded bool
}

// writerWait is how long the Capture that finds writers waits for them. Later ones look again.
const writerWait = 250 * time.Millisecond

// A transaction keeps its locks until it is visible, also when it is prepared or waits for a standby.
const writersQuery = `
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT t.relation, x.transactionid::text::oid
FROM locks t JOIN locks x USING (virtualtransaction)
WHERE t.locktype = 'relation' AND t.mode IN ('RowExclusiveLock', 'AccessExclusiveLock')
  AND t.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND x.locktype = 'transactionid' AND x.mode = 'ExclusiveLock'`

// loadWriters returns the running transactions that have written to each table.
func (m *Manager) loadWriters(ctx context.Context) (map[uint32][]uint32, error) {
	writers := map[uint32][]uint32{}
	err := m.db.Transact(ctx, connect.ReadLatest, func(ctx context.Context, conn *pgx.Conn) error {
		var table, xid uint32
		return connect.EachRow(ctx, conn, writersQuery, nil, []any{&table, &xid}, func() {
			writers[table] = append(writers[table], xid)
		})
	})
	if err != nil {
		return nil, fmt.Errorf("look for transactions that write to newly published tables: %w", err)
	}
	return writers, nil
}

// AwaitHeldCommits is called once the slot is created. A transaction that began meanwhile can have
// committed before the slot's start and still wait for a standby, in neither the log nor a read.
// Only a privileged role could tell it from the tables' other writers, so it waits for them all.
func (m *Manager) AwaitHeldCommits(ctx context.Context, sel *selection.Selection) error {
	if sel.Server.StandbyNames == "" {
		return nil
	}
	slow := time.AfterFunc(5*time.Second, func() {
		m.log.Info("the first start waits for open transactions that wrote to the captured tables", "slot", m.config.Slot)
	})
	defer slow.Stop()
	var waiting map[uint32]bool
	return backoff.Poll(ctx, func() (bool, error) {
		writers, err := m.loadWriters(ctx)
		still := map[uint32]bool{}
		for _, r := range sel.Selected {
			for _, member := range r.Family() {
				for _, xid := range writers[member.OID] {
					if waiting == nil || waiting[xid] {
						still[xid] = true
					}
				}
			}
		}
		waiting = still
		return len(waiting) == 0, err
	})
}

// awaitEarlierWriters brings m.tables up to date for the published tables.
func (m *Manager) awaitEarlierWriters(ctx context.Context, sel *selection.Selection, published []*selection.Relation) error {
	found, err := m.trackNewTables(ctx, &sel.Publication, published)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(writerWait)
	err = backoff.Poll(ctx, func() (bool, error) {
		waiting, err := m.dropEndedWriters(ctx, published)
		return !waiting || !found || time.Now().After(deadline), err
	})
	if err != nil {
		return err
	}
	next := sel.Publication.Comment
	next.Pending = nil
	var unrecorded []*selection.Relation
	for _, r := range published {
		if ready := m.tables[r.Identity()]; len(ready.writers) > 0 {
			next.Pending = append(next.Pending, r.OID)
		} else if ready.unrecorded {
			unrecorded = append(unrecorded, r)
		}
	}
	// One recordReady covers all the tables and locks only one, so try another if that one is locked.
	for _, r := range unrecorded[:min(len(unrecorded), 3)] {
		err := m.recordReady(ctx, sel, r, next)
		if contended(err) {
			continue
		}
		if err != nil {
			return fmt.Errorf("alter publication %s: %w", sel.Publication.SQL, err)
		}
		for _, r := range unrecorded {
			m.tables[r.Identity()].unrecorded = false
		}
		break
	}
	return nil
}

// recordReady stores next, in which r and the other tables that are ready are no longer pending.
//
// Before 17.5 and its sibling releases, decoding an earlier writer leaves a table
// cached as unpublished, and all its later changes are dropped. Publishing any table
// anew clears that cache, and in one transaction it leaves no gap.
func (m *Manager) recordReady(ctx context.Context, sel *selection.Selection, r *selection.Relation, next catalog.Comment) error {
	p := &sel.Publication
	if !sel.Server.MissesConcurrentDDL() {
		return m.db.Alter(ctx, longLockTimeout, p.CommentSQL(next))
	}
	alter := "ALTER PUBLICATION " + p.SQL
	var membership uint32
	err := m.db.Transact(ctx, connect.Write, func(ctx context.Context, conn *pgx.Conn) error {
		err := connect.ExecAll(ctx, conn, longLockTimeout, alter+" DROP TABLE ONLY "+r.Def.SQL, alter+" ADD TABLE ONLY "+r.Def.SQL)
		if err == nil {
			err = m.restateOptions(ctx, conn, next)
		}
		if err != nil {
			return err
		}
		return conn.QueryRow(ctx, `SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
			WHERE p.pubname = $1 AND r.prrelid = $2`,
			m.config.Publication, r.OID).Scan(&membership)
	})
	if err == nil {
		ready := m.tables[r.Identity()]
		r.Membership = membership
		m.tables[r.Identity()] = ready
	}
	return err
}

// restateOptions sets an option to what it is, and stores next with a note that this was no change of the options.
func (m *Manager) restateOptions(ctx context.Context, conn *pgx.Conn, next catalog.Comment) error {
	p, err := catalog.LoadPublication(ctx, conn, m.config)
	if err != nil {
		return err
	}
	next.Options = p.Options
	if err := conn.QueryRow(ctx, "SELECT pg_current_xact_id()::xid").Scan(&next.Restated); err != nil {
		return err
	}
	return connect.ExecAll(ctx, conn, longLockTimeout,
		"ALTER PUBLICATION "+p.SQL+" SET (publish_via_partition_root = true)", p.CommentSQL(next))
}

// trackNewTables records the writers of tables that are new to this process, and reports whether there were any.
func (m *Manager) trackNewTables(ctx context.Context, p *catalog.Publication, published []*selection.Relation) (found bool, err error) {
	var writers map[uint32][]uint32
	tables := make(map[string]*readiness, len(published))
	for _, r := range published {
		identity := r.Identity()
		if known := m.tables[identity]; known != nil {
			tables[identity] = known
			continue
		}
		if writers == nil {
			writers, err = m.loadWriters(ctx)
			if err != nil {
				return false, err
			}
		}
		// After a restart most tables were published long ago, and their writers must not hold them up.
		recent := m.tables != nil || slices.Contains(p.Comment.Pending, r.OID)
		ready := &readiness{unrecorded: recent && p.Managed}
		for _, member := range r.Family() {
			for _, xid := range writers[member.OID] {
				if recent || r.PublishedBy != 0 && catalog.BeganBefore(xid, r.PublishedBy) {
					ready.writers, ready.unrecorded, found = append(ready.writers, xid), p.Managed, true
				}
			}
		}
		slices.Sort(ready.writers)
		ready.writers = slices.Compact(ready.writers)
		tables[identity] = ready
	}
	m.tables = tables
	return found, nil
}

func (m *Manager) dropEndedWriters(ctx context.Context, published []*selection.Relation) (waiting bool, err error) {
	var writers map[uint32][]uint32
	for _, r := range published {
		ready := m.tables[r.Identity()]
		if len(ready.writers) == 0 {
			continue
		}
		if writers == nil {
			writers, err = m.loadWriters(ctx)
			if err != nil {
				return false, err
			}
		}
		running := map[uint32]bool{}
		for _, member := range r.Family() {
			for _, xid := range writers[member.OID] {
				running[xid] = true
			}
		}
		ready.writers = slices.DeleteFunc(ready.writers, func(xid uint32) bool { return !running[xid] })
		waiting = waiting || len(ready.writers) > 0
	}
	return waiting, nil
}
