package conformance

import (
	"bytes"
	"encoding/binary"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

var (
	snapshotBegin = format.Control{Kind: format.SnapshotBegin, Lane: 3, Lanes: 8, Position: gateway.Between(1, 2, 3), Table: orders}
	snapshotEnd   = format.Control{
		Kind: format.SnapshotEnd, Lane: 3, Lanes: 8, Position: gateway.Between(1, 4, 5), Table: orders,
		Summary: gateway.Summary{Rows: 9, SweepBelow: snapshotBegin.Position},
	}
)

func TestMarkersRoundTripAmongRows(t *testing.T) {
	eachFormat(t, func(t *testing.T, name gateway.Format, p pair) {
		if refused := p.kind.Conflicts(&gateway.Sink{SnapshotMarkers: true}) != nil; refused != (p.kind.RowsOnly && !p.kind.HasMarkers) {
			t.Fatalf("markers are refused: %t", refused)
		} else if refused {
			return
		}
		for seed := range uint64(20) {
			g := newGenerator(seed, name)
			bare := snapshotEnd
			bare.Summary = gateway.Summary{}
			for _, marker := range []format.Control{snapshotBegin, snapshotEnd, bare} {
				marker.Table = g.table
				change, route, _ := g.change()
				message := p.frame(must(p.AppendChange(t.Context(), p.AppendControl(nil, marker), change, route)))
				if !p.Framing().Binary {
					checkText(t, message)
				}
				events := must(p.Decode(t.Context(), message))
				want := format.Event{
					Kind: marker.Kind, Op: map[format.Kind]gateway.Op{format.SnapshotBegin: gateway.OpSnapshotBegin, format.SnapshotEnd: gateway.OpSnapshotEnd}[marker.Kind],
					ID: marker.Position.String(), Position: marker.Position, Lane: 3, Lanes: 8, Table: g.table.TableName, Summary: marker.Summary,
				}
				if events[0].Micros = 0; len(events) != 2 || !reflect.DeepEqual(events[0], want) || events[1].Position != change.Position {
					t.Fatalf("seed %d:\n got %+v\nwant %+v", seed, events, want)
				}
			}
		}
	})
}

// Each format's own readers see a kind of message that they know, and that holds no row.
func TestHowMarkersAreSpelled(t *testing.T) {
	const (
		first, second = "000000000001-0000000000000002-8000000000000003", "000000000001-0000000000000004-8000000000000005"
		begin         = `{"kind":"snapshot_begin","id":"` + first + `","position":"` + first + `","lane":3,"lanes":8}`
		end           = `{"kind":"snapshot_end","id":"` + second + `","position":"` + second + `","lane":3,"lanes":8,"rows":9,"sweep_below":"` + first + `"}`
	)
	times := regexp.MustCompile(`\b(\d{13}|\d{18})([, ]|}[,}])`)
	for name, envelope := range map[gateway.Format]string{
		gateway.JSON: `{"ts_ms":NOW,"source":{"connector":"postgresql","name":"shop","db":"app","schema":"public","table":"orders",` +
			`"ts_ms":NOW,"snapshot":"false"},"sluice":OWN}` + "\n",
		gateway.CanalJSON: `{"id":0,"database":"public","table":"orders","es":NOW,"ts":NOW,"type":"TIDB_WATERMARK","isDdl":false,"sql":"",` +
			`"pkNames":null,"sqlType":null,"mysqlType":null,"data":null,"old":null,"_tidb":{"watermarkTs":NOW},"_sluice":OWN}` + "\n",
		gateway.OpenProtocol: `{"ts":1,"scm":"public","tbl":"orders","t":3,"sluice":OWN}`,
	} {
		p := newPair(t, name)
		for own, marker := range map[string]format.Control{begin: snapshotBegin, end: snapshotEnd} {
			got := p.AppendControl(nil, marker)
			if name == gateway.OpenProtocol {
				key, value := got[8:8+binary.BigEndian.Uint64(got)], got[8+binary.BigEndian.Uint64(got):]
				if got = key; !bytes.Equal(value, make([]byte, 8)) || !p.Framing().LoneBarriers {
					t.Errorf("a resolved event has no value, and a message of its own; this one has % x", value)
				}
			}
			if got, want := times.ReplaceAllString(string(got), "NOW$2"), strings.Replace(envelope, "OWN", own, 1); got != want {
				t.Errorf("%s:\n got %s\nwant %s", name, got, want)
			}
		}
	}

	p := newPair(t, gateway.Canal)
	events := must(p.AppendChange(t.Context(), p.AppendControl(nil, snapshotBegin), order(gateway.OpRead), format.Route{}))
	got := renderBytes(t, canalDescriptors(), "Packet", p.frame(p.AppendControl(events, snapshotEnd)))
	for want, count := range map[string]int{
		"schemaName:public tableName:orders": 3, "entryType:4": 2, "rowDatas": 1, "{key:sluice.lanes value:8}": 2,
		"{key:sluice.kind value:snapshot_begin}": 1, "{key:sluice.id value:" + first + "}": 1, "{key:sluice.position value:" + second + "}": 1,
		"{key:sluice.kind value:snapshot_end}": 1, "{key:sluice.rows value:9}": 1, "{key:sluice.sweep_below value:" + first + "}": 1,
	} {
		if strings.Count(got, want) != count {
			t.Errorf("want %d of %s in %s", count, want, got)
		}
	}
}
