package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/state/statetest"
	"github.com/sluice/sluice/internal/store/local"
	"github.com/sluice/sluice/test/testbed"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)

// withState saves sluice.hcl and a state with these tables. Its sink jobs takes no snapshot rows, and no streamer runs.
func withState(t *testing.T, tables ...*ledger.Table) state.Store {
	port := testbed.FreePort(t)
	inEmptyFolder(t)
	save(t, defaultFile, fmt.Sprintf(`pipeline "shop" {
		source "postgres" {
			url    = "postgres://me@127.0.0.1:%d/d"
			tables = ["public.*"]
		}
		sink "stdout" "lake" {}
		sink "stdout" "search" {}
		sink "stdout" "jobs" { ops = ["c"] }
	}`, port))
	store, err := local.Open("shop", gateway.State{Dir: ".sluice"}, nil)
	statetest.Must(t, err)
	update := state.Update{Put: map[string][]byte{ledger.HeadRecord: ledger.Encode(&ledger.Head{Phase: ledger.Streaming})}}
	for _, table := range tables {
		update.Put[ledger.TableRecord(table.Name)] = ledger.Encode(table)
	}
	saveAsLeader(t, store, update)
	return store
}

func saveAsLeader(t *testing.T, store state.Store, update state.Update) {
	lease := statetest.Lead(t, store, state.Bid{Holder: "test", TTL: time.Minute})
	statetest.Must(t, lease.Save(t.Context(), update))
	statetest.Must(t, lease.Release(t.Context()))
}

func staleFor(name string, sinks ...string) *ledger.Table {
	table := &ledger.Table{Name: gateway.TableName{Schema: "public", Name: name}, Stale: map[string]ledger.Staleness{}}
	for _, sink := range sinks {
		table.Stale[sink] = ledger.Staleness{Reason: "a default", Since: noon}
	}
	return table
}

func TestStatusListsStaleTablesAsJSON(t *testing.T) {
	gone, orders := staleFor("gone", "lake"), staleFor("orders", "search")
	gone.Gone = true
	orders.Stale["lake"] = ledger.Staleness{Reason: "a partition", Since: noon}
	orders.Stale["jobs"] = ledger.Staleness{Reason: "a default", Since: noon.Add(time.Hour), Deletes: true}
	withState(t, orders, gone, staleFor("fresh"), staleFor("items", "lake"))
	var status struct{ Stale json.RawMessage }
	var got bytes.Buffer
	statetest.Must(t, json.Unmarshal(expect(t, 0, "", "status", "--json").out.Bytes(), &status))
	statetest.Must(t, json.Compact(&got, status.Stale))
	const want = `[{"table":"public.items","sinks":["lake"],"reason":"a default","since":"2026-03-01T12:00:00Z","deletes_missing":false},` +
		`{"table":"public.orders","sinks":["jobs","search"],"reason":"a default","since":"2026-03-01T12:00:00Z","deletes_missing":true},` +
		`{"table":"public.orders","sinks":["lake"],"reason":"a partition","since":"2026-03-01T12:00:00Z","deletes_missing":false}]`
	if got.String() != want {
		t.Errorf("got  %s\nwant %s", &got, want)
	}
}

func TestStatusGivesEachStaleTableItsFix(t *testing.T) {
	all := staleFor("all", "lake", "search", "jobs")
	all.Stale["lake"] = ledger.Staleness{Reason: "a default", Since: noon, Deletes: true}
	withState(t, all, staleFor("it's $(id).*", "lake"), staleFor("two\nlines\x1b", "jobs"))
	const want = `
stale: public."it's $(id).*", for lake, since 2026-03-01T12:00:00Z: a default
  fix: sluice snapshot sluice.hcl --table 'public."it'\''s $(id).*"' --sink lake
   or: sluice snapshot sluice.hcl --table 'public."it'\''s $(id).*"' --sink lake --dismiss

stale: public.all, for jobs, lake, search, since 2026-03-01T12:00:00Z: a default
  Deletes may be missing. A snapshot removes those rows only with snapshot_markers; ` + "`sluice verify --repair`" + ` sends their deletes.
  Sink jobs takes no snapshot rows, so only --dismiss applies to it.
  fix: sluice snapshot sluice.hcl --table public.all
   or: sluice snapshot sluice.hcl --table public.all --dismiss

stale: "public.two\nlines\x1b", for jobs, since 2026-03-01T12:00:00Z: a default
  Sink jobs takes no snapshot rows, so only --dismiss applies to it.
  fix: sluice snapshot sluice.hcl --table $'public.two\012lines\033' --sink jobs --dismiss
`
	expect(t, 0, want, "status")
}

func TestDismissalWithoutWaitingPromisesNothingYet(t *testing.T) {
	store := withState(t, staleFor("orders", "jobs"))
	expect(t, 0, "Stale until then: public.orders.", "snapshot", "--dismiss", "--table", "public.o*", "--sink", "jobs")
	const want = `{"tables":["public.o*"],"sink":"jobs","dismiss":true}`
	if requests := statetest.Read(t, store).Requests; len(requests) != 1 || string(requests[0].Body) != want {
		t.Errorf("the requests are %q", requests)
	}
	expect(t, 0, "Nothing that it names is stale now", "snapshot", "--dismiss", "--table", "public.orders", "--sink", "lake")
	expect(t, exitFailure, "not captured", "snapshot", "--dismiss", "--table", "other.orders")
	expect(t, exitFailure, "has no sink", "snapshot", "--dismiss", "--table", "public.orders", "--sink", "nope")
	expect(t, exitFailure, "takes no snapshot rows", "snapshot", "--table", "public.orders", "--sink", "jobs")
}

func TestDismissalSaysWhatTheLeaderDid(t *testing.T) {
	stale, fresh := staleFor("orders", "lake"), staleFor("orders")
	for want, c := range map[string]struct {
		before, after *ledger.Table
		status        int
	}{
		"Dismissed: public.orders. Nothing was sent": {stale, fresh, 0},
		"stale again: public.orders":                 {stale, stale, 0},
		"Nothing that it names was stale":            {fresh, fresh, 0},
		"error: the leader refuses":                  {stale, stale, exitFailure},
	} {
		t.Run(want, func(t *testing.T) {
			store := withState(t, c.before)
			s, ended := newSession(""), make(chan struct{})
			go func() {
				defer close(ended)
				s.expect(t, c.status, want, "snapshot", "--dismiss", "--table", "public.orders", "--wait")
			}()
			testbed.Eventually(t, "the request", func() bool { return len(statetest.Read(t, store).Requests) > 0 })
			handled := []string{statetest.Read(t, store).Requests[0].ID}
			update := state.Update{Put: map[string][]byte{ledger.TableRecord(c.after.Name): ledger.Encode(c.after)}, Handled: handled}
			if c.status != 0 {
				update.Put[ledger.JobRecord("j")] = ledger.Encode(&ledger.Job{ID: "j", Requests: handled, State: ledger.Failed, Error: "the leader refuses"})
			}
			saveAsLeader(t, store, update)
			<-ended
			if strings.Contains(s.err.String(), "row") || c.status != 0 && s.out.Len() > 0 {
				t.Errorf("it also printed:\n%s%s", &s.out, &s.err)
			}
		})
	}
}
