package text

import (
	"bytes"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/serverurl"
	"github.com/sluice/sluice/internal/suggest"
)

// Stars stands in for what is hidden, whatever its length.
const Stars = "*****"

// snippetReach is how many bytes of a long line are shown on each side of a mistake.
const snippetReach = 120

// Passwords are found by pattern and not by parsing, because the files that
// get quoted are the ones that do not parse.
var (
	assignment    = regexp.MustCompile(`(?m)([\pL_][\pL\d_-]*)"?[ \t]*[=:][ \t]*|^[ \t]*([\pL_][\pL\d_-]*)[ \t]+`)
	secretName    = regexp.MustCompile(`(?i)pass|pwd|secret|token|credential|(^|[_-])(pw|key)$`)
	credentials   = regexp.MustCompile(`(?://[^:/\s]*|["'=\s][^:/\s"'=]*):([^/\n][^\n]*|/[^/\n][^\n]*)@`)
	urlPassword   = regexp.MustCompile(`://(?:[^:/\s]*:)?([^\n]*)@`)
	namedPassword = regexp.MustCompile(`(?i)(password=)\S*`)
	authParameter = regexp.MustCompile(`[?&]auth=([^"\s]*)`)                             // the password, to some Redis clients
	badPort       = regexp.MustCompile(`://[^:/\s"@\[]*:(\d*[^\d/?,\s"@][^\s"@]*)["\s]`) // a password, if @host was left out
	serverURL     = regexp.MustCompile(`\w+://[^:"\n]*:([^"\n]*)`)
	reference     = regexp.MustCompile(`^(?:"\$\{)?(?:(?:env|file)\(\\?"[^"]*"\)|secret\([^()]*\)|local\.[\w-]+)(?:\}")?[\s,}]*$`)
	envWithValue  = regexp.MustCompile(`^(?:"\$\{)?env\(\\?"[^"]*",\s*`)
	heredocOpener = regexp.MustCompile(`^<<-?(\w+)`)
	localName     = regexp.MustCompile(`local\.([\pL\d_-]+)`)
)

// Quoter quotes lines of a file without the passwords written in it.
type Quoter struct {
	clean  []byte
	json   bool
	hidden []bool
}

// NewQuoter finds the passwords in clean.
func NewQuoter(clean []byte) *Quoter {
	q := &Quoter{clean: clean, json: IsJSON(clean), hidden: make([]bool, len(clean))}
	feeds := map[string]bool{} // locals that a password is made of
	hide := func(start, end int) {
		for i := start; i < end; i++ {
			q.hidden[i] = true
		}
	}
	note := func(start, end int) {
		for _, match := range localName.FindAllSubmatch(clean[start:end], -1) {
			feeds[string(match[1])] = true
		}
	}
	for _, pattern := range []*regexp.Regexp{urlPassword, badPort, credentials, authParameter} {
		for _, match := range pattern.FindAllSubmatchIndex(clean, -1) {
			hide(match[2], match[3])
			note(match[2], match[3])
		}
	}
	for _, match := range serverURL.FindAllSubmatchIndex(clean, -1) {
		if written := string(clean[match[0]:match[1]]); !strings.Contains(written, "${") && serverurl.Garbled(written) {
			hide(match[2], match[3])
		}
	}
	assignments := assignment.FindAllSubmatchIndex(clean, -1)
	secretive := map[string]bool{}
	for round, known := 0, -1; known < len(feeds) && round < 8; round++ {
		known = len(feeds)
		done := 0
		for _, match := range assignments {
			if match[0] < done {
				continue
			}
			name := string(clean[max(match[2], match[4]):max(match[3], match[5])])
			if _, seen := secretive[name]; !seen {
				secretive[name] = secretName.MatchString(name) || len(name) > 5 && suggest.Closest(name, []string{"password", "mask_key"}) != ""
			}
			if !secretive[name] && !feeds[name] {
				continue
			}
			start := match[1]
			if rest := clean[start:]; bytes.HasPrefix(rest, []byte("= ")) || bytes.HasPrefix(rest, []byte("=\"")) {
				start++
			}
			done = q.valueEnd(start)
			note(start, done)
			if value := clean[start:done]; !reference.Match(value) {
				hide(start+len(envWithValue.Find(value)), done)
			}
		}
	}
	return q
}

