// Package eval computes the expressions of a pipeline file: its locals and its functions.
//
// A value that cannot be had is unknown, so that one fault is reported once,
// and no diagnostic quotes a value that came from outside the file.
package eval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/sluice/sluice/hcl/internal/fetch"
	"github.com/sluice/sluice/internal/expr/budget"
	"github.com/sluice/sluice/internal/expr/pure"
	"github.com/sluice/sluice/internal/suggest"
)

// MaxLocalSize is the size, in bytes, of the largest value that a local holds.
const MaxLocalSize = 4 * fetch.MaxFileSize

// maxSuggestions bounds the searches for a similar name, each of which reads every local's.
const maxSuggestions = 20

// Scope is one reading of a file's variables, files and secrets. It is not safe for concurrent use.
type Scope struct {
	// Diagnostics are the mistakes found so far.
	Diagnostics hcl.Diagnostics
	// Unknown names what an offline scope could not read.
	Unknown []string
	// Failure is the first thing that AWS would not hand over. It matters only if a value stayed unknown.
	Failure error

	ctx       context.Context
	client    *fetch.Client
	origin    string
	offline   bool
	functions map[string]function.Function
	locals    map[string]*local
	secrets   map[string]cty.Value
	budget    budget.Budget
	// outside is set when the expression being computed reads from outside the file.
	outside bool
}

type local struct {
	attribute     *hcl.Attribute
	started, done bool
	Value
}

// Value is the result of an expression.
type Value struct {
	cty.Value
	// Outside says that it depends on a variable, file or secret, and must not be shown.
	Outside bool
}

// NewScope returns a scope for the pipeline file at origin. An offline one reads no secret, and tolerates what is missing.
func NewScope(ctx context.Context, client *fetch.Client, origin string, offline bool) *Scope {
	s := &Scope{ctx: ctx, client: client, origin: origin, offline: offline, locals: map[string]*local{}, secrets: map[string]cty.Value{}}
	s.functions = maps.Clone(pure.Functions)
	s.functions["env"] = outsideFunction("name", "default", s.env)
	s.functions["secret"] = outsideFunction("id", "json_key", s.secret)
	s.functions["file"] = outsideFunction("path", "", s.file)
	return s
}

// FunctionNames lists the functions in order.
func (s *Scope) FunctionNames() []string { return slices.Sorted(maps.Keys(s.functions)) }

// Mistake records a fault of the file.
func (s *Scope) Mistake(at hcl.Range, summary, detail string) {
	s.Diagnostics = append(s.Diagnostics, &hcl.Diagnostic{Severity: hcl.DiagError, Summary: summary, Detail: detail, Subject: &at, Extra: Vetted{}})
}

// Vetted marks a diagnostic that quotes no value.
type Vetted struct{}

// Declare adds the attributes of a locals block, which are computed on first use.
func (s *Scope) Declare(body hcl.Body) {
	attributes, diags := body.JustAttributes()
	s.Diagnostics = append(s.Diagnostics, diags...)
	for name, attribute := range attributes {
		if first, taken := s.locals[name]; taken {
			s.Mistake(attribute.NameRange, fmt.Sprintf("Duplicate local %q", name),
				fmt.Sprintf("It is also defined on line %d. Remove or rename one.", first.attribute.NameRange.Start.Line))
			continue
		}
		s.locals[name] = &local{attribute: attribute}
	}
}

// ComputeLocals computes the locals that nothing has used, to find their mistakes.
func (s *Scope) ComputeLocals() {
	for _, name := range slices.Sorted(maps.Keys(s.locals)) {
		s.local(s.locals[name], hcl.Range{})
	}
}

func (s *Scope) local(l *local, usedAt hcl.Range) Value {
	switch {
	case l.done:
	case l.started:
		s.Mistake(usedAt, fmt.Sprintf("local.%s depends on itself", l.attribute.Name), "Break the cycle.")
		return Value{Value: cty.DynamicVal}
	default:
		l.started = true
		l.Value, l.done = s.Compute(l.attribute.Expr), true
		if exceeds(l.Value.Value, MaxLocalSize) {
			s.Mistake(l.attribute.NameRange, "Value too large", fmt.Sprintf("A local holds at most %d MiB.", MaxLocalSize>>20))
			l.Value.Value = cty.DynamicVal
		}
	}
	return l.Value
}

func exceeds(value cty.Value, room int) bool {
	for _, part := range cty.DeepValues(value) {
		room -= budget.ElementBytes
		if part.Type() == cty.String && part.IsKnown() && !part.IsNull() {
			room -= len(part.AsString())
		}
		if room < 0 {
			return true
		}
	}
	return false
}

