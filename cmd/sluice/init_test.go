package main

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/testbed"
)

func TestInitGivesEachMissingGrantOnce(t *testing.T) {
	for _, kind := range []testbed.Kind{testbed.Postgres, testbed.MariaDB} {
		db := testbed.NewDatabase(t, kind)
		inEmptyFolder(t)
		for i := range 7 {
			db.Exec(t, fmt.Sprintf("create table t%d (id int primary key)", i))
		}
		grants := []string{"GRANT REPLICATION SLAVE", "GRANT BINLOG MONITOR"}
		if kind == testbed.Postgres {
			db.Revoke(t, db.Owner)
			db.Revoke(t, "CREATE ON DATABASE "+db.Name)
			db.AdminExec(t, "alter role "+db.User+" noreplication")
			grants = []string{"GRANT " + db.Owner + " TO", "GRANT CREATE ON DATABASE", "ALTER ROLE " + db.User + " REPLICATION", "6 other tables"}
		} else {
			db.Revoke(t, "REPLICATION SLAVE, BINLOG MONITOR ON *.*")
		}
		s := newSession("")
		s.expect(t, 0, "Wrote", "init", db.URL)
		for _, grant := range grants {
			if n := strings.Count(s.err.String(), grant); n != 1 {
				t.Errorf("%q is there %d times:\n%s", grant, n, s.err.String())
			}
		}
	}
}
