package shaper

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/expr"
	"github.com/sluice/sluice/internal/shape"
)

// Check tries the rules against a table that the sink takes, as the pipeline's rules leave it.
// WholeOldRow says that the log has all of an old row, and not only its key. The findings have no Subject.
func (s *Shaper) Check(table *gateway.Table, wholeOldRow bool) (findings []gateway.Finding) {
	p := s.newPlan(table)
	if p.err != nil {
		return []gateway.Finding{gateway.Failed("", p.err, "")}
	}
	add := func(level gateway.Level, fix, format string, args ...any) {
		findings = append(findings, gateway.Finding{Level: level, Message: fmt.Sprintf(format, args...), Fix: fix})
	}
	updates := s.sink.TakesOp(gateway.OpUpdate)
	if missing := p.missing(table.Key, updates); !wholeOldRow && missing != nil && (updates || s.sink.TakesOp(gateway.OpDelete)) {
		add(gateway.Failure, identityFix(table)+`, or leave "u" and "d" out of the sink's ops`,
			"its where, group or when_changed needs the old values of %q, which the replica identity of table %s lacks", missing, table.TableName)
	}

	// A bare row uses every column, and leaves out those that were not logged.
	for _, program := range []*expr.Program{p.body, p.attributes} {
		if program == nil || wholeOldRow || !s.sink.TakesOp(gateway.OpDelete) {
			continue
		}
		uses := slices.Compact(slices.Sorted(slices.Values(program.Uses())))
		if len(uses) < len(p.sent.Columns) && slices.ContainsFunc(uses, func(i int) bool { return !slices.Contains(p.sent.Key, i) }) {
			add(gateway.Warning, `leave "d" out of the sink's ops, as for an outbox, or `+identityFix(table),
				"its message reads columns that a delete from table %s does not log, so one may stop the pipeline", table.TableName)
			break
		}
	}
	if p.group == nil {
		return findings
	}
	past := shape.PastForSink(table, s.sink)
	for _, i := range p.group.Uses() {
		name := table.Columns[i].Name
		if treatment, _ := s.hiding.Treat(table.TableName, past, s.hiding.Column(past, name)); treatment != shape.Sent {
			add(gateway.Warning, "if its value must not be seen, group by another column, or hash it in a table block of the pipeline's",
				"column %q of table %s is %s, but the group that is made from it is sent", name, table.TableName, treatment)
		}
	}
	return findings
}
