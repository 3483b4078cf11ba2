package migration

import (
	"context"
	"database/sql"
	"fmt"
	"strings"

	"github.com/sluice/sluice/test/testbed"
)

func (r *round) exec(format string, args ...any) { r.execOn(r.db.DB, fmt.Sprintf(format, args...)) }

// execOn runs statements, or adds them to the open transaction.
func (r *round) execOn(db *sql.DB, statements string) {
	if r.pending != nil {
		*r.pending = append(*r.pending, statements)
		return
	}
	r.history = append(r.history, statements+";")
	ctx, cancel := context.WithTimeout(r.t.Context(), testbed.Patience)
	defer cancel()
	for {
		_, err := db.ExecContext(ctx, statements)
		if err == nil {
			return
		}
		// Sluice may lock the same tables in another order, or alter its publication at the same moment.
		if text := err.Error(); !r.postgres() || !strings.Contains(text, "deadlock detected") && !strings.Contains(text, "tuple concurrently") {
			r.t.Fatalf("the database refused the last statement: %v", err)
		}
	}
}

// atomically makes one transaction of the statements on Postgres. MySQL commits at each DDL.
func (r *round) atomically(statements func()) {
	if !r.postgres() || r.pending != nil {
		statements()
		return
	}
	var all []string
	r.pending = &all
	statements()
	r.pending = nil
	r.history = append(r.history, "begin;")
	r.exec("%s", strings.Join(all, "; ")) // one query is one transaction, and leaves none open if it fails
	r.history = append(r.history, "commit;")
}

// perhapsAtomically does so half of the time.
func (r *round) perhapsAtomically(statements func()) {
	if r.chance(50) {
		r.atomically(statements)
	} else {
		statements()
	}
}

func (r *round) alter(t *table, format string, args ...any) {
	r.exec("alter table %s %s", t.name, fmt.Sprintf(format, args...))
}

// primaryKey spells a key. Its name is unique, because Postgres's index moves with its table.
func (r *round) primaryKey(t *table) string {
	return r.either("constraint "+r.fresh("key")+" ", "") + "primary key (" + list(t.key) + ")"
}

func (r *round) ask(query string) string { return testbed.Value[string](r.t, r.db.DB, query) }
