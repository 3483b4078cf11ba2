// Package selection finds the tables that a source's patterns select, and says
// of each that cannot be captured why not and how to fix that. It never selects
// the server's own tables.
package selection

import (
	"context"
	"errors"
	"fmt"
	"hash/fnv"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/mysql/catalog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/position"
	"github.com/sluice/sluice/internal/source/mysql/problem"
)

// Found is what one look at the catalog shows.
type Found struct {
	// Tables has those that the patterns select and that can be captured. Findings is about the rest.
	Tables   []*catalog.Table
	Findings []gateway.Finding
	// End is where the log ended once the tables had been read.
	End position.Coordinates
}

// Load looks for the tables that the patterns select.
func Load(ctx context.Context, conn *connect.Conn, config *gateway.Source) (Found, error) {
	var fit []*catalog.Table
	var findings []gateway.Finding
	matched, err := catalog.ListTables(ctx, conn, slices.Concat(config.Tables, config.ExcludeTables).Match)
	if err != nil {
		return Found{}, err
	}
	names := slices.DeleteFunc(slices.Clone(matched), func(name gateway.TableName) bool { return !Selects(config, name) })
	tables, err := catalog.Describe(ctx, conn, names...)
	if err != nil {
		return Found{}, err
	}
	end, err := position.ReadLogEnd(ctx, conn)
	if err != nil {
		return Found{}, err
	}
	outright := map[gateway.TableName]bool{}
	for _, pattern := range config.Tables {
		name, exact := pattern.Exact()
		outright[name] = exact
		switch {
		case slices.ContainsFunc(matched, pattern.Match), exact && config.ExcludeTables.Match(name):
		case exact:
			findings = append(findings, missingTable(ctx, conn, name))
		default:
			findings = append(findings, problem.Warning(fmt.Sprintf("the pattern %s matches no table", pattern),
				"check its spelling and letter case, and that the user has SELECT on the tables"))
		}
	}
	for _, pattern := range config.ExcludeTables {
		if !slices.ContainsFunc(matched, pattern.Match) {
			findings = append(findings, problem.Warning(fmt.Sprintf("%s in exclude_tables matches no table, so it excludes nothing", pattern),
				"check its spelling and letter case, unless it is for tables that are yet to be created or that the user may not see"))
		}
	}
	for _, name := range names {
		t := tables[name]
		if t == nil {
			continue
		}
		if t.Problem == nil && !end.Includes(name.Schema) {
			t.Problem = &gateway.Problem{
				Err: fmt.Errorf("the server's binlog-do-db or binlog-ignore-db keeps table %s out of the binlog", name),
				Fix: "take those options out of the server's configuration and restart it",
			}
		}
		switch {
		case t.Problem == nil:
			fit = append(fit, t)
		case outright[name]:
			findings = append(findings, problem.Failed(t.Problem, ""))
		case t.StorageEngine != "":
			findings = append(findings, problem.Warning(t.Problem.Err.Error(), t.Problem.Fix))
		}
	}
	return Found{fit, findings, end.Coordinates}, nil
}

// missingTable tells a table that does not exist from one that the user may not see.
func missingTable(ctx context.Context, conn *connect.Conn, name gateway.TableName) gateway.Finding {
	if catalog.SystemSchema(name.Schema) {
		return problem.Failure(fmt.Sprintf("%s is one of the server's own tables, which are never captured", name),
			"take it out of tables")
	}
	if cause, denied := errors.AsType[*gateway.Problem](catalog.OpenTable(ctx, conn, name)); denied {
		return problem.Failed(cause, "")
	}
	return problem.Warning(fmt.Sprintf("table %s does not exist", name),
		"check its spelling and letter case; it is captured once it is created")
}

// Fingerprint identifies the source's patterns. It is stored in boundaries.
func Fingerprint(config *gateway.Source) string {
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%q %q", config.Tables, config.ExcludeTables)
	return fmt.Sprintf("%x", hash.Sum64())
}

// Selects reports whether the source selects a table. It never selects the server's own, which hold password hashes.
func Selects(config *gateway.Source, name gateway.TableName) bool {
	return !catalog.SystemSchema(name.Schema) && config.Captures(name)
}
