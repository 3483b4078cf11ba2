package expr

import (
	"bytes"
	"encoding/json"
	"errors"
	"slices"

	"github.com/zclconf/go-cty/cty"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/jsontext"
)

// ErrNotLogged is wrapped by the error for a result that depends on a value of row that is Absent or Unavailable.
// In before, such a value is null, and is left out of the whole.
var ErrNotLogged = errors.New("the database did not log its value")

const (
	// keptScratch is the most room that a Program keeps from one row to the next.
	keptScratch = 1 << 20
	keptNames   = 256
)

// Input is what an expression reads. A nil Before is null.
type Input struct {
	Row, Before gateway.Row
	Change      *gateway.Change
}

// Program is an expression for one shape of a table. It is for one goroutine.
type Program struct {
	*tree
	run  node
	uses []int
	// names saves making a string of an attribute's name for each row.
	names map[string]string

	// These are about the current row.
	scratch scratch
	members []member
	slow    *slow
	err     error
}

// Compile checks the expression against a table. Find returns the index of the column that a name means, or -1.
func (p *Parsed) Compile(table *gateway.Table, find func(name string) int) (*Program, error) {
	t, err := p.tree()
	if err != nil {
		return nil, err
	}
	program := &Program{tree: t, names: map[string]string{}}
	for _, r := range t.references {
		if err := program.resolve(r, table, find); err != nil {
			return nil, err
		}
	}
	if err := t.check(); err != nil {
		return nil, err
	}
	slices.Sort(program.uses)
	program.uses, program.run = slices.Compact(program.uses), program.compile(t.root)
	return program, nil
}

// Uses returns the columns that the program may read of Row or Before, in order.
func (p *Program) Uses() []int { return p.uses }

func (p *Program) fail(err error) datum {
	p.err = err
	return datum{}
}

func (p *Program) compute(in *Input) datum {
	p.scratch = p.scratch[:0]
	d := p.run(in)
	if p.slow != nil || cap(p.scratch) > keptScratch {
		p.slow, p.scratch = nil, nil
	}
	return d
}

// Test reports whether a row passes. Null is false.
func (p *Program) Test(in *Input) (bool, error) {
	switch d := p.compute(in); {
	case d.isCondition():
		return d.isTrue(), nil
	case d.kind == failed:
		return false, p.err
	}
	return false, p.use.mistake(p.root.Range(), "The result is not a boolean", booleanAdvice(cty.String))
}

// AppendGroup appends the value as JSON, in the one spelling that equal values share. Text keeps its bytes.
func (p *Program) AppendGroup(dst []byte, in *Input) ([]byte, error) {
	d := p.compute(in)
	if d.kind == failed {
		return dst, p.err
	}
	out, ok := p.appendCanonical(dst, d, 0)
	if !ok {
		return dst, p.unusable(p.root.Range(), errDepth)
	}
	return out, nil
}

func (p *Program) appendCanonical(dst []byte, d datum, depth int) (_ []byte, ok bool) {
	brackets := "[]"
	switch {
	case d.kind == number:
		return d.appendPlain(dst), true
	case d.isScalar():
		return d.appendJSON(dst), true
	case depth == maxDepth:
		return nil, false
	case d.kind == object:
		brackets = "{}"
	}
	start := len(p.members)
	defer p.dropMembers(start)
	p.members = p.scratch.appendMembers(p.members, d)
	dst = append(dst, brackets[0])
	for _, m := range p.members[start:] {
		if d.kind == object {
			dst = append(jsontext.AppendString(dst, m.name), ':')
		}
		if dst, ok = p.appendCanonical(dst, p.scratch.read(m.json), depth+1); !ok {
			return nil, false
		}
		dst = append(dst, ',')
	}
	return jsontext.Close(dst, brackets[1]), true
}

func (p *Program) dropMembers(from int) { p.members = slices.Delete(p.members, from, len(p.members)) }

// AppendBody appends a string as it is, and any other value as JSON on one line.
func (p *Program) AppendBody(dst []byte, in *Input) ([]byte, error) {
	d := p.compute(in)
	switch {
	case d.kind == failed:
		return dst, p.err
	case d.isScalar():
		return append(dst, d.bytes...), nil
	}
	out := bytes.NewBuffer(dst)
	if json.Compact(out, d.bytes) != nil {
		return dst, p.unusable(p.root.Range(), errJSON)
	}
	return out.Bytes(), nil
}

// Attributes visits the members that are not null, in order of name. A value is valid only during its visit.
func (p *Program) Attributes(in *Input, visit func(name string, value []byte, number bool) error) error {
	d := p.compute(in)
	switch {
	case d.kind == failed:
		return p.err
	case d.kind == null:
		return nil
	case d.kind != object:
		return p.use.mistake(p.root.Range(), "The attributes are not an object", attributesAdvice)
	}
	defer p.dropMembers(0)
	p.members = p.scratch.appendMembers(p.members, d)
	for _, m := range p.members {
		value := p.scratch.read(m.json)
		if value.kind == null {
			continue
		} else if !value.isScalar() {
			return p.use.mistake(p.root.Range(), "An attribute is a list or an object", attributesAdvice)
		}
		name, known := p.names[string(m.name)]
		if !known {
			if name = string(m.name); len(p.names) < keptNames {
				p.names[name] = name
			}
		}
		if err := visit(name, p.scratch.keep(value.appendPlain(p.scratch)), value.kind == number); err != nil {
			return err
		}
	}
	return nil
}
