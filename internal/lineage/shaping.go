package lineage

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// Shaping is what it takes a compiler to say of the sinks' blocks. Both maps are by sink.
type Shaping struct {
	// Try tests the blocks against a table as the pipeline's rules leave it.
	Try    map[string]func(table *gateway.Table, wholeOldRow bool) []gateway.Finding
	Blocks map[string][]ledger.Block
	// Rules has each sink's RulesDigest.
	Rules map[string]string
}

// trial is what Try found of one table, for all sinks.
type trial struct {
	captured source.Captured
	past     shape.Past
	findings []gateway.Finding
}

// Vet is the part of Check that can change while a pipeline runs.
func (t *Trackers) Vet(found source.Catalog) []gateway.Finding {
	known := func(gateway.TableName) bool { return true }
	found = source.WithMessages(found, t.pipeline)
	findings := t.own.Vet(t.pipeline, found, known)
	for i := range t.pipeline.Sinks {
		findings = append(findings, t.vetSink(&t.pipeline.Sinks[i], found, known)...)
	}
	if len(t.shaping.Try) == 0 {
		return findings
	}
	// The loop waits for this, so only what has changed is compiled again.
	tried := make(map[gateway.TableName]trial, len(found.Tables))
	for _, captured := range found.Tables {
		name := captured.Table.TableName
		last, now := t.tried[name], trial{captured: captured, past: t.Past(name, captured.Relation)}
		if last.captured.Table != nil && last.captured.Table.SameShape(captured.Table) &&
			last.captured.PartialOldRow == captured.PartialOldRow && reflect.DeepEqual(last.past, now.past) {
			now.findings = last.findings
		} else {
			for i := range t.pipeline.Sinks {
				now.findings = append(now.findings, t.try(&t.pipeline.Sinks[i], captured, now.past)...)
			}
		}
		tried[name], findings = now, append(findings, now.findings...)
	}
	t.tried = tried
	return findings
}

// vetSink tests the names in a sink's blocks against the tables that it takes.
func (t *Trackers) vetSink(sink *gateway.Sink, found source.Catalog, known func(gateway.TableName) bool) []gateway.Finding {
	if len(sink.Rules) == 0 {
		return nil
	}
	taken := slices.DeleteFunc(slices.Clone(found.Tables), func(captured source.Captured) bool { return !sink.TakesTable(captured.Table.TableName) })
	return about([]string{sink.Name}, t.scopeOf[sink.Name].vetBlocks(sink.Rules, taken, known, "table that the sink takes, so it does nothing"))
}

func (t *Trackers) try(sink *gateway.Sink, captured source.Captured, past shape.Past) []gateway.Finding {
	try := t.shaping.Try[sink.Name]
	if try == nil || !sink.TakesTable(captured.Table.TableName) {
		return nil
	}
	view, err := t.own.rules.View(captured.Table, past)
	if err != nil {
		return nil // it is reported as the pipeline's
	}
	return about([]string{sink.Name}, try(view.Table, !captured.PartialOldRow))
}

// checkSinks is the sinks' part of Check.
func (t *Trackers) checkSinks(book *ledger.Book, found source.Catalog) (findings []gateway.Finding) {
	// altered has the tables whose unread changes may have other columns than the catalog.
	altered, renamed := map[gateway.TableName]bool{}, unreadRename(book, found)
	for _, captured := range found.Tables {
		stored := book.Shapes[captured.Table.TableName].Table
		altered[captured.Table.TableName] = stored != nil && !stored.SameShape(captured.Table)
	}
	for i := range t.pipeline.Sinks {
		sink := &t.pipeline.Sinks[i]
		if s := t.scopeOf[sink.Name]; s != nil {
			known, origin := mayKnow(s.bookFrom(book), found), book.Scopes[s.origin]
			proven := origin != nil && origin.Hiding == s.Hiding && origin.Shaping == s.Shaping
			// A name that is new to a sink which has had nothing of the table can only be misspelt.
			findings = append(findings, t.vetSink(sink, found, func(name gateway.TableName) bool {
				record := book.Tables[name]
				return known(name) && (proven || record == nil || altered[name] || record.Takes(sink.Name) || slices.Contains(record.Former, sink.Name))
			})...)
		}
	}
	for _, captured := range found.Tables {
		name := captured.Table.TableName
		past := t.Past(name, captured.Relation)
		for i := range t.pipeline.Sinks {
			sink := &t.pipeline.Sinks[i]
			now := t.try(sink, captured, past)
			if altered[name] {
				now = t.weigh(sink, captured, book.Shapes[name], now)
			} else if renamed && book.Tables[name] == nil {
				now = soften(now, "")
			}
			findings = append(findings, now...)
		}
	}
	byName := func(a, b *ledger.Table) int { return strings.Compare(a.Name.String(), b.Name.String()) }
	for _, record := range slices.SortedFunc(maps.Values(book.Tables), byName) {
		findings = append(findings, t.regrouped(book.Head.Blocks, record)...)
	}
	return findings
}

// weigh refuses only blocks that fit neither the catalog's columns nor those at the checkpoint.
// The unread log may need one that fits only the latter, and may yet show that a column was renamed.
func (t *Trackers) weigh(sink *gateway.Sink, captured source.Captured, stored ledger.Shape, now []gateway.Finding) []gateway.Finding {
	past := t.Inherit(stored.Past)
	if captured.Relation == nil {
		past = t.Past(stored.Table.TableName, nil)
	}
	captured.Table = stored.Table
	switch then := t.try(sink, captured, past); {
	case !fails(then):
		return soften(now, "")
	case !fails(now) && captured.Relation == nil: // where columns have numbers, a block knows them by later names too
		return soften(then, ", as it was before a migration that may still be unread")
	}
	return now
}

func fails(findings []gateway.Finding) bool { return source.Refusal(findings) != nil }

func soften(findings []gateway.Finding, remark string) []gateway.Finding {
	for i := range findings {
		if findings[i].Level == gateway.Failure {
			findings[i].Level, findings[i].Message = gateway.Warning, findings[i].Message+remark
		}
	}
	return findings
}
