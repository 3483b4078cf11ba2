package replication

import (
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/pgoutput"
	"github.com/sluice/sluice/internal/source/postgres/problem"
	"github.com/sluice/sluice/internal/source/postgres/snapshot"
	"github.com/sluice/sluice/internal/source/postgres/visibility"
)

// The number of rows in one fetch follows the size of the last one's largest row.
const (
	firstFetch = 8
	maxFetch   = 512
	fetchBytes = 4 << 20
)

// toastFetcher reads from the table the large values that an update left unchanged, which the log omits.
type toastFetcher struct {
	reader     *snapshot.Reader
	visibility *visibility.Tracker
	// limit is how many rows may wait for one fetch.
	limit int
}

func (f *toastFetcher) fetch(ctx context.Context, batch *source.Batch, missing []pgoutput.MissingToast) error {
	// Until its transaction is visible, a read would find the row's previous value, or no row.
	xids := make([]uint32, len(missing))
	for i, m := range missing {
		xids[i] = uint32(batch.Changes[m.Change].Transaction.XID)
	}
	if err := f.visibility.AwaitXIDs(ctx, xids); err != nil {
		return err
	}
	// Two announcements can have the same Table and yet other columns, so each has a fetch of its own.
	type shape struct {
		relation *pgoutput.Relation
		table    *gateway.Table
	}
	groups := map[shape]*snapshot.Incomplete{}
	for i, m := range missing {
		change := &batch.Changes[m.Change]
		if len(change.Table.Key) == 0 {
			continue
		}
		key := shape{m.Relation, change.Table}
		if groups[key] == nil {
			groups[key] = &snapshot.Incomplete{OID: m.Relation.OID, Table: change.Table, Columns: m.Relation.Logged()}
		}
		group := groups[key]
		group.XID, group.Rows = xids[i], append(group.Rows, change.After)
	}
	largest := 1
	for key, group := range groups {
		size, err := f.reader.FillUnavailable(ctx, group, batch)
		if denied, ok := errors.AsType[*gateway.Problem](err); ok {
			return problem.New(`set unchanged_toast = "placeholder", or `+denied.Fix,
				"fetch unchanged TOAST values: %w", denied.Err)
		}
		if err != nil {
			return fmt.Errorf("fetch unchanged TOAST values of table %s: %w", key.table.TableName, err)
		}
		largest = max(largest, size)
	}
	f.limit = max(min(fetchBytes/largest, 2*f.limit, maxFetch), 1)
	return nil
}
