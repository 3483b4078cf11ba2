package main

import (
	"fmt"
	"io"
	"os"
	"regexp"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/term"

	"github.com/sluice/sluice/gateway"
)

// The styles of console.paint.
const (
	bold   = "1"
	red    = "1;31"
	green  = "32"
	yellow = "33"
	cyan   = "36"
)

// console is an output stream that knows whether a person watches it.
type console struct {
	io.Writer
	terminal, color bool
}

func newConsole(w io.Writer) *console {
	terminal := isTerminal(w) && os.Getenv("TERM") != "dumb"
	return &console{Writer: w, terminal: terminal, color: wantsColor(terminal)}
}

func wantsColor(terminal bool) bool { return terminal && os.Getenv("NO_COLOR") == "" }

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

func (c *console) width() int {
	if file, ok := c.Writer.(*os.File); ok {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
			return width
		}
	}
	return 80
}

// printf is for messages, whose loss there is nowhere to report.
func (c *console) printf(format string, args ...any) { _, _ = fmt.Fprintf(c, format, args...) }

func (c *console) paint(style, text string) string {
	if !c.color {
		return text
	}
	return "\x1b[" + style + "m" + text + "\x1b[0m"
}

func (c *console) finding(f gateway.Finding) {
	const indent = "\n         "
	style := map[gateway.Level]string{gateway.OK: green, gateway.Warning: yellow, gateway.Failure: red}[f.Level]
	c.printf("%s  %s: %s\n", c.paint(style, fmt.Sprintf("%-7s", f.Level)), c.paint(bold, f.Subject), strings.ReplaceAll(f.Message, "\n", indent))
	if f.Fix != "" {
		c.printf("%s%s %s\n", indent[1:], c.paint(cyan, "fix:"), f.Fix) // as it is, since it may be pasted
	}
}

// oneLine keeps a name from the database from moving the cursor.
func oneLine(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

var (
	shellSafe     = regexp.MustCompile(`^[\w@%+=:,./-]+$`)
	urlLogin      = regexp.MustCompile(`://.*@`)
	namedPassword = regexp.MustCompile(`(?i)(password=)\S*`)
)

// shellWord quotes text for a command that the user may paste.
func shellWord(text string) string {
	if shellSafe.MatchString(text) {
		return text
	}
	if !strings.ContainsFunc(text, unicode.IsControl) {
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	// Printed as it is, a control character would act on the terminal, and not be pasted.
	word := []byte("$'")
	for _, b := range []byte(text) {
		if shellSafe.Match([]byte{b}) {
			word = append(word, b)
		} else {
			word = fmt.Appendf(word, `\%03o`, b)
		}
	}
	return string(word) + "'"
}

// hideLogins is for messages that echo an argument, which may be a URL given in the wrong place.
func hideLogins(message string) string {
	message = urlLogin.ReplaceAllStringFunc(message, func(login string) string {
		if strings.HasPrefix(login, "://USER:PASSWORD@") {
			return login
		}
		return "://*****@"
	})
	return namedPassword.ReplaceAllString(message, "${1}*****")
}

// thousands writes 1234567 as 1,234,567.
func thousands(n int64) string {
	digits := strconv.FormatInt(n, 10)
	for i := len(digits) - 3; i > 0 && digits[i-1] != '-'; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}

func plural[N int | int64](n N, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return thousands(int64(n)) + " " + noun + "s"
}

func byteSize(n int64) string {
	size, unit := float64(n), -1
	for ; size >= 1024 && unit < 3; unit++ {
		size /= 1024
	}
	if unit < 0 {
		return fmt.Sprintf("%d B", n)
	}
	return fmt.Sprintf("%.1f %ciB", size, "KMGT"[unit])
}
