package serverurl

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const unsupported = "which Sluice does not support"

// rule says what becomes of a parameter. The zero rule hands any value to pgx.
type rule struct {
	// own keeps it from pgx, which would send it to the server as a setting.
	own bool
	// valid, if set, tells the values that work. Fix is the advice for the others.
	valid func(value string) bool
	fix   string
	// fault replaces the complaint about the value.
	fault string
}

// postgresParameters has all of libpq's connection parameters, up to version 18, and those that pgx adds.
// Any other name is a setting of the server.
var postgresParameters = map[string]rule{
	"host": {}, "dbname": {}, "database": {}, "user": {}, "password": {}, "passfile": {}, "service": {}, "servicefile": {},
	"options": {}, "application_name": {}, "client_encoding": {}, "replication": {}, "tcp_user_timeout": {},
	"sslrootcert": {}, "sslcert": {}, "sslkey": {}, "sslpassword": {}, "sslsni": {}, "sslnegotiation": {}, "krbsrvname": {}, "krbspn": {},

	"port":                 {valid: arePorts, fix: "give a number from 1 to 65535"},
	"connect_timeout":      {valid: isCount, fix: "give a number of seconds"},
	"sslmode":              orEmpty(oneOf("disable", "allow", "prefer", "require", "verify-ca", "verify-full")),
	"sslcertmode":          oneOf("disable", "allow", "require"),
	"channel_binding":      orEmpty(oneOf("disable", "prefer", "require")),
	"target_session_attrs": oneOf("any", "read-write", "read-only", "primary", "standby", "prefer-standby"),
	"min_protocol_version": orEmpty(oneOf("3.0", "3.2", "latest")),
	"max_protocol_version": orEmpty(oneOf("3.0", "3.2", "latest")),
	"require_auth": orEmpty(rule{
		valid: areAuthMethods,
		fix:   "list some of " + strings.Join(authMethods, ", ") + ", each once, and with ! before all or none",
	}),
	"statement_cache_capacity":   {valid: isInteger, fix: "give a number"},
	"description_cache_capacity": {valid: isInteger, fix: "give a number"},
	"default_query_exec_mode":    oneOf("cache_statement", "cache_describe", "describe_exec", "exec", "simple_protocol"),

	// Sluice applies these itself.
	"fallback_application_name": {own: true},
	"keepalives":                ownCount("give 1 or 0", 1<<31-1),
	"keepalives_idle":           ownCount("give a number of seconds, up to 32767", 32767),
	"keepalives_interval":       ownCount("give a number of seconds, up to 32767", 32767),
	"keepalives_count":          ownCount("give a number, up to 127", 127),
	"ssl_min_protocol_version":  ownTLSVersion(),
	"ssl_max_protocol_version":  ownTLSVersion(),

	// These are taken only with a value that asks for what Sluice does anyway.
	"gssencmode":         only("GSSAPI is not supported: use disable or prefer, and sslmode for encryption", "disable", "prefer"),
	"gssdelegation":      only("remove it: GSSAPI is not supported", "0"),
	"sslcompression":     only("remove it: TLS is never compressed", "0"),
	"requiressl":         only("write sslmode=require", "0"),
	"load_balance_hosts": only("remove it: hosts are tried in order, since the slot is on one of them", "disable"),

	"ssl":                 only("use sslmode"),
	"hostaddr":            only("give the address as the host; if the certificate lacks it, use sslmode=verify-ca"),
	"sslcrl":              only(noRevocation),
	"sslcrldir":           only(noRevocation),
	"sslkeylogfile":       only("remove it: TLS keys are never logged"),
	"requirepeer":         only("remove it, and protect the socket with its folder's permissions"),
	"gsslib":              only("remove it: GSSAPI is not supported"),
	"scram_client_key":    only(useLogin),
	"scram_server_key":    only(useLogin),
	"oauth_issuer":        only(useLogin),
	"oauth_client_id":     only(useLogin),
	"oauth_client_secret": only(useLogin),
	"oauth_scope":         only(useLogin),
	"authtype":            only("remove it"),
	"tty":                 only("remove it"),
}

