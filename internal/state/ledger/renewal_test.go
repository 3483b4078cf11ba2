package ledger_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

var (
	orders = gateway.TableName{Schema: "s", Name: "orders"}
	stream = ledger.Destination{Type: "kinesis", Region: "eu-west-1", Account: "1", Name: "changes"}
)

// renewing is a state with the sinks a and b, of eight lanes and in a first snapshot, and a file that says the same.
type renewing struct {
	*testing.T
	book     *ledger.Book
	file     ledger.Declared
	requests []state.Request
}

func newRenewing(t *testing.T) *renewing {
	both := func() []string { return []string{"a", "b"} }
	r := &renewing{T: t, file: ledger.Declared{
		Pipeline:     &gateway.Pipeline{Sinks: []gateway.Sink{{Name: "a", Lanes: 8, PartitionBy: gateway.ByKey}, {Name: "b", Lanes: 8, PartitionBy: gateway.ByKey}}},
		Destinations: map[string]ledger.Destination{"a": stream}, Blocks: map[string][]ledger.Block{},
	}}
	gone := gateway.TableName{Schema: "s", Name: "gone"}
	r.book = &ledger.Book{
		Head: ledger.Head{Phase: ledger.Streaming, Generation: 5}, Deliveries: map[string]*ledger.Delivery{},
		Tables: map[gateway.TableName]*ledger.Table{orders: {Name: orders, Sinks: both()}, gone: {Name: gone, Sinks: both(), Gone: true}},
		Jobs:   []*ledger.Job{{ID: "0", Table: orders, Sinks: both(), Withhold: both(), Marked: both(), Needed: true, State: ledger.Running, EstimatedRows: 70}},
	}
	r.book.Head.SetSinks(r.file.Pipeline, r.file.Destinations)
	return r
}

func (r *renewing) ask(sink string, lanes int) {
	r.requests = append(r.requests, ledger.Request{Sink: sink, Reset: ledger.Layout(lanes, gateway.ByKey, r.file.Blocks[sink])}.Stored())
}

// renew wants every record that changes to be in the update, but for a head that has only learnt more of a destination.
func (r *renewing) renew() ledger.Renewal {
	r.Helper()
	records := func() map[string]string {
		all := map[string]string{}
		for _, table := range r.book.Tables {
			all[ledger.TableRecord(table.Name)] = string(ledger.Encode(table))
		}
		for _, job := range r.book.Jobs {
			all[ledger.JobRecord(job.ID)] = string(ledger.Encode(job))
		}
		return all
	}
	stored := records()
	renewal, err := r.book.Renew(time.UnixMilli(100), r.file, r.requests)
	if err != nil {
		r.Fatal(err)
	}
	for name, data := range renewal.Update.Put {
		stored[name] = string(data)
	}
	head, put := stored[ledger.HeadRecord]
	if delete(stored, ledger.HeadRecord); !maps.Equal(stored, records()) || put != (len(renewal.Reset)+len(renewal.Moved) > 0) || put && head != string(ledger.Encode(&r.book.Head)) {
		r.Errorf("the update differs from the book: %q", renewal.Update.Put)
	}
	r.requests = renewal.Waiting
	return renewal
}

func (r *renewing) wantJobs(want string) {
	r.Helper()
	var got []string
	for _, job := range r.book.Jobs {
		got = append(got, fmt.Sprint(job.Table.Name, " ", job.State, " ", job.Sinks, job.Withhold, job.Marked))
	}
	if strings.Join(got, ", ") != want {
		r.Errorf("the jobs are %q, want %q", got, want)
	}
}

func TestAResetSinkRunsAheadWithASnapshotOfItsOwn(t *testing.T) {
	r := newRenewing(t)
	r.file.Sinks[0].Lanes, r.book.Deliveries["a"] = 3, &ledger.Delivery{Bytes: 9, Segments: &ledger.Segments{}}
	r.ask("a", 3)
	renewal, head := r.renew(), &r.book.Head
	r.wantJobs("orders running [b] [b] [b], orders waiting [a] [] []")
	if err := head.Admits(r.file.Pipeline); err != nil || len(r.requests) > 0 || !slices.Equal(renewal.Update.Handled, r.book.Jobs[1].Requests) {
		t.Errorf("the file gives %v, and the requests %v are left", err, r.requests)
	}
	if estimate := r.book.Jobs[1].EstimatedRows; estimate != 70 {
		t.Errorf("the new snapshot expects %d rows", estimate)
	}
	if renewal.Discarded["a"] == nil || len(r.book.Deliveries) > 0 || !slices.Equal(renewal.Update.Delete, []string{ledger.DeliveryRecord("a")}) {
		t.Errorf("the buffer is kept: %+v", renewal)
	}
	if head.Generation != 5 || head.Sinks["a"].Ahead != 100 || head.Sinks["b"].Ahead != 0 || !head.Trails() {
		t.Errorf("the head is %+v", head)
	}

	// The clock stands still.
	r.ask("b", 8)
	r.renew()
	r.wantJobs("orders cancelled [] [] [], orders waiting [a] [] [], orders waiting [b] [] []")
	if head.CatchUp(); head.Generation != 101 || head.Trails() {
		t.Errorf("the head is %+v", head)
	}
}

