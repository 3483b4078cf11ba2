package snapshot

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"

	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/connect"
)

var errNoBoolean = errors.New("the query must return one row with one boolean")

// Ask runs a user's query as a read, and returns its one boolean.
func (r *Reader) Ask(ctx context.Context, query string) (answer bool, err error) {
	if strings.ContainsRune(query, 0) {
		return false, errors.New("the query has a NUL character")
	}
	ctx, cancel := context.WithTimeout(ctx, connect.ControlTimeout)
	defer cancel()
	err = r.db.Read(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		if err := conn.PgConn().Exec(ctx, "SET LOCAL search_path = "+connect.ValuePath).Close(); err != nil {
			return err
		}
		// Only one statement can be prepared, and one that returns a boolean can neither end its transaction nor make it writable.
		statement, err := conn.PgConn().Prepare(ctx, "", query, nil)
		switch {
		case err != nil:
			return err
		case len(statement.ParamOIDs) > 0:
			return errors.New("the query has a parameter: write its value into it")
		case len(statement.Fields) != 1:
			return fmt.Errorf("%w, and has %d columns", errNoBoolean, len(statement.Fields))
		case statement.Fields[0].DataTypeOID != pgtype.BoolOID:
			return fmt.Errorf("%w, and returns another type", errNoBoolean)
		}
		answered := false
		err = queryRaw(ctx, conn, query, nil, func(values [][]byte) error {
			switch {
			case answered:
				return fmt.Errorf("%w, and returns several rows", errNoBoolean)
			case values[0] == nil:
				return fmt.Errorf("%w, and returns NULL", errNoBoolean)
			}
			answer, answered = string(values[0]) == "t", true
			return nil
		})
		if err == nil && !answered {
			return fmt.Errorf("%w, and returns no row", errNoBoolean)
		}
		return source.WithoutValues(err)
	})
	return answer && err == nil, err
}
