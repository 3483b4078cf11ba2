// Package store is the one table of state stores. Each has a folder below.
package store

import (
	"fmt"

	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/store/local"
	"github.com/sluice/sluice/internal/store/redis"
	"github.com/sluice/sluice/internal/store/storetype"
)

// Table lists the stores, in the order in which advice names them.
var Table = declare.Table[*storetype.Type]{What: "state type", Entries: []*storetype.Type{
	&local.Type,
	&redis.Type,
}}

// FunctionConflicts returns what keeps a snapshot function from using a store.
func FunctionConflicts(kind *storetype.Type) []declare.Conflict {
	if kind.Shared {
		return nil
	}
	shared := Table.Where(func(t *storetype.Type) bool { return t.Shared })
	var titles, examples []string
	for _, t := range shared.Entries {
		titles, examples = append(titles, t.Title), append(examples, t.Example)
	}
	return []declare.Conflict{{
		Attribute: "function",
		Summary:   "function needs " + declare.Choice(titles),
		Advice: fmt.Sprintf("A Lambda function cannot reach %s state. Add %s, or remove function to run splits in-process.",
			kind.Name, declare.Choice(examples)),
		Cause: fmt.Sprintf("a function cannot reach %s state", kind.Name),
		Fix:   fmt.Sprintf("set State.Type to %s, or leave Snapshot.Function empty", declare.QuotedChoice(shared.Names())),
	}}
}
