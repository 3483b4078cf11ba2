// Package replica relates the server at snapshot_url to the source, by GTIDs alone.
// It proves that the one replicates the other, and waits until it has caught up.
package replica

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/binlog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/position"
	"github.com/sluice/sluice/internal/source/mysql/problem"
)

// Replica is safe for concurrent use.
type Replica struct {
	primary, pool *connect.Pool

	// asking is held while the primary is asked for its position, so that asked numbers those in order.
	asking sync.Mutex
	asked  int

	mu sync.Mutex
	// reached is the latest position that was awaited with success.
	reached mark
}

type mark struct {
	number int
	gtids  string
}

// New does no I/O.
func New(primary, replica *connect.Pool) *Replica { return &Replica{primary: primary, pool: replica} }

// Await returns once the replica has applied all that the primary has now.
func (r *Replica) Await(ctx context.Context) error {
	want, err := r.primaryPosition(ctx)
	if err != nil {
		return err
	}
	err = r.pool.With(ctx, func(conn *connect.Conn) error {
		if _, err := r.verify(ctx, conn); err != nil {
			return err
		}
		return backoff.Poll(ctx, func() (bool, error) { return holds(ctx, conn, want.gtids) })
	})
	switch {
	case err == nil:
	case backoff.IsProblem(err) || errors.Is(err, source.ErrReplicaUnready):
		return err
	case ctx.Err() != nil:
		return fmt.Errorf("%w: it has not applied the source's transactions in time; see that its replication runs, "+
			"and that it lags by less than attempt_timeout", source.ErrReplicaUnready)
	default:
		return fmt.Errorf("%w: %w", source.ErrReplicaUnready, err)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if want.number > r.reached.number {
		r.reached = want
	}
	return nil
}

func (r *Replica) primaryPosition(ctx context.Context) (m mark, err error) {
	err = r.primary.With(ctx, func(conn *connect.Conn) (err error) {
		r.asking.Lock()
		defer r.asking.Unlock()
		r.asked++
		m.number = r.asked
		m.gtids, err = position.Executed(ctx, conn)
		return err
	})
	return m, err
}

// Admit refuses a connection whose server lacks what Await has waited for. The address may lead to another by now.
func (r *Replica) Admit(ctx context.Context, conn *connect.Conn) error {
	r.mu.Lock()
	gtids := r.reached.gtids
	r.mu.Unlock()
	has, err := holds(ctx, conn, gtids)
	if err == nil && !has {
		return fmt.Errorf("%w: its address has come to lead to a server that is further behind", source.ErrReplicaUnready)
	}
	return err
}

// holds reports whether a read sees the transactions.
func holds(ctx context.Context, conn *connect.Conn, gtids string) (bool, error) {
	query := "SELECT GTID_SUBSET(" + connect.Literal(gtids) + ", @@global.gtid_executed)"
	if conn.Server.MariaDB {
		query = "SELECT MASTER_GTID_WAIT(" + connect.Literal(gtids) + ", 0) = 0"
	}
	row, err := conn.Row(ctx, query)
	return err == nil && row[0] == "1", err
}

// Verify returns a Problem unless the server replicates the source. After a read, it also
// proves that the source's high watermark is past all that the read could see.
func (r *Replica) Verify(ctx context.Context) error {
	return r.pool.With(ctx, func(conn *connect.Conn) error {
		_, err := r.verify(ctx, conn)
		return err
	})
}

func refuse(why string) error {
	return &gateway.Problem{
		Err: errors.New("the server at snapshot_url does not replicate the source: " + why),
		Fix: "point snapshot_url at a server that follows the binlog of the one at url, or take snapshot_url out",
	}
}

const (
	noReplica = "it is no replica"
	unrelated = "it has none of the source's transactions"
)

func ahead(gtids string) error {
	return refuse(fmt.Sprintf("it has transactions that the source lacks (%.200s)", gtids))
}

// verify also reports whether the replica leaves tables out.
func (r *Replica) verify(ctx context.Context, conn *connect.Conn) (filters bool, err error) {
	err = r.primary.With(ctx, func(primary *connect.Conn) (err error) {
		switch {
		case primary.Server.ID == conn.Server.ID:
			return refuse("it is the source itself")
		case primary.Server.MariaDB != conn.Server.MariaDB:
			return refuse("one is MySQL and the other MariaDB, whose GTIDs differ")
		case conn.Server.MariaDB:
			filters, err = verifyMariaDB(ctx, primary, conn)
		default:
			filters, err = verifyMySQL(ctx, primary, conn)
		}
		return err
	})
	return filters, err
}

func verifyMySQL(ctx context.Context, primary, conn *connect.Conn) (filters bool, err error) {
	row, err := conn.Row(ctx, "SELECT @@global.gtid_mode, @@global.gtid_executed")
	if err != nil {
		return false, err
	}
	if row[0] != "ON" {
		return false, &gateway.Problem{
			Err: fmt.Errorf("gtid_mode is %s on the server at snapshot_url, and must be ON", row[0]), Fix: problem.GtidFix(row[0]),
		}
	}
	channels, err := conn.Rows(ctx, "SHOW REPLICA STATUS")
	if connect.Code(err) != 0 {
		channels, err = conn.Rows(ctx, "SHOW SLAVE STATUS") // before 8.0.22
	}
	if connect.Code(err) != 0 {
		return false, &gateway.Problem{
			Err: errors.New("the user lacks REPLICATION CLIENT on the server at snapshot_url"),
			Fix: problem.GrantFix(ctx, conn, "REPLICATION CLIENT ON *.*"),
		}
	}
	if err != nil {
		return false, err
	}
	if len(channels) == 0 {
		return false, refuse(noReplica)
	}
	direct := false
	for _, channel := range channels {
		const firstFilter, lastFilter = 12, 17 // Replicate_Do_DB to Replicate_Wild_Ignore_Table
		direct = direct || slices.Contains(channel, primary.Server.ID)
		filters = filters || len(channel) > lastFilter && strings.Join(channel[firstFilter:lastFilter+1], "") != ""
	}

	extra, err := position.MissingOnMySQL(ctx, primary, row[1])
	if err != nil {
		return false, err
	}
	executed, err := position.Executed(ctx, primary)
	if err != nil {
		return false, err
	}
	// What the replica wrote itself, or has from other sources, is not held against it.
	ofSource := func(gtids string) bool {
		server, _, _ := strings.Cut(strings.TrimSpace(gtids), ":")
		return server != "" && server != conn.Server.ID && strings.Contains(executed, server)
	}
	switch {
	case !direct && !slices.ContainsFunc(strings.Split(row[1], ","), ofSource):
		return false, refuse(unrelated)
	case slices.ContainsFunc(strings.Split(extra, ","), ofSource):
		return false, ahead(extra)
	}
	return filters, nil
}

// verifyMariaDB does without SHOW REPLICA STATUS, which needs a grant of its own there.
func verifyMariaDB(ctx context.Context, primary, conn *connect.Conn) (filters bool, err error) {
	row, err := conn.Row(ctx, `SELECT @@global.gtid_slave_pos,
		(SELECT variable_value FROM information_schema.global_status WHERE variable_name = 'SLAVES_RUNNING'),
		CONCAT_WS('', @@replicate_do_db, @@replicate_ignore_db, @@replicate_do_table, @@replicate_ignore_table,
			@@replicate_wild_do_table, @@replicate_wild_ignore_table)`)
	if err != nil {
		return false, err
	}
	if row[0] == "" {
		return false, refuse(noReplica)
	}
	executed, err := position.Executed(ctx, primary)
	if err != nil {
		return false, err
	}
	applied, errApplied := binlog.ParseSet(row[0])
	logged, errLogged := binlog.ParseSet(executed)
	if err := errors.Join(errApplied, errLogged); err != nil {
		return false, err
	}
	var shared []string
	for domain := range logged.Domains() {
		if gtid, found := applied.Domains()[domain]; found {
			shared = append(shared, gtid.String())
		}
	}
	extra, err := position.MissingOnMariaDB(ctx, primary, strings.Join(shared, ","))
	switch {
	case err != nil:
		return false, err
	case shared == nil:
		return false, refuse(unrelated)
	case extra != "":
		return false, ahead(extra)
	case row[1] == "0":
		return false, fmt.Errorf("%w: its replication is not running", source.ErrReplicaUnready)
	}
	return row[2] != "", nil
}
