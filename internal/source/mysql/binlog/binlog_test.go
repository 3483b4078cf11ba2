package binlog

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/column"
)

// fixture returns the bodies of a TABLE_MAP and a WRITE_ROWS event that MySQL 8.4 wrote.
func fixture(t testing.TB, name string) (tableMap, rows []byte) {
	tableMap, errMap := os.ReadFile("testdata/" + name + ".map")
	rows, errRows := os.ReadFile("testdata/" + name + ".rows")
	if err := errors.Join(errMap, errRows); err != nil {
		t.Fatal(err)
	}
	return tableMap, rows
}

func layoutOf(tableMap []byte) (*Layout, error) {
	_, _, definition, err := SplitTableMap(tableMap)
	if err != nil {
		return nil, err
	}
	return ParseLayout(definition, gateway.MySQL, "8.4.2", func(collation int) (*column.Charset, error) {
		if collation == 63 {
			return column.NewCharset("binary", 1), nil
		}
		return column.NewCharset("utf8mb4", 4), nil
	})
}

// decoder returns what decodes a fixture into the batch.
func decoder(t testing.TB, name string, batch *source.Batch) func() {
	tableMap, body := fixture(t, name)
	layout, err := layoutOf(tableMap)
	if err != nil {
		t.Fatal(err)
	}
	var rows Rows
	return func() {
		batch.Reset()
		if err := errors.Join(rows.Open(WriteRowsV2Event, body, layout, gateway.Change{}), rows.Decode(batch)); err != nil {
			t.Fatal(err)
		}
	}
}

func TestDecodeAllocatesNothing(t *testing.T) {
	for name, want := range map[string]string{
		"orders": `|1|2020-07-17 18:00:22.120000|{"id": 1, "ok": true, "tags": ["a", "b"]}`,
		"kinds":  "|1.5|-2e+30|2021|2020-07-17|-10:00:00.500|2020-07-17 18:00:22.12|b|x,y|a\x00\x00|\x01\x02|",
	} {
		var batch source.Batch
		if n := testing.AllocsPerRun(10, decoder(t, name, &batch)); n != 0 {
			t.Errorf("%s: %v allocations an event", name, n)
		}
		got := ""
		for _, value := range batch.Changes[0].After {
			got += "|" + string(value.Data)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q in it", name, got, want)
		}
	}
}

func TestTruncatedRowsAreErrors(t *testing.T) {
	tableMap, body := fixture(t, "kinds")
	layout, err := layoutOf(tableMap)
	if err != nil {
		t.Fatal(err)
	}
	for n := range len(body) {
		var rows Rows
		var batch source.Batch
		if err := rows.Open(WriteRowsV2Event, body[:n], layout, gateway.Change{}); err == nil && rows.More() && rows.Decode(&batch) == nil {
			t.Errorf("%d of %d bytes gave %d rows", n, len(body), len(batch.Changes))
		}
	}
}

func rawEvent(kind EventType, body []byte) []byte {
	raw := make([]byte, headerBytes)
	raw[4] = byte(kind)
	binary.LittleEndian.PutUint32(raw[9:], uint32(headerBytes+len(body)))
	return append(raw, body...)
}

// The signs are what these servers write for (y year, a int, b int unsigned).
func TestSignsAfterAYear(t *testing.T) {
	for version, signs := range map[string]string{"8.0.20": "\x40", "8.0.21-log": "\x40", "8.0.22": "\xa0", "8.4.2": "\xa0"} {
		var p Parser
		if _, err := p.Parse(rawEvent(FormatDescriptionEvent, []byte("\x04\x00"+version+"\x00\x00\x00\x00\x00\x00"))); err != nil {
			t.Fatal(err)
		}
		definition := "\x01d\x00\x01t\x00\x03\x0d\x03\x03\x00\x07\x01\x01" + signs + "\x04\x06\x01y\x01a\x01b"
		layout, err := ParseLayout([]byte(definition), gateway.MySQL, p.Version, nil)
		if err != nil {
			t.Fatal(err)
		}
		if c := layout.Table.Columns; c[1].Type != "int" || c[2].Type != "int unsigned" {
			t.Errorf("%s: got %s and %s", version, c[1].Type, c[2].Type)
		}
	}
}

func TestChecksums(t *testing.T) {
	var p Parser
	if _, err := p.Parse(rawEvent(FormatDescriptionEvent, []byte{1, 0, 0, 0, 0})); err != nil {
		t.Fatal(err)
	}
	raw := rawEvent(XIDEvent, make([]byte, 12))
	binary.LittleEndian.PutUint32(raw[len(raw)-4:], crc32.ChecksumIEEE(raw[:len(raw)-4]))
	if e, err := p.Parse(raw); err != nil || len(e.Body) != 8 {
		t.Fatalf("got %+v, %v", e, err)
	}
	raw[headerBytes] ^= 1
	if _, err := p.Parse(raw); !errors.Is(err, ErrMalformed) {
		t.Errorf("a flipped bit gave %v", err)
	}
}

func BenchmarkDecode(b *testing.B) {
	var batch source.Batch
	decode := decoder(b, "orders", &batch)
	b.ReportAllocs()
	for b.Loop() {
		decode()
	}
	b.ReportMetric(float64(b.N*len(batch.Changes))/b.Elapsed().Seconds(), "rows/s")
}

func FuzzRows(f *testing.F) {
	for _, name := range []string{"orders", "kinds"} {
		tableMap, rows := fixture(f, name)
		f.Add(tableMap, rows, byte(WriteRowsV2Event))
	}
	var batch source.Batch
	f.Fuzz(func(t *testing.T, tableMap, body []byte, kind byte) {
		var rows Rows
		layout, err := layoutOf(tableMap)
		if err != nil || RowsOp(EventType(kind)) == 0 || rows.Open(EventType(kind), body, layout, gateway.Change{}) != nil {
			return
		}
		batch.Reset()
		_ = rows.Decode(&batch)
		for _, c := range batch.Changes {
			if len(c.KeyRow()) != len(layout.Table.Columns) {
				t.Fatalf("a row has %d values for %d columns", len(c.KeyRow()), len(layout.Table.Columns))
			}
		}
	})
}

func FuzzEvent(f *testing.F) {
	f.Add(byte(QueryEvent), append(make([]byte, 14), "BEGIN"...))
	f.Add(byte(GTIDEvent), make([]byte, 56))
	f.Add(byte(MariaGTIDEvent), make([]byte, 19))
	f.Add(byte(TransactionPayloadEvent), append([]byte{0}, rawEvent(XIDEvent, make([]byte, 8))...))
	f.Add(byte(RotateEvent), []byte("0-1-5,1-2-9"))
	f.Fuzz(func(t *testing.T, kind byte, body []byte) {
		if e, err := new(Parser).Parse(rawEvent(EventType(kind), body)); err == nil {
			_, _ = ParseStart(&e)
			_, _ = ParseQuery(e.Type, body)
		}
		_, _, _ = ParsePrepare(body)
		_, _, _ = ParseRotate(body)
		var payload Payload
		for err := payload.Open(body); err == nil; {
			_, err = payload.Next()
		}
		if set, err := ParseSet(string(body)); err == nil && len(set.domains) > 0 {
			if again, err := ParseSet(set.String()); err != nil || again.String() != set.String() {
				t.Fatalf("%q does not read back: %v", set, err)
			}
		}
	})
}
