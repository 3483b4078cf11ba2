package text

import (
	"strings"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/zclconf/go-cty/cty"
)

// Native spells an expression of the JSON syntax, which was parsed from clean, in the native one.
func Native(expr hcl.Expression, clean []byte) string {
	var parts []string
	if elements, diags := hcl.ExprList(expr); !diags.HasErrors() {
		for _, element := range elements {
			parts = append(parts, Native(element, clean))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	}
	if pairs, diags := hcl.ExprMap(expr); !diags.HasErrors() {
		for _, pair := range pairs {
			parts = append(parts, Native(pair.Key, clean)+" = "+Native(pair.Value, clean))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	if literal, _ := expr.Value(nil); literal.Type() == cty.String { // without a context, a string is its own text
		return quoteTemplate(literal.AsString())
	}
	return string(expr.Range().SliceBytes(clean))
}

var escaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)

// quoteTemplate escapes the text between a template's interpolations, and leaves those as they are.
func quoteTemplate(template string) string {
	tokens, _ := hclsyntax.LexTemplate([]byte(template), "", hcl.InitialPos)
	quoted, done, depth := []byte{'"'}, 0, 0
	for _, token := range tokens {
		switch token.Type {
		case hclsyntax.TokenTemplateInterp, hclsyntax.TokenTemplateControl:
			depth++
		case hclsyntax.TokenTemplateSeqEnd:
			depth--
		default:
			if depth == 0 {
				quoted = append(append(quoted, template[done:token.Range.Start.Byte]...), escaper.Replace(string(token.Bytes))...)
				done = token.Range.End.Byte
			}
		}
	}
	return string(quoted) + template[done:] + `"`
}
