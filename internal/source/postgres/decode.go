package postgres

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// decoder turns the messages of pgoutput's protocol 1 into changes.
type decoder struct {
	// describe gives a relation its Table, or nil if it is not selected. It is the decoder's only I/O.
	describe func(context.Context, *loggedTable) (*gateway.Table, error)
	passed   *passedSet

	tables map[uint32]*loggedTable
	recent *loggedTable
	// announced has the relations since the last change.
	announced []*loggedTable
	typeNames map[uint32]loggedType

	// These describe the transaction being read, or else the last one.
	inside       bool
	xid          uint32
	commitLSN    uint64
	commitMicros int64
	index        uint64
	// open is the transaction being read, once one of its changes has been handed out.
	open *gateway.Transaction
	// watermark says that the transaction being read holds a high watermark.
	watermark bool

	// end is the LSN up to which everything has been read.
	end uint64
	// due says that the caller is waiting to hear of end.
	due bool
	// gaps has the changes of the current batch that lack an unchanged TOAST value.
	gaps []gap
}

type gap struct {
	change int
	table  *loggedTable
}

func newDecoder(describe func(context.Context, *loggedTable) (*gateway.Table, error), passed *passedSet, start uint64) *decoder {
	return &decoder{describe: describe, passed: passed, end: start, tables: map[uint32]*loggedTable{}, typeNames: map[uint32]loggedType{}}
}

// decode reads one message, which was logged at lsn, and keeps no reference to it.
func (d *decoder) decode(ctx context.Context, batch *source.Batch, lsn uint64, message []byte) error {
	c := cursor{rest: message}
	switch kind := c.byte(); kind {
	case 'I', 'U', 'D':
		return d.row(ctx, batch, kind, lsn, &c)
	case 'T':
		return d.truncate(ctx, batch, lsn, &c)
	case 'B':
		if d.inside {
			return fmt.Errorf("%w: a transaction begins inside another", errMalformed)
		}
		d.commitLSN, d.commitMicros, d.xid = c.uint64(), c.micros(), c.uint32()
		d.inside, d.index = true, 0
	case 'C':
		_, commit, end, _ := c.byte(), c.uint64(), c.uint64(), c.micros()
		if !d.inside || commit != d.commitLSN || end <= commit {
			return fmt.Errorf("%w: a commit does not match its begin", errMalformed)
		}
		d.end, d.due = max(d.end, end), d.due || d.open != nil || d.watermark
		d.inside, d.open, d.watermark = false, nil, false
	case 'R':
		return d.relation(&c)
	case 'Y':
		oid := c.uint32()
		d.typeNames[oid] = loggedType{schema: c.string(), name: c.string()}
	case 'M':
		_, _, prefix := c.byte(), c.uint64(), c.string()
		c.bytes(int(c.uint32()))
		d.watermark = d.watermark || d.inside && prefix == watermarkPrefix
	case 'O':
		_, _ = c.uint64(), c.string()
	default:
		return fmt.Errorf("%w: its type is %q", errMalformed, kind)
	}
	return c.finish()
}

// An Index comes from how far before its commit a change was logged, so it does
// not depend on what else is published. Its low bits count within one record.
const (
	recordBits  = 16
	maxDistance = 1<<(60-recordBits) - 1
)

func (d *decoder) advance(lsn uint64) {
	distance := min(max(d.commitLSN-lsn, 1), maxDistance)
	d.index = max((maxDistance-distance)<<recordBits, d.index+1)
}

func (d *decoder) append(batch *source.Batch, op gateway.Op, table *gateway.Table, before, after gateway.Row) {
	if d.open == nil {
		var text [32]byte
		id := strconv.AppendUint(append(strconv.AppendUint(text[:0], uint64(d.xid), 10), ':'), d.commitLSN, 10)
		d.open = &gateway.Transaction{ID: string(id), CommitMicros: d.commitMicros, XID: uint64(d.xid), Offset: d.commitLSN}
		d.passed.add(d.xid)
	}
	batch.Changes = append(batch.Changes, gateway.Change{
		Op: op, Table: table, Before: before, After: after, Transaction: d.open,
		Position: gateway.Position{Place: d.commitLSN, Index: d.index},
	})
}

