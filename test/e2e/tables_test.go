package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

const (
	createT = "create table t (id int primary key, v int)"
	fillT   = "insert into t values (1, 1), (2, 2), (11, 11), (12, 12)"
)

// partitionedT creates and fills a table t with the partitions p0 and p1.
func partitionedT(kind testbed.Kind) []string {
	return []string{createT + " partition by range (id)" + dialect(kind,
		"; create table p0 partition of t for values from (0) to (10); create table p1 partition of t for values from (10) to (20)",
		" (partition p0 values less than (10), partition p1 values less than (20))"), fillT}
}

func TestConsumersEndEqual(t *testing.T) {
	rows, large := equal("t", "id", "v"), strings.Repeat("x", 100_000)
	play(t, func(kind testbed.Kind) []migration {
		return []migration{{
			name: "key changed", config: rig.Config{Sinks: []rig.Sink{{Type: "file"}, changesOnly}},
			setup: []string{"create table t (id int primary key, v int, tenant int not null)", "insert into t values (1, 1, 7), (2, 2, 7), (3, 3, 7)"},
			steps: []string{
				"alter table t drop " + dialect(kind, "constraint t_pkey", "primary key") + ", add primary key (tenant, id)",
				"update t set v = 0 where id = 1", "delete from t where id = 2",
			},
			want: []claim{rows, truncates("file", "t", 1), got(changesOnly.Name, "t", "ud"), staleFor("t", changesOnly.Name)},
		}, {
			name:  "first key",
			setup: []string{"create table t (id int, v text)" + dialect(kind, "; alter table t replica identity full", "")},
			steps: []string{"insert into t values (1, 'keep'), (1, 'copy')", "delete from t where v = 'copy'", "alter table t add primary key (id)"},
			want:  []claim{rows, stale()},
		}, {
			name: "renamed and back", setup: []string{createT, fillT},
			steps: []string{`begin; alter table t rename to aside;
				update aside set v = 0 where id = 1; delete from aside where id = 2; insert into aside values (3, 3);
				alter table aside rename to t; commit`},
			want: []claim{rows, stale()},
		}, {
			name: "partition unlogged", on: onPostgres, setup: partitionedT(kind),
			steps: []string{"alter table p0 set unlogged", "insert into t values (3, 3); delete from t where id = 1", "alter table p0 set logged"},
			want:  []claim{either(rows, stale("t"))},
		}, {
			name: "partition attached", on: onPostgres, config: rig.Config{Tables: []string{"t", "progress"}},
			setup: append(partitionedT(kind), "create table p2 (like t including all)", "insert into p2 values (21, 21), (22, 22)"),
			steps: []string{"alter table t attach partition p2 for values from (20) to (30)", "update t set v = 0 where id = 21"},
			want:  []claim{rows, truncates("file", "t", 0), stale()},
		}, {
			name: "created without initial snapshots", config: rig.Config{Snapshot: "initial = false"},
			steps: []string{createT + "; " + fillT, "insert into t values (3, 3)"},
			want:  []claim{rows, stale()},
		}, {
			name: "created without a key", on: onMySQL,
			steps: []string{"create table t (id int, v int); insert into t values (1, 1), (2, 2)"},
			want:  []claim{got("file", "t", "cc")},
		}, {
			name: "large value renamed", on: onPostgres, unread: true,
			setup: []string{"create table t (id int primary key, doc text)", "alter table t alter doc set storage external", "insert into t values (5, '" + large + "')"},
			steps: []string{"update t set id = 6", "alter table t rename doc to body"},
			want:  []claim{equal("t", "id"), sent(`"op":"c"`, `"key":{"id":6}`, large)},
		}, {
			name: "cascade added", on: onMySQL, setup: []string{createT, "create table child (id int primary key, parent int)"},
			steps: []string{"alter table child add constraint to_parent foreign key (parent) references t (id) on delete cascade"},
			want:  []claim{warned("to_parent", "cascade")},
		}}
	})
}

// MariaDB's catalog lacks a table for a moment while an ALTER copies it.
func TestARebuiltTableIsNotTruncated(t *testing.T) {
	onEach(t, onMySQL, func(t *testing.T, db *testbed.Database) {
		s := newStory(t, db, rig.Config{Sinks: []rig.Sink{{Type: "file"}, changesOnly}}, createT, fillT)
		s.CatchUp()
		s.start()
		for i := range testbed.Scale(60, 1000) {
			s.exec("alter table t modify v "+[]string{"bigint", "int"}[i%2], "update t set v = v + 1 where id = 1")
		}
		s.await(equal("t", "id", "v"))
		s.stop()
		s.CatchUp()
		s.verify(equal("t", "id", "v"), truncates("file", "t", 0), truncates(changesOnly.Name, "t", 0))
	})
}

func TestShortLivedTablesCostLittle(t *testing.T) {
	t.Parallel()
	const columns = 5
	lasting, passing := testbed.Scale(40, 200), testbed.Scale(25, 100)
	db, redis := testbed.NewDatabase(t, testbed.MySQL), testbed.StartRedis(t)
	s := newStory(t, db, rig.Config{Snapshot: "initial = false", RedisURL: redis.URL, RealTimes: true})
	for i := range lasting {
		s.exec(fmt.Sprintf("create table lasting_%d (id int primary key, a int, b int, c int, d int)", i))
	}
	s.start()
	rowsRead := func() int {
		return testbed.Value[int](t, db.Admin,
			"select sum(sum_rows_sent) from performance_schema.events_statements_summary_by_user_by_event_name where user = ?", db.User)
	}
	before := rowsRead()
	for i := range passing {
		s.exec(fmt.Sprintf("create table passing_%d (id int primary key); insert into passing_%[1]d values (1); drop table passing_%[1]d", i))
	}
	s.exec("insert into lasting_0 (id) values (1)")
	s.await(equal("lasting_0", "id"))
	scans := (rowsRead() - before) / (lasting * columns)
	if t.Logf("the rows read amount to %d scans of all columns", scans); scans > passing/5 {
		t.Errorf("%d tables cost %d scans of all columns", passing, scans)
	}
	s.stop()
	s.CatchUp()
	s.verify(got("file", "passing_0", "c"), got("file", fmt.Sprint("passing_", passing-1), "c"))

	var state string
	for _, key := range redis.Client.Keys(t.Context(), "*").Val() {
		state += fmt.Sprint(redis.Client.HGetAll(t.Context(), key).Val())
	}
	if kept := strings.Count(state, "passing_"); kept > 0 || !strings.Contains(state, "lasting_0") {
		t.Errorf("the state names dropped tables %d times, or lacks a live one", kept)
	}
}
