package sink_test

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/test/fakeaws"
)

// snapshot writes a begin, some rows and an end, and calls between where a streamer waits for a checkpoint.
func (r *rig) snapshot(rows int, between func()) {
	at := func(n uint64) gateway.Position { return gateway.Between(1, r.position.Place, n) }
	r.must(r.sink.Write(r.Context(), &gateway.Change{Op: gateway.OpSnapshotBegin, Table: orders, Position: at(1)}))
	between()
	for i := range rows {
		r.must(r.sink.Write(r.Context(), &gateway.Change{Op: gateway.OpRead, Table: orders, Position: at(2), Ordinal: uint64(i + 1), After: row(i, "")}))
	}
	between()
	summary := &gateway.Summary{Rows: int64(rows), SweepBelow: at(1)}
	r.must(r.sink.Write(r.Context(), &gateway.Change{Op: gateway.OpSnapshotEnd, Table: orders, Position: at(3), Summary: summary}))
	between()
}

// expectEnclosed wants every lane to have its begin, its rows and its end, in that order.
func (r *rig) expectEnclosed(rows int) {
	r.Helper()
	last, seen := map[int]format.Kind{}, map[string]bool{}
	for _, message := range r.messages() {
		for _, e := range message {
			switch {
			case e.Kind.IsMarker() && r.config.Format == gateway.OpenProtocol && len(message) > 1:
				r.Fatalf("a marker shares its message")
			case e.Kind == format.SnapshotEnd && (e.Summary.Rows != int64(rows) || len(seen) != rows):
				r.Fatalf("lane %d ends with %+v, after %d rows", e.Lane, e.Summary, len(seen))
			case e.Kind.IsMarker():
				last[e.Lane] = e.Kind
			case e.Kind == format.Row && last[e.Lane] != format.SnapshotBegin:
				r.Fatalf("row %s lies outside the markers of lane %d", e.ID, e.Lane)
			case e.Kind == format.Row:
				seen[e.ID] = true
			}
		}
	}
	for lane := range r.config.Lanes {
		if last[lane] != format.SnapshotEnd {
			r.Errorf("lane %d has no end", lane)
		}
	}
}

func TestMarkersReachEveryLaneOfASinkThatAsks(t *testing.T) {
	onBoth(t, func(t *testing.T, kind string) {
		for _, mode := range []gateway.Mode{gateway.LowLatency, gateway.DDLConsistent, gateway.TxnConsistent} {
			for _, name := range []gateway.Format{gateway.JSON, gateway.Canal, gateway.CanalJSON, gateway.OpenProtocol} {
				t.Run(fmt.Sprint(mode, ",", name), func(t *testing.T) {
					r := start(t, gateway.Sink{Type: kind, Mode: mode, Format: name, Packing: gateway.PackBatch, PartitionBy: gateway.ByTable, Lanes: 3, SnapshotMarkers: true})
					r.snapshot(5, r.drain)
					if r.expectEnclosed(5); r.sink.Tally().Rows != 5 {
						t.Errorf("the tally is %+v", r.sink.Tally())
					}
				})
			}
		}
		r := start(t, gateway.Sink{Type: kind})
		if r.snapshot(5, r.drain); len(r.messages()) != 5 {
			t.Errorf("a sink that did not ask has %d messages", len(r.messages()))
		}
	})
}

// A checkpoint passes what is in a buffer, so there it keeps nothing apart.
func TestMarkersKeepTheirPlaceInABuffer(t *testing.T) {
	t.Parallel()
	b := newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: inS3, Lanes: 4, SnapshotMarkers: true})
	b.cloud.SetFaults(throttled)
	b.lead().snapshot(100, b.checkpoint)
	b.crash()
	b.cloud.SetFaults(fakeaws.Faults{Seed: 1, EntryFailure: 0.2})
	b.lead().finish()
	b.expectEnclosed(100)
}
