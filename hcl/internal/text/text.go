// Package text turns the bytes of a saved file into a parsed body, and quotes
// its lines in messages.
//
// The parser sees only UTF-8 of bounded nesting, and a quoted line shows no password.
package text

import (
	"bytes"
	"fmt"
	"regexp"
	"unicode/utf8"

	"github.com/hashicorp/hcl/v2"
	"github.com/hashicorp/hcl/v2/hclsyntax"
	"github.com/hashicorp/hcl/v2/json"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice/sluice/internal/expr"
)

// Decode returns saved as UTF-8, with LF line ends and no byte-order mark. If
// it is neither UTF-8 nor UTF-16, bad is the offset of the first wrong byte in the result; else it is -1.
func Decode(saved []byte) (clean []byte, bad int) {
	clean = bytes.TrimPrefix(fromUTF16(saved), []byte("\ufeff"))
	clean = bytes.ReplaceAll(clean, []byte("\r\n"), []byte("\n"))
	clean = bytes.ReplaceAll(clean, []byte("\r"), []byte("\n"))
	clean = bytes.TrimSuffix(clean, []byte("\x1a")) // left by Windows's copy command
	for i := 0; i < len(clean); {
		r, size := utf8.DecodeRune(clean[i:])
		if r == 0 || r == utf8.RuneError && size == 1 {
			return clean, i
		}
		i += size
	}
	return clean, -1
}

func fromUTF16(saved []byte) []byte {
	if len(saved) < 2 || len(saved)%2 != 0 {
		return saved
	}
	order := unicode.LittleEndian
	// Without a mark, the first character, which is ASCII, gives the order away.
	switch a, b := saved[0], saved[1]; {
	case a == 0xff && b == 0xfe, a != 0 && b == 0:
	case a == 0xfe && b == 0xff, a == 0 && b != 0:
		order = unicode.BigEndian
	default:
		return saved
	}
	decoded, err := unicode.UTF16(order, unicode.IgnoreBOM).NewDecoder().Bytes(saved)
	if err != nil {
		return saved
	}
	return decoded
}

// IsJSON reports whether clean is meant as HCL's JSON syntax. The native syntax cannot start with a brace, even after comments.
func IsJSON(clean []byte) bool {
	for {
		clean = bytes.TrimSpace(clean)
		length := commentLength(clean)
		if length == 0 {
			return bytes.HasPrefix(clean, []byte("{"))
		}
		clean = clean[length:]
	}
}

// commentLength returns the length of the comment that starts text, or 0 if none does.
func commentLength(text []byte) int {
	var opener, closer string
	switch {
	case bytes.HasPrefix(text, []byte("#")):
		opener, closer = "#", "\n"
	case bytes.HasPrefix(text, []byte("//")):
		opener, closer = "//", "\n"
	case bytes.HasPrefix(text, []byte("/*")):
		opener, closer = "/*", "*/"
	default:
		return 0
	}
	_, after, _ := bytes.Cut(text[len(opener):], []byte(closer))
	return len(text) - len(after)
}

// Parse decodes and parses a file. The diagnostics' ranges are offsets into clean.
func Parse(saved []byte, name string) (clean []byte, body hcl.Body, diags hcl.Diagnostics) {
	clean, bad := Decode(saved)
	if bad >= 0 {
		return clean, nil, refuse(bad, "The file is not UTF-8 or UTF-16 text",
			fmt.Sprintf("Byte 0x%02x could stand for several characters. Save the file as UTF-8.", clean[bad]))
	}
	var file *hcl.File
	if IsJSON(clean) {
		if diags = checkJSON(clean); diags == nil {
			file, diags = json.Parse(clean, name)
		}
	} else {
		clean = mendSpaces(clean)
		tokens, _ := hclsyntax.LexConfig(clean, name, hcl.InitialPos) // the parser reports the same faults
		if diags = checkTokens(tokens); diags == nil {
			file, diags = hclsyntax.ParseConfig(clean, name, hcl.InitialPos)
		}
	}
	if diags.HasErrors() {
		return clean, nil, explainSQL(clean, diags)
	}
	return clean, file.Body, nil
}

// inRowExpression matches text that ends within a row expression: on its line, or on later ones that assign nothing.
var inRowExpression = regexp.MustCompile(`\b(?:where|group|body|attributes)[ \t]*=.*(?:\n[ \t]*(?:[^\w\s}].*|[\w-]+(?:[.(].*|[ \t]*))?)*\z`)

// explainSQL rewords the first complaint of the parser that comes of writing SQL in a row expression. Those after it are its echoes.
func explainSQL(clean []byte, diags hcl.Diagnostics) hcl.Diagnostics {
	for i, diag := range diags[:min(len(diags), 10)] {
		if diag.Subject == nil || IsJSON(clean) {
			continue
		}
		at := min(diag.Subject.Start.Byte, len(clean))
		if summary, advice := expr.SQLHabit(clean, at); summary != "" && inRowExpression.Match(clean[max(0, at-4096):at]) {
			diag.Summary, diag.Detail = summary, advice
			return diags[:i+1]
		}
	}
	return diags
}

var spaceAfterHeredoc = regexp.MustCompile(`(?m)(=[ \t]*<<-?\w+)[ \t]+$`)

// mendSpaces removes two syntax errors that no one can see: spaces after the
// opening of a heredoc, and a web page's non-breaking spaces outside of strings.
func mendSpaces(clean []byte) []byte {
	clean = spaceAfterHeredoc.ReplaceAll(clean, []byte("$1"))
	const nonBreaking = "\u00a0"
	if !bytes.Contains(clean, []byte(nonBreaking)) {
		return clean
	}
	tokens, _ := hclsyntax.LexConfig(clean, "", hcl.InitialPos)
	spaced, done := make([]byte, 0, len(clean)), 0
	for _, token := range tokens {
		if token.Type == hclsyntax.TokenInvalid && string(token.Bytes) == nonBreaking {
			spaced = append(append(spaced, clean[done:token.Range.Start.Byte]...), ' ')
			done = token.Range.End.Byte
		}
	}
	return append(spaced, clean[done:]...)
}

func refuse(offset int, summary, detail string) hcl.Diagnostics {
	at := hcl.Range{Start: hcl.Pos{Byte: offset}, End: hcl.Pos{Byte: offset + 1}}
	return hcl.Diagnostics{{Severity: hcl.DiagError, Summary: summary, Detail: detail, Subject: &at}}
}
