package postgres

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// The number of rows in one fetch follows the size of the last one's largest row.
const (
	firstFetch = 8
	maxFetch   = 512
	fetchBytes = 4 << 20
)

// toastFetcher reads from the table the large values that an update left unchanged, which the log omits.
type toastFetcher struct {
	source *Source
	// limit is how many rows may wait for one fetch.
	limit   int
	largest int
}

func (f *toastFetcher) fetch(ctx context.Context, batch *source.Batch, gaps []gap) error {
	// Until its transaction is visible, a read would find the row's previous value, or no row.
	err := f.source.awaitSnapshot(ctx, func(snap snapshot) bool {
		return !slices.ContainsFunc(gaps, func(g gap) bool { return !snap.sees(snap.widen(uint32(batch.Changes[g.change].Transaction.XID))) })
	})
	if err != nil {
		return err
	}
	type shape struct {
		oid   uint32
		table *gateway.Table
	}
	rows := map[shape][]gateway.Row{}
	for _, g := range gaps {
		if change := &batch.Changes[g.change]; len(change.Table.Key) > 0 {
			key := shape{g.table.oid, change.Table}
			rows[key] = append(rows[key], change.After)
		}
	}
	f.largest = 1
	for key, rows := range rows {
		err := f.source.transact(ctx, f.source.reads, readLatest, func(ctx context.Context, conn *pgx.Conn) error {
			t, err := f.source.lockByOID(ctx, conn, key.oid, key.table.TableName)
			if err != nil || t == nil {
				return err
			}
			return f.fill(ctx, t, key.table, batch, rows)
		})
		if denied, ok := errors.AsType[*gateway.Problem](err); ok {
			return problem(`set unchanged_toast = "placeholder", or `+denied.Fix, "fetch unchanged TOAST values: %w", denied.Err)
		}
		if err != nil {
			return fmt.Errorf("fetch unchanged TOAST values of table %s: %w", key.table.TableName, err)
		}
	}
	f.limit = max(min(fetchBytes/f.largest, 2*f.limit, maxFetch), 1)
	return nil
}

// fill leaves a value Unavailable if its row or its column is gone.
func (f *toastFetcher) fill(ctx context.Context, t *openTable, logged *gateway.Table, batch *source.Batch, rows []gateway.Row) error {
	survives := func(i int) bool {
		column := logged.Columns[i]
		return slices.ContainsFunc(t.shape.Columns, func(c gateway.Column) bool {
			return c.Name == column.Name && c.Kind == column.Kind && c.Base == column.Base
		})
	}
	var wanted []int
	selected := []string{"k.n"}
	for i, column := range logged.Columns {
		if slices.ContainsFunc(rows, func(row gateway.Row) bool { return row[i].Presence == gateway.Unavailable }) && survives(i) {
			wanted, selected = append(wanted, i), append(selected, "t."+quote(column.Name))
		}
	}
	if wanted == nil || !slices.Equal(keyNames(logged), t.def.key) {
		return nil
	}
	// A key that has been widened since, as from int to bigint, still finds its row.
	for i, column := range logged.Key {
		if now := t.shape.Columns[t.shape.Key[i]]; now.Kind != logged.Columns[column].Kind || now.Kind == gateway.KindText && !survives(column) && now.Base != "text" {
			return nil
		}
	}
	order, err := t.order(ctx)
	if err != nil {
		return err
	}
	keys := make([]gateway.Key, len(rows))
	for i, row := range rows {
		keys[i] = logged.KeyOf(row)
	}
	query := fmt.Sprintf("SELECT %s FROM %s JOIN %s t ON (%s) = (%s)", strings.Join(selected, ", "),
		order.unnest(), t.def.from(), strings.Join(order.columns("t."), ", "), strings.Join(order.unnested(), ", "))
	if err := order.setPath(ctx, t.conn); err != nil {
		return err
	}
	return queryRaw(ctx, t.conn, query, keyArrays(keys), func(values [][]byte) error {
		n, err := strconv.Atoi(string(values[0]))
		if err != nil || n < 1 || n > len(rows) {
			return fmt.Errorf("the server answered with row number %q", values[0])
		}
		size := 0
		for i, column := range wanted {
			data := values[i+1]
			size += len(data)
			// A null is a later change's doing, and this row's value was not one.
			if value := &rows[n-1][column]; value.Presence == gateway.Unavailable && data != nil {
				*value = gateway.Value{Data: batch.Copy(data)}
			}
		}
		f.largest = max(f.largest, size)
		return nil
	})
}

// lockByOID locks a table under the name that it has now, and returns nil if it is gone.
func (s *Source) lockByOID(ctx context.Context, conn *pgx.Conn, oid uint32, logged gateway.TableName) (*openTable, error) {
	var name gateway.TableName
	err := conn.QueryRow(ctx, "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = $1", oid).
		Scan(&name.Schema, &name.Name)
	if errors.Is(err, pgx.ErrNoRows) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	t, err := s.lock(ctx, conn, name)
	if errors.Is(err, source.ErrColumnsChanged) || err == nil && t.def.oid != oid {
		return nil, fmt.Errorf("table %s was dropped or renamed just now", logged)
	}
	if err == nil && t.shape.Key == nil {
		return nil, nil
	}
	return t, err
}
