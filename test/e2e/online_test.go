package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestOnlineSchemaChangeUnderWrites(t *testing.T) {
	t.Parallel()
	for _, shadows := range []string{"captured", "excluded"} {
		t.Run(shadows, func(t *testing.T) {
			onEach(t, onMySQL, func(t *testing.T, db *testbed.Database) { alterOnline(t, db, shadows == "captured") })
		})
	}
}

func alterOnline(t *testing.T, db *testbed.Database, captureShadows bool) {
	w := rig.NewWorkload(t, db, "users", rig.IntegerKey, testbed.Scale(500, 20_000))
	w.Quiet = true
	config := rig.Config{Pipeline: fmt.Sprintf(`table %q { exclude_columns = ["ssn"] }`, db.Table("users"))}
	if !captureShadows {
		config.Source = fmt.Sprintf("exclude_tables = [%q]", db.Table("_*"))
	}
	// The default marks the writers' rows, and no statement holds the mark whole.
	s := newStory(t, db, config, fmt.Sprintf("alter table users add ssn varchar(20) default (concat('%s', '%s'))", marked[:1], marked[1:]))
	if n := testbed.Value[int](t, db.DB, "select count(*) from users where ssn = ?", marked); n == 0 {
		t.Fatal("no row is marked")
	}
	s.CatchUp()
	s.start()
	stopWriting := w.Write(t, db.DB, 1, 2, 4*time.Millisecond)
	db.AlterOnline(t, "users", "add plan varchar(9) not null default 'free'", "--chunk-size=100", "--sleep=0.05")
	commits := w.Commits.Load()
	if commits == 0 {
		t.Fatal("nothing was written meanwhile")
	}
	await(t, s.streamer, "writes to the new table", func() bool { return w.Commits.Load() > commits+20 })
	stopWriting()

	want := []claim{equal("users", "k", "version", "plan"), got("file", "_users_new", "")}
	if captureShadows {
		want[1] = warned("_users_new", "copy")
	}
	s.await(want...)
	s.stop()
	s.CatchUp()
	s.verify(append(want, stale())...)
}
