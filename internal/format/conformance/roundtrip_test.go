package conformance

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/formats"
	"github.com/sluice/sluice/internal/format/openprotocol"
)

// generator makes events of one table, with what a decoder must give back for them. Values are as show prints them.
type generator struct {
	*rand.Rand
	format gateway.Format
	table  *gateway.Table
	cases  []columnCase
	// key is the last row's, as the json format spells it.
	key map[string]any
}

func (g *generator) text(most int) string {
	alphabet := []rune("ab \"\\\n\x00\x7f,{}é名😀\uffff\u2028")
	text := make([]rune, g.IntN(most))
	for i := range text {
		text[i] = alphabet[g.IntN(len(alphabet))]
	}
	return string(text)
}

func newGenerator(seed uint64, name gateway.Format) *generator {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), format: name}
	g.table = &gateway.Table{TableName: gateway.TableName{Schema: "s" + g.text(5), Name: fmt.Sprint(seed, g.text(5))}, Database: "app"}
	g.table.Engine = []gateway.Engine{gateway.Postgres, gateway.MySQL}[g.IntN(2)]
	for count := 1 + g.IntN(12); len(g.cases) < count; {
		if c := columnCases[g.IntN(len(columnCases))]; c.engine == g.table.Engine {
			c.column.Name = fmt.Sprint(g.text(4), "c", len(g.cases))
			g.cases, g.table.Columns = append(g.cases, c), append(g.table.Columns, c.column)
		}
	}
	g.table.Key = g.Perm(len(g.cases))[:g.IntN(min(3, len(g.cases)+1))]
	return g
}

func (g *generator) row(old bool) (gateway.Row, map[string]any) {
	row, want := make(gateway.Row, len(g.cases)), map[string]any{}
	key := map[string]any{}
	for i, c := range g.cases {
		s, name := c.samples[g.IntN(len(c.samples))], c.column.Name
		if c.column.Kind == gateway.KindText {
			// Lengths on both sides of where a varint grows.
			s.data = g.text([]int{20, 150, 150, 12000}[g.IntN(4)])
			s = text(s.data, show(s.data))
		}
		row[i].Data, want[name] = []byte(s.data), c.want(s, g.format)
		key[name] = s.want(gateway.JSON)
		switch n := g.IntN(8); {
		case i == 0 || slices.Contains(g.table.Key, i):
		case n == 0:
			row[i], want[name] = gateway.Value{Presence: gateway.Null}, null(g.format)
		case n == 1 && !old:
			row[i], want[name] = gateway.Value{Presence: gateway.Unavailable}, show(format.Unavailable)
		case n == 1:
			row[i] = gateway.Value{Presence: gateway.Absent}
			delete(want, name)
		}
	}
	if maps.DeleteFunc(want, func(_ string, v any) bool { return v == leftOut }); g.key == nil {
		g.key = key
	}
	return row, want
}

func (g *generator) change() (*gateway.Change, format.Route, format.Event) {
	ops := "rcudts"
	rowsOnly := must(formats.Table.Find(string(g.format))).RowsOnly
	if rowsOnly {
		ops = "rcudt"
	}
	c := &gateway.Change{Op: gateway.Op(ops[g.IntN(len(ops))]), Table: g.table, Replay: g.IntN(4) == 0}
	c.Position = gateway.Position{Generation: g.Uint64N(1 << 48), Place: g.Uint64(), Index: g.Uint64()}
	route := format.Route{Lane: g.IntN(300), Lanes: 300}
	want := format.Event{Op: c.Op, Position: c.Position, Lane: route.Lane, Replay: c.Replay, Table: g.table.TableName}
	if c.Op == gateway.OpRead {
		c.Ordinal = 1 + g.Uint64N(1e6)
	} else {
		c.Transaction = &gateway.Transaction{ID: "x" + g.text(9), CommitMicros: g.Int64N(2e15)}
	}
	want.ID = string(c.AppendID(nil))
	if c.Transaction != nil && !rowsOnly && g.IntN(2) == 0 {
		route.InTransaction, route.Order, route.Count, route.Fragment = true, g.Int64N(1e12), g.Int64N(3), g.IntN(3)
		want.Transaction, want.Order, want.Count, want.Fragment = c.Transaction.ID, route.Order, route.Count, route.Fragment
	}
	if c.Op == gateway.OpDDL || c.Op == gateway.OpTruncate {
		want.Lanes = route.Lanes
		if route.Barrier = c.Op == gateway.OpDDL || route.InTransaction; route.Barrier {
			c.Statement = "alter table " + g.text(30)
			want.Kind, want.Statement = format.DDL, c.Statement
			for _, column := range g.table.Columns {
				want.Columns = append(want.Columns, format.Column{Name: column.Name, Type: column.Type})
			}
		}
		return c, route, want
	}
	g.fillRows(c, &want)
	if g.IntN(2) == 0 {
		c.Group = []byte(groups[g.IntN(len(groups))])
		want.Group = c.Group
	}
	return c, route, want
}

