package soak

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

// application keeps altering and querying the captured tables. The server itself fails a statement that
// has waited 2 s for a lock, so a busy machine is not taken for a lock of Sluice's.
type application struct {
	// up is held against it while the test has the database down.
	up   sync.RWMutex
	stop func()

	mutex           sync.Mutex
	alters, queries int
	longest         time.Duration
}

func (r *round) startApplication() {
	a := &application{}
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	repeat := func(count *int, pause time.Duration, statement func(n int) string) {
		for n := 0; ctx.Err() == nil; n++ {
			a.run(r, count, statement(n))
			select {
			case <-time.After(pause):
			case <-ctx.Done():
			}
		}
	}
	table := func(n int) string { return []string{"items", "bulk"}[n%2] }
	group.Go(func() {
		repeat(&a.alters, 1500*time.Millisecond, func(n int) string {
			return fmt.Sprintf("alter table %s alter column version set default %d", table(n), n)
		})
	})
	group.Go(func() {
		repeat(&a.queries, 100*time.Millisecond, func(n int) string { return "select version from " + table(n) + " limit 1" })
	})
	a.stop = func() {
		cancel()
		group.Wait()
	}
	r.t.Cleanup(a.stop)
	r.application = a
}

func (a *application) run(r *round, count *int, statement string) {
	a.up.RLock()
	defer a.up.RUnlock()
	ctx, cancel := context.WithTimeout(context.Background(), testbed.Patience)
	defer cancel()
	conn, err := impatientConn(ctx, r.db)
	began := time.Now()
	if err == nil {
		_, err = conn.ExecContext(ctx, statement)
		_ = conn.Close()
	}
	if err != nil {
		r.log.note("the application failed")
		r.t.Errorf("the application's %q failed after %s: %v", statement, time.Since(began), err)
	}
	a.mutex.Lock()
	defer a.mutex.Unlock()
	*count++
	a.longest = max(a.longest, time.Since(began))
}

func impatientConn(ctx context.Context, db *testbed.Database) (conn *sql.Conn, err error) {
	limit := "set lock_wait_timeout = 2"
	if db.Kind == testbed.Postgres {
		limit = "set lock_timeout = '2s'"
	}
	// The pool may still hold connections from before a restart.
	for range 1 + db.DB.Stats().Idle {
		if conn, err = db.DB.Conn(ctx); err != nil {
			return nil, err
		}
		if _, err = conn.ExecContext(ctx, limit); err == nil {
			return conn, nil
		}
		_ = conn.Close()
	}
	return nil, err
}

// rest keeps the application away until resume is called.
func (a *application) rest() (resume func()) {
	a.up.Lock()
	return a.up.Unlock
}
