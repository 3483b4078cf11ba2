package shape

import (
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway"
)

// Vet tests the pipeline's rules and semantics against the selected tables. A
// misspelling would leave a column visible, so it is a Failure while nothing
// has been sent yet. Once a table is known, it may just have been altered, and it is a Warning.
func Vet(pipeline *gateway.Pipeline, tables []*gateway.Table, known func(gateway.TableName) bool) []gateway.Finding {
	var findings []gateway.Finding
	note := func(err error, onlyWarn bool) {
		if err == nil {
			return
		}
		finding := gateway.Failed("tables", err, "")
		if onlyWarn {
			finding.Level = gateway.Warning
		}
		findings = append(findings, finding)
	}
	running := false
	for _, table := range tables {
		_, err := New(pipeline.Tables, table)
		note(err, false)
		note(checkKey(pipeline, table), known(table.TableName))
		note(checkNames(pipeline.Tables, table), known(table.TableName))
		running = running || known(table.TableName)
	}
	for _, rule := range pipeline.Tables {
		if slices.ContainsFunc(tables, func(t *gateway.Table) bool { return rule.Table.Match(t.TableName) }) {
			continue
		}
		// The source may name a table that is yet to be created.
		awaited := slices.ContainsFunc(pipeline.Source.Tables, func(p gateway.Pattern) bool { return p.String() == rule.Table.String() })
		note(&gateway.Problem{
			Err: fmt.Errorf("the table block for %s matches no captured table, so it hides nothing", rule.Table),
			Fix: "check its spelling and letter case; if the table is yet to be created, also list it so in the source's tables",
		}, running || awaited)
	}
	return findings
}

func checkKey(pipeline *gateway.Pipeline, table *gateway.Table) error {
	if pipeline.Semantics == gateway.ExactlyOnce && len(table.Key) == 0 {
		return &gateway.Problem{
			Err: fmt.Errorf("table %s has no key, and exactly_once needs one to match changes with rows", table.TableName),
			Fix: `give it a primary key, list it in exclude_tables, or use semantics = "at_least_once"`,
		}
	}
	return nil
}

// checkNames returns a Problem if a rule that names the table outright hides a
// column that it does not have.
func checkNames(rules []gateway.TableRule, table *gateway.Table) error {
	for _, rule := range rules {
		if name, exact := rule.Table.Exact(); !exact || name != table.TableName {
			continue
		}
		names := columnNames(table)
		for _, column := range slices.Concat(rule.ExcludeColumns, slices.Sorted(maps.Keys(rule.Mask))) {
			if !slices.Contains(names, column) {
				return &gateway.Problem{
					Err: fmt.Errorf("the table block for %s hides column %q, which the table does not have", table.TableName, column),
					Fix: fmt.Sprintf("spell it as one of %q, or remove it", names),
				}
			}
		}
	}
	return nil
}

// CheckRename returns a Problem if a hidden column may have been renamed to one that no rule hides.
func CheckRename(rules []gateway.TableRule, old, next *gateway.Table) error {
	hidden := func(column string) bool {
		excluded, mask, _ := treatment(rules, next.TableName, column)
		return excluded || mask != ""
	}
	oldNames, nextNames := columnNames(old), columnNames(next)
	for _, gone := range old.Columns {
		if !hidden(gone.Name) || slices.Contains(nextNames, gone.Name) {
			continue
		}
		for _, added := range next.Columns {
			if !slices.Contains(oldNames, added.Name) && !hidden(added.Name) && added.Kind == gone.Kind {
				return &gateway.Problem{
					Err: fmt.Errorf("hidden column %q of %s is gone and %q is new: if it was renamed, its values would now be sent", gone.Name, next.TableName, added.Name),
					Fix: fmt.Sprintf("if it was renamed, hide %q too in the table block; if not, take %q out of the block", added.Name, gone.Name),
				}
			}
		}
	}
	return nil
}

func columnNames(table *gateway.Table) []string {
	names := make([]string, len(table.Columns))
	for i, column := range table.Columns {
		names[i] = column.Name
	}
	return names
}
