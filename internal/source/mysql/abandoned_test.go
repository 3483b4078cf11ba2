package mysql

import (
	"context"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/test/testbed"
)

func TestAnAbandonedReadDoesNotHoldUpDDL(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, kind testbed.Kind) {
		db := testbed.NewDatabase(t, kind)
		link := testbed.StartProxy(t, db.Server.Addr)
		r := newRig(t, db, func(source *gateway.Source) { source.URL = db.URLVia(link.Addr) })
		r.exec("create table t (a int primary key)", "insert into t values (1)")
		split := gateway.Split{Table: r.table("t")}
		stranded := false
		testbed.Eventually(t, "a read to get its row in time", func() bool {
			ctx, cancel := context.WithTimeout(r.ctx, time.Second)
			defer cancel()
			_ = r.Read(ctx, split, func(gateway.Row) error { // the server never hears how it ends
				link.Strand()
				stranded = true
				return nil
			})
			return stranded
		})
		r.exec("set lock_wait_timeout = 30; alter table t add column b int")
	})
}
