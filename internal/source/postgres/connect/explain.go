package connect

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/problem"
)

// badSettingCodes are the server's answers at login to a setting that is unknown, misnamed, malformed, invalid or fixed.
var badSettingCodes = []string{problem.CodeUndefinedObject, "42602", "42601", "22023", "55P02"}

// explainLogin makes a Problem of a failed login that trying again will not cure.
func explainLogin(err error, login *pgx.ConnConfig) error {
	user := Quote(login.User)
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	var fix string
	switch code := problem.SQLState(err); {
	case code == problem.CodeBadPassword:
		fix = "correct the user or the password; " +
			"in a URL, write a percent sign as %25, or give the password in the password attribute"
	case code == problem.CodeNotAuthorized:
		fix = "check that role " + user + " exists and has LOGIN, and that pg_hba.conf admits it from this host with this sslmode"
	case code == problem.CodeNoDatabase:
		fix = "correct the database name at the end of the url"
	case code == problem.CodeNoPrivilege && login.RuntimeParams["replication"] != "":
		fix = problem.ReplicationFix(user)
	case code == problem.CodeNoPrivilege:
		fix = "run: GRANT CONNECT ON DATABASE " + Quote(login.Database) + " TO " + user
	case slices.Contains(badSettingCodes, code):
		fix = "correct or remove that parameter of the url: all but libpq's go to the server as settings; in a password, write & as %26"
		if holdsPassword(login.ConnString()) {
			err = errors.New("the server refuses one of the url's settings: " + reasonLeftOut)
		}
	case code == "" && (unverified || unknownCA):
		fix = "set ca_file to the certificate of the authority that signed the server's, " +
			"and use the host name that the server's certificate has"
	case code == "" && requiresTLS(login) && strings.Contains(err.Error(), "server refused TLS"):
		fix = "turn ssl on in the server, or take sslmode and ca_file out of the source block"
	default:
		return err
	}
	return &gateway.Problem{Err: err, Fix: fix}
}

func requiresTLS(login *pgx.ConnConfig) bool {
	for _, fallback := range login.Fallbacks {
		if fallback.TLSConfig == nil {
			return false
		}
	}
	return login.TLSConfig != nil
}
