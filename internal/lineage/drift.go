package lineage

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// Stale is a drift that concerns some sinks.
type Stale struct {
	Sinks []string
	source.Drift
}

func addStale(stale []Stale, sink string, drift source.Drift) []Stale {
	at := slices.IndexFunc(stale, func(s Stale) bool { return s.Drift == drift })
	if at < 0 {
		return append(stale, Stale{Sinks: []string{sink}, Drift: drift})
	}
	stale[at].Sinks = append(stale[at].Sinks, sink)
	return stale
}

// Drifts says what a table's drift means for the sinks that get it. One of a single column is nothing
// to a sink that neither gets nor reads that column, and may have moved rows out of a filter or a group.
func (t *Trackers) Drifts(record *ledger.Table, relation *source.Relation, drift source.Drift) (stale []Stale) {
	name, takers := record.Name, slices.Concat(record.Sinks, record.Listeners)
	if drift.Column == "" || drift.Deletes {
		return []Stale{{Sinks: takers, Drift: drift}}
	}
	if t.own.excludes(name, t.own.Past(name, relation), drift.Column) {
		return nil
	}
	for _, taker := range takers {
		s := t.scopeOf[taker]
		if s == nil {
			stale = addStale(stale, taker, drift)
			continue
		}
		sink := &t.pipeline.Sinks[slices.IndexFunc(t.pipeline.Sinks, func(sink gateway.Sink) bool { return sink.Name == taker })]
		past, own, read := s.Past(name, relation), drift, false
		means := func(name string) bool { return s.rules.Same(name, drift.Column) }
		if !drift.Renamed { // a block that has the old name reads the same values as before
			means = func(name string) bool {
				return s.rules.Same(name, drift.Column) || s.rules.Among(s.rules.Column(past, drift.Column).Formerly, name)
			}
		}
		for _, rule := range sink.Rules {
			if shape.Follows(rule.TableRule, name, past) {
				read = read || slices.ContainsFunc(shape.Reads(rule), means)
				own.Deletes = own.Deletes || slices.ContainsFunc(shape.Reads(gateway.SinkRule{Where: rule.Where, Group: rule.Group}), means)
			}
		}
		if read || !s.excludes(name, past, drift.Column) {
			stale = addStale(stale, taker, own)
		}
	}
	return stale
}

func (t *Tracker) excludes(table gateway.TableName, past shape.Past, column string) bool {
	treatment, _ := t.rules.Treat(table, past, t.rules.Column(past, column))
	return treatment == shape.Excluded
}
