package snapshot

import (
	"context"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/postgres/problem"
)

// checkWhere makes sure that a condition is one expression. It must parse without the
// parentheses that it will stand in too, so it cannot close them.
func (t *openTable) checkWhere(ctx context.Context, conn *pgx.Conn, where string) error {
	statement, err := conn.PgConn().Prepare(ctx, "", "SELECT FROM "+t.def.FromSQL()+" WHERE "+where, nil)
	if err == nil && (len(statement.ParamOIDs) > 0 || strings.ContainsRune(where, 0)) {
		return problem.New("write the values into the condition",
			"the snapshot's condition on table %s has a parameter", t.def.Name)
	}
	return explainWhere(err, t.def.Name)
}

func explainWhere(err error, table gateway.TableName) error {
	// Unsupported, too many rows, bad data, a write, no such schema, bad syntax or name, raised by a function.
	if hasPrefix(problem.SQLState(err), "0A", "21", "22", "25", "3F", "42", "P0") {
		return problem.New("give one SQL condition that only reads, such as \"id > 100\"; "+
			"qualify names from schemas other than public",
			"the snapshot's condition does not work on table %s: %w", table, err)
	}
	return err
}

func hasPrefix(code string, classes ...string) bool {
	return slices.ContainsFunc(classes, func(class string) bool { return strings.HasPrefix(code, class) })
}
