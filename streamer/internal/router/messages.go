package router

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

// keptMessageTables bounds the routes that are kept, since there may be any number of prefixes.
const keptMessageTables = 1024

// routeMessage sends a logical message. It has no snapshot and no past, so neither the catalog nor a window hears of it.
func (r *Router) routeMessage(ctx context.Context, change *gateway.Change) error {
	tb := r.messages[change.Table]
	if tb == nil {
		view, err := r.view(ledger.Shape{Table: change.Table})
		if err != nil {
			return err
		}
		if r.messages == nil || len(r.messages) >= keptMessageTables {
			r.messages = map[*gateway.Table]*table{}
		}
		tb = &table{view: view, sinks: r.where(func(s *gateway.Sink) bool { return s.TakesTable(change.Table.TableName) })}
		r.messages[change.Table] = tb
	}
	r.event = gateway.Change{
		Op: change.Op, Table: tb.view.Table, Position: r.position(change, changeSlot),
		After: tb.view.Apply(&r.after, change.After), Transaction: change.Transaction,
	}
	return r.write(ctx, tb.sinks, &r.event, nil)
}
