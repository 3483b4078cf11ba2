package catalog

import (
	"context"
	"fmt"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/problem"
)

// Settings is the server's global variables that matter.
type Settings struct {
	Server connect.Server
	Values map[string]string
}

// LoadSettings reads the server's settings.
func LoadSettings(ctx context.Context, conn *connect.Conn) (Settings, error) {
	rows, err := conn.Rows(ctx, `SHOW GLOBAL VARIABLES WHERE variable_name IN ('log_bin', 'binlog_format', 'binlog_row_image',
		'binlog_row_metadata', 'binlog_row_value_options', 'gtid_mode', 'enforce_gtid_consistency',
		'log_slave_updates', 'log_replica_updates',
		'binlog_expire_logs_seconds', 'expire_logs_days', 'binlog_expire_logs_auto_purge',
		'basedir', 'aurora_version', 'binlog_storage_engine', 'innodb_native_foreign_keys')`)
	s := Settings{Server: conn.Server, Values: map[string]string{}}
	for _, row := range rows {
		s.Values[row[0]] = row[1]
	}
	return s, err
}

// Findings reports whether the settings make the server write a binlog that Sluice can read.
func (s Settings) Findings() (findings []gateway.Finding) {
	if _, modern := s.Values["binlog_row_metadata"]; !modern {
		return []gateway.Finding{problem.Failure(fmt.Sprintf("server version %s cannot log column names (binlog_row_metadata)",
			s.Server.Version),
			"upgrade to MySQL 8.0 or MariaDB 10.5, or later")}
	}
	if s.Values["log_bin"] != "ON" {
		findings = append(findings, problem.Failure("log_bin is OFF, so there is no binlog to read",
			"start the server with --log-bin; on RDS turn automated backups on; "+
				"on Aurora set binlog_format = ROW in the cluster's parameter group and reboot"))
	}
	if s.Values["binlog_storage_engine"] != "" {
		findings = append(findings, problem.Failure("binlog_storage_engine is set, and Sluice reads only the classic binlog",
			"restart the server without binlog_storage_engine"))
	}
	for _, need := range [][3]string{
		{"binlog_format", "ROW", "ROW"}, {"binlog_row_image", "FULL", "FULL"},
		{"binlog_row_metadata", "FULL", "FULL"}, {"binlog_row_value_options", "", "''"},
	} {
		if value := s.Values[need[0]]; value != need[1] {
			findings = append(findings, problem.Failure(fmt.Sprintf("%s is %s, and must be %s", need[0], value, need[2]),
				problem.SettingFix(s.Server, need[0], need[2])))
		}
	}
	if mode := s.Values["gtid_mode"]; !s.Server.MariaDB && mode != "ON" {
		findings = append(findings, problem.Failure(fmt.Sprintf("gtid_mode is %s, and must be ON", mode), problem.GtidFix(mode)))
	}
	if findings == nil {
		return []gateway.Finding{problem.OK("the binlog has whole rows, column names and GTIDs")}
	}
	return findings
}
