package redis

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
)

// endpoint is where Redis is and how to log in.
type endpoint struct {
	addr           string
	user, password string
	db             int
	tls            *tls.Config
}

// parseEndpoint reads the login by hand, because people paste passwords without escaping them.
// No error quotes the URL: in one that does not parse, any part may be the password.
func parseEndpoint(config gateway.State) (endpoint, error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(config.URL), "://")
	scheme = strings.ToLower(scheme)
	if scheme != "redis" && scheme != "rediss" {
		return endpoint{}, badURL("does not start with redis:// or rediss://")
	}
	var e endpoint
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		login := rest[:at]
		if strings.Contains(login, "?") && strings.Contains(login, "password=") {
			return endpoint{}, badURL("has options, which Sluice does not take")
		}
		user, password, both := strings.Cut(login, ":")
		if !both && config.Password == "" {
			user, password = "", login // as redis-cli reads it
		}
		e.user, e.password, rest = unescape(user), unescape(password), rest[at+1:]
	}
	e.user, e.password = cmp.Or(config.User, e.user), cmp.Or(config.Password, e.password)

	u, err := url.Parse("//" + rest)
	if err != nil || u.Hostname() == "" || strings.Contains(rest, "#") {
		return endpoint{}, badURL("has no valid host and port")
	}
	if u.RawQuery != "" {
		return endpoint{}, badURL("has options, which Sluice does not take")
	}
	port := cmp.Or(u.Port(), "6379")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return endpoint{}, badURL("has no valid host and port")
	}
	e.addr = net.JoinHostPort(u.Hostname(), port)
	if e.db, err = strconv.Atoi(cmp.Or(strings.Trim(u.Path, "/"), "0")); err != nil || e.db < 0 {
		return endpoint{}, badURL("has a path that is not a database number")
	}
	if scheme == "rediss" {
		e.tls = &tls.Config{ServerName: u.Hostname(), MinVersion: tls.VersionTLS12}
	}
	return e, e.trust(config.CA)
}

func (e *endpoint) trust(pem string) error {
	if pem == "" {
		return nil
	}
	if e.tls == nil {
		return &gateway.Problem{
			Err: errors.New("the state has a ca_file, but its redis:// url does not use TLS"),
			Fix: "start the url with rediss://, or remove ca_file",
		}
	}
	e.tls.RootCAs = x509.NewCertPool()
	if !e.tls.RootCAs.AppendCertsFromPEM([]byte(pem)) {
		return &gateway.Problem{
			Err: errors.New("the state's ca_file holds no certificate"),
			Fix: "give a PEM file, which starts with -----BEGIN CERTIFICATE-----",
		}
	}
	return nil
}

// unescape takes text that is not validly escaped as it stands.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

func badURL(fault string) error {
	return &gateway.Problem{
		Err: errors.New("the state's url " + fault),
		Fix: "write it as redis://[user:password@]host[:port][/database], or with rediss:// for TLS",
	}
}
