package pipeline

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/expr"
	"github.com/sluice/sluice/internal/lineage"
	"github.com/sluice/sluice/internal/shaper"
	"github.com/sluice/sluice/internal/state/ledger"
)

// shaping lends the compiler to whatever tests the sinks' table blocks against the catalog and the state.
// The result serves one goroutine at a time.
func (p *Pipeline) shaping() lineage.Shaping {
	shaping := lineage.Shaping{Try: map[string]func(*gateway.Table, bool) []gateway.Finding{}, Blocks: map[string][]ledger.Block{}}
	for i := range p.config.Sinks {
		sink := &p.config.Sinks[i]
		if len(sink.Rules) == 0 && sink.Format != gateway.Custom {
			continue
		}
		compiler, _ := shaper.New(p.config, sink) // validation has parsed every expression
		shaping.Try[sink.Name] = compiler.Check
		for _, rule := range sink.Rules {
			block := lineage.BlockOf(rule)
			block.Where, block.Group, block.Body = fingerprint(rule.Where, expr.Where), fingerprint(rule.Group, expr.Group), fingerprint(rule.Body, expr.Body)
			shaping.Blocks[sink.Name] = append(shaping.Blocks[sink.Name], block)
		}
	}
	shaping.Rules = map[string]string{}
	for i, sink := range p.config.Sinks {
		shaping.Rules[sink.Name] = lineage.RulesDigest(p.config, &p.config.Sinks[i], shaping.Blocks[sink.Name])
	}
	return shaping
}

// fingerprint takes nil, or an expression that is valid.
func fingerprint(e *gateway.Expression, use expr.Use) string {
	if e == nil {
		return ""
	}
	parsed, _ := expr.Parse(e, use)
	return parsed.Fingerprint()
}
