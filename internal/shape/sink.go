package shape

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway"
)

// SinkPast is a table's past as some sinks' own rules know it.
type SinkPast struct {
	Sinks []string `json:"sinks"`
	Past  Past     `json:"past"`
}

// RulesOfSink returns what a sink's own table blocks hide, and which other names they have.
func RulesOfSink(pipeline *gateway.Pipeline, sink *gateway.Sink) Rules {
	rules := Rules{anyCase: RulesOf(pipeline).anyCase}
	for _, rule := range sink.Rules {
		rules.List = append(rules.List, rule.TableRule)
		if len(expressions(rule))+len(rule.WhenChanged)+len(rule.Rename) > 0 {
			rules.shaped = append(rules.shaped, rule.Table)
		}
		rules.read = slices.AppendSeq(append(rules.read, Reads(rule)...), maps.Keys(rule.Rename))
	}
	rules.read = slices.Compact(slices.Sorted(slices.Values(rules.read)))
	return rules
}

func expressions(rule gateway.SinkRule) []*gateway.Expression {
	return slices.DeleteFunc([]*gateway.Expression{rule.Where, rule.Group, rule.Body, rule.Attributes}, func(e *gateway.Expression) bool { return e == nil })
}

// Reads returns the names of the columns whose values a block reads.
func Reads(rule gateway.SinkRule) []string {
	names := slices.Clone(rule.WhenChanged)
	for _, e := range expressions(rule) {
		names = append(names, e.Columns...)
	}
	return names
}

// Shapes reports whether a block that does more than hide matches a name.
func (r Rules) Shapes(table gateway.TableName) bool { return r.shaped.Match(table) }

// Shaping returns the tables of the blocks that do more than hide, and the columns that they name for that.
func (r Rules) Shaping() (gateway.Patterns, []string) { return r.shaped, r.read }

// OfSink returns the past by which a sink's own rules know the table.
func (p Past) OfSink(sink string) Past {
	for _, own := range p.Sinks {
		if slices.Contains(own.Sinks, sink) {
			return own.Past
		}
	}
	return Past{}
}

// PastForSink returns the past by which a sink's rules know a table that a View has made.
func PastForSink(visible *gateway.Table, sink *gateway.Sink) Past {
	sinks, _ := visible.Past.([]SinkPast)
	return Past{Sinks: sinks}.OfSink(sink.Name)
}
