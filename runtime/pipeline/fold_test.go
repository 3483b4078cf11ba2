package pipeline_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/runtime/pipeline"
	"github.com/sluice/sluice/test/testbed"
)

func TestPatternsMatchAsTheServerFoldsNames(t *testing.T) {
	server := testbed.StartServer(t, testbed.MariaDB, testbed.Set("lower-case-table-names", "1"))
	r := newRigOn(t, server.NewDatabase(t))
	for _, name := range []string{"Users", "UserSecrets", "UserLog"} {
		r.createTable(name, 1)
	}
	r.db.Exec(t, "create table hooked (n int)")
	r.db.Grant(t, "insert on hooked")
	r.config.Source.Tables, r.config.Source.ExcludeTables = r.patterns("USER*"), r.patterns("UserSecrets")
	r.config.Tables = []gateway.TableRule{{Table: r.patterns("Users")[0], ExcludeColumns: []string{"v"}}}
	r.config.Sinks[0].Tables = r.patterns("Users", "*Secrets")
	r.config.Snapshot.Hooks = []gateway.Hook{{Point: gateway.PreLowWatermark, Table: &r.patterns("Users")[0], SQL: "insert into hooked values (1)"}}
	for _, finding := range r.open().Check(r.context()) {
		if finding.Level != gateway.OK && strings.Contains(finding.Message, "match") {
			t.Errorf("check says %+v", finding)
		}
	}

	r.must(r.catchUp())
	r.db.Exec(t, "update USERS set v = 1; update UserSecrets set v = 1; update UserLog set v = 1")
	r.must(r.catchUp())
	_, err := r.open().Snapshot(r.context(), pipeline.SnapshotRequest{Tables: []string{r.db.Table("uSers")}})
	r.must(err)
	r.must(r.catchUp())
	r.wantHistory("out", "users", 1, "r<nil> u<nil> r<nil>")
	r.wantHistory("out", "usersecrets", 1, "")
	r.wantHistory("out", "userlog", 1, "")
	if testbed.Value[int](t, r.db.DB, "select count(*) from hooked") == 0 {
		t.Error("the hook did not run")
	}
	if r.config.Tables[0].Table.Match(gateway.TableName{Schema: r.db.Schema, Name: "users"}) {
		t.Error("the declaration was changed")
	}
}
