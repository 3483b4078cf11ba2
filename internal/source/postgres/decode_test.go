package postgres

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/sourcetest"
)

// offline describes a relation by its announcement alone.
func offline(_ context.Context, t *loggedTable) (*gateway.Table, error) {
	table := &gateway.Table{TableName: t.name, Key: t.key(nil, nil, false)}
	for _, column := range t.columns {
		table.Columns = append(table.Columns, gateway.Column{Name: column.name})
	}
	return table, nil
}

func encode(fields ...any) (message []byte) {
	for _, field := range fields {
		switch field := field.(type) {
		case string:
			message = append(message, field...)
		default:
			message, _ = binary.Append(message, binary.BigEndian, field)
		}
	}
	return message
}

var (
	sampleValues = []string{"123456789", "42", "1234.50", strings.Repeat("a", 32), strings.Repeat("b", 80), "t", "2020-07-17 18:00:22.12+00", `{"a": 1, "b": [2, 3]}`}
	sampleBegin  = encode("B", uint64(1<<20), uint64(0), uint32(7))
	sampleCommit = encode("C\x00", uint64(1<<20), uint64(1<<20+48), uint64(0))
)

func sampleRow(prefix string) []byte {
	message := encode(prefix[:1], uint32(1), prefix[1:], uint16(len(sampleValues)))
	for _, value := range sampleValues {
		message = append(message, encode("t", uint32(len(value)), value)...)
	}
	return message
}

func sampleRelation() []byte {
	message := encode("R", uint32(1), "public\x00t\x00d", uint16(len(sampleValues)))
	for i := range sampleValues {
		message = append(message, encode(i == 0, fmt.Sprint("c", i, "\x00"), uint32(25), int32(-1))...)
	}
	return message
}

// primed returns a decoder inside a transaction that knows the sample relation.
func primed(t testing.TB, batch *source.Batch) *decoder {
	d := newDecoder(offline, &passedSet{}, 1)
	for _, message := range [][]byte{sampleBegin, sampleRelation()} {
		if err := d.decode(t.Context(), batch, 0, message); err != nil {
			t.Fatal(err)
		}
	}
	return d
}

// agree fails the test unless pglogrepl reads a row message as the same change.
func agree(t *testing.T, message []byte, change gateway.Change) {
	t.Helper()
	parsed, err := pglogrepl.Parse(message)
	if err != nil {
		t.Fatalf("pglogrepl refuses %q: %v", message, err)
	}
	var op gateway.Op
	var before, after *pglogrepl.TupleData
	switch m := parsed.(type) {
	case *pglogrepl.InsertMessage:
		op, after = gateway.OpCreate, m.Tuple
	case *pglogrepl.UpdateMessage:
		op, before, after = gateway.OpUpdate, m.OldTuple, m.NewTuple
	case *pglogrepl.DeleteMessage:
		op, before = gateway.OpDelete, m.OldTuple
	}
	same := func(row gateway.Row, tuple *pglogrepl.TupleData) bool {
		if tuple == nil {
			return row == nil
		}
		return slices.EqualFunc(row, tuple.Columns, func(v gateway.Value, c *pglogrepl.TupleDataColumn) bool {
			switch c.DataType {
			case 't':
				return v.Presence == gateway.Present && bytes.Equal(v.Data, c.Data)
			case 'n':
				return v.Presence == gateway.Null || v.Presence == gateway.Absent
			}
			return v.Presence != gateway.Null
		})
	}
	if op != change.Op || !same(change.Before, before) || !same(change.After, after) {
		t.Fatalf("%q is decoded as %v %s, %s", message, change.Op, sourcetest.Text(change.Before), sourcetest.Text(change.After))
	}
}

func TestDecoderAgreesWithPglogreplOnTheServersMessages(t *testing.T) {
	t.Parallel()
	f := shared(t, createToasted, "create table whole (id int primary key, n int, body text); alter table whole replica identity full, alter body set storage external")
	f.Begin()
	for _, table := range []string{"big", "whole"} {
		f.Exec(strings.ReplaceAll(`select setseed(0.5);
			insert into T select i, nullif(i % 3, 0), repeat('é', (random() * 3000)::int * (i % 4)) from generate_series(1, 50) i;
			update T set n = nullif(id % 2, 0); update T set id = -id where id % 2 = 0; delete from T`, "T", table))
	}
	rows, err := f.DB.Admin.QueryContext(f.Ctx, "select data from pg_logical_slot_peek_binary_changes($1, null, null, 'proto_version', '1', 'publication_names', $2)", f.Config.Slot, f.Config.Publication)
	f.Must(err)
	var batch source.Batch
	d, changes := newDecoder(offline, &passedSet{}, 1), 0
	for rows.Next() {
		var message []byte
		f.Must(rows.Scan(&message))
		batch.Reset()
		f.Must(d.decode(f.Ctx, &batch, 0, message))
		for _, change := range batch.Changes {
			agree(t, message, change)
			changes++
		}
	}
	if f.Must(errors.Join(rows.Err(), rows.Close())); changes != 350 {
		t.Fatalf("%d of 350 changes were compared", changes)
	}
}

