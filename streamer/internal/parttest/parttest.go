// Package parttest holds what the tests of a leader's parts share: small
// tables, a machine with plain settings, and stand-ins that record their calls.
package parttest

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/loop/looptest"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// Table returns a table of schema s, whose key is its first column.
func Table(name string, columns ...string) *gateway.Table {
	table := &gateway.Table{TableName: gateway.TableName{Schema: "s", Name: name}, Key: []int{0}}
	for _, column := range columns {
		table.Columns = append(table.Columns, gateway.Column{Name: column})
	}
	return table
}

// Row returns a row of the values.
func Row(values ...string) gateway.Row {
	var row gateway.Row
	for _, value := range values {
		row = append(row, gateway.Value{Data: []byte(value)})
	}
	return row
}

// Patterns parses one pattern.
func Patterns(t *testing.T, text string) gateway.Patterns {
	t.Helper()
	pattern, err := gateway.ParsePattern(text)
	Must(t, err)
	return gateway.Patterns{pattern}
}

// Loop returns a loop that ends with the test.
func Loop(t *testing.T) *looptest.Loop {
	l := looptest.New(time.Unix(1e9, 0))
	t.Cleanup(l.Close)
	return l
}

// Machine returns a machine that runs one attempt at a time, and whose ids count from 1.
func Machine(head *ledger.Head, direct bool, describe func(gateway.TableName) *gateway.Table, jobs ...*ledger.Job) *machine.Machine {
	ids := 0
	return machine.New(machine.Config{
		Snapshot: gateway.Snapshot{SplitRows: 100, Concurrency: 1, MaxAttempts: 1, AttemptTimeout: time.Minute},
		Direct:   func(*ledger.Job) bool { return direct },
		Settle:   func([]string) time.Duration { return 0 },
		Describe: describe,
		NewID: func() string {
			ids++
			return fmt.Sprint(ids)
		},
	}, head, jobs)
}

// Log returns a logger, and what it has written.
func Log() (*slog.Logger, *bytes.Buffer) {
	var text bytes.Buffer
	return slog.New(slog.NewTextHandler(&text, nil)), &text
}

// Sink records what it is sent. Its other methods must not be called.
type Sink struct {
	wiring.Sink
	// Events holds a line such as "u t 1,a" for each change, and Positions their positions.
	Events    []string
	Positions []gateway.Position
	Resolved  gateway.Position
	// Last is the table of the last change.
	Last *gateway.Table
	// InOrder is what Ordered says.
	InOrder bool
	tally   wiring.Tally
}

// Ordered implements wiring.Sink.
func (s *Sink) Ordered() bool { return s.InOrder }

// Tally implements wiring.Sink.
func (s *Sink) Tally() wiring.Tally { return s.tally }

// Seal implements wiring.Sink. Its state is the number of events so far.
func (s *Sink) Seal(context.Context) (func(context.Context) error, []byte, error) {
	return nil, []byte{byte(len(s.Events))}, nil
}

// Write implements wiring.Sink.
func (s *Sink) Write(_ context.Context, change *gateway.Change) error {
	s.tally.Count(change)
	var values []string
	for _, value := range change.KeyRow() {
		values = append(values, string(value.Data))
	}
	line := strings.TrimSpace(fmt.Sprintf("%s %s %s", change.Op, change.Table.Name, strings.Join(values, ",")))
	if change.Replay {
		line += " again"
	}
	s.Events, s.Positions, s.Last = append(s.Events, line), append(s.Positions, change.Position), change.Table
	return nil
}

// Resolve implements wiring.Sink.
func (s *Sink) Resolve(_ context.Context, position gateway.Position) error {
	s.Resolved = position
	return nil
}

// Records is a catalog.Records.
type Records struct{ Now, WhenPassed map[string][]byte }

// NewRecords returns empty records.
func NewRecords() *Records {
	return &Records{Now: map[string][]byte{}, WhenPassed: map[string][]byte{}}
}

// Put implements catalog.Records.
func (r *Records) Put(name string, data []byte) {
	delete(r.WhenPassed, name)
	if r.Now[name] = data; data == nil {
		delete(r.Now, name)
	}
}

// PutWhenPassed implements catalog.Records.
func (r *Records) PutWhenPassed(name string, data []byte) { r.WhenPassed[name] = data }

// Pass stores what waited for the checkpoint.
func (r *Records) Pass() {
	for name, data := range r.WhenPassed {
		r.Put(name, data)
	}
}

// Database is a catalog.Source.
type Database struct {
	// Found is what a look finds, and Empty says that no table or partition has a row.
	Found source.Catalog
	Empty bool
	// Looks, Watermarks and Inspections count the calls.
	Looks, Watermarks, Inspections int
}

// Listing returns a database that logs its DDL, and has the tables.
func Listing(tables ...*gateway.Table) *Database {
	d := &Database{}
	d.List(tables...)
	return d
}

// List replaces the tables.
func (d *Database) List(tables ...*gateway.Table) {
	d.Found = source.Catalog{}
	for _, table := range tables {
		d.Found.Tables = append(d.Found.Tables, source.Captured{Table: table, Identity: "binlog"})
	}
}

// Capture implements catalog.Source.
func (d *Database) Capture(context.Context, string) (source.Catalog, error) {
	d.Looks++
	found := d.Found
	found.Tables = slices.Clone(found.Tables)
	return found, nil
}

// HighWatermark implements catalog.Source.
func (d *Database) HighWatermark(context.Context) ([]byte, error) {
	d.Watermarks++
	return nil, nil
}

// HasRows implements catalog.Source.
func (d *Database) HasRows(context.Context, gateway.Split) (bool, error) { return !d.Empty, nil }

// Inspect implements catalog.Source.
func (d *Database) Inspect(_ context.Context, id, _ uint32) (*source.Relation, error) {
	d.Inspections++
	for _, relation := range d.Found.Relations {
		if relation.ID == id {
			return relation, nil
		}
	}
	return nil, nil
}

// ByteOrder ranks keys by the bytes of their first column.
type ByteOrder struct {
	Calls int
	// Err, if set, is the answer instead.
	Err error
}

// Rank implements keyrange.Ranker.
func (o *ByteOrder) Rank(_ context.Context, _ *gateway.Table, bounds, keys []gateway.Key) ([]int, error) {
	o.Calls++
	ranks := make([]int, len(keys))
	for i, key := range keys {
		for _, bound := range bounds {
			if bytes.Compare(bound[0], key[0]) < 0 {
				ranks[i]++
			}
		}
	}
	return ranks, o.Err
}

// Must ends the test at an error.
func Must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Equal ends the test unless got is want.
func Equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}
