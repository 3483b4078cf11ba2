// Package sinkrules says what the table blocks of a sink may not do, in a file and in Go alike.
package sinkrules

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
)

// Conflict is about an attribute of the sink's rule with this index or, for OfSink, of the sink itself.
type Conflict struct {
	declare.Conflict
	Rule int
}

// OfSink is the Rule of a conflict that lies outside the rules.
const OfSink = -1

type judge struct {
	pipeline *gateway.Pipeline
	sink     *gateway.Sink
	found    []Conflict
}

// Conflicts judges a sink whose Lanes and PartitionBy are zero unless they were chosen, and whose expressions have
// their Columns. An empty Format or Type is unknown. Unless listsKnown, some list of tables or columns is incomplete.
func Conflicts(p *gateway.Pipeline, s *gateway.Sink, listsKnown bool) []Conflict {
	j := &judge{pipeline: p, sink: s}
	for i := range s.Rules {
		j.rule(i, &s.Rules[i])
		if listsKnown {
			j.names(i, &s.Rules[i])
		}
	}
	if s.Format == gateway.Custom {
		j.custom(listsKnown)
	}
	return j.found
}

func (j *judge) refuseIf(wrong bool, rule int, attribute, summary, advice string) {
	if !wrong {
		return
	}
	place := fmt.Sprintf("sink %q", j.sink.Name)
	if rule != OfSink {
		place += ", table " + j.sink.Rules[rule].Table.String()
	}
	lower := func(sentence string) string {
		return strings.ToLower(sentence[:1]) + strings.TrimSuffix(sentence[1:], ".")
	}
	j.found = append(j.found, Conflict{Rule: rule, Conflict: declare.Conflict{
		Attribute: attribute, Summary: summary, Advice: advice, Cause: place + ": " + lower(summary), Fix: lower(advice),
	}})
}

func (j *judge) rule(i int, r *gateway.SinkRule) {
	s, custom := j.sink, j.sink.Format == gateway.Custom
	j.refuseIf(slices.ContainsFunc(s.Rules[:i], func(other gateway.SinkRule) bool { return other.Table.String() == r.Table.String() }),
		i, "", "Duplicate table block", "An earlier block of this sink has the same name. Merge the two.")
	j.refuseIf(r.WhenChanged != nil && (len(r.WhenChanged) == 0 || slices.Contains(r.WhenChanged, "")),
		i, "when_changed", "when_changed needs names of columns", `List at least one, and no empty name. To send no updates at all, leave "u" out of ops.`)
	j.refuseIf(r.Group != nil && s.PartitionBy == gateway.ByTable && !custom,
		i, "group", `group conflicts with partition_by = "table"`, "Each would choose the lane. Remove one.")
	if s.Format != "" && !custom {
		const advice = `Set format = "custom" on the sink, or remove it.`
		j.refuseIf(r.Body != nil, i, "body", "body is for the custom format", advice)
		j.refuseIf(r.Attributes != nil, i, "attributes", "attributes is for the custom format", advice)
	}
	j.refuseIf(custom && r.Attributes != nil && s.Type != "sqs" && s.Type != "",
		i, "attributes", "Only an SQS message has attributes", "Put the values in body.")
	j.refuseIf(custom && r.Rename != nil, i, "rename", "Format custom has no use for rename", "Name the members in body, as in { amount = row.total }.")

	var taken []string
	for _, column := range r.Columns {
		if !j.lists(slices.Collect(maps.Keys(r.Rename)), column) {
			taken = append(taken, column)
		}
	}
	for _, column := range slices.Sorted(maps.Keys(r.Rename)) {
		name := r.Rename[column]
		j.refuseIf(column == "" || name == "", i, "rename", "rename has an empty name", `Map columns to new names, as in { total = "amount" }.`)
		j.refuseIf(slices.Contains(taken, name), i, "rename", "Two columns would be sent under one name", "Give each a name of its own.")
		taken = append(taken, name)
	}
}

