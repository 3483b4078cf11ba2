package catalog

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/lineage"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// Occasion is what is known of a table besides its record.
type Occasion struct {
	Keyless bool
	// Late says that it appeared after the first start, and Reset that the pipeline
	// was reset, so that its sinks may hold rows from before.
	Late, Reset bool
	// Adopted says that consumers have its rows from another tool, up to where the log starts.
	Adopted bool
	// Clearing says that the checkpoint has yet to pass a TRUNCATE, so a new sink gets changes that are void.
	Clearing bool
	// Gap, if not "", is why the rows that consumers hold no longer fit.
	Gap           string
	EstimatedRows int64
}

// Debt is what a table is owed.
type Debt struct {
	// Record replaces the stored one, and goes into the same write as Jobs.
	Record ledger.Table
	Jobs   []*ledger.Job
	// Lapse is why a job clears the table first.
	Lapse string
	Stale []Stale
}

// Stale is a drift that concerns some sinks.
type Stale = lineage.Stale

// Owed compares a table's stored record, which for a new one lists no sink, with the pipeline.
func Owed(pipeline *gateway.Pipeline, stored ledger.Table, occasion Occasion) Debt {
	sinks, listeners := audience(pipeline, stored.Name)
	current, lapsed := takers(&stored), stored.Former
	if occasion.Gap != "" {
		current, lapsed = nil, slices.Concat(lapsed, current)
	}
	if occasion.Clearing {
		lapsed = slices.Concat(lapsed, without(slices.Concat(sinks, listeners), slices.Concat(current, lapsed)))
	}
	debt := Debt{Record: stored, Lapse: cmp.Or(occasion.Gap, "it was gone, or out of the pipeline file, for a time")}
	record := &debt.Record
	record.Sinks, record.Listeners, record.Omits = sinks, listeners, omissions(pipeline, stored.Name)
	record.Former = without(slices.Concat(lapsed, current), takers(record))
	record.Stale = maps.Clone(stored.Stale)
	maps.DeleteFunc(record.Stale, func(sink string, _ ledger.Staleness) bool { return !slices.Contains(takers(record), sink) })
	record.Bases = maps.Clone(stored.Bases)
	maps.DeleteFunc(record.Bases, func(sink string, _ ledger.Basis) bool { return !slices.Contains(among(takers(record), current), sink) })

	job := func(sinks []string) *ledger.Job {
		job := &ledger.Job{Table: stored.Name, Sinks: sinks, Needed: true, EstimatedRows: occasion.EstimatedRows}
		debt.Jobs = append(debt.Jobs, job)
		return job
	}
	// A TRUNCATE that never happened goes only to a sink that will get the rows back.
	if cleared := among(sinks, lapsed); len(cleared) > 0 {
		job(cleared).Clear = true
	}
	if deaf := among(listeners, lapsed); len(deaf) > 0 {
		debt.Stale = append(debt.Stale, Stale{Sinks: deaf, Drift: source.Drift{Reason: debt.Lapse, Deletes: true}})
	}
	for _, sink := range among(takers(record), current) {
		gained := strings.Map(func(op rune) rune {
			if strings.ContainsRune(record.Omits[sink], op) {
				return -1
			}
			return op
		}, stored.Omits[sink])
		if gained != "" {
			drift := source.Drift{Reason: fmt.Sprintf("the sink's ops lacked %q for a time", strings.Split(gained, "")), Deletes: strings.ContainsAny(gained, "dt")}
			debt.Stale = append(debt.Stale, Stale{Sinks: []string{sink}, Drift: drift})
		}
	}

	first := without(without(sinks, stored.Sinks), lapsed)
	if len(first) > 0 && !occasion.Adopted && (!pipeline.Snapshot.SkipInitial || occasion.Late || occasion.Reset) {
		// A sink that may already hold rows of the table must get their deletes.
		if job := job(first); pipeline.Semantics == gateway.ExactlyOnce && !occasion.Reset && !occasion.Keyless {
			job.Withhold = withholding(pipeline, without(first, stored.Listeners))
		}
	}
	return debt
}

// owedSinks names, for each table, the sinks whose consumers need a snapshot that is not through.
func owedSinks(jobs []*ledger.Job) map[gateway.TableName][]string {
	sinks := map[gateway.TableName][]string{}
	for _, job := range jobs {
		if job.Needed && job.Owed() {
			sinks[job.Table] = append(sinks[job.Table], job.Sinks...)
		}
	}
	return sinks
}

// IsOutbox reports whether a sink is owed each insert, even of a row that is deleted before any snapshot can read it.
func IsOutbox(sink *gateway.Sink) bool {
	return sink.Format == gateway.Custom && !sink.TakesOp(gateway.OpDelete)
}

// withholding leaves out the outboxes, and the sinks whose transactions that would break apart.
func withholding(pipeline *gateway.Pipeline, empty []string) (names []string) {
	for i := range pipeline.Sinks {
		if sink := &pipeline.Sinks[i]; sink.Mode != gateway.TxnConsistent && !IsOutbox(sink) && slices.Contains(empty, sink.Name) {
			names = append(names, sink.Name)
		}
	}
	return names
}

// audience names the sinks that take a table's snapshot rows, and those that take only its changes.
func audience(pipeline *gateway.Pipeline, table gateway.TableName) (sinks, listeners []string) {
	for i := range pipeline.Sinks {
		switch sink := &pipeline.Sinks[i]; {
		case !sink.TakesTable(table):
		case sink.TakesOp(gateway.OpRead):
			sinks = append(sinks, sink.Name)
		default:
			listeners = append(listeners, sink.Name)
		}
	}
	return sinks, listeners
}

func omissions(pipeline *gateway.Pipeline, table gateway.TableName) map[string]string {
	omits := map[string]string{}
	for i := range pipeline.Sinks {
		for _, op := range []gateway.Op{gateway.OpCreate, gateway.OpUpdate, gateway.OpDelete, gateway.OpTruncate} {
			if sink := &pipeline.Sinks[i]; sink.TakesTable(table) && !sink.TakesOp(op) {
				omits[sink.Name] += op.String()
			}
		}
	}
	return omits
}

func without(names, removed []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(removed, name) })
}

func among(names, kept []string) []string { return without(names, without(names, kept)) }
