package catalog

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// Debt is what a table is owed. The zero value is nothing.
type Debt struct {
	// Record replaces the stored one, and goes into the same write as Job.
	Record *ledger.Table
	Job    *ledger.Job
	// Warning is for the log.
	Warning string
}

// Owed compares a table as the catalog lists it with its stored record. A table
// that is new has a record with only its name and identity. Resnapshot says
// that the pipeline was reset, so its sinks may hold rows from before.
func Owed(pipeline *gateway.Pipeline, resnapshot bool, stored ledger.Table, found source.Captured) Debt {
	name := found.Table.TableName
	sinks, listeners := audience(pipeline, name)
	sameSinks := slices.Equal(stored.Sinks, sinks) && slices.Equal(stored.Listeners, listeners)
	if !stored.Gone && stored.Identity == found.Identity && sameSinks {
		return Debt{}
	}
	debt := Debt{Record: &ledger.Table{Name: name, Identity: found.Identity, Sinks: sinks, Listeners: listeners}}
	job := &ledger.Job{Table: name, Sinks: sinks, Needed: true, EstimatedRows: found.EstimatedRows}

	replaced := stored.Identity != "" && stored.Identity != found.Identity
	returned := stored.Gone && len(stored.Sinks) > 0
	if replaced || returned {
		job.Clear = true
		debt.Job = job
		debt.Warning = "a table was replaced, or was out of the log for a time; sending a TRUNCATE and a new snapshot"
		return debt
	}
	if pipeline.Snapshot.SkipInitial && !resnapshot {
		return debt
	}

	job.Sinks = without(sinks, stored.Sinks)
	if len(job.Sinks) > 0 {
		debt.Job = job
	}
	// A sink that may already hold rows of the table must get their deletes.
	if pipeline.Semantics != gateway.ExactlyOnce || stored.Gone || resnapshot {
		return debt
	}
	if len(found.Table.Key) == 0 {
		debt.Warning = "a new table has no key, so its snapshot is at least once; give it a primary key, or list it in exclude_tables"
		return debt
	}
	empty := without(job.Sinks, stored.Listeners)
	for i := range pipeline.Sinks {
		// Leaving changes out would break a transaction apart.
		if sink := &pipeline.Sinks[i]; sink.Mode != gateway.TxnConsistent && slices.Contains(empty, sink.Name) {
			job.Withhold = append(job.Withhold, sink.Name)
		}
	}
	return debt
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

func without(names, removed []string) []string {
	return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return slices.Contains(removed, name) })
}
