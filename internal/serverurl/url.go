package serverurl

import (
	"cmp"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// URL is a server's URL, taken apart and unescaped.
type URL struct {
	// Database is the path, without its first slash.
	Database string

	kind   *Kind
	scheme string
	// login is the text before the @, and location the text after it, both as written.
	login, location string
	hasLogin        bool
	hosts           []host
	parameters      []parameter
}

// host has an empty name or port where the URL leaves it out.
type host struct{ name, port string }

type parameter struct {
	name, value string
	written     string
}

var secretName = regexp.MustCompile(`(?i)(password|passwd|pwd|secret|token|^scram_.*_key)$`)

func (p parameter) secret() bool { return secretName.MatchString(p.name) }

// Parse takes apart a URL of any kind. It does not judge the parameters. The error is an [*Error].
func Parse(raw string) (*URL, error) { return cmp.Or(KindOf(raw), Postgres).parse(raw) }

// parse takes raw apart. The login ends at the last @, unless that is in the value of a known parameter.
// Where that leaves two readings, it is up to [Kind.Normalize] to refuse them.
func (k *Kind) parse(raw string) (*URL, error) {
	u, err := k.read(raw)
	if err == nil && k.Name == "postgres" && loginLikeLocation.MatchString(u.login) {
		err = u.checkOneReading() // any name may be a server's setting, so the other reading is likely
	}
	if err != nil {
		return nil, err
	}
	return u, nil
}

var (
	loginLikeLocation = regexp.MustCompile(`^[^:]*[/?]|^[^:]*:\d+/|\?[a-z_]+=`)
	// strayPassword matches a password parameter that a wrong separator has joined to another part.
	strayPassword = regexp.MustCompile(`(?i)[?&;, ](ssl)?(password|pwd)=`)
	// straySecurity matches, likewise, a parameter without which the connection would be less safe.
	straySecurity = regexp.MustCompile(`(?i)[?&;, ]((ssl|tls|gss)[\w-]*|channel_binding|require_auth)=`)
)

func (k *Kind) read(raw string) (*URL, error) {
	if KindOf(raw) != k {
		return nil, &Error{
			Fault: "must start with " + strings.Join(k.Schemes, ":// or ") + "://",
			Fix:   "write it as " + k.Example, garbled: true,
		}
	}
	scheme, rest, _ := strings.Cut(strings.TrimSpace(raw), "://")
	scheme = strings.ToLower(scheme)

	last := strings.LastIndexByte(rest, '@')
	u := k.readAt(scheme, rest, last)
	var inParameter []*URL
	for _, at := range loginEnds(rest) {
		if at == last {
			break
		}
		if other := k.readAt(scheme, rest, at); other != nil && other.explainsEveryAt() {
			inParameter = append(inParameter, other)
		}
	}
	switch {
	case len(inParameter) > 1, len(inParameter) == 1 && u != nil && strings.ContainsAny(u.location, "/:"):
		return nil, ambiguous()
	case len(inParameter) == 1:
		u = inParameter[0]
	case u == nil:
		return nil, k.malformed()
	}
	const separators = "put ? before the first parameter, and & between parameters"
	if user, _, _ := strings.Cut(u.login, ":"); strayPassword.MatchString(user) || u.hasStray(strayPassword) {
		return nil, &Error{Fault: "has a password inside another of its parts", Fix: separators, garbled: true}
	}
	if u.hasStray(straySecurity) {
		return nil, &Error{Fault: "has a parameter about security inside another of its parts, where it has no effect", Fix: separators}
	}
	return u, nil
}

// loginEnds lists the offsets of the @ signs that a host could follow, after -1 if rest could start with one.
func loginEnds(rest string) []int {
	var ends []int
	for at := -1; at < len(rest); at++ {
		if at >= 0 && rest[at] != '@' {
			continue
		}
		user, _, _ := strings.Cut(rest[:max(at, 0)], ":")
		after := rest[at+1:]
		next := strings.IndexAny(after, "@/?")
		if !strings.ContainsAny(user, "/?") && (next < 0 || after[next] != '@') {
			ends = append(ends, at)
		}
	}
	return ends
}

// explainsEveryAt reports whether each @ after the login is in the value of a known parameter.
func (u *URL) explainsEveryAt() bool {
	return !strings.Contains(u.Server(), "@") && !slices.ContainsFunc(u.parameters, func(p parameter) bool {
		return strings.Contains(p.written, "@") && !u.kind.knows(p.name)
	})
}

// hasStray looks in all that follows the login, but for the values of passwords.
func (u *URL) hasStray(pattern *regexp.Regexp) bool {
	return pattern.MatchString(u.Server()) ||
		slices.ContainsFunc(u.parameters, func(p parameter) bool { return !p.secret() && pattern.MatchString(p.written) })
}

// readAt returns the reading whose login ends at this offset, or has none for -1. It is nil if no location follows.
func (k *Kind) readAt(scheme, rest string, at int) *URL {
	u := &URL{kind: k, scheme: scheme, login: rest[:max(at, 0)], location: rest[at+1:], hasLogin: at >= 0}
	server, query, _ := strings.Cut(u.location, "?")
	hosts, path, _ := strings.Cut(server, "/")
	sound := k.Name == "postgres" || !strings.Contains(strings.TrimSuffix(u.location, "#"), "#")
	unescape := func(text string) string {
		if k.Name == "postgres" {
			text = strings.Trim(text, " ") // as libpq does
		} else {
			text = strings.TrimSuffix(text, "#")
		}
		plain, err := url.PathUnescape(text)
		sound = sound && err == nil && !strings.Contains(plain, "\x00")
		return plain
	}
	for written := range strings.SplitSeq(hosts, ",") {
		h, ok := splitHost(written)
		sound = sound && ok
		u.hosts = append(u.hosts, host{unescape(h.name), h.port})
	}
	u.Database = unescape(path)
	for written := range strings.SplitSeq(query, "&") {
		if name, value, _ := strings.Cut(written, "="); written != "" {
			u.parameters = append(u.parameters, parameter{unescape(name), unescape(value), written})
		}
	}
	if !sound {
		return nil
	}
	return u
}

// hostAndPort matches an IPv6 address in brackets, a socket's escaped folder or a name, and then a port.
var hostAndPort = regexp.MustCompile(`^ *(?:\[([\w:.%-]+)\]|(%2[fF][^:@]*|(?:[\pL\pM\d._-]|%[0-9a-fA-F]{2})*)) *(?:: *(\d*))? *$`)

func splitHost(written string) (h host, ok bool) {
	if match := hostAndPort.FindStringSubmatch(written); match != nil {
		h = host{match[1] + match[2], match[3]}
		return h, h.port == "" || isPort(h.port)
	}
	if colon := strings.LastIndexByte(written, ':'); colon > 0 { // an IPv6 address without its brackets
		h = host{written[:colon], written[colon+1:]}
	}
	return h, net.ParseIP(h.name) != nil && isPort(h.port)
}

func isPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

// oneHost checks a URL for a client that has no default host, and tries no second one.
func (u *URL) oneHost() error {
	if len(u.hosts) > 1 || u.hosts[0].name == "" || strings.ContainsFunc(u.hosts[0].name, func(r rune) bool { return r == '/' || unicode.IsSpace(r) }) {
		return &Error{Fault: "must name one host", Fix: "give a host and port, not a list or a socket", garbled: true}
	}
	return nil
}

func (u *URL) addr(defaultPort string) string {
	return net.JoinHostPort(u.hosts[0].name, cmp.Or(u.hosts[0].port, defaultPort))
}

// credentials returns the login's user and password. One that is not validly escaped is taken as it stands.
func (u *URL) credentials() (user, password string) {
	user, password, _ = strings.Cut(u.login, ":")
	return unescapeIfValid(user), unescapeIfValid(password)
}

func unescapeIfValid(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// Server returns the hosts and the database as they are written, which is safe to show.
func (u *URL) Server() string {
	server, _, _ := strings.Cut(u.location, "?")
	return server
}

// Masked returns a database's URL with standIn for each password, and whether there was one.
func (u *URL) Masked(standIn string) (masked string, hadPassword bool) {
	masked = u.scheme + "://"
	if user, _, found := strings.Cut(u.login, ":"); found {
		masked, hadPassword = masked+user+":"+standIn+"@", true
	} else if u.hasLogin {
		masked += user + "@"
	}
	masked += u.Server()
	separator := "?"
	for _, p := range u.parameters {
		if p.secret() {
			p.written, hadPassword = p.name+"="+standIn, true
		}
		masked, separator = masked+separator+p.written, "&"
	}
	return masked, hadPassword
}

// refuse returns the error for the parameter at index i. It quotes the name unless that may be a piece of a password.
func (u *URL) refuse(i int, fault, fix string) error {
	p := u.parameters[i]
	// A password runs on into the parameters if it holds an unescaped &, or if the host after it was left out.
	afterPassword := slices.ContainsFunc(u.parameters[:i], parameter.secret)
	beforeQuery := u.login + u.Server()
	hostLeftOut := strings.Contains(beforeQuery, ":") && (!u.hasLogin || !strings.Contains(u.Server(), "/"))
	if u.kind.knows(p.name) || !afterPassword && !hostLeftOut && strings.Contains(p.written, "=") {
		return &Error{Fault: fmt.Sprintf("has the parameter %.40q, %s", p.name, fault), Fix: fix}
	}
	return &Error{Fault: fmt.Sprintf("has a parameter, number %d, %s", i+1, fault), Fix: fix, garbled: true}
}

const escapeAdvice = "in a password or a parameter write @ as %40, / as %2F, ? as %3F, # as %23 and % as %25, or give the password in the password attribute"

func ambiguous() error {
	return &Error{Fault: "is ambiguous where the password ends", Fix: escapeAdvice, garbled: true}
}

func (k *Kind) malformed() error {
	return &Error{Fault: "is malformed", Fix: "check the host and port; " + escapeAdvice + "; the form is " + k.Example, garbled: true}
}
