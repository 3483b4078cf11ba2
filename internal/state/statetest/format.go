package statetest

import (
	"errors"
	"testing"

	"github.com/sluice/sluice/internal/state"
)

func onlySaveRaisesTheFormat(t *testing.T, f fixture) { WantUpgradeBySave(t, f.open(t)) }

// WantUpgradeBySave uses a state of the first format in every way. It must keep that format until
// a Save, and then rise only as far as a Save asks, with all that it held.
func WantUpgradeBySave(t *testing.T, store state.Store) {
	t.Helper()
	useAndWant := func(format int) state.Lease {
		t.Helper()
		store.Check(t.Context())
		Must(t, store.Request(t.Context(), state.Request{ID: "request"}))
		lease := Lead(t, store, state.Bid{TTL: Long})
		claim := Claim(t, store, lease, "attempt", Short)
		Must(t, errors.Join(claim.Stage(t.Context(), 0, nil), claim.Finish(t.Context(), nil), lease.PutChunk(t.Context(), "blob", 0, nil)))
		claim.Close()
		Must(t, lease.Forget(t.Context(), "attempt"))
		if got := Read(t, store).Format; got != format {
			t.Fatalf("the format is %d, want %d", got, format)
		}
		return lease
	}
	lease := useAndWant(state.FirstFormat)
	before, want := Read(t, store), map[string]string{"new": "record"}
	for name, value := range before.Records {
		want[name] = string(value)
	}
	Must(t, lease.Save(t.Context(), state.Update{Put: map[string][]byte{"new": []byte("record")}, Handled: []string{"request"}}))
	if after := Read(t, store); after.Format != state.SavedFormat || len(after.Requests) != len(before.Requests)-1 {
		t.Fatalf("a save left format %d, and the requests %q of %q", after.Format, after.Requests, before.Requests)
	}
	Must(t, lease.Release(t.Context()))
	lease = useAndWant(state.SavedFormat)
	Must(t, lease.Save(t.Context(), state.Update{Put: map[string][]byte{"new": []byte("record")}, Format: state.BufferFormat}))
	Must(t, lease.Save(t.Context(), state.Update{Put: map[string][]byte{"new": []byte("record")}}))
	Must(t, lease.Release(t.Context()))
	useAndWant(state.BufferFormat)
	WantRecords(t, store, want)
}
