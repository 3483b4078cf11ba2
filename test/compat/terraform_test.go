package compat

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/ext/typeexpr"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"

	"github.com/sluice/sluice/test/testbed"
)

func TestTerraformModule(t *testing.T) {
	var module facts
	for _, path := range must(filepath.Glob(filepath.Join(testbed.Root(t), "terraform", "*.tf"))) {
		file, diags := hclsyntax.ParseConfig(must(os.ReadFile(path)), path, hcl.InitialPos)
		if diags.HasErrors() {
			t.Fatal(diags)
		}
		for _, block := range file.Body.(*hclsyntax.Body).Blocks {
			attributes := block.Body.Attributes
			switch block.Type {
			case "variable":
				kind, _, diags := typeexpr.TypeConstraintWithDefaults(attributes["type"].Expr)
				if diags.HasErrors() {
					t.Fatal(diags)
				}
				module.addVariable("var."+block.Labels[0], kind, attributes["default"] != nil)
			case "output":
				module.addOutput("output."+block.Labels[0], attributes["value"].Expr)
			}
		}
	}

	// A caller also breaks on something new that it must give, unless that is inside something new.
	old := released(t, "terraform.txt")
	for _, fact := range module {
		name, required := strings.CutSuffix(fact, " is required")
		parent := name[:max(0, strings.LastIndexByte(name, '.'))]
		if required && (parent == "var" || slices.Contains(old, parent+" has type object")) && !slices.Contains(old, fact) {
			t.Errorf("%s is required, and was not in the release: give it a default", name)
		}
	}
	for _, fact := range old {
		if strings.HasSuffix(fact, " is required") {
			module = append(module, fact) // it may have become optional
		}
	}
	module.mustKeep(t, "terraform.txt")
}

func (f *facts) addVariable(name string, kind cty.Type, optional bool) {
	if !optional {
		f.add("%s is required", name)
	}
	word, _, _ := strings.Cut(typeexpr.TypeString(kind), "(")
	f.add("%s has type %s", name, word)
	switch {
	case kind.IsCollectionType():
		f.addVariable(name+"[*]", kind.ElementType(), true)
	case kind.IsObjectType():
		for attribute, inner := range kind.AttributeTypes() {
			f.addVariable(name+"."+attribute, inner, kind.AttributeOptional(attribute))
		}
	}
}

// addOutput adds an output, and those of its attributes that its expression spells out.
func (f *facts) addOutput(name string, value hclsyntax.Expression) {
	f.add("%s exists", name)
	switch value := value.(type) {
	case *hclsyntax.ObjectConsExpr:
		for _, item := range value.Items {
			f.addOutput(name+"."+hcl.ExprAsKeyword(item.KeyExpr), item.ValueExpr)
		}
	case *hclsyntax.ForExpr:
		f.addOutput(name+"[*]", value.ValExpr)
	}
}
