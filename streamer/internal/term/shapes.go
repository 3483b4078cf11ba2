package term

import (
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/machine"
	"github.com/sluice/sluice/streamer/internal/window"
)

// table is all that the loop knows of one table.
type table struct {
	name gateway.TableName
	// sinks are those whose filter lets it pass.
	sinks  []sink
	record *ledger.Table

	// shape is its columns at the stream's place, which may be older than the catalog's.
	shape ledger.Shape
	// seen is the last description that came with a row. The view and keyShape are made from it.
	seen     *gateway.Table
	view     *shape.View
	keyShape string

	// described is its shape in the catalog, which is in doubt until look number describedBy is over.
	described   *gateway.Table
	describedBy int
	estimate    int64

	// log is not nil while a window is open.
	log *window.Log
}

// observe takes note of the shape that the next rows have. On a database that
// logs no DDL, a change of shape is the DDL, and is sent at position.
func (t *term) observe(tb *table, logged *gateway.Table, position gateway.Position, transaction *gateway.Transaction) error {
	if tb.seen == logged {
		return nil
	}
	view, err := shape.New(t.Pipeline.Tables, logged)
	if err != nil {
		return err
	}
	old := tb.shape
	if old.Table == nil || old.Announced || !old.Table.SameShape(logged) {
		previous, err := t.reshape(tb, ledger.Shape{Table: logged})
		if err != nil {
			return err
		}
		if previous != nil && !old.Announced && !previous.SameShape(view.Table) {
			ddl := &gateway.Change{Op: gateway.OpDDL, Table: view.Table, Previous: previous, Position: position, Transaction: transaction}
			if err := t.sendBarrier(tb, ddl); err != nil {
				return err
			}
		}
	}
	tb.seen, tb.view, tb.keyShape = logged, view, machine.KeyShape(logged)
	return nil
}

// announce sends a DDL that the database logged.
func (t *term) announce(tb *table, ddl *gateway.Change, position gateway.Position) error {
	view, err := shape.New(t.Pipeline.Tables, ddl.Table)
	if err != nil {
		return err
	}
	shape := ledger.Shape{Table: ddl.Table, Announced: true}
	if len(ddl.Table.Columns) == 0 && tb.shape.Table != nil {
		// It is gone, but an online schema change brings it back, perhaps with a hidden column renamed.
		shape.Table = tb.shape.Table
	}
	previous, err := t.reshape(tb, shape)
	if err != nil {
		return err
	}
	tb.seen = nil
	t.doubt(tb)
	return t.sendBarrier(tb, &gateway.Change{
		Op: gateway.OpDDL, Table: view.Table, Previous: previous, Statement: ddl.Statement,
		Position: position, Transaction: ddl.Transaction,
	})
}

// reshape records a table's new shape, and returns the visible form of the old one, if there was one.
func (t *term) reshape(tb *table, next ledger.Shape) (*gateway.Table, error) {
	old := tb.shape.Table
	tb.shape = next
	t.checkpoints.noteShape(next)
	if old == nil {
		return nil, nil
	}
	if !old.SameShape(next.Table) {
		if err := shape.CheckRename(t.Pipeline.Tables, old, next.Table); err != nil {
			return nil, err
		}
		t.doubt(tb)
		t.adviseOnColumns(old, next.Table)
	}
	view, err := shape.New(t.Pipeline.Tables, old)
	if err != nil {
		return nil, err
	}
	return view.Table, nil
}

func (t *term) adviseOnColumns(old, next *gateway.Table) {
	var fresh []string
	for _, column := range next.Columns {
		if !slices.ContainsFunc(old.Columns, func(c gateway.Column) bool { return c.Name == column.Name && c.Type == column.Type }) {
			fresh = append(fresh, column.Name)
		}
	}
	if len(fresh) > 0 && len(old.Columns) > 0 {
		t.Log.Warn("a table has new or retyped columns, and the database logs no change for its existing rows; to send them again, run `sluice snapshot` with --table",
			"table", next.String(), "columns", fresh)
	}
}