func (g *generator) fillRows(c *gateway.Change, want *format.Event) {
	keyed := &want.After
	if g.key = nil; c.Op == gateway.OpDelete {
		keyed = &want.Before
	} else {
		c.After, want.After = g.row(false)
	}
	if c.Op == gateway.OpDelete || c.Op == gateway.OpUpdate && g.IntN(2) == 0 {
		c.Before, want.Before = g.row(true)
	}
	if slices.Contains(dropIns, g.format) {
		keyed = &g.key
	}
	for _, i := range g.table.Key {
		if want.Key == nil {
			want.Key = map[string]any{}
		}
		want.Key[g.table.Columns[i].Name] = (*keyed)[g.table.Columns[i].Name]
	}
	if g.format == gateway.DMS && c.Op == gateway.OpUpdate {
		want.Before = nil
	}
	if (g.format == gateway.CanalJSON || g.format == gateway.Maxwell) && c.Op == gateway.OpUpdate { // It lists only the columns that changed.
		maps.DeleteFunc(want.Before, func(name string, v any) bool {
			return want.After[name] == v || want.After[name] == show(format.Unavailable)
		})
		if len(want.Before) == 0 {
			want.Before = nil
		}
	}
}

// checkText fails unless the message is lines of JSON that SQS accepts.
func checkText(t testing.TB, message []byte) {
	t.Helper()
	illegal := func(r rune) bool { return r < ' ' && r != '\n' || r == 0xfffe || r == 0xffff }
	if !utf8.Valid(message) || bytes.ContainsFunc(message, illegal) || !bytes.HasSuffix(message, []byte("\n")) {
		t.Fatalf("not lines that SQS accepts: %q", message)
	}
	for line := range bytes.Lines(message) {
		if !json.Valid(line) {
			t.Fatalf("not JSON: %q", line)
		}
	}
}

func TestRoundTrip(t *testing.T) {
	eachFormat(t, func(t *testing.T, name gateway.Format, p pair) {
		for seed := range uint64(80) {
			g := newGenerator(seed, name)
			for range 4 {
				var joined []byte
				var wants []format.Event
				for len(wants) == 0 || !p.kind.Single && g.IntN(2) == 0 {
					change, route, want := g.change()
					joined, wants = must(p.AppendChange(t.Context(), joined, change, route)), append(wants, want)
				}
				message := p.frame(joined)
				if added := len(message) - len(joined); added > p.Framing().Overhead {
					t.Fatalf("seed %d: the frame adds %d bytes, more than it declares", seed, added)
				}
				if !p.Framing().Binary {
					checkText(t, message)
				}
				events, err := p.Decode(t.Context(), message)
				if err != nil || len(events) != len(wants) {
					t.Fatalf("seed %d: %d events for %d, error %v", seed, len(events), len(wants), err)
				}
				for i, got := range events {
					for _, row := range []map[string]any{got.Key, got.Before, got.After} {
						for column, v := range row {
							row[column] = show(v)
						}
					}
					if got.Micros = 0; wants[i].Lanes == 0 {
						got.Lanes = 0 // Rows need not carry it.
					}
					if !reflect.DeepEqual(got, wants[i]) {
						t.Fatalf("seed %d:\n got %+v\nwant %+v", seed, got, wants[i])
					}
				}
			}
		}
	})
}

