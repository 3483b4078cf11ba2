package eval

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/zclconf/go-cty/cty"
	"github.com/zclconf/go-cty/cty/function"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl/internal/fetch"
	"github.com/sluice/sluice/hcl/internal/text"
	"github.com/sluice/sluice/internal/suggest"
)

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
