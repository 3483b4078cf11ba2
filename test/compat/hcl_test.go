package compat

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/sluice/sluice/hcl"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

// Together the files use every released block, attribute, choice and function. Each must still load, and mean the same.
func TestPipelineFiles(t *testing.T) {
	cloud := fakeaws.Start(t)
	cloud.SetSecret("login", `{"password":"from a secret"}`)
	testbed.SetAWSEnv(t, cloud.URL)
	t.Setenv("COMPAT_SET", "from a variable")
	authority := testbed.WrongCAFile(t)
	t.Setenv("COMPAT_CA_FILE", authority)

	dir := must(filepath.Abs(filepath.Join("testdata", "pipelines")))
	portable := strings.NewReplacer(dir, "DIR", string(must(os.ReadFile(authority))), "CERTIFICATE")
	var meanings facts
	for _, entry := range must(os.ReadDir(dir)) {
		if filepath.Ext(entry.Name()) == ".txt" {
			continue
		}
		pipeline, err := hcl.Load(t.Context(), filepath.Join(dir, entry.Name()))
		if err != nil {
			t.Fatalf("a released pipeline file no longer loads: %v", err)
		}
		walk(entry.Name(), reflect.ValueOf(pipeline), func(path, value string) {
			meanings.add("%s = %q", path, portable.Replace(value))
		})
	}
	meanings.mustKeep(t, "pipelines.txt")
}

// walk visits the values in v's exported fields.
func walk(path string, v reflect.Value, visit func(path, value string)) {
	if v.Kind() == reflect.Pointer {
		if v.IsNil() {
			return
		}
		v = v.Elem()
	}
	switch kind := v.Kind(); {
	case kind == reflect.Func:
	case kind == reflect.Slice:
		for i := range v.Len() {
			walk(fmt.Sprintf("%s[%d]", path, i), v.Index(i), visit)
		}
	case kind == reflect.Struct && !v.Type().Implements(reflect.TypeFor[fmt.Stringer]()):
		for field, value := range v.Fields() {
			if field.IsExported() {
				walk(path+" "+field.Name, value, visit)
			}
		}
	default:
		visit(path, fmt.Sprint(v.Interface()))
	}
}
