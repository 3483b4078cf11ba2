package sourcetest

import (
	"sync"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// Tail reads a stream, and fails the test on any batch that breaks the contract.
type Tail struct {
	Stream source.Stream
	// At is the last boundary.
	At source.Boundary
	// Batch is the last batch.
	Batch source.Batch
	// Close closes the stream. The end of the test does so too.
	Close func()

	f      *Fixture
	source source.Source
	last   gateway.Position
}

// Tail opens a stream after a boundary.
func (f *Fixture) Tail(from source.Boundary, known ...*gateway.Table) *Tail {
	f.T.Helper()
	stream, err := f.Source.Stream(f.Ctx, f.Owner, from, known)
	f.Must(err)
	tail := &Tail{Stream: stream, At: from, Close: sync.OnceFunc(stream.Close), f: f, source: f.Source}
	f.T.Cleanup(tail.Close)
	return tail
}

// Start sets capture up and opens a stream.
func (f *Fixture) Start() *Tail {
	f.T.Helper()
	start := f.Begin()
	var known []*gateway.Table
	for _, table := range f.Capture().Tables {
		known = append(known, table.Table)
	}
	return f.Tail(start, known...)
}

// Next returns copies of one batch's changes.
func (t *Tail) Next() (changes []gateway.Change) {
	t.f.T.Helper()
	t.f.Must(t.Stream.Next(t.f.Ctx, &t.Batch))
	for _, change := range t.Batch.Changes {
		t.verify(&change)
		change.Before, change.After = clone(change.Before), clone(change.After)
		changes = append(changes, change)
	}
	if end := t.Batch.End; end != nil {
		if end.Place < t.At.Place || end.Place < t.last.Place || end.Server != t.Stream.Server() {
			t.f.T.Fatalf("boundary %+v follows boundary %+v and a change at %v, on server %q", *end, t.At, t.last, t.Stream.Server())
		}
		t.At = *end
	}
	return changes
}

func (t *Tail) verify(c *gateway.Change) {
	t.f.T.Helper()
	switch {
	case c.Table == nil || c.Transaction == nil && c.Op != gateway.OpDDL:
		t.f.T.Fatalf("a change lacks its table or its transaction: %+v", c)
	case c.Position.Place <= t.At.Place || c.Position.Compare(t.last) <= 0 || c.Position.Index >= 1<<60:
		t.f.T.Fatalf("position %v follows position %v and boundary %+v", c.Position, t.last, t.At)
	}
	t.last = c.Position
	for _, row := range []gateway.Row{c.Before, c.After} {
		if row == nil {
			continue
		}
		if len(row) != len(c.Table.Columns) {
			t.f.T.Fatalf("a row of %d values belongs to a table of %d columns", len(row), len(c.Table.Columns))
		}
		for _, i := range c.Table.Key {
			if row[i].Presence != gateway.Present {
				t.f.T.Fatalf("row %s lacks its key", Text(row))
			}
		}
	}
}

// Drain takes a high watermark and returns the changes up to it, without DDL.
func (t *Tail) Drain() (changes []gateway.Change) {
	t.f.T.Helper()
	watermark, err := t.source.HighWatermark(t.f.Ctx)
	t.f.Must(err)
	for !t.source.Reached(t.At, watermark) {
		for _, change := range t.Next() {
			if change.Op != gateway.OpDDL {
				changes = append(changes, change)
			}
		}
	}
	return changes
}

// Expect drains the stream, and compares each change with "op table row". The
// row is After as [Text] spells it or, of a delete, the key.
func (t *Tail) Expect(want ...string) []gateway.Change {
	t.f.T.Helper()
	changes := t.Drain()
	got := make([]string, len(changes))
	for i, change := range changes {
		got[i] = change.Op.String() + " " + change.Table.Name
		row := change.KeyRow()
		if change.Op == gateway.OpDelete && len(change.Table.Key) > 0 {
			row = nil
			for _, column := range change.Table.Key {
				row = append(row, change.Before[column])
			}
		}
		if row != nil {
			got[i] += " " + Text(row)
		}
	}
	t.f.Equal(got, want...)
	return changes
}
