package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestAnOutboxDeliversEachEventOnceAndInOrder(t *testing.T) {
	for _, semantics := range []string{"at_least_once", "exactly_once"} {
		t.Run(semantics, func(t *testing.T) {
			onEach(t, testbed.Kinds, func(t *testing.T, db *testbed.Database) { testOutbox(t, db, semantics) })
		})
	}
}

// testOutbox has a writer for each aggregate, so each one's commit order is known. On Postgres a third of its events are logical messages.
func testOutbox(t *testing.T, db *testbed.Database, semantics string) {
	const aggregates, perTransaction = 4, 3
	kills, transactions := testbed.Scale(2, 10), testbed.Scale(4, 15)
	config := rig.Config{Semantics: semantics, Sinks: []rig.Sink{{Type: "sqs", Lines: fmt.Sprintf(`format = "custom"
		ops = ["c"]
		table %q {
			group = row.aggregate
			body = row.payload
		}`, db.Table("outbox"))}}}
	if db.Kind == testbed.Postgres {
		config.Prefixes = []string{"events"}
		config.Sinks[0].Lines += `
		table "pg_messages.events" {
			group = jsondecode(row.content).aggregate
			body = row.content
		}`
	}
	s := newStory(t, db, config, "create table outbox (aggregate varchar(20), n int, payload text, primary key (aggregate, n))")
	s.CatchUp()
	queue := s.Cloud.Queue("sqs.fifo")
	s.Cloud.SetFaults(fakeaws.Faults{Seed: 1, EntryFailure: 0.2, LostReply: 0.03, LateLanding: 0.02})

	want := make([][]string, aggregates)
	write := func(a int) {
		for range transactions {
			tx, err := db.DB.BeginTx(t.Context(), nil)
			for i := 0; i < perTransaction && err == nil; i++ {
				n := len(want[a])
				payload := fmt.Sprintf(`{"aggregate": "order-%d", "n": %d}`, a, n)
				statement := fmt.Sprintf("insert into outbox values ('order-%d', %d, '%s')", a, n, payload)
				if i == 1 && db.Kind == testbed.Postgres {
					statement = emit("events", payload)
				}
				if _, err = tx.ExecContext(t.Context(), statement); err == nil && n%2 == 0 {
					_, err = tx.ExecContext(t.Context(), fmt.Sprintf("delete from outbox where aggregate = 'order-%d' and n = %d", a, n))
				}
				want[a] = append(want[a], payload)
			}
			if err == nil {
				err = tx.Commit()
			}
			if err != nil {
				t.Errorf("write to the outbox: %v", err)
				return
			}
		}
	}
	for range kills {
		// The streamer dies with a request under way that then lands, and with some of the round's events unsent.
		var dying atomic.Bool
		threshold, killed := len(queue.Messages())+aggregates*transactions, make(chan struct{})
		s.Cloud.OnRequest(func(r *fakeaws.Request) {
			if r.Action == "SendMessageBatch" && len(queue.Messages()) >= threshold {
				dying.Store(true)
				select {
				case <-killed:
				case <-t.Context().Done():
				}
			}
		})
		s.start()
		var writers sync.WaitGroup
		for a := range aggregates {
			writers.Go(func() { write(a) })
		}
		writers.Wait()
		await(t, s.streamer, "a part of the events to be stored", dying.Load)
		s.streamer.Kill()
		close(killed)
	}
	s.Cloud.OnRequest(nil)
	s.CatchUp()
	s.Cloud.WaitForLateRequests()

	got := map[string][]string{}
	for _, m := range queue.Messages() {
		got[m.Group] = append(got[m.Group], string(m.Body))
	}
	for a := range aggregates {
		if group := fmt.Sprint("order-", a); len(got) != aggregates || !slices.Equal(got[group], want[a]) {
			t.Errorf("of %d groups, %s has:\n%s", len(got), group, strings.Join(got[group], "\n"))
		}
	}
	if failures := s.Cloud.Injected()[fakeaws.EntryFailure]; failures == 0 || queue.Deduplicated() == 0 {
		t.Errorf("%d entries failed and %d were sent again, which proves too little", failures, queue.Deduplicated())
	}
}
