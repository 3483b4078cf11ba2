package pipeline

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/state/ledger"
)

// StaleTable says that a table's rows may have changed without being logged, so that the consumers
// of some sinks may hold others. A whole snapshot that began after the cause ends that, and so does a dismissal.
type StaleTable struct {
	Table string   `json:"table"`
	Sinks []string `json:"sinks"`
	// Reason is the latest cause, and Since when the first was noticed.
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// DeletesMissing says that consumers may hold rows that are gone, which a snapshot removes only by its markers.
	DeletesMissing bool `json:"deletes_missing"`
}

// Stale names the request's tables that are stale for its sink, in order.
func (p *Pipeline) Stale(ctx context.Context, request SnapshotRequest) ([]string, error) {
	request.Tables = p.foldRequested(ctx, request.Tables)
	patterns, err := p.vet(request.stored())
	if err != nil {
		return nil, err
	}
	book, _, err := p.readOwnState(ctx)
	if err != nil {
		return nil, err
	}
	var names []string
	for name, table := range book.Tables {
		_, forSink := table.Stale[request.Sink]
		if !table.Gone && patterns.Match(name) && (forSink || request.Sink == "" && len(table.Stale) > 0) {
			names = append(names, name.String())
		}
	}
	slices.Sort(names)
	return names, nil
}

// staleTables has one entry for each table and reason, and is never nil.
func staleTables(book *ledger.Book) []StaleTable {
	all := []StaleTable{}
	for _, table := range book.Tables {
		if !table.Gone {
			all = slices.AppendSeq(all, maps.Values(byReason(table)))
		}
	}
	slices.SortFunc(all, func(a, b StaleTable) int {
		return cmp.Or(cmp.Compare(a.Table, b.Table), cmp.Compare(a.Reason, b.Reason))
	})
	return all
}

func byReason(table *ledger.Table) map[string]StaleTable {
	entries := map[string]StaleTable{}
	for _, sink := range slices.Sorted(maps.Keys(table.Stale)) {
		cause := table.Stale[sink]
		entry, found := entries[cause.Reason]
		if !found || cause.Since.Before(entry.Since) {
			entry.Since = cause.Since.UTC()
		}
		entry.Table, entry.Reason = table.Name.String(), cause.Reason
		entry.Sinks, entry.DeletesMissing = append(entry.Sinks, sink), entry.DeletesMissing || cause.Deletes
		entries[cause.Reason] = entry
	}
	return entries
}
