package mysql

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

// preparedPatience is how long a first start waits for undecided XA transactions.
const preparedPatience = 30 * time.Second

// Begin returns the end of the log. All that lies before it is visible to a read.
func (s *Source) Begin(ctx context.Context, _ string) (at source.Boundary, err error) {
	err = s.pool.With(ctx, func(conn *connect.Conn) error {
		findings, err := s.preconditions(ctx, conn)
		if err != nil {
			return err
		}
		if err := source.Refusal(findings); err != nil {
			return err
		}
		for _, f := range findings {
			if f.Level == gateway.Warning {
				s.log.Warn(f.Message, "fix", f.Fix)
			}
		}
		executed := "SELECT @@global.gtid_executed"
		if conn.Server.MariaDB {
			executed = "SELECT @@global.gtid_binlog_pos"
		}
		row, err := conn.Row(ctx, executed)
		if err != nil {
			return err
		}
		end, err := readLogEnd(ctx, conn)
		if err != nil {
			return err
		}
		if conn.Server.MariaDB {
			if err := awaitCommitted(ctx, conn, end.coordinates); err != nil {
				return err
			}
		}
		start := resume{Done: strings.ReplaceAll(row[0], "\n", ""), At: end.coordinates, Rough: true}
		start.Unchecked, err = s.awaitPrepared(ctx, conn)
		at = start.boundary(0, conn.Server.ID)
		s.passed.reset()
		return err
	})
	return at, err
}

// listPrepared returns the undecided XA transactions, spelled as XA COMMIT takes them.
func listPrepared(ctx context.Context, conn *connect.Conn) (xids map[string]bool, denied bool, err error) {
	rows, err := conn.Rows(ctx, "XA RECOVER")
	if code := connect.Code(err); code == gomysql.ER_SPECIFIC_ACCESS_DENIED_ERROR || code == gomysql.ER_XAER_RMERR {
		return nil, true, nil
	}
	xids = map[string]bool{}
	for _, row := range rows {
		global := min(atoi(row[1]), len(row[3]))
		xids[fmt.Sprintf("X'%x',X'%x',%s", row[3][:global], row[3][global:], row[0])] = true
	}
	return xids, false, err
}

// awaitPrepared waits for the XA transactions that are prepared now: their rows
// are neither in the log from here on nor visible yet. Unchecked says that the user may not list them.
func (s *Source) awaitPrepared(ctx context.Context, conn *connect.Conn) (unchecked bool, err error) {
	waiting, unchecked, err := listPrepared(ctx, conn)
	if err != nil || len(waiting) == 0 {
		return unchecked, err
	}
	s.log.Info("waiting for prepared XA transactions to be decided", "count", len(waiting))
	deadline := time.Now().Add(preparedPatience)
	return false, backoff.Poll(ctx, func() (bool, error) {
		still, _, err := listPrepared(ctx, conn)
		if err != nil {
			return false, err
		}
		maps.DeleteFunc(waiting, func(xid string, _ bool) bool { return !still[xid] })
		if len(waiting) > 0 && time.Now().After(deadline) {
			xid := slices.Min(slices.Collect(maps.Keys(waiting)))
			return false, &gateway.Problem{
				Err: fmt.Errorf("XA transaction %s was prepared before this first start and is still undecided, so its rows would be missed", xid),
				Fix: fmt.Sprintf("have its transaction manager finish it, or decide it with XA COMMIT %[1]s or XA ROLLBACK %[1]s", xid),
			}
		}
		return len(waiting) == 0, nil
	})
}
