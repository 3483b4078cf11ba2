package shaper

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/expr"
	"github.com/sluice/sluice/internal/shape"
)

// rule is a table block with its expressions parsed.
type rule struct {
	*gateway.SinkRule
	where, group, body, attributes *expr.Parsed
}

func groupOf(r *rule) *expr.Parsed      { return r.group }
func bodyOf(r *rule) *expr.Parsed       { return r.body }
func attributesOf(r *rule) *expr.Parsed { return r.attributes }

func parse(config *gateway.SinkRule) (r rule, err error) {
	read := func(attribute string, e *gateway.Expression, use expr.Use) *expr.Parsed {
		if e == nil || err != nil {
			return nil
		}
		parsed, cause := expr.Parse(e, use)
		if cause != nil {
			err = &gateway.Problem{Err: fmt.Errorf("%s in the table block for %s: %w", attribute, config.Table, cause), Fix: "correct the expression"}
		}
		return parsed
	}
	r = rule{
		SinkRule: config, where: read("where", config.Where, expr.Where), group: read("group", config.Group, expr.Group),
		body: read("body", config.Body, expr.Body), attributes: read("attributes", config.Attributes, expr.Attributes),
	}
	return r, err
}

// nearness is how a rule knows a table. A lesser one is nearer.
type nearness int

const (
	byName nearness = iota
	byFormerName
	byPattern
	byFormerPattern
	asCopy
)

type match struct {
	*rule
	nearness nearness
}

// following returns the rules that follow a table, the nearest first.
func following(rules []rule, table gateway.TableName, past shape.Past) (found []match) {
	for i := range rules {
		rule := &rules[i]
		_, exact := rule.Table.Exact()
		m, former := match{rule: rule}, slices.ContainsFunc(past.Names, rule.Table.Match)
		switch {
		case exact && rule.Table.Match(table):
		case exact && former:
			m.nearness = byFormerName
		case rule.Table.Match(table):
			m.nearness = byPattern
		case former:
			m.nearness = byFormerPattern
		case slices.ContainsFunc(past.Copies, rule.Table.Match):
			m.nearness = asCopy
		default:
			continue
		}
		found = append(found, m)
	}
	slices.SortStableFunc(found, func(a, b match) int { return int(a.nearness - b.nearness) })
	// Being a copy is a guess, which a block of the table's own overrules.
	if len(found) > 0 && found[0].nearness == byName {
		found = slices.DeleteFunc(found, func(m match) bool { return m.nearness == asCopy })
	}
	return found
}
