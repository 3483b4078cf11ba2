// Package sqltext reads SQL: what a logged statement does to which tables, and
// whether a condition is no more than a condition.
//
// It does no I/O, and rejects no logged statement: where the parser gives up,
// the statement's tokens still say which tables it may concern.
package sqltext

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
)

// The bits of sql_mode that change what a statement means.
const (
	modeRealAsFloat        = 1
	modeANSIQuotes         = 4
	modeMSSQL              = 1 << 10
	modeNoBackslashEscapes = 1 << 20
	modeStrict             = 1<<21 | 1<<22
)

type tokenKind byte

const (
	end tokenKind = iota
	word
	quotedName
	literal
	symbol
)

type token struct {
	kind tokenKind
	// text is without its quotes, and sql[from:to] is with them.
	text     string
	from, to int
}

// is reports whether the token is one of the keywords or symbols.
func (t token) is(keywords ...string) bool {
	return (t.kind == word || t.kind == symbol) && slices.ContainsFunc(keywords, func(k string) bool { return strings.EqualFold(k, t.text) })
}

func (t token) isName() bool { return t.kind == word || t.kind == quotedName }

type tokens []token

func (ts tokens) at(i int) token {
	if i < 0 || i >= len(ts) {
		return token{}
	}
	return ts[i]
}

// skip returns the first index from i on that holds none of the keywords.
func (ts tokens) skip(i int, keywords ...string) int {
	for ts.at(i).is(keywords...) {
		i++
	}
	return i
}

func (ts tokens) find(keywords ...string) int {
	return slices.IndexFunc(ts, func(t token) bool { return t.is(keywords...) })
}

func isWordByte(b byte) bool {
	return b >= 0x80 || b == '_' || b == '$' || b >= '0' && b <= '9' || b|0x20 >= 'a' && b|0x20 <= 'z'
}

// tokenize drops comments, but reads those that the server executes. Plain is
// false if the text has one of those, a hint, or an unclosed quote or comment.
func tokenize(sql string, session Session) (ts tokens, plain bool) {
	plain = true
	mode := session.SQLMode
	executed := false
	past := func(i int, closer string) int {
		if n := strings.Index(sql[i:], closer); n >= 0 {
			return i + n + len(closer)
		}
		return len(sql)
	}
	for i := 0; i < len(sql); {
		switch rest := sql[i:]; {
		case rest[0] <= ' ':
			i++
		case strings.HasPrefix(rest, "/*!") || strings.HasPrefix(rest, "/*M!") && session.Engine != gateway.MySQL:
			i, executed, plain = len(sql)-len(strings.TrimLeft(sql[past(i, "!"):], "0123456789")), true, false
		case executed && strings.HasPrefix(rest, "*/"):
			i, executed = i+2, false
		case strings.HasPrefix(rest, "/*"):
			i, plain = past(i+2, "*/"), plain && strings.Contains(rest[2:], "*/") && rest[2] != '+'
		case rest[0] == '#' || strings.HasPrefix(rest, "--") && (len(rest) == 2 || rest[2] <= ' ' || rest[2] == 0x7f):
			i = past(i, "\n")
		case rest[0] == '`' || rest[0] == '\'' || rest[0] == '"' || rest[0] == '[' && mode&modeMSSQL != 0:
			t, closed := readQuoted(sql, i, mode)
			ts, i, plain = append(ts, t), t.to, plain && closed
		default:
			t := token{kind: symbol, from: i, to: i + 1}
			for isWordByte(rest[0]) && t.to < len(sql) && isWordByte(sql[t.to]) {
				t.to++
			}
			if t.text = sql[i:t.to]; isWordByte(rest[0]) {
				t.kind = word
			}
			ts, i = append(ts, t), t.to
		}
	}
	return ts, plain
}

func readQuoted(sql string, from int, mode uint64) (t token, closed bool) {
	quote := sql[from]
	t = token{kind: literal, from: from, to: len(sql)}
	if quote == '[' {
		quote = ']'
	}
	if quote == '`' || quote == ']' || quote == '"' && mode&modeANSIQuotes != 0 {
		t.kind = quotedName
	}
	var text []byte
	for i := from + 1; i < len(sql) && !closed; i++ {
		switch b, last := sql[i], i+1 == len(sql); {
		case b == '\\' && !last && t.kind == literal && mode&modeNoBackslashEscapes == 0:
			i++
			if b = sql[i]; strings.IndexByte("0nrtbZ", b) >= 0 {
				b = "\x00\n\r\t\b\x1a"[strings.IndexByte("0nrtbZ", b)]
			}
			text = append(text, b)
		case b == quote && (last || sql[i+1] != quote):
			t.to, closed = i+1, true
		case b == quote:
			i++
			fallthrough
		default:
			text = append(text, b)
		}
	}
	t.text = string(text)
	return t, closed
}

// Literals returns the strings in a type such as enum('a','b').
func Literals(sql string) (texts []string) {
	ts, _ := tokenize(sql, Session{})
	for _, t := range ts {
		if t.kind == literal {
			texts = append(texts, t.text)
		}
	}
	return texts
}

// CheckCondition returns an error unless text, put in parentheses on a line of its own, stays inside them, takes no lock and writes no file.
func CheckCondition(text string) error {
	ts, plain := tokenize(text, Session{})
	if !plain || strings.ContainsRune(text, 0) {
		return errors.New("it holds an unclosed quote or comment, or a comment that the server would execute")
	}
	depth := 0
	for i, t := range ts {
		switch {
		case t.is("("):
			depth++
		case t.is(")"):
			depth--
		case t.is(";", "INTO", "OUTFILE", "DUMPFILE", "UPDATE", "LOCK", "GET_LOCK") && !ts.at(i-1).is("."), t.is("SHARE") && ts.at(i-1).is("FOR"):
			return fmt.Errorf("it holds %s", t.text)
		}
		if depth < 0 {
			break
		}
	}
	if depth != 0 {
		return errors.New("its parentheses do not match")
	}
	return nil
}

// CheckQuery is CheckCondition for one whole SELECT.
func CheckQuery(text string) error {
	if ts, _ := tokenize(text, Session{}); !ts.at(0).is("SELECT", "WITH", "(") {
		return errors.New("it is no SELECT")
	}
	return CheckCondition(text)
}

// redact blanks the table options in which FEDERATED, CONNECT and Spider tables keep a password.
func redact(sql string, ts tokens) string {
	var out strings.Builder
	done := 0
	for i, t := range ts {
		option := ts.at(i - 1)
		if option.is("=") {
			option = ts.at(i - 2)
		}
		option.kind = word // MariaDB quotes an engine's options
		if t.kind == literal && (option.is("CONNECTION", "OPTION_LIST", "PASSWORD", "REMOTE_PASSWORD") ||
			option.is("COMMENT") && strings.Contains(strings.ToLower(t.text), `password "`)) {
			out.WriteString(sql[done:t.from] + "'<redacted>'")
			done = t.to
		}
	}
	return out.String() + sql[done:]
}
