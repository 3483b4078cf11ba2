package shaper

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/expr"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
)

// plan is the rules for one shape of a table.
type plan struct {
	// from is the table as the pipeline's rules leave it, and sent as the sink gets it.
	from, sent *gateway.Table
	view       *shape.View
	// err is why its rows cannot be shaped.
	err error

	where                   []*expr.Program
	group, body, attributes *expr.Program
	whenChanged             []int
	// placing lists the columns that where and group read. KeyTells says that they, and whenChanged, are all in the key.
	placing  []int
	keyTells bool
}

func (s *Shaper) newPlan(table *gateway.Table) *plan {
	c := compiler{Shaper: s, past: shape.PastForSink(table, s.sink), plan: &plan{from: table}}
	c.rules = shape.Following(s.rules, func(r *rule) gateway.Pattern { return r.Table }, table.TableName, c.past)
	if c.err = c.hide(); c.err != nil {
		// Nothing shows which columns a DDL may name.
		c.sent = &gateway.Table{TableName: table.TableName, Engine: table.Engine, Database: table.Database}
		return c.plan
	}
	c.err = cmp.Or(c.rename(), c.filter(), c.message())
	c.keyTells = len(c.missing(table.Key, true)) == 0
	return c.plan
}

// missing names the columns of an old row that are needed, and are not among the logged ones.
func (p *plan) missing(logged []int, updates bool) (names []string) {
	for i, column := range p.from.Columns {
		if (slices.Contains(p.placing, i) || updates && slices.Contains(p.whenChanged, i)) && !slices.Contains(logged, i) {
			names = append(names, column.Name)
		}
	}
	return names
}

func (p *plan) changed(before, after gateway.Row) (bool, error) {
	for _, i := range p.whenChanged {
		switch was, is := before[i], after[i]; {
		case is.Presence == gateway.Unavailable:
		case was.Presence == gateway.Absent:
			return false, fmt.Errorf("when_changed reads column %q: %w", p.from.Columns[i].Name, expr.ErrNotLogged)
		case was.Presence != is.Presence || !bytes.Equal(was.Data, is.Data):
			return true, nil
		}
	}
	return p.whenChanged == nil, nil
}

// compiler makes one plan.
type compiler struct {
	*Shaper
	*plan
	past shape.Past
	// rules are those that follow the table.
	rules []shape.Match[*rule]
}

func (c *compiler) hide() (err error) {
	if c.view, err = c.hiding.View(c.from, c.past); err == nil {
		c.sent = c.view.Table
	}
	return err
}

func (c *compiler) rename() error {
	rule, err := c.closest("rename", func(r *rule) bool { return r.Rename != nil })
	if rule == nil {
		return err
	}
	renamed := *c.sent
	renamed.Columns = slices.Clone(renamed.Columns)
	// A name that no column has does no harm, so it is only vetted, as a hidden one is.
	for _, name := range slices.Sorted(maps.Keys(rule.Rename)) {
		if i := c.finder(c.sent)(name); i >= 0 {
			renamed.Columns[i].Name = rule.Rename[name]
		}
	}
	for i, column := range renamed.Columns {
		if slices.ContainsFunc(renamed.Columns[:i], func(other gateway.Column) bool { return other.Name == column.Name }) {
			return c.problem(rule, "rename", fmt.Errorf("two columns would be called %q", column.Name), "rename or exclude one of them")
		}
	}
	c.sent = &renamed
	return nil
}

func (c *compiler) filter() error {
	for _, m := range c.rules {
		if m.Block.where == nil {
			continue
		}
		where, err := c.compile(m.Block, "where", m.Block.where, c.from)
		if err != nil {
			return err
		}
		c.where, c.placing = append(c.where, where), append(c.placing, where.Uses()...)
	}
	rule, err := c.closest("when_changed", func(r *rule) bool { return r.WhenChanged != nil })
	for i := 0; rule != nil && i < len(rule.WhenChanged); i++ {
		column := c.finder(c.from)(rule.WhenChanged[i])
		if column < 0 {
			return c.problem(rule, "when_changed", fmt.Errorf("there is no column %q", rule.WhenChanged[i]), c.fix(rule))
		}
		c.whenChanged = append(c.whenChanged, column)
	}
	if err != nil {
		return err
	}
	if c.group, err = c.single("group", c.from, groupOf); c.group != nil {
		c.placing = append(c.placing, c.group.Uses()...)
	}
	return err
}

