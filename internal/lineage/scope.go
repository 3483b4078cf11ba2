package lineage

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// scope is the sinks that share a Tracker: their blocks have the same names and the same history.
// Blocks that differ only in their values, as those of one sink for each tenant do, have the same names.
type scope struct {
	*Tracker
	ledger.Scope
	// number is that of its records, and origin that of the stored scope which it began from, or 0.
	number, origin int
	sample         *gateway.Sink
	// forebear is a sink of the origin's.
	forebear string
}

// openScopes sorts the sinks into scopes, and gives each the lineages that its sinks have had.
func (t *Trackers) openScopes(book *ledger.Book, first source.Catalog) {
	records := map[string][]byte{}
	unused := maps.Clone(book.Scopes)
	last := slices.Max(append(slices.Collect(maps.Keys(book.Scopes)), 0))
	for _, s := range group(t.pipeline, book.Scopes) {
		if s.origin != 0 {
			s.Lineages, s.forebear = book.Scopes[s.origin].Lineages, append(book.Scopes[s.origin].Sinks, "")[0]
		}
		s.Tracker = newTracker(shape.RulesOfSink(t.pipeline, s.sample), &t.pipeline.Source, s.bookFrom(book), first)
		for _, sink := range s.Sinks {
			t.scopeOf[sink] = s
		}
		if s.spent(book.Head.Position()) {
			news := s.take()
			t.opening.add(News{Warnings: news.Warnings, Revealed: news.Revealed})
			if unused[s.origin] != nil {
				erase(records, s.origin, s.Lineages)
			}
			delete(unused, s.origin)
			continue
		}
		if s.number = s.origin; unused[s.origin] == nil {
			last++
			s.number = last
			for _, tb := range s.Lineages {
				records[ledger.ScopedRecord(s.number, recordOf(tb))] = ledger.Encode(tb)
			}
		}
		delete(unused, s.origin)
		records[ledger.ScopeRecord(s.number)] = ledger.Encode(&s.Scope)
		t.scopes, t.every = append(t.scopes, s), append(t.every, s.Tracker)
	}
	// A sink that has left the file may come back, and must then know what its names have come to mean.
	for number, stored := range unused {
		if !slices.ContainsFunc(stored.Lineages, migrated) {
			erase(records, number, stored.Lineages)
		}
	}
	t.opening.add(News{Now: records})
}

// Inherit returns a past that the last leader stored, with each sink's part under the names that the sinks have now.
func (t *Trackers) Inherit(stored shape.Past) shape.Past {
	past := stored
	past.Sinks = nil
	for _, s := range t.scopes {
		past.Sinks = s.appendPast(past.Sinks, stored.OfSink(s.forebear))
	}
	return past
}

func erase(records map[string][]byte, number int, lineages []*table) {
	records[ledger.ScopeRecord(number)] = nil
	for _, tb := range lineages {
		records[ledger.ScopedRecord(number, recordOf(tb))] = nil
	}
}

func migrated(tb *table) bool {
	return len(tb.Names)+len(tb.Copies) > 0 || slices.ContainsFunc(tb.Columns, func(c *column) bool { return telling(c.Column) })
}

// group returns the scopes of the sinks that have blocks, or had. Those without come last, so that they erase no records that another goes on with.
func group(pipeline *gateway.Pipeline, stored map[int]*ledger.Scope) (scopes []*scope) {
	for _, ruled := range []bool{true, false} {
		for i := range pipeline.Sinks {
			sink := &pipeline.Sinks[i]
			if len(sink.Rules) > 0 != ruled {
				continue
			}
			s := &scope{sample: sink, Scope: describe(shape.RulesOfSink(pipeline, sink))}
			if s.origin = s.findOrigin(pipeline, stored); s.origin == 0 && !ruled {
				continue
			}
			same := func(other *scope) bool {
				return other.origin == s.origin && other.Hiding == s.Hiding && other.Shaping == s.Shaping
			}
			if at := slices.IndexFunc(scopes, same); at >= 0 {
				s = scopes[at]
			} else {
				scopes = append(scopes, s)
			}
			s.Sinks = append(s.Sinks, sink.Name)
		}
	}
	return scopes
}

