package shape

import (
	"slices"

	"github.com/sluice/sluice/gateway"
)

// RulesOfSink returns what a sink's own table blocks hide.
func RulesOfSink(pipeline *gateway.Pipeline, sink *gateway.Sink) Rules {
	rules := Rules{anyCase: RulesOf(pipeline).anyCase}
	for _, rule := range sink.Rules {
		rules.List = append(rules.List, rule.TableRule)
	}
	return rules
}

// PastForSink returns the past by which a sink's rules know a table that a View has made.
func PastForSink(visible *gateway.Table, _ *gateway.Sink) Past {
	past, _ := visible.Past.(Past)
	past.Columns = slices.Clone(past.Columns)
	for i := range past.Columns {
		past.Columns[i].Floor = Sent // the pipeline's rules have seen to it
	}
	return past
}
