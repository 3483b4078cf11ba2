package source

import (
	"slices"

	"github.com/sluice/sluice/gateway"
)

// MessageTable describes the logical messages that have a prefix.
func MessageTable(database, prefix string) *gateway.Table {
	return &gateway.Table{
		TableName: gateway.TableName{Schema: gateway.MessageSchema, Name: prefix}, Engine: gateway.Postgres, Database: database,
		Columns: []gateway.Column{{Name: "content", Type: "text", Base: "text", Kind: gateway.KindText}},
	}
}

// IsMessages reports whether a table is a MessageTable. It has only inserts, and no catalog lists it.
func IsMessages(table *gateway.Table) bool {
	return table.Schema == gateway.MessageSchema && table.Engine == gateway.Postgres
}

// WithMessages adds the selected messages that a pipeline mentions, so that its rules can be tried on them.
// A prefix with a star stands for all that a pattern matches.
func WithMessages(found Catalog, pipeline *gateway.Pipeline) Catalog {
	if pipeline.Source.Type != "postgres" {
		return found
	}
	patterns := slices.Clone(pipeline.Source.Tables)
	for _, rule := range pipeline.Tables {
		patterns = append(patterns, rule.Table)
	}
	for _, sink := range pipeline.Sinks {
		patterns = append(patterns, sink.Tables...)
		for _, rule := range sink.Rules {
			patterns = append(patterns, rule.Table)
		}
	}
	found.Tables = slices.Clip(found.Tables)
	added := map[string]bool{}
	for _, pattern := range patterns {
		prefix, _ := pipeline.Source.MessagePrefix(pattern) // a rule's pattern need not spell out the schema
		if table := MessageTable("", prefix); !added[prefix] && pattern.Match(table.TableName) && pipeline.Source.Captures(table.TableName) {
			found.Tables, added[prefix] = append(found.Tables, Captured{Table: table}), true
		}
	}
	return found
}