// Compute returns the value of expr, which is unknown if it has a mistake.
func (s *Scope) Compute(expr hcl.Expression) Value {
	used, outside, sound := map[string]cty.Value{}, false, true
	for _, traversal := range expr.Variables() {
		l := s.resolve(traversal)
		if l == nil {
			sound = false
			continue
		}
		value := s.local(l, traversal.SourceRange())
		used[l.attribute.Name], outside = value.Value, outside || value.Outside
	}
	if !sound {
		return Value{Value: cty.DynamicVal}
	}
	s.outside = outside
	ctx := &hcl.EvalContext{Functions: s.functions, Variables: map[string]cty.Value{"local": cty.ObjectVal(used)}}
	value, diags := s.budget.Compute(expr, ctx)
	reported := map[hcl.Range]bool{} // a loop repeats its mistake for every element
	for _, diag := range diags {
		if at := *cmp.Or(diag.Subject, expr.Range().Ptr()); !reported[at] {
			reported[at] = true
			s.Diagnostics = append(s.Diagnostics, s.reword(diag, at))
		}
	}
	if diags.HasErrors() {
		value = cty.DynamicVal
	}
	return Value{Value: value, Outside: s.outside}
}

// Locals returns the locals that expr reads, and whether they all exist. It leaves other variables alone.
func (s *Scope) Locals(expr hcl.Expression) (values map[string]cty.Value, sound bool) {
	values, sound = map[string]cty.Value{}, true
	for _, traversal := range expr.Variables() {
		if traversal.RootName() != "local" {
			continue
		}
		if l := s.resolve(traversal); l != nil {
			values[l.attribute.Name] = s.local(l, traversal.SourceRange()).Value
		} else {
			sound = false
		}
	}
	return values, sound
}

// resolve finds the local that a traversal names, or records why there is none.
func (s *Scope) resolve(traversal hcl.Traversal) *local {
	var name string
	if len(traversal) > 1 {
		if step, ok := traversal[1].(hcl.TraverseAttr); ok {
			name = cty.NormalizeString(step.Name)
		}
	}
	detail := "Text goes in double quotes. A local is read as local.NAME, and an environment variable as env(\"NAME\")."
	switch root := traversal.RootName(); {
	case root == "local" && s.locals[name] != nil:
		return s.locals[name]
	case root == "local":
		advice := "Define it in a locals block, and read it as local.NAME."
		if len(s.Diagnostics) < maxSuggestions {
			advice = suggest.Question(name, slices.Sorted(maps.Keys(s.locals))) + advice
		}
		s.Mistake(traversal.SourceRange(), "Unknown local", advice)
		return nil
	case root == "row":
		detail = "Only where, group, body and attributes can read a row. Elsewhere, name a column in double quotes."
	case slices.Contains([]string{"true", "false", "null"}, strings.ToLower(root)):
		detail = "Write true, false and null in lower case."
	}
	s.Mistake(traversal.SourceRange(), "Unknown variable", detail)
	return nil
}

// reword shortens the errors of env, secret and file, and takes the values out of all others that might quote one.
func (s *Scope) reword(diag *hcl.Diagnostic, at hcl.Range) *hcl.Diagnostic {
	out := &hcl.Diagnostic{Severity: hcl.DiagError, Summary: diag.Summary, Detail: diag.Detail, Subject: &at}
	call, isCall := hcl.DiagnosticExtra[hclsyntax.FunctionCallDiagExtra](diag)
	if isCall && call.FunctionCallError() != nil {
		if own, ok := errors.AsType[*Fault](call.FunctionCallError()); ok {
			out.Summary, out.Detail, out.Extra = own.Summary, own.Detail, Vetted{}
			if diag.Context != nil {
				out.Subject = diag.Context
			}
		} else if _, panicked := errors.AsType[function.PanicError](call.FunctionCallError()); panicked || s.outside {
			out.Detail = fmt.Sprintf("%s() cannot work with these arguments. The reason is left out, since it could quote a secret.", call.CalledFunctionName())
		}
	} else if unknown, ok := hcl.DiagnosticExtra[hclsyntax.FunctionCallUnknownDiagExtra](diag); ok {
		// The parser's own suggestion changes from run to run.
		out.Detail = fmt.Sprintf("There is no function named %q. %sThe reference of the pipeline file lists them all.",
			unknown.CalledFunctionName(), suggest.Question(unknown.CalledFunctionName(), s.FunctionNames()))
	} else if s.outside && diag.Summary == "Duplicate object key" {
		out.Detail = "Two items produced the same key."
	}
	return out
}
