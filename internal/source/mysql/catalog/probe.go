package catalog

import (
	"context"
	"errors"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

// Unfit says why the changes under a name are not to be sent. Unlike a failed login, it concerns that name alone.
type Unfit gateway.Problem

func (u *Unfit) Error() string { return u.Err.Error() }

// Probe returns an *Unfit for a sequence, a view or a table that the user may not see, and
// source.ErrColumnsChanged if there is no such table. It makes one query, or two if the first finds nothing.
func Probe(ctx context.Context, conn *connect.Conn, name gateway.TableName) error {
	rows, err := conn.Rows(ctx, "SELECT table_type FROM information_schema.tables WHERE "+nameFilter([]gateway.TableName{name}))
	switch {
	case err != nil:
	case len(rows) == 0:
		err = OpenTable(ctx, conn, name)
	case rows[0][0] == "SEQUENCE" || rows[0][0] == "VIEW":
		err = NoTable(name, rows[0][0])
	}
	if reason, ok := errors.AsType[*gateway.Problem](err); ok {
		return (*Unfit)(reason)
	}
	return err
}
