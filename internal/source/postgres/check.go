package postgres

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// server is the settings and rights that capture depends on.
type server struct {
	version                        int
	system                         string
	standby                        bool
	flushed                        pglogrepl.LSN
	database, databaseSQL, userSQL string
	encoding, walLevel             string
	keepSize, standbyNames         string
	maxSlots, slots                int
	maxSenders, senders            int
	replicates, creates, marks     bool
	superusers                     []string
}

const serverQuery = `
SELECT current_setting('server_version_num')::int, (SELECT system_identifier::text FROM pg_control_system()), pg_is_in_recovery(),
       CASE WHEN pg_is_in_recovery() THEN coalesce(pg_last_wal_replay_lsn(), '0/0') ELSE pg_current_wal_flush_lsn() END::text,
       current_database(), quote_ident(current_database()), quote_ident(current_user),
       current_setting('server_encoding'), current_setting('wal_level'),
       coalesce(current_setting('max_slot_wal_keep_size', true), ''), current_setting('synchronous_standby_names'),
       current_setting('max_replication_slots')::int, (SELECT count(*) FROM pg_replication_slots),
       current_setting('max_wal_senders')::int, (SELECT count(*) FROM pg_stat_replication),
       EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)
                                       OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),
       has_database_privilege(current_database(), 'CREATE'),
       EXISTS (SELECT FROM pg_proc WHERE proname = 'pg_logical_emit_message' AND proargtypes[2] = 'text'::regtype
                                     AND has_function_privilege(oid, 'EXECUTE')),
       ARRAY(SELECT quote_ident(rolname) FROM pg_roles WHERE rolsuper)`

const oldestMajor = 14

func loadServer(ctx context.Context, conn *pgx.Conn) (s server, err error) {
	if major := majorVersion(conn.PgConn()); major < oldestMajor {
		return s, problem("upgrade the server", "the server is Postgres %d, and Sluice needs %d or later", major, oldestMajor)
	}
	err = conn.QueryRow(ctx, serverQuery).Scan(&s.version, &s.system, &s.standby, &s.flushed, &s.database, &s.databaseSQL, &s.userSQL,
		&s.encoding, &s.walLevel, &s.keepSize, &s.standbyNames, &s.maxSlots, &s.slots, &s.maxSenders, &s.senders,
		&s.replicates, &s.creates, &s.marks, &s.superusers)
	if err != nil {
		return s, fmt.Errorf("read the server's settings: %w", err)
	}
	return s, nil
}

func (s *server) major() int { return s.version / 10000 }

// Check tests every precondition. It opens no replication connection, so it is safe beside a running streamer.
func (s *Source) Check(ctx context.Context, owner string, at *source.Boundary) []gateway.Finding {
	t, err := s.loadSlot(ctx)
	var v *survey
	if err == nil {
		v, err = s.survey(ctx, s.config.Tables, s.config.ExcludeTables)
	}
	if err != nil {
		return []gateway.Finding{gateway.Failed(subject, err, "check the host and port in the url, and that the network and the server admit this machine")}
	}
	on := &v.server
	findings := slices.Concat(
		[]gateway.Finding{finding(gateway.OK, "", "connected to database %s as %s (Postgres %d.%d)", on.databaseSQL, on.userSQL, on.major(), on.minor())},
		v.preconditions(t), on.warnings(), t.findings(owner, at))
	capturable := 0
	for _, r := range v.selected {
		if r.flaw != nil {
			continue
		}
		if denied := on.judgeAccess(r.def); denied != nil {
			findings = append(findings, gateway.Failed(subject, denied, ""))
			continue
		}
		capturable++
		findings = append(findings, v.caveats(r)...)
	}
	if capturable > 0 {
		findings = append(findings, finding(gateway.OK, "", "tables that can be captured: %d", capturable))
	}
	return findings
}

