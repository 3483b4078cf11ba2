package replica

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/catalog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/problem"
)

// checkedLag is the lag of which Check warns.
const checkedLag = 3 * time.Second

// Check tests that the tables can be read on the replica.
func (r *Replica) Check(ctx context.Context, tables []source.Captured) (findings []gateway.Finding) {
	err := r.pool.With(ctx, func(conn *connect.Conn) error {
		filters, err := r.verify(ctx, conn)
		if err != nil {
			return err
		}
		if filters {
			findings = append(findings, problem.Warning("the replica at snapshot_url has replication filters, "+
				"and a snapshot of a table that they leave out would be wrong", "see that they cover no captured table"))
		}
		limited, cancel := context.WithTimeout(ctx, checkedLag)
		defer cancel()
		if r.Await(limited) != nil {
			findings = append(findings, problem.Warning(
				fmt.Sprintf("the replica at snapshot_url is over %v behind, and each split waits for it", checkedLag),
				"see in SHOW REPLICA STATUS that its replication runs, and keep its lag well under attempt_timeout"))
			return nil
		}
		for _, t := range tables {
			err := catalog.OpenTable(ctx, conn, t.Table.TableName)
			if errors.Is(err, source.ErrColumnsChanged) {
				err = fmt.Errorf("table %s does not exist", t.Table.TableName)
			} else if err == nil || connect.TimedOut(err) {
				continue
			}
			finding := problem.Failed(err, "have the replica replicate it")
			finding.Message = "on the replica at snapshot_url, " + finding.Message
			findings = append(findings, finding)
		}
		return nil
	})
	if err != nil {
		findings = append(findings, problem.Failed(err,
			"check snapshot_url's host and port, that the server is up and replicating, and that this machine can reach it"))
	}
	if findings == nil {
		findings = append(findings, problem.OK("the replica at snapshot_url follows the source"))
	}
	return findings
}
