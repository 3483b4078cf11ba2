package publication

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/internal/source/postgres/catalog"
	"github.com/sluice/sluice/internal/source/postgres/connect"
	"github.com/sluice/sluice/internal/source/postgres/selection"
)

// fullTables has the published tables and partitions with REPLICA IDENTITY FULL. From Postgres 18 a
// virtual generated column makes UPDATE and DELETE on such a table fail, until it is unpublished.
type fullTables struct {
	oids map[uint32]bool
	// since is at or below every transaction that the last look did not see.
	since uint32
}

// watchFull notes what NeedsLook is to watch. If the look left work undone, it goes on watching from the one before.
func (m *Manager) watchFull(sel *selection.Selection, unfinished bool) {
	full := &fullTables{oids: map[uint32]bool{}, since: sel.Server.OldestXID}
	if earlier := m.full.Load(); earlier != nil && unfinished {
		full.since = earlier.since
	}
	if sel.Server.Major() >= 18 && sel.Publication.Managed {
		for _, r := range sel.Selected {
			for _, member := range r.Family() {
				if r.Membership != 0 && member.Def.ReplicaIdentity == catalog.IdentityFull {
					full.oids[member.OID] = true
				}
			}
		}
	}
	if len(full.oids) == 0 {
		full = nil
	}
	m.full.Store(full)
}

// pg_attrdef has the expression of each generated column, and is far smaller than pg_attribute.
const newVirtualQuery = `
SELECT d.adrelid FROM pg_attrdef d
WHERE age(d.xmin) BETWEEN 0 AND (SELECT age($1::xid))
  AND (SELECT a.attgenerated = 'v' FROM pg_attribute a WHERE a.attrelid = d.adrelid AND a.attnum = d.adnum)`

// NeedsLook reports whether a published table with REPLICA IDENTITY FULL has gained a virtual
// generated column since the last Capture. It asks the server only if there can be one.
func (m *Manager) NeedsLook(ctx context.Context) (needed bool, err error) {
	full := m.full.Load()
	if full == nil {
		return false, nil
	}
	err = m.db.Transact(ctx, connect.ReadLatest, func(ctx context.Context, conn *pgx.Conn) error {
		var oid uint32
		return connect.EachRow(ctx, conn, newVirtualQuery, []any{full.since}, []any{&oid}, func() { needed = needed || full.oids[oid] })
	})
	if err != nil {
		return false, fmt.Errorf("look for new virtual generated columns: %w", err)
	}
	return needed, nil
}