func (j *judge) lists(names []string, column string) bool {
	return declare.ListsColumn(&j.pipeline.Source, names, column)
}

func (j *judge) hides(r *gateway.TableRule, column string) bool {
	return j.lists(r.ExcludeColumns, column) || r.Columns != nil && !j.lists(r.Columns, column)
}

// covers reports whether the outer pattern plainly matches all that the inner does.
func covers(outer, inner gateway.Pattern) bool {
	name, exact := inner.Exact()
	return outer.String() == inner.String() || exact && outer.Match(name)
}

// names checks that the rule's table and columns can reach the sink.
func (j *judge) names(i int, r *gateway.SinkRule) {
	_, exact := r.Table.Exact()
	mayMeet := func(taken gateway.Pattern) bool {
		_, takenExact := taken.Exact()
		return covers(taken, r.Table) || covers(r.Table, taken) || !exact && !takenExact
	}
	j.refuseIf(j.sink.Tables != nil && !slices.ContainsFunc(j.sink.Tables, mayMeet),
		i, "", "The sink does not take this table", "Correct the name, or add it to the sink's tables.")

	read := func(e *gateway.Expression) []string {
		if e == nil {
			return nil
		}
		return e.Columns
	}
	for _, use := range []struct {
		attribute string
		columns   []string
		// late says that it comes after the block's own hiding.
		late bool
	}{
		{"where", read(r.Where), false}, {"when_changed", r.WhenChanged, false}, {"group", read(r.Group), false}, {"columns", r.Columns, false},
		{"rename", slices.Sorted(maps.Keys(r.Rename)), true}, {"body", read(r.Body), true}, {"attributes", read(r.Attributes), true},
	} {
		for _, column := range use.columns {
			hidden := slices.ContainsFunc(j.pipeline.Tables, func(outer gateway.TableRule) bool { return covers(outer.Table, r.Table) && j.hides(&outer, column) })
			j.refuseIf(hidden, i, use.attribute, fmt.Sprintf("The pipeline's table block hides column %q", column),
				"No sink can use it. Leave it out here, or hide it in each sink's own block instead.")
			j.refuseIf(!hidden && use.late && j.hides(&r.TableRule, column), i, use.attribute, fmt.Sprintf("This block hides column %q", column),
				fmt.Sprintf("Leave it out of %s, or let columns and exclude_columns pass it.", use.attribute))
		}
	}
}

func (j *judge) custom(listsKnown bool) {
	s, source := j.sink, &j.pipeline.Source
	const byGroup = "A message's group, or else its key, is its SQS message group or Kinesis partition key. Remove "
	j.refuseIf(s.Lanes != 0, OfSink, "lanes", "Format custom has no lanes", byGroup+"lanes.")
	j.refuseIf(s.PartitionBy != "", OfSink, "partition_by", "Format custom has no lanes", byGroup+"partition_by.")
	j.refuseIf(slices.Contains(s.Ops, gateway.OpTruncate), OfSink, "ops", "Format custom cannot send a truncate", `It has no row to make a body of. Remove "t" from ops.`)

	var bodies, named gateway.Patterns
	for _, r := range s.Rules {
		if named = append(named, r.Table); r.Body != nil {
			bodies = append(bodies, r.Table)
		}
	}
	j.refuseIf(bodies == nil, OfSink, "format", "Format custom needs a body", `Add a block to the sink, such as table "public.outbox" { body = row.payload }.`)
	if bodies == nil || !listsKnown {
		return
	}
	var judged []gateway.TableName
	for _, pattern := range slices.Concat(named, s.Tables, source.Tables) {
		if name, exact := pattern.Exact(); exact && source.Captures(name) && s.TakesTable(name) && !slices.Contains(judged, name) {
			judged = append(judged, name)
			j.refuseIf(!bodies.Match(name), OfSink, "tables", fmt.Sprintf("Table %s has no body", name), "Give it a table block with a body, or leave it out of the sink's tables.")
		}
	}
}
