package main

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/state/statetest"
	"github.com/sluice/sluice/runtime/pipeline"
)

// withDeliveries leaves sink lake stopped for an hour, jobs failing, and a buffer of a sink that has left the file.
func withDeliveries(t *testing.T) {
	saveAsLeader(t, withState(t), state.Update{Put: map[string][]byte{
		ledger.DeliveryRecord("lake"): ledger.Encode(&ledger.Delivery{Stopped: true, Error: "no stream", Bytes: 2048, Since: time.Now().Add(-time.Hour)}),
		ledger.DeliveryRecord("jobs"): ledger.Encode(&ledger.Delivery{Error: "throttled"}),
		ledger.DeliveryRecord("gone"): ledger.Encode(&ledger.Delivery{Bytes: 7}),
	}})
}

func TestStatusListsSinksAsJSON(t *testing.T) {
	withDeliveries(t)
	var status pipeline.Status
	statetest.Must(t, json.Unmarshal(expect(t, 0, "", "status", "--json").out.Bytes(), &status))
	want := []pipeline.SinkStatus{
		{Name: "lake", State: "stopped", Error: "no stream", BufferBytes: 2048, LagSeconds: status.Sinks[0].LagSeconds},
		{Name: "search", State: "ok"},
		{Name: "jobs", State: "behind", Error: "throttled"},
		{Name: "gone", State: "stopped", Error: status.Sinks[len(status.Sinks)-1].Error, BufferBytes: 7},
	}
	if !slices.Equal(status.Sinks, want) || want[0].LagSeconds < 3600 || !strings.Contains(want[3].Error, "no longer") {
		t.Errorf("got %+v", status.Sinks)
	}
}

func TestResetAndTeardownNameTheBuffersThatTheyDrop(t *testing.T) {
	withDeliveries(t)
	for _, command := range []string{"reset", "teardown"} {
		said := expect(t, exitUsage, "2.0 KiB that sink lake has not been sent", command).err.String()
		if !strings.Contains(said, "7 B that sink gone") || strings.Contains(said, "sink jobs") {
			t.Errorf("%s said:\n%s", command, said)
		}
	}
}
