package connect

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"

	"github.com/sluice/sluice/gateway"
)

// address is where to connect and how to log in.
type address struct {
	hostPort, database string
	user, password     string
	tls                *tls.Config
	// plainFallback allows a plain connection to a server that offers no TLS.
	plainFallback bool
}

// badURL never quotes the URL: any part of a malformed one may be the password.
func badURL(format string, args ...any) error {
	return &gateway.Problem{
		Err: fmt.Errorf("the source's url "+format, args...),
		Fix: "write it as mysql://user:password@host:3306/database, optionally with ?ssl-mode=VERIFY_IDENTITY",
	}
}

// parseAddress splits the login off at the last @, so a password may hold @, #, / and ? unescaped.
func parseAddress(config gateway.Source) (address, error) {
	var a address
	scheme, rest, found := strings.Cut(strings.TrimSpace(config.URL), "://")
	if !found || !strings.EqualFold(scheme, "mysql") && !strings.EqualFold(scheme, "mariadb") {
		return a, badURL("does not start with mysql://")
	}
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		user, password, _ := strings.Cut(rest[:at], ":")
		a.user, a.password, rest = unescape(user), unescape(password), rest[at+1:]
	}
	a.user, a.password = cmp.Or(config.User, a.user), cmp.Or(config.Password, a.password)
	u, err := url.Parse("mysql://" + rest)
	if err != nil || u.Hostname() == "" || strings.ContainsAny(u.Hostname(), "[]") || u.Fragment != "" {
		return a, badURL("has no valid host and port")
	}
	port := cmp.Or(u.Port(), "3306")
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 {
		return a, badURL("has a port outside 1 to 65535")
	}
	if a.user == "" {
		return a, badURL("names no user, and the source has no user attribute")
	}
	a.hostPort, a.database = net.JoinHostPort(u.Hostname(), port), strings.TrimPrefix(u.Path, "/")
	mode, err := tlsMode(u.RawQuery)
	if err != nil {
		return a, err
	}
	return a, a.setTLS(mode, u.Hostname(), config.CA)
}

// unescape takes text with a stray % literally.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

var tlsModes = map[string]string{
	"disabled": "disabled", "disable": "disabled", "false": "disabled",
	"preferred": "preferred", "prefer": "preferred",
	"required": "required", "require": "required", "skip_verify": "required",
	"verify_ca":       "verify_ca",
	"verify_identity": "verify_identity", "verify_full": "verify_identity", "true": "verify_identity",
}

func tlsMode(query string) (mode string, err error) {
	params, err := url.ParseQuery(query)
	if err != nil {
		return "", badURL("has malformed parameters")
	}
	fold := func(text string) string { return strings.ReplaceAll(strings.ToLower(text), "-", "_") }
	for name, values := range params {
		switch fold(name) {
		case "tls", "ssl_mode", "sslmode":
			for _, value := range values {
				asked := tlsModes[fold(value)]
				if asked == "" || mode != "" && mode != asked {
					return "", badURL("needs one value for %s: DISABLED, PREFERRED, REQUIRED, VERIFY_CA or VERIFY_IDENTITY", name)
				}
				mode = asked
			}
		case "charset", "collation", "parsetime", "loc":
			// Common in an application's URL. Sluice pins these itself.
		default:
			return "", badURL("has the unknown parameter %.40q (for a certificate authority, use the attribute ca_file)", name)
		}
	}
	return mode, nil
}

func (a *address) setTLS(mode, host, ca string) error {
	config := &tls.Config{ServerName: host, MinVersion: tls.VersionTLS12}
	if ca != "" {
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM([]byte(ca)) {
			return &gateway.Problem{Err: errors.New("the source's ca_file holds no certificate"), Fix: "point ca_file at a PEM file"}
		}
		if mode == "disabled" {
			return badURL("turns TLS off, while ca_file asks for it")
		}
		if mode != "verify_ca" {
			mode = "verify_identity"
		}
	}
	switch mode {
	case "disabled":
		return nil
	case "", "preferred":
		config.InsecureSkipVerify, a.plainFallback = true, true
	case "required":
		config.InsecureSkipVerify = true
	case "verify_ca":
		config.InsecureSkipVerify = true // the chain is verified below, without the name
		config.VerifyConnection = func(state tls.ConnectionState) error {
			options := x509.VerifyOptions{Roots: config.RootCAs, Intermediates: x509.NewCertPool()}
			for _, certificate := range state.PeerCertificates[1:] {
				options.Intermediates.AddCert(certificate)
			}
			if _, err := state.PeerCertificates[0].Verify(options); err != nil {
				return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
			}
			return nil
		}
	}
	a.tls = config
	return nil
}
