package router

import (
	"context"
	"reflect"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/state/ledger"
)

// Announce prepares the named sinks for snapshot rows that have these columns, and will lie at a position
// just after the boundary where the stream stands. New columns cause a DDL. Nothing is sent before the returned hold is released.
func (r *Router) Announce(ctx context.Context, sinks []string, columns ledger.Shape, position gateway.Position) (*Hold, error) {
	name, held := columns.Table.TableName, r.named(sinks)
	tb := r.find(name)
	if tb != nil && (tb.Shape().Table == nil || !tb.Shape().Table.SameShape(columns.Table)) {
		tb.seen = nil
		held = r.where(func(s *gateway.Sink) bool { return s.TakesTable(name) || slices.Contains(sinks, s.Name) })
	}
	gate := r.hold(name, held, nil)
	err := r.Resolve(ctx, gateway.Between(position.Generation, position.Place, 0))
	if err == nil && tb != nil {
		position.Index--
		_, err = r.observe(ctx, tb, columns, position, nil)
	}
	return gate, err
}

// admit makes the view for the columns that a change of the log has.
func (r *Router) admit(ctx context.Context, tb *table, change *gateway.Change) (err error) {
	columns, position := change.Table, r.position(change, impliedDDLSlot)
	if tb.seen != columns {
		// A TRUNCATE that was logged as text has only a guess at the columns.
		exact := change.Op != gateway.OpTruncate || change.Statement == ""
		if exact {
			r.config.Catalog.Admit(tb.Table, columns, position)
		}
		tb.view, err = r.observe(ctx, tb, ledger.Shape{Table: columns, Past: r.config.Catalog.Logged(tb.Table)}, position, change.Transaction)
		if tb.seen = nil; exact && err == nil {
			tb.seen = columns
		}
	}
	if r.tables[tb.name] == tb {
		r.current = tb
	}
	return err
}

// observe takes note of the columns that the next rows have. On a database that
// logs no DDL, a change of them is the DDL, and is sent at position.
func (r *Router) observe(
	ctx context.Context, tb *table, next ledger.Shape, position gateway.Position, transaction *gateway.Transaction,
) (*shape.View, error) {
	view, err := r.view(next)
	old := tb.Shape()
	if err != nil || old.Table != nil && !old.Announced && old.Table.SameShape(next.Table) && reflect.DeepEqual(old.Past, next.Past) {
		return view, err
	}
	previous := r.reshape(tb, next)
	if previous == nil || old.Announced || previous.SameShape(view.Table) || old.Table.SameShape(next.Table) {
		return view, nil
	}
	return view, r.sendBarrier(ctx, tb, &gateway.Change{
		Op: gateway.OpDDL, Table: view.Table, Previous: previous, Position: position, Transaction: transaction,
	})
}

// announce sends a DDL that the database logged.
func (r *Router) announce(ctx context.Context, tb *table, ddl *gateway.Change) error {
	next := ledger.Shape{Table: ddl.Table, Past: r.config.Catalog.Logged(tb.Table), Announced: true}
	view, err := r.view(next)
	if err != nil {
		// The key may be a guess, and no value goes with a DDL. If a key is hidden, the next row is refused.
		keyless := *ddl.Table
		keyless.Key = nil
		if view, err = r.view(ledger.Shape{Table: &keyless, Past: next.Past}); err != nil {
			return err
		}
	}
	tb.seen = nil
	event := gateway.Change{
		Op: gateway.OpDDL, Table: view.Table, Previous: r.reshape(tb, next), Statement: ddl.Statement,
		Position: r.position(ddl, changeSlot), Transaction: ddl.Transaction,
	}
	if err := r.sendBarrier(ctx, tb, &event); err != nil || !tb.TakeRecreated() {
		return err
	}
	// It has no statement: a consumer that runs statements must not create the table twice.
	event.Op, event.Previous, event.Statement = gateway.OpTruncate, nil, ""
	event.Position.Index += slots
	return r.sendBarrier(ctx, tb, &event)
}

func (r *Router) view(of ledger.Shape) (*shape.View, error) {
	return shape.RulesOf(r.config.Pipeline).View(of.Table, of.Past)
}

// reshape records a table's new shape, and returns the visible form of the old one, if it has one.
func (r *Router) reshape(tb *table, next ledger.Shape) *gateway.Table {
	old := tb.Shape()
	r.config.Catalog.Reshape(tb.Table, next)
	if old.Table == nil || len(old.Table.Columns) == 0 {
		return nil
	}
	view, err := r.view(old)
	if err != nil {
		return nil // a rule that is newer than that shape hides its key
	}
	return view.Table
}