func (c *compiler) message() (err error) {
	if c.sink.Format != gateway.Custom {
		return nil
	}
	if c.body, err = c.single("body", c.sent, bodyOf); c.body == nil {
		name := c.from.String()
		if source.IsMessages(c.from) && strings.Contains(c.from.Name, "*") {
			name = gateway.MessageSchema + ".*" // it stands for a pattern's prefixes
		}
		return cmp.Or[error](err, &gateway.Problem{
			Err: fmt.Errorf("table %s has no body, which the custom format needs", name),
			Fix: fmt.Sprintf("add table %q { body = row } to the sink, or leave the table out of the sink's tables", name),
		})
	}
	c.attributes, err = c.single("attributes", c.sent, attributesOf)
	return err
}

// single compiles an expression of which a table has at most one.
func (c *compiler) single(attribute string, table *gateway.Table, of func(*rule) *expr.Parsed) (*expr.Program, error) {
	rule, err := c.closest(attribute, func(r *rule) bool { return of(r) != nil })
	if rule == nil {
		return nil, err
	}
	return c.compile(rule, attribute, of(rule), table)
}

func (c *compiler) compile(rule *rule, attribute string, parsed *expr.Parsed, table *gateway.Table) (*expr.Program, error) {
	program, err := parsed.Compile(table, c.finder(table))
	if err != nil {
		advice, cause := apart(err)
		return nil, c.problem(rule, attribute, cause, advice+"Otherwise "+c.fix(rule))
	}
	return program, nil
}

// closest returns the rule with an attribute that names the table most nearly, or nil.
func (c *compiler) closest(attribute string, has func(*rule) bool) (*rule, error) {
	found := slices.DeleteFunc(slices.Clone(c.rules), func(m shape.Match[*rule]) bool { return !has(m.Block) })
	if len(found) == 0 {
		return nil, nil
	}
	if len(found) > 1 && found[0].Nearness == found[1].Nearness {
		return nil, c.problem(found[0].Block, attribute, fmt.Errorf("the block for %s sets it too", found[1].Block.Table),
			fmt.Sprintf("set %s in a block that names %s outright", attribute, c.from.TableName))
	}
	return found[0].Block, nil
}

// finder resolves a name to the column that has it or, if none does, to the only one that had it.
func (c *compiler) finder(table *gateway.Table) func(name string) int {
	return func(name string) int {
		if i := slices.IndexFunc(table.Columns, func(column gateway.Column) bool { return c.hiding.Same(column.Name, name) }); i >= 0 {
			return i
		}
		had := func(column gateway.Column) bool {
			past := c.hiding.Column(c.past, column.Name)
			return !past.Guessed && c.hiding.Among(past.Formerly, name)
		}
		i := slices.IndexFunc(table.Columns, had)
		if i >= 0 && slices.ContainsFunc(table.Columns[i+1:], had) {
			return -1
		}
		return i
	}
}

func (c *compiler) fix(rule *rule) string {
	if !rule.Table.Match(c.from.TableName) {
		return fmt.Sprintf("give %s, which had that name or looks like a copy, a table block of its own, or leave it out of the sink's tables", c.from.TableName)
	}
	return "correct the table block, or leave the table out of the sink's tables; a column that a rule excludes cannot be read"
}

func (c *compiler) problem(rule *rule, attribute string, err error, fix string) error {
	return &gateway.Problem{Err: fmt.Errorf("%s in the table block for %s does not fit table %s: %w", attribute, rule.Table, c.from.TableName, err), Fix: fix}
}
