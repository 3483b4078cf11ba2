// Package shaper applies a sink's own table blocks: which rows it gets, with
// which columns, in which group, and for the custom format as which message.
//
// Snapshot rows, live changes and replays all pass through it, one at a time. It
// keeps nothing from one to the next, so a resend is shaped alike.
package shaper

import (
	"bytes"
	"reflect"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/expr"
	"github.com/sluice/sluice/internal/shape"
)

// Rules is a sink's table blocks, parsed. It is safe for concurrent use.
type Rules struct {
	sink   *gateway.Sink
	hiding shape.Rules
	rules  []*rule
}

// Shaper is not safe for concurrent use.
type Shaper struct {
	*Rules
	// plans has each name's latest plan, and current is the last one that was used.
	plans   map[gateway.TableName]*plan
	current *plan

	// The rest is scratch space for one change after another.
	input              expr.Input
	out                [2]gateway.Change
	before, after      shape.Buffer
	oldGroup, newGroup []byte
}

// mostPlans bounds the plans where tables come and go.
const mostPlans = 4096

// New returns a Shaper for one of a pipeline's sinks.
func New(pipeline *gateway.Pipeline, sink *gateway.Sink) (*Shaper, error) {
	rules, err := Parse(pipeline, sink)
	if err != nil {
		return nil, err
	}
	return rules.NewShaper(), nil
}

// NewShaper returns a Shaper that has seen no table.
func (s *Rules) NewShaper() *Shaper { return &Shaper{Rules: s, plans: map[gateway.TableName]*plan{}} }

// Parse reads the table blocks of one of a pipeline's sinks.
func Parse(pipeline *gateway.Pipeline, sink *gateway.Sink) (*Rules, error) {
	s := &Rules{sink: sink, hiding: shape.RulesOfSink(pipeline, sink)}
	for i := range sink.Rules {
		parsed, err := parse(&sink.Rules[i])
		if err != nil {
			return nil, err
		}
		s.rules = append(s.rules, &parsed)
	}
	return s, nil
}

// Shape returns the events that a change of a table that the sink takes becomes: none, one, or a delete and
// a create. They are valid for as long as the change is, and until the next call. An error is a *gateway.Problem.
func (s *Shaper) Shape(change *gateway.Change) ([]gateway.Change, error) {
	if !s.sink.TakesOp(change.Op) {
		return nil, nil
	}
	p := s.plan(change.Table)
	if change.KeyRow() == nil {
		return s.barrier(p, change), nil
	}
	if p.err != nil {
		return nil, p.err
	}
	shaped := s.row
	if change.Repair {
		shaped = s.retract
	}
	events, err := shaped(p, change)
	if err != nil {
		return nil, rowProblem(change, err)
	}
	return events, nil
}

func (s *Shaper) plan(table *gateway.Table) *plan {
	if s.current != nil && s.current.from == table {
		return s.current
	}
	p := s.plans[table.TableName]
	if p == nil || p.from != table && (!p.from.SameShape(table) || !reflect.DeepEqual(p.from.Past, table.Past)) {
		if len(s.plans) >= mostPlans {
			clear(s.plans)
		}
		p = s.newPlan(table)
		s.plans[table.TableName] = p
	}
	p.from, s.current = table, p
	return p
}

// barrier shapes a DDL, a TRUNCATE or a marker. It holds no value, so it passes even if the next row will be refused.
func (s *Shaper) barrier(p *plan, change *gateway.Change) []gateway.Change {
	event := &s.out[0]
	*event = *change
	event.Table = p.sent
	if change.Previous != nil {
		event.Previous = s.newPlan(change.Previous).sent
		if change.Statement == "" && event.Previous.TableName == p.sent.TableName && event.Previous.SameShape(p.sent) &&
			!change.Previous.SameShape(change.Table) {
			return nil // only columns that this sink does not get have changed
		}
	}
	return s.out[:1]
}