func sampleMessages() [][]byte {
	return [][]byte{
		sampleRow("IN"), sampleRow("UN"), sampleRow("DK"), append(sampleRow("UO"), sampleRow("UN")[5:]...),
		encode("U", uint32(1), "N", uint16(8), "t", uint32(1), "7nunununu"[:8]), encode("T", uint32(1), "\x00", uint32(1)),
		sampleRelation(), sampleCommit, encode("Y", uint32(9), "public\x00mood\x00"), encode("O", uint64(1), "origin\x00"),
		encode("M\x01", uint64(1), "sluice\x00", uint32(2), "hi"),
	}
}

func TestCutOrPaddedMessagesAreRefused(t *testing.T) {
	var batch source.Batch
	for _, message := range sampleMessages() {
		padded := append(slices.Clone(message), 0)
		for n := range len(padded) + 1 {
			batch.Reset()
			if err := primed(t, &batch).decode(t.Context(), &batch, 1, padded[:n]); (err == nil) != (n == len(message)) {
				t.Fatalf("%d bytes of %q give %v", n, message, err)
			}
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, message := range sampleMessages() {
		f.Add(sampleRelation(), message)
	}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		var batch source.Batch
		d := primed(t, &batch)
		for _, message := range [][]byte{first, second} {
			batch.Reset()
			if d.decode(t.Context(), &batch, 1, message) != nil {
				return
			}
			if len(batch.Changes) > 0 && message[0] != 'T' {
				agree(t, message, batch.Changes[0])
			}
		}
	})
}

func FuzzParsePoint(f *testing.F) {
	f.Add(uint64(0x1ff), "7:1:0/200")
	f.Add(uint64(0), "::")
	f.Fuzz(func(t *testing.T, place uint64, resume string) {
		b := source.Boundary{Place: place, Resume: resume}
		if p, err := parsePoint(b); err == nil && (*p.boundary() != b || p.lsn == 0) {
			t.Fatalf("%+v is read as %+v", b, p)
		}
	})
}

// pieces is a connection that yields its data a few bytes at a time.
type pieces struct {
	net.Conn
	data []byte
	size int
}

func (p *pieces) Read(dst []byte) (int, error) {
	if len(p.data) == 0 {
		return 0, io.EOF
	}
	n := copy(dst, p.data[:min(p.size, len(p.data))])
	p.data = p.data[n:]
	return n, nil
}

func FuzzWire(f *testing.F) {
	f.Add([]byte("abc"), uint32(0), uint16(0))
	f.Add([]byte("x"), uint32(frameBuffer), uint16(60_000))
	f.Fuzz(func(t *testing.T, body []byte, padding uint32, size uint16) {
		bodies := [][]byte{body, append(make([]byte, padding%(2*frameBuffer)), body...), {}, body}
		conn := &pieces{size: int(size) + 1}
		for _, body := range bodies {
			conn.data = append(conn.data, encode("d", uint32(4+len(body)), string(body))...)
		}
		conn.data = append(conn.data, "d\x00\x00\x00\x03"...)
		w := newWire(newSocket(conn))
		for {
			if _, got, ok := w.take(); ok {
				if !bytes.Equal(got, bodies[0]) {
					t.Fatalf("got %.40q, want %.40q", got, bodies[0])
				}
				bodies = bodies[1:]
			} else if err := w.fill(); err != nil {
				if len(bodies) > 0 || !errors.Is(err, errMalformed) {
					t.Fatalf("%v, with %d messages to go", err, len(bodies))
				}
				return
			}
		}
	})
}

// decodeTransaction decodes the sample row so many times, and begins the next transaction.
func decodeTransaction(t testing.TB, d *decoder, batch *source.Batch, row []byte, rows int) {
	ctx := context.Background()
	batch.Reset()
	for i := range rows {
		if err := d.decode(ctx, batch, uint64(i), row); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(d.decode(ctx, batch, 0, sampleCommit), d.decode(ctx, batch, 0, sampleBegin)); err != nil {
		t.Fatal(err)
	}
	d.passed.xids = d.passed.xids[:0]
}

func TestDecodeAllocatesNothingPerRow(t *testing.T) {
	for _, row := range sampleMessages()[:4] {
		var batch source.Batch
		d := primed(t, &batch)
		// The Transaction and its ID.
		if allocations := testing.AllocsPerRun(10, func() { decodeTransaction(t, d, &batch, row, 500) }); allocations > 2 {
			t.Errorf("500 rows like %.6q take %v allocations", row, allocations)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	const rows = 100
	var batch source.Batch
	d, row := primed(b, &batch), sampleRow("IN")
	b.SetBytes(int64(rows * len(row)))
	b.ReportAllocs()
	for b.Loop() {
		decodeTransaction(b, d, &batch, row, rows)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
}
