package snapshot

import (
	"context"
	"fmt"
	"strconv"

	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// origin is where a split's rows are: a FROM item that goes by the table's name, and conditions on it.
type origin struct {
	sql        string
	conditions []string
}

const leafQuery = `
WITH RECURSIVE above(oid) AS (
    SELECT $1::oid
  UNION ALL
    SELECT i.inhparent FROM above a JOIN pg_inherits i ON i.inhrelid = a.oid AND NOT i.inhdetachpending
)
SELECT format('%I.%I', n.nspname, c.relname),
       (has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AND NOT row_security_active(c.oid)) IS TRUE
FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.oid = $1 AND c.relispartition AND c.relkind = 'r' AND $2::oid IN (SELECT oid FROM above)`

// leaf is a partition that holds rows. Its name is "" if it is none of the table's.
type leaf struct {
	nameSQL  string
	readable bool
}

func (t *openTable) findLeaf(ctx context.Context, oid uint32) (l leaf, err error) {
	err = connect.EachRow(ctx, t.conn, leafQuery, []any{oid, t.def.OID}, []any{&l.nameSQL, &l.readable}, func() {})
	return l, err
}

// origin returns the whole table for part "", and nil for a part that is no longer one of its leaves.
func (t *openTable) origin(ctx context.Context, part string) (*origin, error) {
	if part == "" {
		return &origin{sql: t.def.FromSQL()}, nil
	}
	number, err := strconv.ParseUint(part, 10, 32)
	if err != nil {
		return nil, fmt.Errorf("%q is not the number of a partition of table %s", part, t.def.Name)
	}
	oid := uint32(number)
	found, err := t.findLeaf(ctx, oid)
	if err != nil || found.nameSQL == "" {
		return nil, err
	}
	if !found.readable {
		return t.throughParent(ctx, oid)
	}
	if err := t.conn.PgConn().Exec(ctx, "LOCK TABLE ONLY "+found.nameSQL+" IN ACCESS SHARE MODE").Close(); err != nil {
		return nil, fmt.Errorf("lock partition %s for reading: %w", found.nameSQL, err)
	}
	locked, err := t.findLeaf(ctx, oid)
	if err != nil || locked.nameSQL == "" {
		return nil, err
	}
	if locked != found {
		return nil, fmt.Errorf("partition %s was altered just now", found.nameSQL)
	}
	return &origin{sql: "ONLY " + found.nameSQL + " AS " + connect.Quote(t.def.Name.Name)}, nil
}

// throughParent serves a role that was granted only the parent. The leaf's bounds let the planner pass over its siblings.
func (t *openTable) throughParent(ctx context.Context, oid uint32) (*origin, error) {
	var bounds string
	err := t.conn.QueryRow(ctx, "SELECT coalesce(pg_get_partition_constraintdef($1), 'true')", oid).Scan(&bounds)
	if err != nil {
		return nil, fmt.Errorf("read the bounds of a partition of table %s: %w", t.def.Name, err)
	}
	return &origin{sql: t.def.FromSQL(), conditions: []string{fmt.Sprintf("tableoid = '%d'", oid), "(" + bounds + ")"}}, nil
}
