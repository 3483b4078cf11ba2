// Package router sends a change to the sinks that take it.
//
// It hides columns first, so nothing after it holds a hidden value, a window
// included. It gives each event its position, turns a change of key into a
// delete and a create, leaves out what a first snapshot's rows will contain, and
// holds a DDL or TRUNCATE until no older row can land after it.
package router

import (
	"bytes"
	"context"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/catalog"
	"github.com/sluice/sluice/streamer/internal/keyrange"
	"github.com/sluice/sluice/streamer/internal/machine"
	"github.com/sluice/sluice/streamer/internal/window"
)

// One change in the log may become three events, so each gets a run of indexes.
const (
	impliedDDLSlot = iota // a step's too
	changeSlot
	newKeySlot
	slots = 4
)

// Config is what a Router is made of.
type Config struct {
	Pipeline *gateway.Pipeline
	// Sinks is in the order of the pipeline's.
	Sinks      []wiring.Sink
	Generation uint64
	Catalog    *catalog.Catalog
	Machine    *machine.Machine
	Windows    *window.Set
	Ranker     keyrange.Ranker
	// Await holds the stream where it is, and handles events until done.
	Await func(done func() bool) error
	// Save returns once the machine's changes are durable.
	Save func() error
}

// Router belongs to the loop.
type Router struct {
	config   Config
	sinks    Sinks
	tables   map[gateway.TableName]*table
	resolved gateway.Position

	// The rest is scratch space for one change after another.
	current       *table
	event         gateway.Change
	before, after shape.Buffer
	withholder    withholder
}

// table is how one table's changes are routed.
type table struct {
	*catalog.Table
	name gateway.TableName
	// sinks are those whose filter lets it pass.
	sinks Sinks
	// seen is the last description that came with a row of the log. The view and keyShape are made from it.
	seen     *gateway.Table
	view     *shape.View
	keyShape string
}

// Sinks is some of a pipeline's sinks.
type Sinks []sink

type sink struct {
	wiring.Sink
	config *gateway.Sink
}

// Write sends an event, whose columns are already hidden, to each of the sinks.
func (sinks Sinks) Write(ctx context.Context, event *gateway.Change) error {
	for _, s := range sinks {
		if err := s.Write(ctx, event); err != nil {
			return err
		}
	}
	return nil
}

func (sinks Sinks) where(keep func(*gateway.Sink) bool) Sinks {
	return slices.DeleteFunc(slices.Clone(sinks), func(s sink) bool { return !keep(s.config) })
}

// New returns a Router that has sent nothing.
func New(config Config) *Router {
	r := &Router{config: config, tables: map[gateway.TableName]*table{}}
	r.withholder = withholder{machine: config.Machine, ranker: config.Ranker, save: config.Save}
	for i, opened := range config.Sinks {
		r.sinks = append(r.sinks, sink{Sink: opened, config: &config.Pipeline.Sinks[i]})
	}
	return r
}

// Named returns the sinks that have the names.
func (r *Router) Named(names []string) Sinks {
	return r.sinks.where(func(s *gateway.Sink) bool { return slices.Contains(names, s.Name) })
}

// Forget drops what was worked out about a table.
func (r *Router) Forget(name gateway.TableName) {
	delete(r.tables, name)
	r.current = nil
}

// Step passes on what the log tells of a table besides its rows.
func (r *Router) Step(ctx context.Context, step source.Step) error {
	step.Position = r.position(&gateway.Change{Position: step.Position}, impliedDDLSlot)
	return r.config.Catalog.Step(ctx, step)
}

// Resolve tells the sinks that they have every change up to a position.
func (r *Router) Resolve(ctx context.Context, position gateway.Position) error {
	if position.Compare(r.resolved) > 0 {
		r.resolved = position
	}
	for _, s := range r.sinks {
		if err := s.Resolve(ctx, r.resolved); err != nil {
			return err
		}
	}
	return nil
}

// Route sends the change at an index of a batch. A batch's changes come in order, from index 0.
func (r *Router) Route(ctx context.Context, batch []gateway.Change, index int) error {
	if index == 0 {
		r.withholder.forgetRanks()
	}
	change := &batch[index]
	tb, event := r.current, &r.event
	if tb == nil || tb.seen != change.Table || change.Op == gateway.OpDDL {
		if tb = r.find(change.Table.TableName); tb == nil {
			return nil
		}
		if change.Op == gateway.OpDDL {
			return r.announce(ctx, tb, change)
		}
		if err := r.admit(ctx, tb, change); err != nil {
			return err
		}
	}
	*event = gateway.Change{
		Op: change.Op, Table: tb.view.Table, Position: r.position(change, changeSlot),
		Before: tb.view.Apply(&r.before, change.Before), After: tb.view.Apply(&r.after, change.After),
		Transaction: change.Transaction, Statement: change.Statement,
	}
	if change.Op == gateway.OpTruncate {
		r.config.Catalog.Truncated(tb.Table, uint32(change.Transaction.XID))
		return r.sendBarrier(ctx, tb, event)
	}
	if change.Op == gateway.OpUpdate && keyChanged(change) {
		after := event.After
		event.Op, event.After = gateway.OpDelete, nil
		if err := r.sendRow(ctx, tb, event, batch[index:]); err != nil {
			return err
		}
		event.Op, event.Before, event.After = gateway.OpCreate, nil, after
		event.Position = r.position(change, newKeySlot)
	}
	return r.sendRow(ctx, tb, event, batch[index:])
}

func (r *Router) position(change *gateway.Change, slot uint64) gateway.Position {
	return gateway.Position{Generation: r.config.Generation, Place: change.Position.Place, Index: change.Position.Index*slots + slot}
}

// find returns nil for a table that is not captured.
func (r *Router) find(name gateway.TableName) *table {
	if r.tables[name] == nil {
		known := r.config.Catalog.Find(name)
		if known == nil {
			return nil
		}
		r.tables[name] = &table{Table: known, name: name, sinks: r.sinks.where(func(s *gateway.Sink) bool { return s.TakesTable(name) })}
	}
	return r.tables[name]
}

func keyChanged(update *gateway.Change) bool {
	if update.Before != nil {
		for _, i := range update.Table.Key {
			if update.Before[i].Presence == gateway.Present && !bytes.Equal(update.Before[i].Data, update.After[i].Data) {
				return true
			}
		}
	}
	return false
}

// sendRow sends an event of the first of the batch's remaining changes.
func (r *Router) sendRow(ctx context.Context, tb *table, event *gateway.Change, rest []gateway.Change) error {
	if err := r.config.Windows.Append(event); err != nil {
		return err
	}
	withheld, err := r.withholder.sinks(ctx, tb, event, rest)
	if err != nil {
		return err
	}
	for _, s := range tb.sinks {
		if slices.Contains(withheld, s.config.Name) {
			continue
		}
		if err := s.Write(ctx, event); err != nil {
			return err
		}
	}
	return nil
}

// sendBarrier sends a DDL or TRUNCATE, once no row from before it can land after it.
func (r *Router) sendBarrier(ctx context.Context, tb *table, event *gateway.Change) error {
	r.config.Machine.Interrupt(tb.name)
	if event.Transaction != nil {
		if err := r.config.Await(func() bool { return !r.config.Machine.Writing(tb.name) }); err != nil {
			return err
		}
	}
	return tb.sinks.Write(ctx, event)
}
