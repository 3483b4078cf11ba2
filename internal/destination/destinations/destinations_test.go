package destinations

import (
	"testing"

	"github.com/sluice/sluice/gateway"
)

func TestEntriesAreWhole(t *testing.T) {
	for _, kind := range Table.Entries {
		if found, _ := Table.Find(kind.Name); found != kind {
			t.Errorf("the name %q is used twice", kind.Name)
		}
		if kind.Location == nil || kind.Writing == nil || len(kind.Attributes) > 0 && kind.Decode == nil {
			t.Errorf("%s lacks Location, Writing or Decode", kind)
		}
		if sink := (gateway.Sink{Type: kind.Name}); sink.IsLocal() && (!kind.InProcess || !kind.OneLane) {
			t.Errorf("%s disagrees with gateway.Sink.IsLocal", kind)
		}
	}
}
