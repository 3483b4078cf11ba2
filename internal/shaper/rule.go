package shaper

import (
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/expr"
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
	read := func(e *gateway.Expression, use expr.Use) *expr.Parsed {
		if e == nil || err != nil {
			return nil
		}
		parsed, cause := expr.Parse(e, use)
		if cause != nil {
			err = fmt.Errorf("the table block for %s: %w", config.Table, cause)
		}
		return parsed
	}
	r = rule{
		SinkRule: config, where: read(config.Where, expr.Where), group: read(config.Group, expr.Group),
		body: read(config.Body, expr.Body), attributes: read(config.Attributes, expr.Attributes),
	}
	return r, err
}
