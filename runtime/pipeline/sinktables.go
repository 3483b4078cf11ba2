package pipeline

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/suggest"
)

// spellingTimeout is short, since a sink is often read from where the state is out of reach.
const spellingTimeout = 3 * time.Second

// SinkTables parses names or patterns of tables, to match a sink's events with. It refuses a name
// that the sink does not take and, if the state can be read, one that the pipeline has never met.
func (p *Pipeline) SinkTables(ctx context.Context, sinkName string, tables []string) (gateway.Patterns, error) {
	sink, err := p.sinkNamed(sinkName)
	if err != nil {
		return nil, err
	}
	request := ledger.Request{Tables: p.foldRequested(ctx, tables)}
	patterns, err := request.Patterns()
	if err != nil {
		return nil, &gateway.Problem{Err: err, Fix: "name each table as the pipeline file does"}
	}
	known, retired, all := p.knownTables(ctx)
	var spelled []string
	for _, table := range known {
		spelled = append(spelled, table.String())
	}
	for _, pattern := range patterns {
		if _, messages := p.config.Source.MessagePrefix(pattern); messages {
			continue // the state lists no prefixes
		}
		var cause error
		fix := suggest.Question(pattern.String(), spelled)
		switch table, exact := pattern.Exact(); {
		case exact && !p.config.Source.Captures(table):
			cause, fix = fmt.Errorf("table %s is not captured by this pipeline", table), fix+"Check its spelling, or add it to the source's tables"
		case exact && !sink.TakesTable(table):
			cause, fix = fmt.Errorf("sink %s does not take table %s", sink.Name, table), "read another sink, or add it to this one's tables"
		case !all || slices.ContainsFunc(known, pattern.Match) || exact && retired.Has(table):
		case exact:
			cause, fix = fmt.Errorf("this pipeline has no table %s", table), fix+"Check its spelling; for a table that is yet to be made, end the name with *"
		default:
			p.log.Warn("no table of this pipeline matches yet", "pattern", pattern.String())
		}
		if cause != nil {
			return nil, &gateway.Problem{Err: cause, Fix: fix}
		}
	}
	return patterns, nil
}

// knownTables returns the tables that the file or the state names, those that are gone, and whether the state told all that there are.
func (p *Pipeline) knownTables(ctx context.Context) (tables []gateway.TableName, retired ledger.Retired, all bool) {
	for _, pattern := range p.config.Source.Tables {
		if table, exact := pattern.Exact(); exact {
			tables = append(tables, table)
		}
	}
	if len(tables) == len(p.config.Source.Tables) {
		return tables, retired, true
	}
	ctx, cancel := context.WithTimeout(ctx, spellingTimeout)
	defer cancel()
	book, _, err := ledger.Read(ctx, p.store)
	if err != nil {
		p.log.Warn("cannot check the spelling of tables without the state", "error", err)
		return tables, retired, false
	}
	for _, table := range book.SortedTables() {
		tables = append(tables, table.Name)
	}
	return tables, book.Retired, len(book.Tables) > 0
}
