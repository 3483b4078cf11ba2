package eval

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"slices"
	"strings"

	"github.com/hashicorp/hcl/v2/ext/tryfunc"
	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"
	"github.com/zclconf/go-cty/cty/function/stdlib"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl/internal/fetch"
	"github.com/sluice/sluice/hcl/internal/suggest"
	"github.com/sluice/sluice/hcl/internal/text"
)

var pureFunctions = map[string]function.Function{
	"abs": stdlib.AbsoluteFunc, "ceil": stdlib.CeilFunc, "floor": stdlib.FloorFunc, "max": stdlib.MaxFunc, "min": stdlib.MinFunc,

	"chomp": stdlib.ChompFunc, "format": stdlib.FormatFunc, "formatlist": stdlib.FormatListFunc, "join": stdlib.JoinFunc,
	"lower": stdlib.LowerFunc, "regex": stdlib.RegexFunc, "regexall": stdlib.RegexAllFunc, "regex_replace": stdlib.RegexReplaceFunc,
	"replace": stdlib.ReplaceFunc, "split": stdlib.SplitFunc, "strlen": stdlib.StrlenFunc, "substr": stdlib.SubstrFunc,
	"title": stdlib.TitleFunc, "trim": stdlib.TrimFunc, "trimprefix": stdlib.TrimPrefixFunc, "trimspace": stdlib.TrimSpaceFunc,
	"trimsuffix": stdlib.TrimSuffixFunc, "upper": stdlib.UpperFunc, "urlencode": urlencode,
	"startswith": stringTest(strings.HasPrefix), "endswith": stringTest(strings.HasSuffix), "strcontains": stringTest(strings.Contains),

	"coalesce": coalesce, "coalescelist": stdlib.CoalesceListFunc, "compact": stdlib.CompactFunc, "concat": stdlib.ConcatFunc,
	"contains": stdlib.ContainsFunc, "distinct": distinct, "element": stdlib.ElementFunc, "flatten": stdlib.FlattenFunc,
	"keys": stdlib.KeysFunc, "length": length, "lookup": stdlib.LookupFunc, "merge": stdlib.MergeFunc, "range": stdlib.RangeFunc,
	"reverse": stdlib.ReverseListFunc, "setintersection": stdlib.SetIntersectionFunc, "setsubtract": stdlib.SetSubtractFunc,
	"setunion": stdlib.SetUnionFunc, "slice": stdlib.SliceFunc, "sort": stdlib.SortFunc, "values": stdlib.ValuesFunc, "zipmap": stdlib.ZipmapFunc,

	"jsondecode": stdlib.JSONDecodeFunc, "jsonencode": stdlib.JSONEncodeFunc,
	"tobool": stdlib.MakeToFunc(cty.Bool), "tonumber": stdlib.MakeToFunc(cty.Number), "tostring": stdlib.MakeToFunc(cty.String),
	"tolist": stdlib.MakeToFunc(cty.List(cty.DynamicPseudoType)), "tomap": stdlib.MakeToFunc(cty.Map(cty.DynamicPseudoType)),
	"toset": stdlib.MakeToFunc(cty.Set(cty.DynamicPseudoType)), "can": tryfunc.CanFunc, "try": tryfunc.TryFunc,
}

// urlencode writes a space as %20, since + is a plus in a URL's password.
var urlencode = function.New(&function.Spec{
	Params: []function.Parameter{{Name: "text", Type: cty.String}},
	Type:   function.StaticReturnType(cty.String),
	Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
		return cty.StringVal(strings.ReplaceAll(url.QueryEscape(args[0].AsString()), "+", "%20")), nil
	},
})

// length takes strings and objects too, as Terraform's does.
var length = function.New(&function.Spec{
	Params: []function.Parameter{{Name: "value", Type: cty.DynamicPseudoType}},
	Type:   function.StaticReturnType(cty.Number),
	Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
		switch kind := args[0].Type(); {
		case kind == cty.String:
			return stdlib.Strlen(args[0])
		case kind.IsObjectType():
			return cty.NumberIntVal(int64(len(kind.AttributeTypes()))), nil
		}
		return stdlib.Length(args[0])
	},
})

// coalesce skips empty strings too, as Terraform's does.
var coalesce = function.New(&function.Spec{
	VarParam: &function.Parameter{Name: "values", Type: cty.DynamicPseudoType, AllowNull: true, AllowDynamicType: true},
	Type:     function.StaticReturnType(cty.DynamicPseudoType),
	Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
		for _, arg := range args {
			if !arg.IsNull() && !arg.RawEquals(cty.StringVal("")) {
				return arg, nil
			}
		}
		return cty.NilVal, errors.New("every argument is null or empty")
	},
})

// distinct looks each element up in a set, where cty's compares it with every other.
var distinct = function.New(&function.Spec{
	Params:       stdlib.DistinctFunc.Params(),
	Type:         stdlib.DistinctFunc.ReturnTypeForValues,
	RefineResult: (*cty.RefinementBuilder).NotNull,
	Impl: func(args []cty.Value, list cty.Type) (cty.Value, error) {
		if !args[0].IsWhollyKnown() {
			return cty.UnknownVal(list), nil
		}
		if args[0].LengthInt() == 0 {
			return args[0], nil
		}
		var kept []cty.Value
		seen := cty.NewValueSet(list.ElementType())
		for _, element := range args[0].Elements() {
			if !seen.Has(element) {
				seen.Add(element)
				kept = append(kept, element)
			}
		}
		return cty.ListVal(kept), nil
	},
})

