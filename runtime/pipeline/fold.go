package pipeline

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
)

// meetTimeout is how long a request for a snapshot waits for the source, which it can do without.
const meetTimeout = 5 * time.Second

// folder is a source whose server may ignore the letter case of table names. It then spells them all in lower case.
type folder interface {
	// FoldsNames is right once Meet has succeeded, or any call that returns a table.
	FoldsNames() bool
	Meet(context.Context) error
}

// bindPatterns makes every pattern match as the source's server does. It leaves the declaration's own as they are.
func (p *Pipeline) bindPatterns() {
	server, ok := p.source.(folder)
	if !ok {
		return
	}
	c := p.config
	bind := func(pattern gateway.Pattern) gateway.Pattern {
		return gateway.Patterns{pattern}.FoldedWhen(server.FoldsNames)[0]
	}
	c.Source.Tables = c.Source.Tables.FoldedWhen(server.FoldsNames)
	c.Source.ExcludeTables = c.Source.ExcludeTables.FoldedWhen(server.FoldsNames)
	c.Tables = slices.Clone(c.Tables)
	for i := range c.Tables {
		c.Tables[i].Table = bind(c.Tables[i].Table)
	}
	for i := range c.Sinks {
		c.Sinks[i].Tables = c.Sinks[i].Tables.FoldedWhen(server.FoldsNames)
		c.Sinks[i].Rules = slices.Clone(c.Sinks[i].Rules)
		for j, rule := range c.Sinks[i].Rules {
			c.Sinks[i].Rules[j].Table = bind(rule.Table)
		}
	}
	for i, hook := range c.Snapshot.Hooks {
		if hook.Table != nil {
			c.Snapshot.Hooks[i].Table = new(bind(*hook.Table))
		}
	}
}

// foldRequested spells a request's patterns as the server spells its tables. It asks the server only
// if letter case could matter. Without an answer they stay as they are, and are refused if they match nothing.
func (p *Pipeline) foldRequested(ctx context.Context, tables []string) []string {
	server, ok := p.source.(folder)
	if !ok || len(tables) == 0 {
		return tables
	}
	texts := slices.Clone(tables)
	for _, pattern := range slices.Concat(p.config.Source.Tables, p.config.Source.ExcludeTables) {
		texts = append(texts, pattern.String())
	}
	if !slices.ContainsFunc(texts, func(text string) bool { return text != strings.ToLower(text) }) {
		return tables
	}
	ctx, cancel := context.WithTimeout(ctx, meetTimeout)
	defer cancel()
	if server.Meet(ctx) != nil || !server.FoldsNames() {
		return tables
	}
	folded := make([]string, len(tables))
	for i, table := range tables {
		folded[i] = strings.ToLower(table)
	}
	return folded
}
