package consumer_test

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/consumer"
	"github.com/sluice/sluice/gateway"
)

// Each script is read by a new reader after every step. An end for one lane shows that lane, and a sweep its place.
func TestMarkers(t *testing.T) {
	const low, ddl, txn = gateway.LowLatency, gateway.DDLConsistent, gateway.TxnConsistent
	spell := strings.NewReplacer("begin", "snapshot_begin", "end", "snapshot_end")
	for _, c := range []struct {
		name         string
		mode         gateway.Mode
		script, want string
	}{
		{"each lane sweeps its own rows, and the last all", low,
			"0 begin 5+1; 0 r 5+2 key=a; 1 begin 5+1; 0 end 6+1 sweep=5; 1 end 6+1 sweep=5", "begin@0 r begin@1 end@0<5 end<5"},
		{"a row below its lane's sweep is dropped", low,
			"0 end 6+1 sweep=5; 0 u 4.1 key=a; 1 u 4.2 key=b; 0 u 5+2 key=c", "end@0<5 u u"},
		{"so is one from a lane that is gone, once all have ended", low,
			"0 end 6+1 sweep=5; 7 u 4.1 key=a; 1 end 6+1 sweep=5; 7 u 4.2 key=b", "end@0<5 u end<5"},
		{"a copy of an end does not count as another lane's", low,
			"0 end 6+1 sweep=5; 0 end 6+1 sweep=5; 1 end 6+1 sweep=5; 1 end 6+1 sweep=5", "end@0<5 end<5"},
		{"an end that a crash cut short comes again", low,
			"0 end 6+1 sweep=5; 1 end 7+1 sweep=5; 0 end 7+1 sweep=5", "end@0<5 end@1<5 end<5"},
		{"an end without a sweep drops nothing", low,
			"0 end 6+1; 1 end 6+1; 0 u 4.1 key=a", "end@0 end u"},
		{"a marker is a barrier", ddl,
			"0 begin 5+1; 0 end 6+1 sweep=5; 0 u 7.1 key=a; 1 begin 5+1; 1 r 5+2 key=b row=1; 1 end 6+1 sweep=5", "begin r end<5 u"},
		{"markers lie between transactions", txn,
			"0 begin 5+1; 1 u 5.1 key=a count=1; 1 begin 5+1; 0 end 6+1 sweep=5; 1 u 6.1 key=a count=1; 1 end 6+1 sweep=5; 0 resolved 7+0; 1 resolved 7+0", "u begin u end<5"},
	} {
		t.Run(c.name, func(t *testing.T) {
			path, got := filepath.Join(t.TempDir(), "changes"), []string{}
			options := consumer.Options{Mode: c.mode, Markers: true, StopAtEnd: true, Log: slog.New(slog.DiscardHandler)}
			if c.mode == low {
				options.Store = mapStore{}
			}
			for step := range strings.SplitSeq(spell.Replace(c.script), ";") {
				appendTo(t, path, line(step))
				err := consumer.Read(t.Context(), consumer.File(path), options, func(_ context.Context, batch consumer.Batch) error {
					for _, e := range batch.Events {
						text := e.Op.String()
						if e.OneLane {
							text += fmt.Sprint("@", e.Lane)
						}
						if e.SweepBelow != (gateway.Position{}) {
							text += fmt.Sprint("<", e.SweepBelow.Place)
						}
						got = append(got, text)
					}
					options.Checkpoint = batch.Checkpoint
					return nil
				})
				if err != nil {
					t.Fatal(err)
				}
			}
			if want := spell.Replace(c.want); strings.Join(got, " ") != want {
				t.Errorf("got %q, want %q", got, want)
			}
		})
	}
}

func TestMarkersComeOnlyWhenAskedFor(t *testing.T) {
	steps := []string{"0 snapshot_begin 5+1", "0 r 5+2 key=a", "1 u 4.1 key=b", "1 snapshot_begin 5+1", "0 snapshot_end 6+1 sweep=5", "1 snapshot_end 6+1 sweep=5"}
	for _, mode := range []gateway.Mode{"", gateway.LowLatency, gateway.DDLConsistent} {
		(&recorder{Options: consumer.Options{Mode: mode}}).want(t, fileOf(t, steps...), "r5+2 u4.1")
	}
	for markers, want := range map[bool]string{false: "r5+2", true: "r5+2 snapshot_end6+1"} {
		r := recorder{Options: consumer.Options{Markers: markers}}
		invoke(t, must(consumer.NewTrigger(t.Context(), r.Options, r.handle)), "q", steps[1], steps[4], steps[4])
		if got := strings.Join(r.got, " "); got != want {
			t.Errorf("a trigger gave %s, want %s", got, want)
		}
	}
}
