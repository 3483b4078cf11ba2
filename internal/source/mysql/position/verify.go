package position

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/source/mysql/binlog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/problem"
)

var gtidOwner = regexp.MustCompile(`#\d+`)

// Verify returns ErrPositionLost unless the server has every transaction
// that was read, and still logs all others. MariaDB judges more when the dump starts.
func Verify(ctx context.Context, conn *connect.Conn, server string, from Resume, restart string) error {
	if from.Done != "" && strings.Contains(from.Done, ":") == conn.Server.MariaDB {
		return problem.PositionLost("the checkpoint is from the other of MySQL and MariaDB, whose GTIDs differ",
			"point the url at the server that the pipeline was started on")
	}
	end, err := ReadLogEnd(ctx, conn)
	if err != nil {
		return err
	}
	if server == conn.Server.ID && end.Before(from.At) {
		return problem.PositionLost(fmt.Sprintf("the binlog ends at %s:%d, before the checkpoint at %s:%d, "+
			"so it was reset or cut short",
			end.File, end.Offset, from.At.File, from.At.Offset), problem.LackingFix)
	}
	if conn.Server.MariaDB {
		return verifyMariaDB(ctx, conn, from.Done, restart)
	}
	missing, err := MissingOnMySQL(ctx, conn, from.Done)
	if err != nil {
		return err
	}
	purged, err := conn.Row(ctx, "SELECT GTID_SUBTRACT(@@global.gtid_purged, "+connect.Literal(restart)+")")
	switch {
	case err != nil:
		return err
	case missing != "":
		return problem.PositionLost(fmt.Sprintf("the server lacks transactions that were already read (%.200s)", missing),
			problem.LackingFix)
	case purged[0] != "":
		cause := fmt.Sprintf("the server has purged the binlog of transactions that were not yet read (%.200s)", purged[0])
		return problem.PositionLost(cause, problem.PurgedFix)
	}
	return nil
}

// MissingOnMySQL returns the GTIDs of the set that the server lacks.
func MissingOnMySQL(ctx context.Context, conn *connect.Conn, gtids string) (string, error) {
	// A transaction is logged, and so sent, while it is still owned and not yet executed.
	owned, err := conn.Row(ctx, "SELECT @@global.gtid_owned")
	if err != nil {
		return "", err
	}
	row, err := conn.Row(ctx, fmt.Sprintf("SELECT GTID_SUBTRACT(GTID_SUBTRACT(%s, %s), @@global.gtid_executed)",
		connect.Literal(gtids), connect.Literal(gtidOwner.ReplaceAllString(owned[0], ""))))
	if err != nil {
		return "", err
	}
	return row[0], nil
}

// Executed returns the GTIDs of all the server's transactions.
func Executed(ctx context.Context, conn *connect.Conn) (string, error) {
	query := "SELECT @@global.gtid_executed"
	if conn.Server.MariaDB {
		query = "SELECT @@global.gtid_binlog_pos"
	}
	row, err := conn.Row(ctx, query)
	if err != nil {
		return "", err
	}
	return strings.ReplaceAll(row[0], "\n", ""), nil
}

func verifyMariaDB(ctx context.Context, conn *connect.Conn, done, restart string) error {
	missing, err := MissingOnMariaDB(ctx, conn, done)
	if err != nil {
		return err
	}
	if missing != "" {
		return problem.PositionLost(fmt.Sprintf("the server lacks transactions that were already read (%s)", missing),
			problem.LackingFix)
	}
	files, err := conn.Rows(ctx, "SHOW BINARY LOGS")
	if err != nil || len(files) == 0 {
		return err
	}
	row, err := conn.Row(ctx, "SELECT @@global.gtid_strict_mode, BINLOG_GTID_POS("+connect.Literal(files[0][0])+", 4)")
	if err != nil {
		return connect.IgnoreServerError(err)
	}
	purged, err := binlog.ParseSet(row[1])
	if err != nil {
		return err
	}
	start, err := binlog.ParseSet(restart)
	if err != nil {
		return err
	}
	read := start.Domains()
	for domain, last := range purged.Domains() {
		// Only strict mode keeps the numbers of different servers in order.
		if have, known := read[domain]; !known || (row[0] == "1" || have.Server == last.Server) && have.Number < last.Number {
			cause := fmt.Sprintf("the server has purged the binlog of transactions that were not yet read (up to %s)", last)
			return problem.PositionLost(cause, problem.PurgedFix)
		}
	}
	return nil
}

// MissingOnMariaDB returns a GTID of the set that the server has neither logged nor applied, or "".
// The server itself would pass over a whole domain that it does not know.
func MissingOnMariaDB(ctx context.Context, conn *connect.Conn, gtids string) (string, error) {
	set, err := binlog.ParseSet(gtids)
	if err != nil {
		return "", err
	}
	row, err := conn.Row(ctx, "SELECT CONCAT_WS(',', @@global.gtid_binlog_state, @@global.gtid_slave_pos)")
	if err != nil {
		return "", err
	}
	for domain, want := range set.Domains() {
		if !slices.ContainsFunc(strings.Split(row[0], ","), func(text string) bool {
			one, err := binlog.ParseSet(text)
			if err != nil {
				return false
			}
			have, found := one.Domains()[domain]
			return found && have.Server == want.Server && have.Number >= want.Number
		}) {
			return want.String(), nil
		}
	}
	return "", nil
}
