package serverurl

import (
	"fmt"
	"net/url"
	"strings"
	"unicode/utf8"
)

// MaxLength is the longest URL that Normalize takes, in bytes.
const MaxLength = 8192

// Normalize returns a URL that a person wrote with a lower-case scheme, and its user and password escaped.
// It refuses one that could be read in two ways. The error is an [*Error].
func (k *Kind) Normalize(raw string) (string, error) {
	if len(raw) > MaxLength {
		return "", &Error{Fault: fmt.Sprintf("is longer than %d bytes", MaxLength), Fix: "give a long password in the password attribute", garbled: true}
	}
	u, err := k.read(raw)
	if err != nil {
		return "", err
	}
	if err := u.checkOneReading(); err != nil {
		return "", err
	}
	start := strings.Replace(u.scheme, "mariadb", "mysql", 1) + "://"
	if !u.hasLogin {
		return start + u.location, nil
	}
	user, password := u.credentials()
	_, written, hasPassword := strings.Cut(u.login, ":")
	switch {
	case !hasPassword:
		return start + url.User(user).String() + "@" + u.location, nil
	case !utf8.ValidString(password):
		password = written // no encoder writes this, so every % is itself
	case password != written && strings.ContainsAny(written, "@/?#"):
		return "", &Error{Fault: "has a password that is ambiguous, being escaped only in part", Fix: escapeAdvice, garbled: true}
	}
	return start + url.UserPassword(user, password).String() + "@" + u.location, nil
}

// checkOneReading refuses u unless it is plausible, and no reading with a shorter login is.
func (u *URL) checkOneReading() error {
	if user, _, _ := strings.Cut(u.login, ":"); strings.ContainsAny(user, "/?") {
		return ambiguous()
	}
	if !u.plausible() {
		return u.kind.malformed()
	}
	if !u.hasLogin || strings.Contains(u.location, "@") {
		return nil
	}
	rest := u.login + "@" + u.location
	for _, at := range loginEnds(rest) {
		if other := u.kind.readAt(u.scheme, rest, at); at < len(u.login) && other != nil && other.plausible() {
			return ambiguous()
		}
	}
	return nil
}

// plausible reports whether the location has the usual form, host[:port][/database][?name=value].
func (u *URL) plausible() bool {
	server, query, hasQuery := strings.Cut(u.location, "?")
	hosts, path, _ := strings.Cut(server, "/")
	switch {
	case strings.Contains(u.location, "#"), strings.Contains(path, "/"), query != "" && !strings.Contains(query, "="):
		return false
	case strings.ContainsFunc(u.location, func(r rune) bool { return r < ' ' || r == 0x7f }):
		return false
	case u.kind.Name == "redis" && strings.Trim(path, "0123456789") != "":
		return false
	case hosts == "": // a socket, named by the query or, for Postgres, by its defaults
		return hasQuery || u.kind.Name == "postgres" && path != ""
	}
	for written := range strings.SplitSeq(hosts, ",") {
		if !hostAndPort.MatchString(written) || strings.HasSuffix(written, ":") || strings.Contains(written, " ") {
			return false
		}
	}
	return true
}
