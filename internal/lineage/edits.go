package lineage

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
)

// BlockOf returns what the state keeps of a block, but for its expressions.
func BlockOf(rule gateway.SinkRule) ledger.Block {
	block := ledger.Block{Table: rule.Table.String()}
	if rule.WhenChanged != nil {
		block.WhenChanged = digest(8, "%q", sorted(rule.WhenChanged))
	}
	if len(rule.Rename) > 0 {
		block.Rename = digest(8, "%q", rule.Rename)
	}
	if rule.MaskKey != "" {
		block.MaskKey = digest(2, "%s", rule.MaskKey) // too short to confirm a guess at the key
	}
	return block
}

// RulesDigest is the same for two files if a sink gets the same events from both.
func RulesDigest(pipeline *gateway.Pipeline, sink *gateway.Sink, blocks []ledger.Block) string {
	rules := slices.Clone(pipeline.Tables)
	for _, rule := range sink.Rules {
		rules = append(rules, rule.TableRule)
	}
	var hiding []any
	for _, rule := range rules {
		hiding = append(hiding, rule.Table.String(), rule.Columns, rule.ExcludeColumns, rule.Mask, digest(2, "%s", rule.MaskKey))
	}
	return digest(8, "%v", []any{hiding, blocks, sink.Format, sink.Ops})
}

// edit is the blocks that follow one table for one sink, the nearest first: those of the last start, and today's.
type edit struct {
	sink        string
	before, now []shape.Match[ledger.Block]
}

// edits has one for each sink with changed blocks that got a table, and still does.
func (t *Trackers) edits(stored map[string][]ledger.Block, record *ledger.Table) (edits []edit) {
	if record.Gone || !t.pipeline.Source.Captures(record.Name) {
		return nil
	}
	for i := range t.pipeline.Sinks {
		sink := &t.pipeline.Sinks[i]
		before, now := stored[sink.Name], t.shaping.Blocks[sink.Name]
		if slices.Equal(before, now) || !record.Takes(sink.Name) || !sink.TakesTable(record.Name) {
			continue
		}
		label := func(block ledger.Block) gateway.Pattern {
			if at := slices.IndexFunc(sink.Rules, func(rule gateway.SinkRule) bool { return rule.Table.String() == block.Table }); at >= 0 {
				return sink.Rules[at].Table
			}
			pattern, _ := gateway.ParsePattern(block.Table)
			return gateway.Patterns{pattern}.FoldedWhen(func() bool { return t.own.numbering == "" })[0]
		}
		var past shape.Past
		if s := t.scopeOf[sink.Name]; s != nil && s.find(record.ID(), record.Name) != nil {
			past = s.frame(s.find(record.ID(), record.Name), record.Name)
		}
		edits = append(edits, edit{sink.Name, shape.Following(before, label, record.Name, past), shape.Following(now, label, record.Name, past)})
	}
	return edits
}

// values returns an attribute's digests, the nearest first.
func (e edit) values(of func(ledger.Block) string) (before, now []string) {
	set := func(blocks []shape.Match[ledger.Block]) (values []string) {
		for _, m := range blocks {
			if value := of(m.Block); value != "" {
				values = append(values, value)
			}
		}
		return values
	}
	return set(e.before), set(e.now)
}

// changed is for an attribute of which only the nearest counts.
func (e edit) changed(of func(ledger.Block) string) bool {
	before, now := e.values(of)
	return append(before, "")[0] != append(now, "")[0]
}

// drift returns the zero value if the rows that were sent still fit. What is hidden is a Tracker's to judge.
func (e edit) drift() (drift source.Drift) {
	var changed []string
	before, now := e.values(func(b ledger.Block) string { return b.Where })
	if !slices.Equal(sorted(before), sorted(now)) {
		// Every where applies, so only a new one can put rows outside.
		changed, drift.Deletes = []string{"where"}, len(sorted(slices.Concat(before, now))) > len(sorted(before))
	}
	if e.changed(func(b ledger.Block) string { return b.WhenChanged }) {
		changed = append(changed, "when_changed")
	}
	if before, now := e.values(func(b ledger.Block) string { return b.MaskKey }); before != nil && now != nil && !slices.Equal(sorted(before), sorted(now)) {
		changed = append(changed, "mask_key")
	}
	if e.changed(func(b ledger.Block) string { return b.Rename }) {
		changed = append(changed, "rename")
	}
	if e.changed(func(b ledger.Block) string { return b.Body }) {
		changed = append(changed, "body")
	}
	if changed != nil {
		drift.Reason = fmt.Sprintf("the sink's %s changed", strings.Join(changed, " and "))
	}
	return drift
}

// Edits says for which sinks a table is stale, now that their blocks are no longer the stored ones.
func (t *Trackers) Edits(stored map[string][]ledger.Block, record *ledger.Table) (stale []Stale) {
	for _, e := range t.edits(stored, record) {
		if drift := e.drift(); drift.Reason != "" {
			stale = addStale(stale, e.sink, drift)
		}
	}
	return stale
}

// regrouped refuses another group for a table that a sink has been sent.
func (t *Trackers) regrouped(stored map[string][]ledger.Block, record *ledger.Table) (findings []gateway.Finding) {
	for _, e := range t.edits(stored, record) {
		if e.changed(func(b ledger.Block) string { return b.Group }) {
			findings = append(findings, finding(true,
				"put the group back as it was, or "+ledger.HowToReset(e.sink),
				"sink %q has been sent table %s with another group than the file now gives it: rows would change lanes and lose their order", e.sink, record.Name))
		}
	}
	return findings
}