func stringTest(test func(text, part string) bool) function.Function {
	return function.New(&function.Spec{
		Params: []function.Parameter{{Name: "text", Type: cty.String}, {Name: "part", Type: cty.String}},
		Type:   function.StaticReturnType(cty.Bool),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			return cty.BoolVal(test(args[0].AsString(), args[1].AsString())), nil
		},
	})
}

// Fault is an error of env, secret or file, worded to quote no secret.
type Fault struct{ Summary, Detail string }

func (f *Fault) Error() string { return f.Summary }

// outsideFunction makes a function of one string, and of one more if optional names it. Second is nil if it is not given.
func outsideFunction(required, optional string, read func(first string, second *cty.Value) (cty.Value, error)) function.Function {
	spec := &function.Spec{
		Params: []function.Parameter{{Name: required, Type: cty.String}},
		Type:   function.StaticReturnType(cty.String),
		Impl: func(args []cty.Value, _ cty.Type) (cty.Value, error) {
			switch len(args) {
			case 1:
				return read(args[0].AsString(), nil)
			case 2:
				return read(args[0].AsString(), &args[1])
			}
			return cty.NilVal, &Fault{"Too many function arguments", fmt.Sprintf("It takes %s and, optionally, %s.", required, optional)}
		},
	}
	if optional != "" {
		spec.VarParam = &function.Parameter{Name: optional, Type: cty.String, AllowNull: true}
	}
	return function.New(spec)
}

// unknown stands for a value that will be there when the pipeline runs.
func (s *Scope) unknown(what string) cty.Value {
	if !slices.Contains(s.Unknown, what) {
		s.Unknown = append(s.Unknown, what)
	}
	return cty.UnknownVal(cty.String).RefineNotNull()
}

func (s *Scope) env(name string, fallback *cty.Value) (cty.Value, error) {
	s.outside = true
	if name == "" || strings.ContainsAny(name, "=$:/@ \x00") {
		return cty.NilVal, &Fault{"Invalid name of an environment variable", `Give the bare name, as in env("DATABASE_URL").`}
	}
	value, set := os.LookupEnv(name)
	switch {
	case value != "":
		return cty.StringVal(value), nil
	case s.offline && fallback != nil && (fallback.IsNull() || fallback.AsString() == ""):
		s.unknown("variable " + name)
		return cty.UnknownVal(cty.String), nil // unlike the others, it may turn out unset
	case fallback != nil:
		return *fallback, nil
	case set:
		return cty.StringVal(""), nil
	case s.offline:
		return s.unknown("variable " + name), nil
	}
	return cty.NilVal, &Fault{
		fmt.Sprintf("Environment variable %s is not set", name),
		fmt.Sprintf("Set it (export %s=...), or give a default: env(%q, \"value\").", name, name),
	}
}

func (s *Scope) secret(id string, key *cty.Value) (cty.Value, error) {
	s.outside = true
	if id == "" {
		return cty.NilVal, &Fault{"The secret's id is empty", "Give the name or ARN of a secret in AWS Secrets Manager."}
	}
	if s.offline {
		return s.unknown("secret " + id), nil
	}
	// One read serves all of a secret's keys, so a rotation cannot pair one version's user with another's password.
	value, read := s.secrets[id]
	if !read {
		value = cty.UnknownVal(cty.String)
		if _, refused := errors.AsType[*gateway.Problem](s.Failure); s.Failure == nil || refused { // else AWS is out of reach
			if content, err := s.client.Secret(s.ctx, id); err == nil {
				value = cty.StringVal(content)
			} else {
				s.fail(err)
			}
		}
		s.secrets[id] = value
	}
	if key == nil || key.IsNull() || !value.IsKnown() {
		return value, nil
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal([]byte(value.AsString()), &fields) != nil {
		return cty.NilVal, &Fault{fmt.Sprintf("Secret %q is not a JSON object", id), "Leave the second argument out to get the whole secret."}
	}
	field, found := fields[key.AsString()]
	if !found {
		return cty.NilVal, &Fault{
			fmt.Sprintf("Secret %q has no key %q", id, key.AsString()),
			suggest.Question(key.AsString(), slices.Sorted(maps.Keys(fields))) + "Name one of the keys of its JSON object.",
		}
	}
	var content string
	if json.Unmarshal(field, &content) != nil {
		content = string(field) // such as the port, in the secrets that RDS writes
	}
	return cty.StringVal(content), nil
}

func (s *Scope) fail(err error) {
	if s.Failure == nil {
		s.Failure = err
	}
}

func (s *Scope) file(name string, _ *cty.Value) (cty.Value, error) {
	value, fault := s.ReadFile(name)
	if fault != nil {
		return cty.NilVal, fault
	}
	return value, nil
}

// ReadFile returns the text of a file that the pipeline file names. It is unknown if it is out of reach.
func (s *Scope) ReadFile(name string) (cty.Value, *Fault) {
	s.outside = true
	location := fetch.Beside(s.origin, name)
	if s.offline && fetch.IsS3(location) {
		return s.unknown("file " + location), nil
	}
	saved, err := s.client.File(s.ctx, location)
	_, remote := errors.AsType[*fetch.AWSError](err)
	switch {
	case remote:
		s.fail(err)
		return cty.UnknownVal(cty.String), nil
	case s.offline && (errors.Is(err, os.ErrNotExist) || errors.Is(err, os.ErrPermission)):
		return s.unknown("file " + name), nil
	case err != nil:
		return cty.NilVal, &Fault{"Cannot read the file", fmt.Sprintf("%s: %v. A relative path starts at the pipeline file's folder.", location, err)}
	}
	clean, bad := text.Decode(saved)
	if bad >= 0 {
		return cty.NilVal, &Fault{"The file is not text", fmt.Sprintf("Save %s as UTF-8.", location)}
	}
	return cty.StringVal(string(clean)), nil
}
