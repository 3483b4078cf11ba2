package mysql

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

const shortRetention = 24 * time.Hour

func failure(message, fix string) gateway.Finding {
	return gateway.Finding{Level: gateway.Failure, Subject: subject, Message: message, Fix: fix}
}

func fine(format string, args ...any) gateway.Finding {
	return gateway.Finding{Level: gateway.OK, Subject: subject, Message: fmt.Sprintf(format, args...)}
}

// Check tests every precondition, without opening a replication connection.
func (s *Source) Check(ctx context.Context, _ string, at *source.Boundary) (findings []gateway.Finding) {
	err := s.pool.With(ctx, func(conn *connect.Conn) (err error) {
		if findings, err = s.preconditions(ctx, conn); err != nil || at == nil || source.Refusal(findings) != nil {
			return err
		}
		from, err := parseResume(*at)
		if err == nil {
			err = verifyResume(ctx, conn, at.Server, from, from.restart(s.selection()))
		}
		if err == nil {
			findings = append(findings, fine("the binlog still holds the checkpoint"))
		}
		return err
	})
	if err != nil {
		findings = append(findings, gateway.Failed(subject, err, "check the url's host and port, that the server is up, and that the network lets this machine reach it"))
	}
	return findings
}

func (s *Source) preconditions(ctx context.Context, conn *connect.Conn) ([]gateway.Finding, error) {
	current, err := readSettings(ctx, conn)
	if err != nil {
		return nil, err
	}
	findings := append([]gateway.Finding{fine("connected to server version %s", conn.Server.Version)}, current.check()...)
	if s.config.ServerID != 0 && s.config.ServerID == conn.Server.ServerID {
		findings = append(findings, failure(fmt.Sprintf("server_id %d is the server's own", s.config.ServerID), "take server_id out of the source"))
	}
	for _, check := range []func(context.Context, *connect.Conn, settings) ([]gateway.Finding, error){
		checkReplicationGrant, checkRelay, checkRetention, checkXA, s.checkTables,
	} {
		more, err := check(ctx, conn, current)
		if _, problem := errors.AsType[*gateway.Problem](err); problem {
			more, err = append(more, gateway.Failed(subject, err, "")), nil
		}
		if findings = append(findings, more...); err != nil {
			return findings, err
		}
	}
	return findings, nil
}

// settings is the server's global variables that matter.
type settings struct {
	server connect.Server
	values map[string]string
}

func readSettings(ctx context.Context, conn *connect.Conn) (settings, error) {
	rows, err := conn.Rows(ctx, `SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', 'binlog_format', 'binlog_row_image',
		'binlog_row_metadata', 'binlog_row_value_options', 'gtid_mode', 'enforce_gtid_consistency', 'log_slave_updates', 'log_replica_updates',
		'binlog_expire_logs_seconds', 'expire_logs_days', 'binlog_expire_logs_auto_purge', 'basedir', 'aurora_version', 'binlog_storage_engine')`)
	s := settings{server: conn.Server, values: map[string]string{}}
	for _, row := range rows {
		s.values[row[0]] = row[1]
	}
	return s, err
}

// settingFix says how to give a global variable a value that lasts.
func settingFix(server connect.Server, name, value string) string {
	if server.MariaDB {
		return fmt.Sprintf("set %[1]s = %[2]s in the server's option file (on RDS, its parameter group), and for now run: SET GLOBAL %[1]s = %[2]s", name, value)
	}
	return fmt.Sprintf("on RDS and Aurora set %[1]s = %[2]s in the parameter group; elsewhere run: SET PERSIST %[1]s = %[2]s", name, value)
}

