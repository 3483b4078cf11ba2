package sourcetest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/test/testbed"
)

// Run runs the suite on the shared server of a kind, each case in a database of its own.
func Run(t *testing.T, kind testbed.Kind, open Open) {
	for _, c := range []struct {
		name string
		run  func(*Fixture)
	}{
		{"Lifecycle", lifecycle},
		{"Selection", selection},
		{"ReplacedTable", replacedTable},
		{"Logins", logins},
		{"Changes", changes},
		{"CommitOrder", commitOrder},
		{"Resume", resume},
		{"LargeTransaction", largeTransaction},
		{"IdleProgress", idleProgress},
		{"Takeover", takeover},
		{"ColumnChanges", columnChanges},
		{"OddNames", oddNames},
		{"Visibility", visibility},
		{"SameValues", sameValues},
		{"Splits", splits},
		{"Where", where},
		{"Keys", listedKeys},
		{"KeysOfEveryType", keysOfEveryType},
		{"HasRows", hasRows},
		{"ChangedColumnsStopARead", changedColumnsStopARead},
		{"AbandonedRead", abandonedRead},
		{"HookConn", hookConn},
	} {
		t.Run(c.name, func(t *testing.T) {
			// These two show that a stream moves while nothing else is written.
			if c.name != "IdleProgress" && c.name != "Visibility" {
				t.Parallel()
			}
			c.run(NewFixture(t, testbed.NewDatabase(t, kind), open))
		})
	}
}

const createT = "create table t (id int primary key, v varchar(100))"

func lifecycle(f *Fixture) {
	f.Exec(createT)
	f.Passes(f.Source.Check(f.Ctx, "", nil))
	f.Must(f.Source.Vacant(f.Ctx))
	f.Must(f.Source.Drop(f.Ctx, f.Owner, false))
	f.Begin()
	f.Exec("insert into t values (1, 'before the second Begin')")
	tail := f.Start()
	start := tail.At
	f.Exec("insert into t values (2, 'b')")
	tail.Expect("c t 2|b")
	f.Passes(f.Source.Check(f.Ctx, f.Owner, Stored(tail.At)))
	if backlog, err := f.Source.Backlog(f.Ctx, start); err != nil || backlog.Behind <= 0 {
		f.T.Fatalf("after a write the backlog is %+v, %v", backlog, err)
	}
	f.Must(f.Source.Drop(f.Ctx, f.Owner, false))
	f.Must(f.Source.Drop(f.Ctx, f.Owner, false))
	f.Must(f.Source.Vacant(f.Ctx))
}

func selection(f *Fixture) {
	f.Exec("create table a1 (id int primary key)", "create table a2 (id int primary key)", "create table b (id int primary key)")
	f.Config.ExcludeTables = f.Patterns(f.DB.Table("a2"))
	f.Select(f.DB.Table("a*"), f.DB.Table("missing"), f.DB.Table("nothing*"))
	discovered, _, err := f.Source.Discover(f.Ctx)
	f.Must(err)
	if !slices.Contains(discovered, gateway.TableName{Schema: f.DB.Schema, Name: "b"}) {
		f.T.Fatalf("Discover lists %v", discovered)
	}
	if described, err := f.Source.Describe(f.Ctx); err != nil || len(described.Tables) != 1 || described.Tables[0].Table.Name != "a1" {
		f.T.Fatalf("Describe returns %v, %v", described, err)
	}
	tail := f.Start()
	f.Exec("create table a3 (id int primary key)")
	catalog := f.Capture()
	f.Equal(Names(catalog), "a1", "a3")
	f.Finding(catalog.Findings, gateway.Warning, "missing")
	f.Finding(catalog.Findings, gateway.Warning, "nothing*")
	f.Exec("insert into a1 values (1)", "insert into a2 values (2)", "insert into a3 values (3)", "insert into b values (4)")
	tail.Expect("c a1 1", "c a3 3")
	tail.Close()

	identity := f.Captured("a1").Identity
	f.Select(f.DB.Table("a1"), f.DB.Table("b"))
	f.Equal(Names(f.Capture()), "a1", "b")
	f.Equal([]string{f.Captured("a1").Identity}, identity)
	f.Exec("insert into a3 values (5)", "insert into b values (6)")
	f.Tail(tail.At).Expect("c b 6")
}

