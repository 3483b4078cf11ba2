package catalog

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// Consumers know a column by its name, so their rows drift when a name comes to mean another column.

// mostDropped bounds the names of dropped columns that a record keeps.
const mostDropped = 100

// noteRenames takes the renames of a source.Step.
func noteRenames(names *ledger.Names, renames map[string]string) (drifts []source.Drift) {
	for _, from := range slices.Sorted(maps.Keys(renames)) {
		// A rename to a hidden name is a drop, for all that consumers can tell.
		names.Dropped = append(without(names.Dropped[max(0, len(names.Dropped)-mostDropped+1):], []string{from}), from)
		if to := renames[from]; to != "" {
			drifts = append(drifts, source.Drift{Reason: fmt.Sprintf("column %q was renamed to %q", from, to), Column: to, Renamed: true})
		}
	}
	return drifts
}

// noteReuse finds the columns that have the name of a dropped one.
func noteReuse(names *ledger.Names, table *gateway.Table) (drifts []source.Drift) {
	for _, column := range table.Columns {
		if same := sameName(table, column.Name); slices.ContainsFunc(names.Dropped, same) {
			names.Dropped = slices.DeleteFunc(slices.Clone(names.Dropped), same)
			drifts = append(drifts, source.Drift{Reason: fmt.Sprintf("column %q has the name that another one had", column.Name), Column: column.Name})
		}
	}
	return drifts
}

// sameName compares as the table's database does.
func sameName(table *gateway.Table, name string) func(string) bool {
	return func(other string) bool {
		return name == other || table.Engine != gateway.Postgres && strings.EqualFold(name, other)
	}
}

// noteLogged keeps the names that the log shows and the last look did not. It reports whether there is a new one.
func noteLogged(names *ledger.Names, columns []string) (added bool) {
	if names.Numbered == nil {
		return false
	}
	known := slices.AppendSeq(slices.Clone(names.Logged), maps.Values(names.Numbered))
	unknown := without(columns, known)
	names.Logged = append(slices.Clip(names.Logged), unknown...)
	return len(unknown) > 0
}

// noteNumbered compares a look's columns with those of the look before.
func noteNumbered(names *ledger.Names, captured *source.Captured) []source.Drift {
	before, logged := names.Numbered, names.Logged
	names.Numbered, names.Logged = map[int]string{}, nil
	renames, cameAndWent := map[string]string{}, false
	for _, a := range captured.Relation.Attributes {
		names.Numbered[a.Number] = a.Name
		if name, known := before[a.Number]; name != "" && name != a.Name && !a.Unsent {
			renames[name] = a.Name
		} else if !known && a.Name == "" {
			cameAndWent = true
		}
	}
	drifts := slices.Concat(noteRenames(names, renames), noteReuse(names, captured.Table))
	for _, name := range logged {
		if cameAndWent || !slices.Contains(slices.Collect(maps.Values(names.Numbered)), name) {
			drifts = append(drifts, source.Drift{Reason: fmt.Sprintf("some changes were sent with a column %q that has gone since", name), Column: name})
		}
	}
	return drifts
}