func (s settings) check() (findings []gateway.Finding) {
	if _, modern := s.values["binlog_row_metadata"]; !modern {
		return []gateway.Finding{failure(fmt.Sprintf("server version %s cannot log column names (binlog_row_metadata)", s.server.Version),
			"upgrade to MySQL 8.0 or MariaDB 10.5, or later")}
	}
	if s.values["log_bin"] != "ON" {
		findings = append(findings, failure("log_bin is OFF, so there is no binlog to read",
			"start the server with --log-bin; on RDS turn automated backups on; on Aurora set binlog_format = ROW in the cluster's parameter group and reboot"))
	}
	if s.values["binlog_storage_engine"] != "" {
		findings = append(findings, failure("binlog_storage_engine is set, and Sluice reads only the classic binlog",
			"restart the server without binlog_storage_engine"))
	}
	for _, need := range [][3]string{
		{"binlog_format", "ROW", "ROW"}, {"binlog_row_image", "FULL", "FULL"}, {"binlog_row_metadata", "FULL", "FULL"}, {"binlog_row_value_options", "", "''"},
	} {
		if value := s.values[need[0]]; value != need[1] {
			findings = append(findings, failure(fmt.Sprintf("%s is %s, and must be %s", need[0], value, need[2]), settingFix(s.server, need[0], need[2])))
		}
	}
	if mode := s.values["gtid_mode"]; !s.server.MariaDB && mode != "ON" {
		findings = append(findings, failure(fmt.Sprintf("gtid_mode is %s, and must be ON", mode), gtidFix(mode)))
	}
	if findings == nil {
		return []gateway.Finding{fine("the binlog has whole rows, column names and GTIDs")}
	}
	return findings
}

// gtidFix lists the remaining steps, since gtid_mode moves only one at a time.
func gtidFix(mode string) string {
	fix := "on RDS and Aurora set gtid-mode and enforce_gtid_consistency to ON in the parameter group and reboot; " +
		"elsewhere, finishing each step on every replica before the next, run: SET PERSIST enforce_gtid_consistency = ON"
	steps := []string{"OFF", "OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"}
	for _, step := range steps[max(slices.Index(steps, mode), 0)+1:] {
		fix += "; SET PERSIST gtid_mode = " + step
	}
	return fix
}

var replicationGrant = regexp.MustCompile(`^GRANT .*\b(ALL PRIVILEGES|REPLICATION SLAVE|REPLICATION REPLICA)(,.*)? ON \*\.\* TO `)

func checkReplicationGrant(ctx context.Context, conn *connect.Conn, _ settings) ([]gateway.Finding, error) {
	grants, err := conn.Rows(ctx, "SHOW GRANTS")
	if err != nil || slices.ContainsFunc(grants, func(row []string) bool { return replicationGrant.MatchString(row[0]) }) {
		return nil, err
	}
	return []gateway.Finding{failure("the user lacks REPLICATION SLAVE, which reading the binlog needs", grantFix(ctx, conn, "REPLICATION SLAVE ON *.*"))}, nil
}

// checkRelay refuses a replica that does not log what it applies.
func checkRelay(ctx context.Context, conn *connect.Conn, s settings) ([]gateway.Finding, error) {
	if s.values["log_slave_updates"] == "ON" || s.values["log_replica_updates"] == "ON" {
		return nil, nil
	}
	name, query := "log_replica_updates", "SHOW REPLICA STATUS"
	if conn.Server.MariaDB {
		name, query = "log_slave_updates", "SHOW GLOBAL STATUS WHERE variable_name = 'Slaves_running' AND value <> '0'"
	}
	rows, err := conn.Rows(ctx, query)
	if connect.Code(err) != 0 && !conn.Server.MariaDB {
		rows, err = conn.Rows(ctx, "SHOW SLAVE STATUS")
	}
	if len(rows) == 0 {
		return nil, unlessRefused(err)
	}
	return []gateway.Finding{failure("the server is a replica with "+name+" OFF, so its binlog lacks the primary's changes",
		"point the url at the primary, or restart the replica with "+name+" = ON")}, nil
}

// unlessRefused drops the server's refusal of a statement that Sluice can do without.
func unlessRefused(err error) error {
	if connect.Code(err) != 0 {
		return nil
	}
	return err
}