// valueEnd returns where the value at start ends, erring on the late side.
func (q *Quoter) valueEnd(start int) int {
	rest := q.clean[start:]
	if match := heredocOpener.FindSubmatch(rest); match != nil {
		end := 0
		for line := range bytes.Lines(rest) {
			if end += len(line); bytes.Equal(bytes.TrimSpace(line), match[1]) {
				break
			}
		}
		return start + end
	}
	if bytes.HasPrefix(rest, []byte(`"`)) && q.json {
		if end := stringEnd(q.clean, start); end < len(q.clean) && strings.IndexByte(",}", q.clean[end]) >= 0 {
			return end
		}
	}
	open := 0
	for i := 0; i < len(rest); i++ {
		switch rest[i] {
		case '"':
			i = stringEnd(rest, i) - 1
		case '(', '[':
			open++
		case ')', ']':
			open--
		case '\n':
			if open <= 0 && i > 0 {
				return start + i
			}
		}
	}
	return len(q.clean)
}

// Hides reports whether the byte at offset is part of a password.
func (q *Quoter) Hides(offset int) bool {
	return offset >= 0 && offset < len(q.hidden) && q.hidden[offset]
}

// Quotation is one line of a file, with a stretch of it marked.
type Quotation struct {
	// Line and Column count from 1, in the file.
	Line, Column   int
	Before, Marked string
	After          string
}

// Quote returns the line that holds the bytes from start to end.
func (q *Quoter) Quote(start, end int) Quotation {
	start = max(0, min(start, len(bytes.TrimRight(q.clean, "\n"))))
	from := bytes.LastIndexByte(q.clean[:start], '\n') + 1
	line, _, _ := bytes.Cut(q.clean[from:], []byte("\n"))
	to := from + len(line)
	end = max(start, min(end, to, start+2*snippetReach))
	quotation := Quotation{
		Line:   1 + bytes.Count(q.clean[:from], []byte("\n")),
		Column: 1 + utf8.RuneCount(q.clean[from:start]),
	}
	// A mark that touches a password covers all of it, or the stars would show where the fault lies.
	for start > from && q.Hides(start) && q.Hides(start-1) {
		start--
	}
	for end < to && q.Hides(end) && (end == start || q.Hides(end-1)) {
		end++
	}
	quotation.Before = q.show(max(from, start-snippetReach), start)
	quotation.Marked = q.show(start, end)
	quotation.After = q.show(end, min(to, end+snippetReach))
	if start-snippetReach > from {
		quotation.Before = "..." + quotation.Before
	}
	if end+snippetReach < to {
		quotation.After += "..."
	}
	return quotation
}

func (q *Quoter) show(start, end int) string {
	var shown strings.Builder
	for i, r := range string(q.clean[start:end]) {
		switch {
		case q.hidden[start+i]:
			if i == 0 || !q.hidden[start+i-1] {
				shown.WriteString(Stars)
			}
		case r == '\t':
			shown.WriteString("  ")
		case unicode.IsControl(r):
			shown.WriteRune(utf8.RuneError)
		default:
			shown.WriteRune(r)
		}
	}
	return shown.String()
}

// HideURLPasswords returns message without the passwords of any URLs in it.
func HideURLPasswords(message string) string {
	match := urlPassword.FindStringSubmatchIndex(message)
	if match == nil || strings.Contains(message[match[0]:match[1]], "USER:PASSWORD") {
		return hideNamedPasswords(message)
	}
	return hideNamedPasswords(message[:match[2]] + Stars + message[match[3]:])
}

func hideNamedPasswords(message string) string {
	return namedPassword.ReplaceAllString(message, "${1}"+Stars)
}
