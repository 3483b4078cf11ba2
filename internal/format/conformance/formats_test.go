package conformance

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/avro"
	"github.com/sluice/sluice/internal/format/formats"
)

var allFormats = func() (names []gateway.Format) {
	for _, kind := range formats.Table.Where(func(t *format.Type) bool { return !t.Bare }).Entries {
		names = append(names, kind.Name)
	}
	return names
}()

// pair is a format's two ends.
type pair struct {
	format.Codec
	format.Decoder
	kind    *format.Type
	schemas avro.Registry
}

// newPair takes options as NAME=VALUE.
func newPair(t testing.TB, name gateway.Format, options ...string) pair {
	settings := format.Settings{Pipeline: "shop", Options: format.Options{}}
	for _, option := range options {
		name, value, _ := strings.Cut(option, "=")
		settings.Options[name] = value
	}
	kind, folder := must(formats.Table.Find(string(name))), ""
	if kind.HasSchemas {
		folder = t.TempDir()
	}
	if conflicts := kind.Conflicts(&gateway.Sink{FormatOptions: settings.Options}); conflicts != nil {
		t.Fatal(conflicts)
	}
	coders := must(kind.Open(t.Context(), format.Schemas{Folder: folder}))
	return pair{coders.NewCodec(settings), coders.NewDecoder(), kind, avro.NewFolder(folder)}
}

func eachFormat(t *testing.T, test func(t *testing.T, name gateway.Format, p pair)) {
	for _, name := range allFormats {
		t.Run(string(name), func(t *testing.T) { test(t, name, newPair(t, name)) })
	}
}

func (p pair) frame(events []byte) []byte {
	if frame := p.Framing().Frame; frame != nil {
		return frame(nil, events)
	}
	return events
}

func (p pair) message(t testing.TB, change *gateway.Change, route format.Route) []byte {
	t.Helper()
	return p.frame(must(p.AppendChange(t.Context(), nil, change, route)))
}

func (p pair) decodeOne(t testing.TB, message []byte) format.Event {
	t.Helper()
	events, err := p.Decode(t.Context(), message)
	if err != nil || len(events) != 1 {
		t.Fatalf("%d events and error %v from %q", len(events), err, message)
	}
	return events[0]
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func row(values ...string) gateway.Row {
	r := make(gateway.Row, len(values))
	for i, v := range values {
		r[i].Data = []byte(v)
	}
	return r
}

var orders = &gateway.Table{
	TableName: gateway.TableName{Schema: "public", Name: "orders"}, Engine: gateway.Postgres, Database: "app", Key: []int{0},
	Columns: []gateway.Column{
		{Name: "id", Type: "bigint", Base: "int8", Kind: gateway.KindInt},
		{Name: "items", Type: "integer", Base: "int4", Kind: gateway.KindInt},
		{Name: "total", Type: "numeric(10,2)", Base: "numeric", Kind: gateway.KindDecimal, Length: 10, Scale: 2},
		{Name: "name", Type: "text", Base: "text"},
		{Name: "note", Type: "text", Base: "text"},
		{Name: "paid", Type: "boolean", Base: "bool", Kind: gateway.KindBool},
		{Name: "at", Type: "timestamp with time zone", Base: "timestamptz", Kind: gateway.KindTimestampTZ, Scale: 6},
		{Name: "doc", Type: "jsonb", Base: "jsonb", Kind: gateway.KindJSON},
	},
}

func order(op gateway.Op) *gateway.Change {
	return &gateway.Change{
		Op: op, Table: orders, Position: gateway.Position{Generation: 1, Place: 2, Index: 3},
		Transaction: &gateway.Transaction{ID: "700:2", XID: 700, Offset: 2, CommitMicros: 1798156800120999},
		After: row("7", "3", "12.50", "customer number 1234567", "leave the parcel behind the green gate, next to the bicycle shed, and ring twice",
			"t", "2020-07-17 10:00:22.12+00", `{"gift": true, "tags": ["a", "b"]}`),
	}
}