func checkRetention(ctx context.Context, conn *connect.Conn, s settings) ([]gateway.Finding, error) {
	const consequence = ": a streamer that is stopped for longer loses its position"
	if s.values["aurora_version"] != "" || strings.Contains(s.values["basedir"], "rdsdbbin") {
		const fix = "run: CALL mysql.rds_set_configuration('binlog retention hours', 168)"
		row, err := conn.Row(ctx, "SELECT MAX(value) FROM mysql.rds_configuration WHERE name = 'binlog retention hours'")
		if err != nil {
			return []gateway.Finding{warning("the binlog retention cannot be read without SELECT on mysql.rds_configuration, and by default RDS keeps no binlog", fix)}, unlessRefused(err)
		}
		if hours := atoi(row[0]); time.Duration(hours)*time.Hour < shortRetention {
			return []gateway.Finding{warning(fmt.Sprintf("the binlog retention is %d h%s", hours, consequence), fix)}, nil
		}
		return nil, nil
	}
	name, week := "binlog_expire_logs_seconds", "604800"
	if _, exists := s.values[name]; !exists {
		name, week = "expire_logs_days", "7"
	}
	kept := time.Duration(atoi(s.values["binlog_expire_logs_seconds"])) * time.Second
	if days, err := strconv.ParseFloat(s.values["expire_logs_days"], 64); err == nil && kept == 0 {
		kept = time.Duration(days * float64(24*time.Hour))
	}
	if kept == 0 || kept >= shortRetention || s.values["binlog_expire_logs_auto_purge"] == "OFF" {
		return nil, nil
	}
	return []gateway.Finding{warning(fmt.Sprintf("the binlog retention (%s) is only %v%s", name, kept, consequence), settingFix(s.server, name, week))}, nil
}

// checkXA asks for a further grant only where XA is in use.
func checkXA(ctx context.Context, conn *connect.Conn, _ settings) ([]gateway.Finding, error) {
	if _, denied, err := listPrepared(ctx, conn); !denied {
		return nil, err
	}
	used, err := conn.Rows(ctx, "SHOW GLOBAL STATUS WHERE variable_name = 'Com_xa_prepare' AND value <> '0'")
	if len(used) == 0 {
		return nil, unlessRefused(err)
	}
	return []gateway.Finding{warning("the server runs XA transactions, and without XA_RECOVER_ADMIN a first start cannot wait for those that are prepared",
		grantFix(ctx, conn, "XA_RECOVER_ADMIN ON *.*"))}, nil
}

func (s *Source) checkTables(ctx context.Context, conn *connect.Conn, settings settings) ([]gateway.Finding, error) {
	if settings.values["log_bin"] != "ON" {
		return nil, nil
	}
	tables, findings, err := s.selected(ctx, conn)
	if err != nil {
		return nil, err
	}
	for _, t := range tables {
		err := openTable(ctx, conn, t.TableName)
		if _, denied := errors.AsType[*gateway.Problem](err); denied {
			findings = append(findings, gateway.Failed(subject, err, ""))
			continue
		}
		var definition []string
		if err == nil {
			definition, err = conn.Row(ctx, "SHOW CREATE TABLE "+quoteTable(t.TableName))
		}
		if err != nil {
			if errors.Is(err, source.ErrColumnsChanged) || connect.Code(err) != 0 {
				continue // dropped or being altered
			}
			return findings, err
		}
		findings = append(findings, tableWarnings(t, definition[1])...)
	}
	return append(findings, fine("tables to capture: %d", len(tables))), nil
}

// cascade reads SHOW CREATE TABLE, because MariaDB hides referential_constraints from a user who has only SELECT.
var cascade = regexp.MustCompile("(?m)^  CONSTRAINT (`(?:[^`]|``)+`|\\S+) FOREIGN KEY .*? (ON (?:DELETE|UPDATE) (?:CASCADE|SET NULL)(?: ON UPDATE (?:CASCADE|SET NULL))?)")

func tableWarnings(t *described, definition string) (findings []gateway.Finding) {
	for _, match := range cascade.FindAllStringSubmatch(definition, -1) {
		findings = append(findings, warning(
			fmt.Sprintf("foreign key %s of table %s has %s, and the deletes and updates that it cascades are not in the binlog", match[1], t.TableName, match[2]),
			"have the application change the child rows itself, or apply the same rule in the consumer"))
	}
	if slices.Contains([]string{"MyISAM", "MRG_MYISAM", "MRG_MyISAM", "Aria", "MEMORY", "CSV"}, t.storage) {
		findings = append(findings, warning(fmt.Sprintf("table %s uses the engine %s, where writers wait while a split is read", t.TableName, t.storage),
			"run: ALTER TABLE "+quoteTable(t.TableName)+" ENGINE = InnoDB"))
	}
	return findings
}
