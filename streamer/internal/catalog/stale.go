package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// markStale records a drift for some sinks, but not for those that are about to get all the rows anyway.
func (r *registry) markStale(table *Table, sinks []string, drift source.Drift) {
	record, now := &table.record, r.config.Loop.Now()
	if len(among(sinks, record.Sinks)) > 0 {
		r.config.Machine.Fence(record.Name)
	}
	sinks = slices.DeleteFunc(slices.Clone(sinks), func(sink string) bool { return r.config.Machine.Jobs.Awaits(record.Name, sink) })
	if len(sinks) == 0 {
		return
	}
	stale, said := map[string]ledger.Staleness{}, true
	maps.Copy(stale, record.Stale)
	for _, sink := range sinks {
		earlier, was := stale[sink]
		if !was {
			earlier.Since = now
		}
		said = said && earlier.Reason == drift.Reason
		stale[sink] = ledger.Staleness{Reason: drift.Reason, Since: earlier.Since, Deletes: earlier.Deletes || drift.Deletes}
	}
	record.Stale = stale
	r.store(table)
	r.config.Machine.Jobs.Outdate(record.Name, sinks)
	if !said {
		r.config.Log.Warn("a table is stale: consumers may hold other rows than it does, because "+drift.Reason,
			"table", record.Name.String(), "sinks", sinks, "fix", r.staleFix(record, sinks, drift))
	}
	r.mendIfAsked(table)
}

func (r *registry) staleFix(record *ledger.Table, sinks []string, drift source.Drift) string {
	var advice []string
	deaf := without(sinks, record.Sinks)
	switch {
	case record.Unlisted:
		return "`sluice check` says why; once the table can be captured, it is sent again"
	case len(deaf) == len(sinks):
	case r.config.Pipeline.Snapshot.OnStale == gateway.SnapshotWhenStale:
		advice = append(advice, "a snapshot of it is on its way")
	default:
		advice = append(advice, "run `sluice snapshot` with --table to send its rows again, or add --dismiss if they need not be")
	}
	unswept := func(sink gateway.Sink) bool {
		return !sink.SnapshotMarkers && slices.Contains(without(sinks, deaf), sink.Name)
	}
	if drift.Deletes && slices.ContainsFunc(r.config.Pipeline.Sinks, unswept) {
		advice = append(advice, "a snapshot removes the rows that are gone only with snapshot_markers; `sluice verify --repair` sends their deletes")
	}
	if len(deaf) > 0 {
		advice = append(advice, fmt.Sprintf("sinks %q take no snapshot rows: mend their consumers, then run `sluice snapshot` with --table and --dismiss", deaf))
	}
	return strings.Join(advice, "; ")
}

// mendIfAsked schedules a snapshot for the stale sinks that have none on its way, if the file says so.
func (r *registry) mendIfAsked(table *Table) {
	record := &table.record
	if r.config.Pipeline.Snapshot.OnStale != gateway.SnapshotWhenStale || record.Unlisted {
		return
	}
	sinks := slices.DeleteFunc(slices.Clone(record.Sinks), func(sink string) bool {
		_, stale := record.Stale[sink]
		return !stale || r.config.Machine.Jobs.Mends(record.Name, sink)
	})
	if len(sinks) > 0 {
		r.config.Machine.Add(r.config.Loop.Now(), &ledger.Job{Table: record.Name, Sinks: sinks, Needed: true, EstimatedRows: table.estimate()})
	}
}

// Delivered is told of each snapshot that is done.
func (r *registry) Delivered(job *ledger.Job) {
	table := r.tables[job.Table]
	if table == nil || !job.Whole() {
		return
	}
	// An older release began it, if it has no From, and then its shares are not whole.
	if job.From != (gateway.Position{}) && len(job.Sinks) > 0 {
		r.update(table, func(record *ledger.Table) { record.Bases = withBases(record.Bases, job.Sinks, job.From, job.Shares) })
	}
	if !job.Outdated {
		r.freshen(table, job.Sinks, "its rows were sent again")
	}
}

func withBases(earlier map[string]ledger.Basis, sinks []string, from gateway.Position, shares map[string]ledger.Share) map[string]ledger.Basis {
	bases := map[string]ledger.Basis{}
	maps.Copy(bases, earlier)
	for _, sink := range sinks {
		if bases[sink] = (ledger.Basis{Position: from, Empty: true}); shares[sink].Rows > 0 {
			bases[sink] = ledger.Basis{Position: shares[sink].First}
		}
	}
	return bases
}

// Dismiss ends the staleness of the tables that the patterns match, for one sink or, if that is "", for all.
func (r *registry) Dismiss(patterns gateway.Patterns, sink string) error {
	tables := slices.DeleteFunc(r.sorted(), func(table *Table) bool { return !table.live() || !patterns.Match(table.record.Name) })
	for _, pattern := range patterns {
		if !slices.ContainsFunc(tables, func(table *Table) bool { return pattern.Match(table.record.Name) }) {
			return fmt.Errorf("%s matches no captured table; check its spelling", pattern)
		}
	}
	for _, table := range tables {
		sinks := []string{sink}
		if sink == "" {
			sinks = takers(&table.record)
		}
		r.freshen(table, sinks, "that was dismissed")
	}
	return nil
}

func (r *registry) freshen(table *Table, sinks []string, cause string) {
	stale := maps.Clone(table.record.Stale)
	maps.DeleteFunc(stale, func(sink string, _ ledger.Staleness) bool { return slices.Contains(sinks, sink) })
	if len(stale) < len(table.record.Stale) {
		table.record.Stale = stale
		r.store(table)
		r.config.Log.Info("a table is up to date again: "+cause, "table", table.record.Name.String(), "sinks", sinks)
	}
}

// count keeps the gauge of stale tables.
func (r *registry) count(table *Table) {
	stale := table.live() && len(table.record.Stale) > 0
	if stale == r.stale[table] {
		return
	}
	if r.stale[table] = true; !stale {
		delete(r.stale, table)
	}
	count := len(r.stale)
	r.config.Monitor.Update(func(g *monitor.Gauges) { g.StaleTables = count })
}