// lookUp returns the relation that a change names, described.
func (d *decoder) lookUp(ctx context.Context, oid uint32) (*loggedTable, error) {
	t := d.recent
	if t == nil || t.oid != oid {
		t = d.tables[oid]
		d.recent = t
	}
	if t == nil || !d.inside {
		return nil, fmt.Errorf("%w: a change lacks its transaction or its relation", errMalformed)
	}
	if !t.described {
		table, err := d.describe(ctx, t)
		if err != nil {
			return nil, err
		}
		t.table, t.described = table, true
	}
	return t, nil
}

func (d *decoder) truncate(ctx context.Context, batch *source.Batch, lsn uint64, c *cursor) error {
	d.announced = d.announced[:0]
	count, _ := c.uint32(), c.byte()
	if c.short || uint64(len(c.rest)) != 4*uint64(count) {
		return errMalformed
	}
	for range count {
		t, err := d.lookUp(ctx, c.uint32())
		if err != nil {
			return err
		}
		if d.advance(lsn); t.table != nil {
			d.append(batch, gateway.OpTruncate, t.table, nil, nil)
		}
	}
	return nil
}

func (d *decoder) row(ctx context.Context, batch *source.Batch, kind byte, lsn uint64, c *cursor) error {
	t, err := d.lookUp(ctx, c.uint32())
	if err != nil {
		return err
	}
	if len(d.announced) > 0 {
		t.notePartitions(d.announced)
		d.announced = d.announced[:0]
	}
	if d.advance(lsn); t.table == nil {
		return nil
	}
	c.rest = batch.Copy(c.rest)
	var before, after gateway.Row
	var unchanged bool
	part := c.byte()
	if kind != 'I' && (part == 'K' || part == 'O') {
		// Columns that were not logged arrive as nulls.
		null := gateway.Absent
		if part == 'O' && len(t.partialPartitions) == 0 {
			null = gateway.Null
		}
		before, _ = tuple(batch, c, len(t.columns), null, gateway.Absent)
		if kind == 'U' {
			part = c.byte()
		}
	}
	if kind != 'D' && part == 'N' {
		after, unchanged = tuple(batch, c, len(t.columns), gateway.Null, gateway.Unavailable)
	}
	if c.finish() != nil || kind == 'D' && before == nil || kind != 'D' && after == nil {
		return fmt.Errorf("%w: a row of table %s", errMalformed, t.name)
	}
	if unchanged && !fillFromOldRow(after, before) {
		d.gaps = append(d.gaps, gap{len(batch.Changes), t})
	}
	if err := t.requireKey(before, after); err != nil {
		return err
	}
	op := gateway.OpCreate
	switch kind {
	case 'U':
		op = gateway.OpUpdate
	case 'D':
		op = gateway.OpDelete
	}
	d.append(batch, op, t.table, before, after)
	return nil
}

// tuple reads a row whose values point into the message, and reports whether it has an unchanged TOAST value.
func tuple(batch *source.Batch, c *cursor, columns int, null, toast gateway.Presence) (row gateway.Row, unchanged bool) {
	if int(c.uint16()) != columns {
		c.short = true
		return nil, false
	}
	row = batch.Row(columns)
	for i := range row {
		switch c.byte() {
		case 't':
			row[i].Data = c.bytes(int(c.uint32()))
		case 'n':
			row[i].Presence = null
		case 'u':
			row[i].Presence, unchanged = toast, true
		default:
			c.short = true
			return nil, false
		}
	}
	return row, unchanged
}

// fillFromOldRow reports whether the old row had every unchanged value.
func fillFromOldRow(after, before gateway.Row) bool {
	for i, old := range before {
		if after[i].Presence == gateway.Unavailable && old.Presence == gateway.Present {
			after[i] = old
		}
	}
	return !slices.ContainsFunc(after, func(v gateway.Value) bool { return v.Presence == gateway.Unavailable })
}
