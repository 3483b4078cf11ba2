package pgoutput

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/sourcetest"
	"github.com/sluice/sluice/test/testbed"
)

// describeOffline describes a relation by its announcement alone.
func describeOffline(_ context.Context, r *Relation) (*gateway.Table, error) {
	table := &gateway.Table{TableName: r.Name, Key: r.ChooseKey(nil, nil, false)}
	for _, column := range r.Columns {
		table.Columns = append(table.Columns, gateway.Column{Name: column.Name})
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

// primedDecoder returns a decoder inside a transaction that knows the sample relation.
func primedDecoder(t testing.TB, batch *source.Batch) *Decoder {
	d := NewDecoder(describeOffline, func(uint32) {}, 1)
	for _, message := range [][]byte{sampleBegin, sampleRelation()} {
		if err := d.Decode(t.Context(), batch, 0, message); err != nil {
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
	db := testbed.NewDatabase(t, testbed.Postgres)
	db.Exec(t, `create table big (id int primary key, n int, body text); alter table big alter body set storage external;
		create table whole (like big including all); alter table whole replica identity full`)
	db.AdminExec(t, "create publication everything for all tables")
	db.AdminExec(t, "select pg_create_logical_replication_slot('compared', 'pgoutput')")
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, table := range []string{"big", "whole"} {
		db.Exec(t, strings.ReplaceAll(`select setseed(0.5);
			insert into T select i, nullif(i % 3, 0), repeat('é', (random() * 3000)::int * (i % 4)) from generate_series(1, 50) i;
			update T set n = nullif(id % 2, 0); update T set id = -id where id % 2 = 0; delete from T`, "T", table))
	}
	rows, err := db.Admin.QueryContext(t.Context(),
		"select data from pg_logical_slot_peek_binary_changes('compared', null, null, 'proto_version', '1', 'publication_names', 'everything')")
	must(err)
	var batch source.Batch
	d, changes := NewDecoder(describeOffline, func(uint32) {}, 1), 0
	for rows.Next() {
		var message []byte
		must(rows.Scan(&message))
		batch.Reset()
		must(d.Decode(t.Context(), &batch, 0, message))
		for _, change := range batch.Changes {
			agree(t, message, change)
			changes++
		}
	}
	must(errors.Join(rows.Err(), rows.Close()))
	if changes != 350 {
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
			if err := primedDecoder(t, &batch).Decode(t.Context(), &batch, 1, padded[:n]); (err == nil) != (n == len(message)) {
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
		d := primedDecoder(t, &batch)
		for _, message := range [][]byte{first, second} {
			batch.Reset()
			if d.Decode(t.Context(), &batch, 1, message) != nil {
				return
			}
			if len(batch.Changes) > 0 && message[0] != 'T' {
				agree(t, message, batch.Changes[0])
			}
		}
	})
}

// decodeTransaction decodes the sample row so many times, and begins the next transaction.
func decodeTransaction(t testing.TB, d *Decoder, batch *source.Batch, row []byte, rows int) {
	ctx := context.Background()
	batch.Reset()
	for i := range rows {
		if err := d.Decode(ctx, batch, uint64(i), row); err != nil {
			t.Fatal(err)
		}
	}
	if err := errors.Join(d.Decode(ctx, batch, 0, sampleCommit), d.Decode(ctx, batch, 0, sampleBegin)); err != nil {
		t.Fatal(err)
	}
}

func TestDecodeAllocatesNothingPerRow(t *testing.T) {
	for _, row := range sampleMessages()[:4] {
		var batch source.Batch
		d := primedDecoder(t, &batch)
		// The Transaction and its ID.
		if allocations := testing.AllocsPerRun(10, func() { decodeTransaction(t, d, &batch, row, 500) }); allocations > 2 {
			t.Errorf("500 rows like %.6q take %v allocations", row, allocations)
		}
	}
}

func BenchmarkDecode(b *testing.B) {
	const rows = 100
	var batch source.Batch
	d, row := primedDecoder(b, &batch), sampleRow("IN")
	b.SetBytes(int64(rows * len(row)))
	b.ReportAllocs()
	for b.Loop() {
		decodeTransaction(b, d, &batch, row, rows)
	}
	b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*rows), "ns/row")
}
