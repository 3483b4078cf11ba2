package expr

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/sluice/sluice/internal/expr/budget"
	"github.com/sluice/sluice/internal/format/jsontext"
)

const (
	// RowScale is how many times the limits of a whole file one expression may use for one row.
	RowScale = 4
	// MaxDecoded is the most bytes of JSON that are decoded for HCL, for one row.
	MaxDecoded = 16 << 20
)

var (
	errJSON   = errors.New("a JSON value is malformed")
	errDepth  = fmt.Errorf("a value is nested more than %d levels deep", maxDepth)
	errNumber = fmt.Errorf("a number is infinite, or has more than %d digits", maxDigits)
	errSize   = fmt.Errorf("it would decode more than %d MiB of JSON", MaxDecoded>>20)
)

// slow is what HCL's evaluator has used and learned for the current row.
type slow struct {
	budget  budget.Budget
	decoded int
	values  map[*reference]cty.Value
	// spellings maps the row's strings from Unicode's composed form, which HCL puts them in, back to their own.
	spellings map[string]string
}

// byHCL returns code that has HCL compute e.
func (p *Program) byHCL(e hclsyntax.Expression) node {
	inside := p.within(e)
	return func(in *Input) datum {
		if p.slow == nil {
			p.slow = &slow{budget: budget.Budget{Scale: RowScale, Dialect: dialect}, values: map[*reference]cty.Value{}, spellings: map[string]string{}}
		}
		// A value that cannot be had is unknown, so it is an error only if the result depends on it.
		ctx := p.context()
		var missing error
		for _, r := range inside {
			value, err := p.valueOf(r, in)
			ctx.Variables[r.variable], missing = value, cmp.Or(missing, err)
		}
		result, diags := p.slow.budget.Compute(e, ctx)
		switch {
		case p.slow.budget.Exhausted():
			return p.fail(p.use.mistake(e.Range(), "The expression takes too much work or memory for this row", "Use fewer loops, or read a smaller part of the value."))
		case diags.HasErrors():
			return p.fail(p.failure(diags[0]))
		case !result.IsWhollyKnown():
			return p.fail(cmp.Or(missing, p.use.mistake(e.Range(), "A function cannot work with null", nullAdvice)))
		}
		d, err := p.fromHCL(result)
		if err != nil {
			return p.fail(p.unusable(e.Range(), err))
		}
		return d
	}
}

func (p *Program) valueOf(r *reference, in *Input) (cty.Value, error) {
	if value, done := p.slow.values[r]; done {
		return value, nil
	}
	d := r.read(in)
	if d.kind == failed {
		return cty.DynamicVal, p.err
	}
	if d.kind >= list {
		if p.slow.decoded += len(d.bytes); p.slow.decoded > MaxDecoded {
			return cty.DynamicVal, p.unusable(r.at, errSize)
		}
	}
	value, err := p.toHCL(d, 0)
	if err != nil {
		return cty.DynamicVal, p.unusable(r.at, err)
	}
	p.slow.values[r] = value
	return value, nil
}

func (p *Parsed) unusable(at hcl.Range, err error) error {
	return p.use.mistake(at, err.Error(), "Read a smaller part of the value, pass it on without computing with it, or leave such rows out with where.")
}

const nullAdvice = `Allow for null, as in row.NAME != null && ..., or try(..., "default").`

// failure leaves out a diagnostic's detail, which may quote a value. Its summary never does.
func (t *tree) failure(diag *hcl.Diagnostic) error {
	summary, advice := diag.Summary, "Check the types and values that it gets, or give a default with try. The reason is left out, since it could quote a value."
	if call, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallDiagExtra](diag); ok {
		summary += " (" + call.CalledFunctionName() + ")"
	}
	if strings.Contains(diag.Detail, "must not be null") || strings.Contains(diag.Detail, " null value") {
		summary, advice = summary+": a value is null", nullAdvice
	}
	return t.use.mistake(*cmp.Or(diag.Subject, t.root.Range().Ptr()), summary, advice)
}

func (p *Program) toHCL(d datum, depth int) (cty.Value, error) {
	switch {
	case d.kind == null:
		return ctyNull, nil
	case d.kind == boolean:
		return cty.BoolVal(d.isTrue()), nil
	case d.kind == number:
		return readDecimal(d.bytes).cty()
	case d.kind == text:
		return cty.StringVal(p.slow.remember(d.bytes)), nil
	case depth == maxDepth:
		return cty.NilVal, errDepth
	}
	var elements []cty.Value
	members := map[string]cty.Value{}
	for m, rest := p.scratch.next(d.kind, d.bytes[1:]); len(m.json) > 0; m, rest = p.scratch.next(d.kind, rest) {
		value, err := p.toHCL(p.scratch.read(m.json), depth+1)
		if err != nil {
			return cty.NilVal, err
		}
		if d.kind == list {
			elements = append(elements, value)
		} else {
			members[p.slow.remember(m.name)] = value
		}
	}
	if d.kind == list {
		return cty.TupleVal(elements), nil
	}
	return cty.ObjectVal(members), nil
}

// remember returns text in its composed form. If the row spells that in two ways, it stays composed.
func (s *slow) remember(text []byte) string {
	own := string(text)
	form := cty.NormalizeString(own)
	if other, seen := s.spellings[form]; seen && other != own {
		own = form
	}
	s.spellings[form] = own
	return form
}

func (p *Program) spelling(form string) string {
	if p.slow == nil {
		return form
	}
	return cmp.Or(p.slow.spellings[form], form)
}

// fromHCL takes a value that is wholly known.
func (p *Program) fromHCL(value cty.Value) (datum, error) {
	if value.Type() == cty.String && !value.IsNull() {
		return datum{[]byte(p.spelling(value.AsString())), text}, nil
	}
	json, err := p.appendHCL(nil, value)
	return p.scratch.read(json), err
}

func (p *Program) appendHCL(dst []byte, value cty.Value) (_ []byte, err error) {
	kind, brackets := value.Type(), "[]"
	switch {
	case value.IsNull():
		return append(dst, "null"...), nil
	case kind == cty.Bool:
		return append(dst, truth(value.True()).bytes...), nil
	case kind == cty.String:
		return jsontext.AppendQuoted(dst, p.spelling(value.AsString())), nil
	case kind == cty.Number && !inRange(value.AsBigFloat()):
		return nil, errNumber
	case kind == cty.Number:
		return appendFloat(dst, value.AsBigFloat()), nil
	case kind.IsObjectType() || kind.IsMapType():
		brackets = "{}"
	}
	dst = append(dst, brackets[0])
	for key, element := range value.Elements() {
		if brackets == "{}" {
			dst = append(jsontext.AppendQuoted(dst, p.spelling(key.AsString())), ':')
		}
		if dst, err = p.appendHCL(dst, element); err != nil {
			return nil, err
		}
		dst = append(dst, ',')
	}
	return jsontext.Close(dst, brackets[1]), nil
}
