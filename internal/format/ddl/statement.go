// Package ddl gives a DDL or TRUNCATE the statement and the class that some formats require.
//
// A statement that the database logged is never altered. One that is built here
// describes the difference between two shapes, and quotes every name.
package ddl

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
)

// Statement returns the change's SQL: the logged text or, failing that, one built from its tables. It is never empty.
func Statement(change *gateway.Change) string {
	table, previous := change.Table, change.Previous
	if change.Statement != "" {
		return change.Statement
	}
	name := qualified(table)
	switch {
	case change.Op == gateway.OpTruncate:
		return "TRUNCATE TABLE " + name
	case len(table.Columns) == 0 && previous == nil:
		return "DROP TABLE " + name
	case previous == nil:
		return create(table)
	}
	var statements []string
	if previous.TableName != table.TableName {
		statements = rename(previous, table)
	}
	if actions := differences(previous, table); len(actions) > 0 {
		statements = append(statements, "ALTER TABLE "+name+" "+strings.Join(actions, ", "))
	}
	if len(statements) == 0 {
		return create(table)
	}
	return strings.Join(statements, "; ")
}

func rename(previous, table *gateway.Table) (statements []string) {
	if table.Engine != gateway.Postgres {
		return []string{"RENAME TABLE " + qualified(previous) + " TO " + qualified(table)}
	}
	if previous.Schema != table.Schema {
		statements = append(statements, "ALTER TABLE "+qualified(previous)+" SET SCHEMA "+quote(table, table.Schema))
	}
	if previous.Name != table.Name {
		from := quote(table, table.Schema) + "." + quote(table, previous.Name)
		statements = append(statements, "ALTER TABLE "+from+" RENAME TO "+quote(table, table.Name))
	}
	return statements
}

func create(table *gateway.Table) string {
	var parts []string
	for _, column := range table.Columns {
		parts = append(parts, quote(table, column.Name)+" "+column.Type)
	}
	if len(table.Key) > 0 {
		parts = append(parts, primaryKey(table))
	}
	return "CREATE TABLE IF NOT EXISTS " + qualified(table) + " (" + strings.Join(parts, ", ") + ")"
}

// differences lists the actions that give previous the shape of table. A renamed
// column cannot be told from one dropped and one added, and comes out as those.
func differences(previous, table *gateway.Table) (actions []string) {
	keyChanged := primaryKey(previous) != primaryKey(table)
	if keyChanged && len(previous.Key) > 0 {
		if table.Engine == gateway.Postgres {
			actions = append(actions, "DROP CONSTRAINT IF EXISTS "+quote(table, previous.Name+"_pkey"))
		} else {
			actions = append(actions, "DROP PRIMARY KEY")
		}
	}
	for _, column := range previous.Columns {
		if find(table, column.Name) < 0 {
			actions = append(actions, "DROP COLUMN "+quote(table, column.Name))
		}
	}
	for _, column := range table.Columns {
		name := quote(table, column.Name)
		switch old := find(previous, column.Name); {
		case old < 0:
			actions = append(actions, "ADD COLUMN "+name+" "+column.Type)
		case previous.Columns[old].Type == column.Type:
		case table.Engine == gateway.Postgres:
			actions = append(actions, "ALTER COLUMN "+name+" TYPE "+column.Type)
		default:
			actions = append(actions, "MODIFY COLUMN "+name+" "+column.Type)
		}
	}
	if keyChanged && len(table.Key) > 0 {
		actions = append(actions, "ADD "+primaryKey(table))
	}
	return actions
}

func find(table *gateway.Table, name string) int {
	return slices.IndexFunc(table.Columns, func(column gateway.Column) bool { return column.Name == name })
}

func primaryKey(table *gateway.Table) string {
	names := make([]string, len(table.Key))
	for i, column := range table.Key {
		names[i] = quote(table, table.Columns[column].Name)
	}
	return "PRIMARY KEY (" + strings.Join(names, ", ") + ")"
}

func qualified(table *gateway.Table) string {
	return quote(table, table.Schema) + "." + quote(table, table.Name)
}

func quote(table *gateway.Table, name string) string {
	quote := "`"
	if table.Engine == gateway.Postgres {
		quote = `"`
	}
	return quote + strings.ReplaceAll(name, quote, quote+quote) + quote
}
