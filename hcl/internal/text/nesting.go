package text

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
)

// MaxNesting bounds the recursion of the parser, whose stack overflow no one could catch.
const MaxNesting = 128

// MaxPieces bounds the lines, escapes and interpolations of one string, since the parser's time grows with their square.
const MaxPieces = 20_000

// hugeNumber matches numbers whose digits would take minutes to write out.
var hugeNumber = regexp.MustCompile(`[eE][-+]?[0-9]{4}|[0-9]{400}`)

func tooDeep(offset int) hcl.Diagnostics {
	return refuse(offset, "Nested too deeply",
		fmt.Sprintf("The limit is %d levels of blocks, brackets and operators. Break the expression up with locals.", MaxNesting))
}

func tooLarge(offset int) hcl.Diagnostics {
	return refuse(offset, "Number out of range", "Write a smaller number.")
}

// checkTokens counts brackets, and also the operators of each unfinished
// expression, since the parser recurses on those too.
func checkTokens(tokens hclsyntax.Tokens) hcl.Diagnostics {
	type level struct {
		operators int
		pieces    int
		byLines   bool // a newline ends an expression here
	}
	levels, depth := []level{{byLines: true}}, 0
	for _, token := range tokens {
		top := &levels[len(levels)-1]
		if token.Type == hclsyntax.TokenQuotedLit || token.Type == hclsyntax.TokenStringLit || token.Type == hclsyntax.TokenTemplateInterp {
			if top.pieces++; top.pieces > MaxPieces {
				return refuse(token.Range.Start.Byte, "String too long", fmt.Sprintf(
					"The limit is %d lines, escapes and interpolations in one string. Read long text with file().", MaxPieces))
			}
		}
		switch token.Type {
		case hclsyntax.TokenOBrack, hclsyntax.TokenTemplateControl: // a[*][*] and %{if}%{if} nest without enclosing
			top.operators++
			depth++
			fallthrough
		case hclsyntax.TokenOBrace, hclsyntax.TokenOParen, hclsyntax.TokenOQuote, hclsyntax.TokenOHeredoc, hclsyntax.TokenTemplateInterp:
			levels = append(levels, level{byLines: token.Type == hclsyntax.TokenOBrace})
			depth++
		case hclsyntax.TokenCBrack, hclsyntax.TokenCBrace, hclsyntax.TokenCParen, hclsyntax.TokenCQuote, hclsyntax.TokenCHeredoc, hclsyntax.TokenTemplateSeqEnd:
			if len(levels) > 1 {
				depth -= 1 + top.operators
				levels = levels[:len(levels)-1]
			}
		case hclsyntax.TokenComma, hclsyntax.TokenNewline, hclsyntax.TokenComment:
			if token.Type == hclsyntax.TokenComma || top.byLines && bytes.HasSuffix(token.Bytes, []byte("\n")) {
				depth -= top.operators
				top.operators = 0
			}
		case hclsyntax.TokenIdent:
			if string(token.Bytes) == "for" {
				top.byLines = false
			}
		case hclsyntax.TokenBang, hclsyntax.TokenMinus, hclsyntax.TokenPlus, hclsyntax.TokenStar, hclsyntax.TokenSlash,
			hclsyntax.TokenPercent, hclsyntax.TokenQuestion, hclsyntax.TokenAnd, hclsyntax.TokenOr,
			hclsyntax.TokenEqualOp, hclsyntax.TokenNotEqual, hclsyntax.TokenLessThan, hclsyntax.TokenLessThanEq,
			hclsyntax.TokenGreaterThan, hclsyntax.TokenGreaterThanEq:
			top.operators++
			depth++
		case hclsyntax.TokenNumberLit:
			if hugeNumber.Match(token.Bytes) {
				return tooLarge(token.Range.Start.Byte)
			}
		}
		if depth > MaxNesting {
			return tooDeep(token.Range.Start.Byte)
		}
	}
	return nil
}

// checkJSON does the same for the JSON syntax, whose strings are templates, and refuses
// comments. It reads on past syntax errors, as the parser does.
func checkJSON(clean []byte) hcl.Diagnostics {
	depth := 0
	// After a stray or missing quote, the slashes of a URL would pass for a comment.
	inStep := true
	for i := 0; i < len(clean); i++ {
		switch c := clean[i]; {
		case c == '{' || c == '[':
			if depth++; depth > MaxNesting {
				return tooDeep(i)
			}
		case c == '}' || c == ']':
			depth = max(0, depth-1)
		case inStep && commentLength(clean[i:]) > 0:
			return refuse(i, "JSON has no comments",
				`Remove every comment, or write it as a property of a block: "//": "text". The native syntax allows comments.`)
		case unicode.IsLetter(rune(c)) || c == '\'':
			word := clean[i : len(clean)-len(bytes.TrimLeftFunc(clean[i+1:], unicode.IsLetter))]
			inStep = inStep && slices.Contains([]string{"true", "false", "null"}, string(word))
			i += len(word) - 1
		case c == '"':
			end := stringEnd(clean, i)
			inStep = inStep && clean[end-1] == '"'
			var template string
			if json.Unmarshal(clean[i:end], &template) == nil && strings.ContainsAny(template, "{$%\n\r") {
				tokens, _ := hclsyntax.LexTemplate([]byte(template), "", hcl.InitialPos)
				if diags := checkTokens(tokens); diags != nil {
					return refuse(i, diags[0].Summary, diags[0].Detail)
				}
			}
			i = end - 1
		case c >= '0' && c <= '9':
			number := clean[i : len(clean)-len(bytes.TrimLeft(clean[i:], "0123456789.eE+-"))]
			if hugeNumber.Match(number) {
				return tooLarge(i)
			}
			i += len(number) - 1
		}
	}
	return nil
}

// stringEnd returns the offset after the string that opens at start, or the end of its line if it never closes.
func stringEnd(clean []byte, start int) int {
	for i := start + 1; i < len(clean); i++ {
		switch clean[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		case '\n':
			return i
		}
	}
	return len(clean)
}