func (s *Shaper) row(p *plan, change *gateway.Change) (events []gateway.Change, err error) {
	was, is := change.Op == gateway.OpUpdate || change.Op == gateway.OpDelete, change.Op != gateway.OpDelete
	// An old row is left out of the log only while the key stays as it is.
	old := change.Before
	if was && old == nil {
		if !p.keyTells {
			return nil, expr.ErrNotLogged
		}
		old = change.After
	}
	if was {
		if was, s.oldGroup, err = s.place(p, old, s.oldGroup); err != nil {
			return nil, err
		}
	}
	if is {
		if is, s.newGroup, err = s.place(p, change.After, s.newGroup); err != nil {
			return nil, err
		}
	}

	events = s.out[:0]
	if was && is && bytes.Equal(s.oldGroup, s.newGroup) {
		if changed, err := p.changed(old, change.After); !changed {
			return nil, err
		}
		return s.add(events, p, change, gateway.OpUpdate), nil
	}
	if was {
		events = s.add(events, p, change, gateway.OpDelete)
	}
	if is && change.Op != gateway.OpUpdate {
		return s.add(events, p, change, change.Op), nil
	}
	if is && s.sink.TakesOp(gateway.OpCreate) {
		if events = s.add(events, p, change, gateway.OpCreate); was {
			events[len(events)-1].Position.Index++ // the router leaves it free, as for a change of key
		}
	}
	return events, nil
}

// retract shapes a repair's delete, which names its own group since its old row is only a key.
func (s *Shaper) retract(p *plan, change *gateway.Change) ([]gateway.Change, error) {
	if change.After != nil {
		inside, group, err := s.place(p, change.After, s.newGroup)
		if s.newGroup = group; err != nil || inside && bytes.Equal(group, change.Group) {
			return nil, err
		}
	}
	s.out[0] = gateway.Change{
		Op: gateway.OpDelete, Table: p.sent, Before: p.view.Apply(&s.before, change.Before), Position: change.Position, Group: change.Group,
	}
	return s.out[:1], nil
}

// place reports whether a row is inside the filter, and if so its group, which it writes over dst.
func (s *Shaper) place(p *plan, row gateway.Row, dst []byte) (inside bool, group []byte, err error) {
	s.input, group = expr.Input{Row: row}, dst[:0]
	for _, where := range p.where {
		if inside, err := where.Test(&s.input); !inside {
			return false, group, err
		}
	}
	if p.group != nil {
		if group, err = p.group.AppendGroup(group, &s.input); err != nil {
			err = groupError{err}
		}
	}
	return true, group, err
}

// add appends the change as an event of op, without the row that op has no use for.
func (s *Shaper) add(events []gateway.Change, p *plan, change *gateway.Change, op gateway.Op) []gateway.Change {
	if !s.sink.TakesOp(op) {
		return events
	}
	events = append(events, *change)
	event, group := &events[len(events)-1], s.newGroup
	event.Op, event.Table, event.Before, event.After = op, p.sent, nil, nil
	if op == gateway.OpUpdate || op == gateway.OpDelete {
		event.Before = p.view.Apply(&s.before, change.Before)
	}
	if op == gateway.OpDelete {
		group = s.oldGroup
	} else {
		event.After = p.view.Apply(&s.after, change.After)
	}
	if p.group != nil {
		event.Group = group
	}
	return events
}

// Message appends the body of an event that Shape has just returned, and passes its attributes to visit.
func (s *Shaper) Message(dst []byte, event *gateway.Change, visit func(name string, value []byte, number bool) error) ([]byte, error) {
	p := s.current
	s.input = expr.Input{Row: event.KeyRow(), Before: event.Before, Change: event}
	dst, err := p.body.AppendBody(dst, &s.input)
	if err == nil && p.attributes != nil {
		err = p.attributes.Attributes(&s.input, visit)
	}
	if err != nil {
		return nil, messageProblem(event, err)
	}
	return dst, nil
}
