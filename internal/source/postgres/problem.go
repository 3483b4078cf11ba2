package postgres

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
)

// The SQLSTATE codes that are told apart.
const (
	codeBadEncoding      = "22021"
	codeUntranslatable   = "22P05"
	codeNotAuthorized    = "28000"
	codeBadPassword      = "28P01"
	codeNoDatabase       = "3D000"
	codeNoSchema         = "3F000"
	codeDeadlock         = "40P01"
	codeNoPrivilege      = "42501"
	codeUndefinedObject  = "42704"
	codeDuplicateObject  = "42710"
	codeNoTable          = "42P01"
	codeLockNotAvailable = "55P03"
	codeCannotConnectNow = "57P03"
)

const subject = "source"

// sqlState returns the code of the server's error, or "" for any other.
func sqlState(err error) string {
	if refusal, ok := errors.AsType[*pgconn.PgError](err); ok {
		return refusal.Code
	}
	return ""
}

// A fix that has SQL ends in "run: " and the statements, so that they can be pasted.
func problem(fix, format string, args ...any) *gateway.Problem {
	return &gateway.Problem{Err: fmt.Errorf(format, args...), Fix: fix}
}

func lost(fix, format string, args ...any) *gateway.Problem {
	return problem(fix, "%w: %w", source.ErrPositionLost, fmt.Errorf(format, args...))
}

func finding(level gateway.Level, fix, format string, args ...any) gateway.Finding {
	return gateway.Finding{Level: level, Subject: subject, Message: fmt.Sprintf(format, args...), Fix: fix}
}

// explainLogin makes a Problem of a failed login that trying again will not cure.
func explainLogin(err error, login *pgx.ConnConfig) error {
	user := quote(login.User)
	_, unverified := errors.AsType[*tls.CertificateVerificationError](err)
	_, unknownCA := errors.AsType[x509.UnknownAuthorityError](err)
	var fix string
	switch code := sqlState(err); {
	case code == codeBadPassword:
		fix = "correct the user or the password; in a URL, write a percent sign as %25, or give the password in the password attribute"
	case code == codeNotAuthorized:
		fix = "check that role " + user + " exists and has LOGIN, and that pg_hba.conf admits it from this host with this sslmode"
	case code == codeNoDatabase:
		fix = "correct the database name at the end of the url"
	case code == codeNoPrivilege && login.RuntimeParams["replication"] != "":
		fix = replicationFix(user)
	case code == codeNoPrivilege:
		fix = "run: GRANT CONNECT ON DATABASE " + quote(login.Database) + " TO " + user
	case code == "" && (unverified || unknownCA):
		fix = "set ca_file to the certificate of the authority that signed the server's, and use the host name that the server's certificate has"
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

func replicationFix(user string) string {
	return "on RDS or Aurora, GRANT rds_replication TO " + user + "; elsewhere run: ALTER ROLE " + user + " REPLICATION"
}

// explain makes a Problem of a statement's error that trying again will not cure.
func explain(err error) error {
	if backoff.IsProblem(err) {
		return err
	}
	switch sqlState(err) {
	case codeNoPrivilege:
		return &gateway.Problem{Err: err, Fix: "`sluice check` prints the grant that is missing"}
	case codeBadEncoding, codeUntranslatable:
		return &gateway.Problem{Err: fmt.Errorf("the database holds text that has no UTF-8 form: %w", err),
			Fix: "correct the value; if it is already in the log, start over with `sluice reset` afterwards"}
	}
	return err
}