// describe digests all of the rules that a Tracker goes by.
func describe(rules shape.Rules) ledger.Scope {
	var hiding, others []string
	for _, rule := range rules.List {
		if others = append(others, rule.Table.String()); rule.Columns != nil || len(shape.Mentioned(rule)) > 0 {
			hiding = append(hiding, fmt.Sprintf("%q %t %q %q %q", rule.Table, rule.Columns != nil, sorted(rule.Columns), sorted(rule.ExcludeColumns), rule.Mask))
		}
	}
	tables, columns := rules.Shaping()
	return ledger.Scope{Hiding: digest(16, "%q", sorted(hiding)), Shaping: digest(16, "%q %q %q", sorted(others), tables, columns)}
}

func sorted(texts []string) []string { return slices.Compact(slices.Sorted(slices.Values(texts))) }

func digest(bytes int, format string, args ...any) string {
	return fmt.Sprintf("%.*x", bytes, sha256.Sum256(fmt.Appendf(nil, format, args...)))
}

// findOrigin returns the stored scope that has the sink. A new sink takes one whose blocks have
// the same names, or else one that hides the same and has lost a sink, since it may be that one renamed.
func (s *scope) findOrigin(pipeline *gateway.Pipeline, stored map[int]*ledger.Scope) (origin int) {
	left := func(name string) bool {
		return !slices.ContainsFunc(pipeline.Sinks, func(sink gateway.Sink) bool { return sink.Name == name })
	}
	best := 0
	for _, number := range slices.Sorted(maps.Keys(stored)) {
		other, likeness := stored[number], 0
		if slices.Contains(other.Sinks, s.sample.Name) {
			return number
		}
		if other.Shaping == s.Shaping {
			likeness += 2
		}
		if slices.ContainsFunc(other.Sinks, left) {
			likeness++
		}
		if len(s.sample.Rules) > 0 && other.Hiding == s.Hiding && likeness > best {
			origin, best = number, likeness
		}
	}
	return origin
}

// bookFrom returns a book as it would be if the scope's rules were the pipeline's.
func (s *scope) bookFrom(book *ledger.Book) *ledger.Book {
	own := *book
	own.Lineages = s.Lineages
	return &own
}

// spent reports whether the sinks have no block any more, and the log after the checkpoint nothing that they hid.
func (s *scope) spent(checkpoint gateway.Position) bool {
	return len(s.rules.List) == 0 && !slices.ContainsFunc(s.all(), func(tb *table) bool {
		return (alive(tb) || tb.GoneAt.Compare(checkpoint) > 0) && slices.ContainsFunc(tb.Columns, s.hiddenIn(tb))
	})
}

// take returns the Tracker's news as the scope's.
func (s *scope) take() News {
	news := s.Take()
	for _, records := range []*map[string][]byte{&news.Now, &news.WhenPassed} {
		if len(*records) == 0 {
			continue
		}
		scoped := map[string][]byte{}
		for name, data := range *records {
			scoped[ledger.ScopedRecord(s.number, name)] = data
		}
		*records = scoped
	}
	for i := range news.Revealed {
		news.Revealed[i].Sinks = s.Sinks
	}
	news.Warnings = about(s.Sinks, news.Warnings)
	return news
}

// about says whose blocks the findings are about.
func about(sinks []string, findings []gateway.Finding) []gateway.Finding {
	for i := range findings {
		whose := fmt.Sprintf("sink %q", sinks[0])
		if len(sinks) > 1 {
			whose = fmt.Sprintf("sinks %q", sinks)
		}
		findings[i].Subject, findings[i].Message = "tables", whose+": "+findings[i].Message
	}
	return findings
}

func (s *scope) appendPast(pasts []shape.SinkPast, past shape.Past) []shape.SinkPast {
	if len(past.Names)+len(past.Copies)+len(past.Columns) == 0 {
		return pasts
	}
	return append(pasts, shape.SinkPast{Sinks: s.Sinks, Past: past})
}