// A database may tell of the swap by a new Identity, or by DDL in its log.
func replacedTable(f *Fixture) {
	f.Exec(createT)
	f.Select(f.DB.Table("t"))
	tail := f.Start()
	old := f.Captured("t").Identity
	f.Exec("create table s (id int primary key, v varchar(100))", "drop table t", "alter table s rename to t")
	told := f.Captured("t").Identity != old
	f.Exec("insert into t values (1, 'new')")
	for inserted := false; !inserted; {
		for _, change := range tail.Next() {
			told, inserted = told || change.Op == gateway.OpDDL, inserted || change.Op == gateway.OpCreate
		}
	}
	if !told {
		f.T.Fatal("nothing says that the table was replaced")
	}
}

func logins(f *Fixture) {
	f.Exec(createT)
	const wrong = "not-the-passw0rd"
	attempt := func() error {
		f.Reopen()
		_, _, err := f.Source.Discover(f.Ctx)
		if err != nil && (strings.Contains(err.Error(), wrong) || strings.Contains(err.Error(), f.DB.Password)) {
			f.T.Fatalf("an error shows the password: %v", err)
		}
		return err
	}
	f.Config.Password = wrong
	if err := attempt(); !backoff.IsProblem(err) {
		f.T.Fatalf("a wrong password gives %v", err)
	}
	f.Finding(f.Source.Check(f.Ctx, "", nil), gateway.Failure, "")

	rotated := f.Config
	rotated.Password = f.DB.Password
	f.Config.Refresh = func(context.Context) (gateway.Source, error) { return rotated, nil }
	f.Must(attempt())

	proxy := testbed.StartProxy(f.T, f.DB.Server.Addr)
	proxy.Down()
	f.Config.URL, f.Config.Password, f.Config.Refresh = f.DB.URLVia(proxy.Addr), "", nil
	if err := attempt(); err == nil || backoff.IsProblem(err) {
		f.T.Fatalf("a server that is down gives %v", err)
	}
	proxy.Up()
	f.Begin()
	proxy.Cut()
	testbed.Eventually(f.T, "the source to connect again", func() bool {
		_, err := f.Source.HighWatermark(f.Ctx)
		if backoff.IsProblem(err) {
			f.T.Fatalf("a cut connection gives %v", err)
		}
		return err == nil
	})
}

func hookConn(f *Fixture) {
	f.Exec(createT)
	if f.DB.Kind != testbed.Postgres {
		f.DB.Grant(f.T, "INSERT ON "+f.DB.Name+".*")
	}
	tail := f.Start()
	conn, err := f.Source.HookConn(f.Ctx)
	f.Must(err)
	_, err = conn.ExecContext(f.Ctx, "insert into t values (1, 'a'); insert into t values (2, 'b')")
	f.Must(err)
	_, err = conn.ExecContext(f.Ctx, "begin; insert into t values (3, 'left open')")
	f.Must(err)
	f.Must(conn.Close())

	conn, err = f.Source.HookConn(f.Ctx)
	f.Must(err)
	_, err = conn.ExecContext(f.Ctx, "insert into t values (4, 'd')")
	f.Must(errors.Join(err, conn.Close()))
	tail.Expect("c t 1|a", "c t 2|b", "c t 4|d")
}

// WantError fails the test unless err wraps target.
func (f *Fixture) WantError(err, target error) {
	f.T.Helper()
	if !errors.Is(err, target) {
		f.T.Fatalf("got error %v, want %v", err, target)
	}
	if needsPerson := errors.Is(target, source.ErrPositionLost) || errors.Is(target, source.ErrForeignSlot); needsPerson && !backoff.IsProblem(err) {
		f.T.Fatalf("%v is not a Problem", err)
	}
}

// Stored is a state that stays at one boundary, for Check.
func Stored(at source.Boundary) *source.Stored {
	return &source.Stored{Boundary: at, Reread: func() source.Boundary { return at }}
}