func TestControlEvents(t *testing.T) {
	has := map[gateway.Format][]format.Kind{
		gateway.JSON: {format.Begin, format.End, format.Resolved}, gateway.CanalJSON: {format.Resolved},
		gateway.Canal: {format.Begin, format.End, format.Resolved}, gateway.OpenProtocol: {format.Resolved},
	}
	change := order(gateway.OpCreate)
	eachFormat(t, func(t *testing.T, name gateway.Format, p pair) {
		for _, want := range []format.Event{
			{Kind: format.Begin, Transaction: "700:2"}, {Kind: format.End, Transaction: "700:2", Count: 9}, {Kind: format.Resolved},
		} {
			want.Lane, want.Lanes, want.Position = 3, 8, change.Position
			event := p.AppendControl(nil, format.Control{
				Kind: want.Kind, Lane: 3, Lanes: 8, Position: change.Position, Transaction: change.Transaction, Count: want.Count,
			})
			if (len(event) > 0) != slices.Contains(has[name], want.Kind) {
				t.Fatalf("kind %d gave %q", want.Kind, event)
			}
			if len(event) > 0 {
				got := p.decodeOne(t, p.frame(event))
				if got.Micros = 0; !reflect.DeepEqual(got, want) {
					t.Errorf("got %+v, want %+v", got, want)
				}
			}
		}
	})
}

func TestCommitTimeAndMisshapenRows(t *testing.T) {
	eachFormat(t, func(t *testing.T, _ gateway.Format, p pair) {
		change := order(gateway.OpCreate)
		if got := p.decodeOne(t, p.message(t, change, format.Route{})).Micros; got != 1798156800120000 {
			t.Errorf("the commit time is %d", got)
		}
		change.After = change.After[1:]
		if dst, err := p.AppendChange(t.Context(), nil, change, format.Route{}); len(dst) > 0 || err == nil || !strings.Contains(err.Error(), "public.orders") {
			t.Errorf("a row that lacks a column gave %q and %v", dst, err)
		}
	})
}

func TestJSONLines(t *testing.T) {
	table := &gateway.Table{TableName: orders.TableName, Engine: gateway.Postgres, Database: "app", Key: []int{0}, Columns: orders.Columns[:1]}
	change := order(gateway.OpUpdate)
	change.Table, change.After = table, row("7")
	p := newPair(t, gateway.JSON)
	got := p.message(t, change, format.Route{Lane: 3, Lanes: 8})
	change.Op, change.After = gateway.OpTruncate, nil
	got = append(got, p.message(t, change, format.Route{Lane: 3, Lanes: 8, Barrier: true})...)

	const origin = `"ts_ms":NOW,"source":{"connector":"postgresql","name":"shop","db":"app","schema":"public","table":"orders",` +
		`"ts_ms":1798156800120,"snapshot":"false","txId":700,"lsn":2}`
	const place = `"id":"000000000001-0000000000000002-0000000000000003","position":"000000000001-0000000000000002-0000000000000003","lane":3`
	const want = `{"op":"u","before":null,"after":{"id":7},` + origin + `,"sluice":{` + place + `,"key":{"id":7}}}` + "\n" +
		`{` + origin + `,"ddl":"TRUNCATE TABLE \"public\".\"orders\"","columns":[{"name":"id","type":"bigint"}],` +
		`"sluice":{"kind":"ddl",` + place + `,"lanes":8,"op":"t"}}` + "\n"
	if text := regexp.MustCompile(`\d{13},"source"`).ReplaceAllString(string(got), `NOW,"source"`); text != want {
		t.Errorf("got\n%swant\n%s", text, want)
	}
}

func TestOpenProtocolTimestamps(t *testing.T) {
	ts := func(codec format.Codec, place uint64, millis int64) uint64 {
		change := order(gateway.OpCreate)
		change.Position.Place, change.Transaction.CommitMicros = place, millis*1000
		if millis == 0 {
			change.Op, change.Transaction = gateway.OpRead, nil
		}
		var key struct{ TS uint64 }
		event := must(codec.AppendChange(t.Context(), nil, change, format.Route{}))
		return must(&key, json.NewDecoder(bytes.NewReader(event[8:])).Decode(&key)).TS
	}
	const base = 5000 << 18
	first := openprotocol.New(format.Settings{})
	got := []uint64{ts(first, 1, 5000), ts(first, 1, 5000)}
	state := first.State()
	// Snapshot rows come between, and the clock steps back.
	got = append(got, ts(first, 1, 0), ts(first, 1, 0), ts(first, 2, 4000), ts(first, 3, 5000), ts(first, 4, 5001))
	if want := []uint64{base, base, base + 1, base + 1, base + 1, base + 2, 5001 << 18}; !slices.Equal(got, want) {
		t.Errorf("got %d, want %d", got, want)
	}
	second := openprotocol.New(format.Settings{State: state})
	if resent := []uint64{ts(second, 2, 4000), ts(second, 3, 5000), ts(second, 4, 5001)}; !slices.Equal(resent, got[4:]) {
		t.Errorf("the resend has %d, the first send %d", resent, got[4:])
	}
}