// preconditions is what Begin insists on.
func (v *survey) preconditions(t *slot) []gateway.Finding {
	s, p := &v.server, &v.publication
	findings := s.streamingFailures()
	fail := func(fix, format string, args ...any) {
		findings = append(findings, finding(gateway.Failure, fix, format, args...))
	}
	raise := func(setting string, to int) string {
		return fmt.Sprintf("free one, or raise the limit (on RDS or Aurora, in the parameter group): restart the server after you run: ALTER SYSTEM SET %s = %d", setting, to)
	}
	if s.standby {
		fail("point the url at the primary (on Aurora, the cluster's writer endpoint)", "%v", errStandby)
	}
	if !t.exists && s.slots >= s.maxSlots {
		fail(raise("max_replication_slots", s.maxSlots+4), "no replication slot is free: max_replication_slots is %d", s.maxSlots)
	}
	if t.holderPID == 0 && s.senders >= s.maxSenders {
		fail(raise("max_wal_senders", s.maxSenders+4), "no replication connection is free: max_wal_senders is %d", s.maxSenders)
	}
	if !s.marks {
		arguments := "boolean, text, text"
		if s.major() >= 17 {
			arguments += ", boolean"
		}
		fail("run: GRANT EXECUTE ON FUNCTION pg_logical_emit_message("+arguments+") TO "+s.userSQL,
			"role %s may not call pg_logical_emit_message, which marks the end of a split in the log", s.userSQL)
	}
	if !p.exists && !s.creates {
		fail("have a DBA create the publication, or run: GRANT CREATE ON DATABASE "+s.databaseSQL+" TO "+s.userSQL,
			"role %s may not create publication %s", s.userSQL, p.sql)
	}
	if p.managed && !p.owned {
		fail("run: ALTER PUBLICATION "+p.sql+" OWNER TO "+s.userSQL, "role %s does not own publication %s, which Sluice created", s.userSQL, p.sql)
	}
	return slices.Concat(findings, p.findings(), v.findings())
}

// streamingFailures is what every stream insists on.
func (s *server) streamingFailures() (findings []gateway.Finding) {
	if s.walLevel != "logical" {
		findings = append(findings, finding(gateway.Failure,
			"on RDS or Aurora, set rds.logical_replication = 1 in the parameter group and reboot; elsewhere restart the server after you run: ALTER SYSTEM SET wal_level = logical",
			"wal_level is %s, and must be logical", s.walLevel))
	}
	if !s.replicates {
		findings = append(findings, finding(gateway.Failure, replicationFix(s.userSQL), "role %s lacks the REPLICATION right", s.userSQL))
	}
	if strings.Contains(s.standbyNames, "*") {
		findings = append(findings, finding(gateway.Failure, "list the standbys by name in synchronous_standby_names, and reload",
			"synchronous_standby_names is %q: the * would count Sluice as a standby, and the application's commits would wait for it", s.standbyNames))
	}
	return findings
}

// fixedMinor is the first release of each major version whose decoding follows concurrent DDL.
var fixedMinor = map[int]int{14: 18, 15: 13, 16: 9, 17: 5}

func (s *server) minor() int { return s.version % 10000 }

func (s *server) missesDDL() bool { return s.minor() < fixedMinor[s.major()] }

func (s *server) warnings() (findings []gateway.Finding) {
	if s.missesDDL() {
		findings = append(findings, finding(gateway.Warning, fmt.Sprintf("upgrade to %d.%d or later", s.major(), fixedMinor[s.major()]),
			"Postgres %d.%d can leave changes out of the stream after someone alters a publication while its tables are being written", s.major(), s.minor()))
	}
	if s.keepSize == "-1" {
		findings = append(findings, finding(gateway.Warning,
			"set a limit that the disk can hold (on RDS or Aurora, in the parameter group); for example, reload after you run: ALTER SYSTEM SET max_slot_wal_keep_size = '50GB'",
			"max_slot_wal_keep_size has no limit, so while Sluice is stopped its slot can fill the server's disk"))
	}
	if s.encoding == "SQL_ASCII" {
		findings = append(findings, finding(gateway.Warning, "store only UTF-8 in the captured tables",
			"the database's encoding is SQL_ASCII: text that is not valid UTF-8 stops the stream"))
	}
	return findings
}

// caveats says what is missing from the events of a table that can be captured.
func (v *survey) caveats(r *relation) (findings []gateway.Finding) {
	warn := func(fix, format string, args ...any) {
		findings = append(findings, finding(gateway.Warning, fix, format, args...))
	}
	var generated, unlisted []string
	for _, column := range r.def.columns {
		switch {
		case column.sent:
		case column.generated != "":
			generated = append(generated, column.name)
		default:
			unlisted = append(unlisted, column.name)
		}
	}
	if generated != nil {
		warn("compute them in the consumer; Postgres 18 can send stored ones", "generated columns %q of table %s are not in the log, and are left out of all events", generated, r.name)
	}
	if unlisted != nil {
		warn("if you want them, "+v.republishFix(r), "columns %q of table %s are not in the publication's column list, and are left out of all events", unlisted, r.name)
	}
	if len(r.def.shape(v.types).Key) == 0 {
		warn("add a primary key that is not deferrable", "table %s has no key: it streams on one lane, is read as one split, and cannot be exactly_once", r.name)
	}
	partial := slices.DeleteFunc(r.leaves(), func(leaf *relation) bool { return leaf.def.identity == identityFull })
	if r.def.identity == identityFull && len(partial) > 0 {
		warn(v.fullFix("accept that", partial), "table %s has REPLICA IDENTITY FULL, but %d of its partitions, such as %s, do not: their old rows hold only the key",
			r.name, len(partial), partial[0].name)
	}
	return findings
}