func TestAResetWaitsForTheFileThatAskedForIt(t *testing.T) {
	for name, edit := range map[string]func(*renewing){
		"lanes": func(r *renewing) { r.file.Sinks[0].Lanes = 3 },
		"group": func(r *renewing) { r.file.Blocks["a"] = []ledger.Block{{Table: "s.orders", Group: "digest"}} },
	} {
		r, edited := newRenewing(t), newRenewing(t)
		edit(edited)
		edited.ask("a", edited.file.Sinks[0].Lanes)
		if r.requests = edited.requests; len(r.renew().Reset) > 0 || len(r.requests) != 1 {
			t.Errorf("%s: the old file took the request", name)
		}
		if edit(r); len(r.renew().Reset) != 1 || len(r.requests) > 0 || !slices.Equal(r.book.Head.Blocks["a"], r.file.Blocks["a"]) {
			t.Errorf("%s: the new file left the request, or the old blocks", name)
		}
	}
}

func TestNoRequestIsLeftToStrikeLater(t *testing.T) {
	r := newRenewing(t)
	r.ask("removed", 8)
	r.ask("a", 3)
	r.ask("a", 8)
	r.requests = append(r.requests, ledger.Request{Sink: "a"}.Stored())
	if snapshot := r.requests[3]; len(r.renew().Reset) != 1 || len(r.requests) != 1 || r.requests[0].ID != snapshot.ID {
		t.Errorf("%d requests are left, want only the one for a snapshot", len(r.requests))
	}
}

func TestAnOwedTruncateServesAsTheResetsSnapshot(t *testing.T) {
	r := newRenewing(t)
	r.book.Jobs[0].Clear, r.book.Jobs[0].Withhold, r.book.Jobs[0].Marked = true, nil, nil
	r.ask("a", 8)
	r.renew()
	r.wantJobs("orders running [a b] [] []")
}

func TestWhichDestinationsAreOne(t *testing.T) {
	for other, same := range map[ledger.Destination]bool{
		{}:                                 true,
		{Type: "kinesis", Name: "changes"}: true,
		{Type: "kinesis", Name: "other"}:   false,
		{Type: "sqs", Name: "changes"}:     false,
		{Type: "file"}:                     false,
		{Type: "kinesis", Region: "eu-west-1", Account: "2", Name: "changes"}: false,
		{Type: "kinesis", Region: "us-east-1", Account: "1", Name: "changes"}: false,
	} {
		r := newRenewing(t)
		r.file.Destinations["a"] = other
		moved, want := r.renew().Moved, map[bool]ledger.Destination{true: stream, false: other}[same]
		if got := r.book.Head.Sinks["a"].Destination; (moved == nil) != same || got != want || r.book.Tables[orders].Takes("a") != same || r.book.Head.Trails() {
			t.Errorf("%+v: %q moved, to %+v, and the table has the sinks %q", other, moved, got, r.book.Tables[orders].Sinks)
		}
	}
}

func TestADestinationIsRecordedAtTheUpgrade(t *testing.T) {
	r := newRenewing(t)
	r.file.Destinations["b"] = stream
	if moved := r.renew().Moved; moved != nil || r.book.Head.Sinks["b"].Destination != stream {
		t.Errorf("%q moved, and the record is %+v", moved, r.book.Head.Sinks["b"])
	}
}

func TestABufferIsNotLeftBehindUnasked(t *testing.T) {
	r := newRenewing(t)
	r.file.Destinations["a"], r.book.Deliveries["a"] = ledger.Destination{Name: "other"}, &ledger.Delivery{Bytes: 9, Segments: &ledger.Segments{}}
	_, err := r.book.Renew(time.Now(), r.file, nil)
	if problem, ok := errors.AsType[*gateway.Problem](err); !ok || !strings.Contains(problem.Fix, "reset --sink a") {
		t.Fatalf("got %v", err)
	}
	r.ask("a", 8)
	if renewal := r.renew(); renewal.Discarded["a"] == nil || r.book.Head.Sinks["a"].Destination.Name != "other" {
		t.Errorf("after a reset: %+v", renewal)
	}
}