var (
	// otherDrivers matches what an application's URL may hold for JDBC, Prisma or a pool. No server has these settings.
	otherDrivers = regexp.MustCompile(`^(?:pool_\w+|schema|currentschema|pgbouncer|connection_limit|statement_cache_size|` +
		`(?:socket|connect|login)_?timeout|applicationname|targetservertype|preparethreshold|channelbinding)$`)
	// aboutSecurity matches misspellings of libpq's parameters. The server lets a client set only one such name.
	aboutSecurity = regexp.MustCompile(`^(?:(?:ssl|tls|krb|oauth|keepalive|gss[a-z])[^.]*)$`)
	// serverSetting matches the settings whose values tend to hold a name, and so an @.
	serverSetting = regexp.MustCompile(`^(?:search_path|role|[a-z_]+\.[a-z_]+)$`)
)

func postgresKnows(name string) bool {
	name = strings.ToLower(name)
	_, known := postgresParameters[name]
	return known || otherDrivers.MatchString(name) || serverSetting.MatchString(name)
}

// checkPostgresParameter returns nothing for a parameter that works, or that only the server can judge.
func checkPostgresParameter(p parameter) (fault, fix string) {
	if r, known := postgresParameters[p.name]; known {
		if r.valid == nil || r.valid(p.value) {
			return "", ""
		}
		return cmp.Or(r.fault, "whose value Sluice cannot use"), r.fix
	}
	lower := strings.ToLower(p.name)
	_, miscased := postgresParameters[lower]
	switch {
	case slices.Contains([]string{"application_name", "client_encoding", "tcp_user_timeout", "ssl_renegotiation_limit"}, lower):
		return "", "" // the server's, which reads names in any case
	case miscased:
		return unsupported, "write its name in lower case"
	case otherDrivers.MatchString(lower):
		return "which belongs to another driver", "remove it"
	case aboutSecurity.MatchString(lower):
		return unsupported, "check its spelling against libpq's parameters, such as sslmode"
	}
	return "", ""
}

func oneOf(values ...string) rule {
	return rule{
		valid: func(value string) bool { return slices.Contains(values, value) },
		fix:   "use one of " + strings.Join(values, ", "),
	}
}

// orEmpty allows an empty value too, which leaves the parameter unset.
func orEmpty(r rule) rule {
	valid := r.valid
	r.valid = func(value string) bool { return value == "" || valid(value) }
	return r
}

func only(fix string, values ...string) rule {
	r := rule{own: true, valid: oneOf(values...).valid, fix: fix}
	if len(values) == 0 {
		r.fault = unsupported
	}
	return orEmpty(r)
}

func ownCount(fix string, highest int) rule {
	return orEmpty(rule{own: true, fix: fix, valid: func(value string) bool {
		n, err := strconv.Atoi(value)
		return err == nil && n >= 0 && n <= highest
	}})
}

func ownTLSVersion() rule {
	valid := func(value string) bool { return tlsVersion(value) != 0 }
	return orEmpty(rule{own: true, valid: valid, fix: "use one of TLSv1, TLSv1.1, TLSv1.2, TLSv1.3"})
}

func isInteger(value string) bool {
	_, err := strconv.ParseInt(value, 10, 32)
	return err == nil
}

func isCount(value string) bool {
	n, err := strconv.ParseInt(value, 10, 64)
	return err == nil && n >= 0
}

func arePorts(value string) bool {
	return !slices.ContainsFunc(strings.Split(value, ","), func(port string) bool { return port != "" && !isPort(port) })
}

var authMethods = []string{"password", "md5", "gss", "sspi", "scram-sha-256", "oauth", "none"}

func areAuthMethods(value string) bool {
	var seen []string
	allNegated := strings.HasPrefix(strings.TrimSpace(value), "!")
	for part := range strings.SplitSeq(value, ",") {
		method, negated := strings.CutPrefix(strings.TrimSpace(part), "!")
		if negated != allNegated || !slices.Contains(authMethods, method) || slices.Contains(seen, method) {
			return false
		}
		seen = append(seen, method)
	}
	return true
}
