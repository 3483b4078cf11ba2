package connect

import (
	"cmp"
	"crypto/x509"
	"errors"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/problem"
)

const (
	connectTimeout = 10 * time.Second
	urlFix         = "write postgres://user:password@host:5432/database, with @ / ? # % in a password as %40 %2F %3F %23 %25, or give the password in the password attribute"
)

var (
	// What precedes the last @ may then be a host with a port, a path or a query, and not a login.
	ambiguousLogin = regexp.MustCompile(`^[^:]*[/?]|^[^:]*:\d+/|\?[a-z_]+=`)
	sslMode        = regexp.MustCompile(`[?&]sslmode=([^&]*)`)
)

// splitURL takes the login out of a URL. The password may hold unescaped
// characters: it runs to the last @, and is literal unless it is validly escaped.
func splitURL(text string) (user, password, rest string, err error) {
	scheme, rest, _ := strings.Cut(strings.TrimSpace(text), "://")
	if !strings.EqualFold(scheme, "postgres") && !strings.EqualFold(scheme, "postgresql") {
		return "", "", "", problem.New(urlFix, "the source's url does not start with postgres://")
	}
	at := strings.LastIndexByte(rest, '@')
	if at < 0 {
		return "", "", rest, nil
	}
	if ambiguousLogin.MatchString(rest[:at]) {
		return "", "", "", problem.New(urlFix, "the source's url has an @ that may or may not end the password")
	}
	user, password, _ = strings.Cut(rest[:at], ":")
	return unescape(user), unescape(password), rest[at+1:], nil
}

func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// parseLogin returns the settings that every connection starts from. Its errors never quote the URL.
func parseLogin(config gateway.Source) (*pgx.ConnConfig, error) {
	user, password, rest, err := splitURL(config.URL)
	if err != nil {
		return nil, err
	}
	if config.CA != "" {
		if rest, err = withVerifiedTLS(rest); err != nil {
			return nil, err
		}
	}
	if user = cmp.Or(config.User, user); user != "" {
		rest = url.User(user).String() + "@" + rest // so that a password file is searched for this user
	}
	login, err := pgx.ParseConfig("postgres://" + rest)
	if err != nil {
		reason := "it cannot be parsed"
		if parse, ok := errors.AsType[*pgconn.ParseConfigError](err); ok && !strings.Contains(rest, "password") {
			bare := *parse
			bare.ConnString = ""
			reason = strings.TrimPrefix(bare.Error(), "cannot parse ``: ")
		}
		return nil, problem.New(urlFix, "the source's url is not valid: %s", reason)
	}
	login.User = cmp.Or(config.User, login.User)
	login.Password = cmp.Or(config.Password, password, login.Password)
	if config.CA != "" {
		if err := trust(login, config.CA); err != nil {
			return nil, err
		}
	}
	login.ConnectTimeout = cmp.Or(login.ConnectTimeout, connectTimeout)
	login.DialFunc = buffered(login.DialFunc)
	login.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe // no named statements, which a pooler may lose
	login.RuntimeParams["client_encoding"] = "UTF8"
	login.RuntimeParams["application_name"] = cmp.Or(login.RuntimeParams["application_name"], "sluice")
	delete(login.RuntimeParams, "replication")
	return login, nil
}

func withVerifiedTLS(rest string) (string, error) {
	if mode := sslMode.FindStringSubmatch(rest); mode != nil {
		switch mode[1] {
		case "verify-ca", "verify-full":
			return rest, nil
		case "disable":
			return "", problem.New("take one of them out", "the source has both ca_file and sslmode=disable")
		}
		return strings.Replace(rest, mode[0], mode[0][:1]+"sslmode=verify-full", 1), nil
	}
	if strings.Contains(rest, "?") {
		return strings.TrimRight(rest, "&") + "&sslmode=verify-full", nil
	}
	return rest + "?sslmode=verify-full", nil
}

func trust(login *pgx.ConnConfig, certificates string) error {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(certificates)) {
		return problem.New("give a PEM file, which holds -----BEGIN CERTIFICATE-----", "the source's ca_file holds no certificate")
	}
	if !requiresTLS(login) {
		return problem.New("connect to a host, or take ca_file out", "the source has ca_file, but its url names a connection without TLS")
	}
	login.TLSConfig.RootCAs = roots
	for _, fallback := range login.Fallbacks {
		fallback.TLSConfig.RootCAs = roots
	}
	return nil
}
