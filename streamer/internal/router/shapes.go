package router

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// Observe takes note of the columns that a captured table's next snapshot rows
// have. If they are new, a DDL is sent at position.
func (r *Router) Observe(ctx context.Context, columns *gateway.Table, position gateway.Position) error {
	tb, err := r.find(columns.TableName)
	if tb == nil {
		return err
	}
	return r.observe(ctx, tb, columns, position, nil)
}

// observe takes note of the columns that the next rows have. On a database that
// logs no DDL, a change of them is the DDL, and is sent at position.
func (r *Router) observe(ctx context.Context, tb *table, columns *gateway.Table, position gateway.Position, transaction *gateway.Transaction) error {
	if tb.seen == columns {
		return nil
	}
	view, err := shape.New(r.config.Pipeline.Tables, columns)
	if err != nil {
		return err
	}
	old := tb.Shape()
	if old.Table == nil || old.Announced || !old.Table.SameShape(columns) {
		previous, err := r.reshape(tb, ledger.Shape{Table: columns})
		if err != nil {
			return err
		}
		if previous != nil && !old.Announced && !previous.SameShape(view.Table) {
			ddl := &gateway.Change{Op: gateway.OpDDL, Table: view.Table, Previous: previous, Position: position, Transaction: transaction}
			if err := r.sendBarrier(ctx, tb, ddl); err != nil {
				return err
			}
		}
	}
	tb.seen, tb.view, tb.keyShape = columns, view, machine.KeyShape(columns)
	return nil
}

// announce sends a DDL that the database logged.
func (r *Router) announce(ctx context.Context, tb *table, ddl *gateway.Change, position gateway.Position) error {
	view, err := shape.New(r.config.Pipeline.Tables, ddl.Table)
	if err != nil {
		return err
	}
	next := ledger.Shape{Table: ddl.Table, Announced: true}
	if old := tb.Shape().Table; len(ddl.Table.Columns) == 0 && old != nil {
		// It is gone, but an online schema change brings it back, perhaps with a hidden column renamed.
		next.Table = old
	}
	previous, err := r.reshape(tb, next)
	if err != nil {
		return err
	}
	tb.seen = nil
	r.config.Catalog.Reread(tb.name)
	return r.sendBarrier(ctx, tb, &gateway.Change{
		Op: gateway.OpDDL, Table: view.Table, Previous: previous, Statement: ddl.Statement,
		Position: position, Transaction: ddl.Transaction,
	})
}

// reshape records a table's new shape, and returns the visible form of the old one, if there was one.
func (r *Router) reshape(tb *table, next ledger.Shape) (*gateway.Table, error) {
	old := tb.Shape().Table
	if err := r.config.Catalog.Reshape(tb.Table, next); err != nil || old == nil {
		return nil, err
	}
	view, err := shape.New(r.config.Pipeline.Tables, old)
	if err != nil {
		return nil, err
	}
	return view.Table, nil
}
