package mysql

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/test/testbed"
)

func (r *rig) wantFinding(level gateway.Level, mention string) {
	r.t.Helper()
	findings := r.Check(r.ctx, "", nil)
	if !slices.ContainsFunc(findings, func(f gateway.Finding) bool {
		return f.Level == level && strings.Contains(f.Message, mention) && (f.Fix != "" || level == gateway.OK)
	}) {
		r.t.Errorf("no finding mentions %q: %+v", mention, findings)
	}
}

func TestSplitsOnAReplica(t *testing.T) {
	t.Parallel()
	onBoth(t, func(t *testing.T, kind testbed.Kind) {
		primary := testbed.StartServer(t, kind)
		replica, sibling := primary.StartReplica(t), primary.StartReplica(t)
		db := primary.NewDatabase(t)
		link := testbed.StartProxy(t, replica.Addr)
		between := func(url, snapshotURL string) *rig {
			return newRig(t, db, func(c *gateway.Source) { c.URL, c.SnapshotURL = url, snapshotURL })
		}
		r := between(db.URL, "mysql://"+link.Addr) // without a login of its own
		r.exec("create table t (id int primary key)")
		replica.CatchUp(t)
		sibling.CatchUp(t)
		split := gateway.Split{Table: r.begin().table("t")}
		r.wantFinding(gateway.OK, "follows the source")

		t.Log("a replica that lags is waited for, and is not taken for empty")
		replica.Pause()
		sibling.Pause()
		r.exec("insert into t values (1)")
		brief, cancel := context.WithTimeout(r.ctx, 300*time.Millisecond)
		defer cancel()
		if r.AwaitReadable(brief, nil) == nil {
			t.Fatal("a replica that lacks a row is readable")
		}
		if found, err := r.HasRows(r.ctx, split); !found && err == nil {
			t.Error("the table is said to be empty")
		}
		r.wantFinding(gateway.Warning, "behind")
		replica.Resume()
		if err := r.AwaitReadable(r.ctx, nil); err != nil {
			t.Fatal(err)
		}

		t.Log("rows and answers are the replica's")
		r.exec("set sql_log_bin = 0", "insert into t values (2), (3)")
		rows, last, bound := r.read(split), must(r.Last(r.ctx, split))(t), must(r.Bound(r.ctx, split, 1))(t)
		if len(rows) != 1 || string(last[0]) != "1" || bound != nil || !must(r.Ask(r.ctx, "select count(*) = 1 from t"))(t) {
			t.Errorf("got %d rows up to %q, and the bound %q", len(rows), last, bound)
		}

		t.Log("its address comes to lead to one that is behind")
		link.Retarget(sibling.Addr)
		link.Cut()
		wantError(t, source.ErrReplicaUnready, r.Read(r.ctx, split, ignore))

		t.Log("one that is down stops only the splits")
		link.Down()
		wantError(t, source.ErrReplicaUnready, r.AwaitReadable(r.ctx, nil))
		_, err := r.Bound(r.ctx, split, 1)
		wantError(t, source.ErrReplicaUnready, err)
		r.wantFinding(gateway.Failure, "snapshot_url")
		r.begin().exec("insert into t values (4)")
		r.expect("c t id=4")

		t.Log("a server that does not follow the source is refused")
		replica.CatchUp(t)
		onReplica, onSibling := db.URLVia(replica.Addr), db.URLVia(sibling.Addr)
		for mention, wrong := range map[string]*rig{
			"the source itself":     between(db.URL, db.URL),
			"it is no replica":      between(onReplica, db.URL),
			"that the source lacks": between(onSibling, onReplica),
		} {
			_ = wantProblem(t, wrong.AwaitReadable(r.ctx, nil), mention)
			_ = wantProblem(t, wrong.Read(r.ctx, split, ignore), mention)
			wrong.wantFinding(gateway.Failure, mention)
		}
		other := testbed.NewDatabase(t, kind)
		stranger := newRig(t, other, func(c *gateway.Source) {
			c.URL, c.SnapshotURL = other.AdminURL, onReplica
		})
		_ = wantProblem(t, stranger.AwaitReadable(r.ctx, nil), "does not replicate")
		sibling.Resume()
	})
}
