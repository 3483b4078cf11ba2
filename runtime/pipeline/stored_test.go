package pipeline

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/redis/go-redis/v9"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/state/statetest"
	"github.com/sluice/sluice/test/testbed"
)

// testdata/state-v1 is what format version 1 stored when a streamer was killed
// between making a cut and sending its rows, with a request waiting. Every later
// release must open it, so it is never rewritten.
func TestStateOfFormatVersion1Opens(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := t.TempDir()
	must(os.CopyFS(dir, os.DirFS("testdata/state-v1/local")))

	server := testbed.StartRedis(t)
	saved, err := os.ReadFile("testdata/state-v1/redis.json")
	must(err)
	var keys map[string]struct {
		Hash map[string]string
		Set  []string
		ZSet []redis.Z
	}
	must(json.Unmarshal(saved, &keys))
	for name, key := range keys {
		switch {
		case key.Hash != nil:
			must(server.Client.HSet(t.Context(), name, key.Hash).Err())
		case key.Set != nil:
			must(server.Client.SAdd(t.Context(), name, key.Set).Err())
		default:
			must(server.Client.ZAdd(t.Context(), name, key.ZSet...).Err())
		}
	}
	// The dead leader's lease and claim ended long ago, whatever this machine's clock says.
	must(server.Client.HSet(t.Context(), "sluice:{shop}:meta", "expires", 1).Err())
	must(server.Client.Del(t.Context(), "sluice:{shop}:attempts").Err())

	for _, config := range []gateway.State{{Type: "local", Dir: dir}, {Type: "redis", URL: server.URL}} {
		store, err := openStore(&gateway.Pipeline{Name: "shop", State: config}, slog.Default())
		must(err)
		t.Cleanup(func() { must(store.Close()) })
		lease, err := store.Lead(t.Context(), state.Bid{Holder: "test", TTL: time.Minute})
		must(err)
		book, view, err := ledger.Read(t.Context(), store)
		must(err)

		orders := gateway.TableName{Schema: "public", Name: "orders"}
		head, job := book.Head, book.Jobs[0]
		cut := job.Pieces[0].Cut
		var request ledger.Request
		must(json.Unmarshal(view.Requests[0].Body, &request))
		var rows []string
		collect := func(row gateway.Row) error {
			rows = append(rows, fmt.Sprintf("%s %s/%d", row[0].Data, row[1].Data, row[1].Presence))
			return nil
		}
		for _, first := range []int{0, cut.Staged.Count} {
			chunks := cut.Staged
			if first > 0 {
				chunks = cut.Patch
			}
			get := func(index int) ([]byte, error) { return lease.Chunk(t.Context(), cut.Blob, first+index) }
			must(chunks.Verify(get))
			must(chunks.Each(get, collect))
		}

		got := []any{
			head.Phase, head.Unsettled, head.Sinks["lake"].Lanes, cut.Position.Generation == head.Generation, cut.Position.Place > head.Boundary.Place,
			book.Tables[orders].Sinks, book.Shapes[orders].Table.Columns[0].Kind,
			job.State, job.Withhold, string(job.Pieces[0].Range.Through[0]), request, rows,
		}
		want := []any{
			ledger.Streaming, true, 64, true, true,
			[]string{"lake"}, gateway.KindInt,
			ledger.Running, []string{"lake"}, "3", ledger.Request{Tables: []string{"public.orders"}, Where: "id > 3"},
			[]string{"1 one/0", "2 two/0", "3 /1", "1 new/0", "2 /2"},
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Errorf("%s state: %s", config.Type, diff)
		}
		must(lease.Release(t.Context()))
		statetest.WantUpgradeBySave(t, store)
	}
}
