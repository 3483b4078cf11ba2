package checkpoint

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/loop/looptest"
	"github.com/sluice/sluice/streamer/internal/machine"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

// rig is a Keeper, and also its sink, source and store. Each of them waits while its flag is set.
type rig struct {
	wiring.Sink
	t      *testing.T
	loop   *looptest.Loop
	keeper *Keeper

	unstored, invisible, storeSlow bool
	storeErr                       error

	seals     int
	updates   []state.Update
	records   map[string][]byte
	confirmed uint64
	// delivery is what the sink reports, and durableDelivery what it was last told is stored.
	delivery, durableDelivery *ledger.Delivery
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, loop: parttest.Loop(t), records: map[string][]byte{}}
	pipeline := &gateway.Pipeline{Sinks: []gateway.Sink{{Name: "out"}}}
	book := &ledger.Book{Head: ledger.Head{Phase: ledger.Streaming}}
	head := &book.Head
	head.SetSinks(pipeline, nil)
	r.keeper = Start(r.loop.Context, Config{
		Pipeline: pipeline, Sinks: []wiring.Sink{r}, Book: book, Seal: r.seal, Machine: parttest.Machine(head, true, nil),
		Source: r, Store: r, Loop: r.loop, Log: slog.New(slog.DiscardHandler),
		Saving:  func(machine.Changes) {},
		Durable: func(at source.Boundary, _ time.Time) { r.confirmed = at.Place },
	})
	return r
}

func (r *rig) while(flag *bool) error { return r.loop.Until(func() bool { return !*flag }) }

func (r *rig) seal(_ context.Context, sealed func(int, func(context.Context) error, []byte)) error {
	r.seals++
	sealed(0, func(context.Context) error { return r.while(&r.unstored) }, []byte{byte(r.seals)})
	return nil
}

func (r *rig) Delivery() (*ledger.Delivery, func()) {
	record := r.delivery
	return record, func() { r.durableDelivery = record }
}

func (r *rig) Tally() wiring.Tally                        { return wiring.Tally{} }
func (r *rig) Passed(context.Context) ([]byte, error)     { return nil, nil }
func (r *rig) AwaitVisible(context.Context, []byte) error { return r.while(&r.invisible) }
func (r *rig) DropBlob(context.Context, string) error     { return nil }

func (r *rig) Save(_ context.Context, update state.Update) error {
	if err := errors.Join(r.while(&r.storeSlow), r.storeErr); err != nil {
		return err
	}
	r.updates = append(r.updates, update)
	maps.Copy(r.records, update.Put)
	return nil
}

// reach moves the stream to a place, and offers a mark there.
func (r *rig) reach(place uint64, interval time.Duration) {
	r.keeper.Moved()
	parttest.Must(r.t, r.keeper.MarkIfDue(r.loop.Context, source.Boundary{Place: place}, time.Time{}, interval))
}

// pass lets a second of the loop's time go by.
func (r *rig) pass() {
	end := r.loop.Now().Add(time.Second)
	parttest.Must(r.t, r.loop.Await(func() bool { return !r.loop.Now().Before(end) }))
}

func TestTheSlotIsConfirmedOnlyWhenAllIsStoredVisibleAndDurable(t *testing.T) {
	for name, flag := range map[string]func(*rig) *bool{
		"the sink":     func(r *rig) *bool { return &r.unstored },
		"the database": func(r *rig) *bool { return &r.invisible },
		"the store":    func(r *rig) *bool { return &r.storeSlow },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			*flag(r) = true
			r.reach(7, 0)
			r.pass()
			parttest.Equal(t, "confirmed while it waits", r.confirmed, 0)
			*flag(r) = false
			r.pass()
			parttest.Equal(t, "confirmed", r.confirmed, 7)
			book, err := ledger.Decode(r.records)
			parttest.Must(t, err)
			parttest.Equal(t, "the checkpoint", book.Head.Boundary.Place, 7)
			parttest.Equal(t, "the encoder's state", book.Head.Sinks["out"].State, []byte{1})
		})
	}
}

func TestMarksComeOneAtATimeAndKeepTheirInterval(t *testing.T) {
	r := newRig(t)
	r.unstored = true
	r.reach(1, time.Second)
	parttest.Equal(t, "marks before the interval", r.seals, 0)
	r.pass()
	r.reach(2, time.Second)
	r.pass()
	r.reach(3, time.Second)
	parttest.Equal(t, "marks while one waits", r.seals, 1)

	r.unstored = false
	r.pass()
	parttest.Equal(t, "caught up with place 3 unmarked", r.keeper.CaughtUp(), false)
	r.reach(3, time.Second)
	r.pass()
	parttest.Equal(t, "caught up", r.keeper.CaughtUp(), true)
	parttest.Must(t, r.keeper.MarkIfDue(r.loop.Context, source.Boundary{Place: 3}, time.Time{}, 0))
	parttest.Equal(t, "marks of a stream that stands still", r.seals, 2)
}

func TestARecordOfTheStreamIsStoredWithTheCheckpointThatPassesIt(t *testing.T) {
	r := newRig(t)
	r.keeper.PutWhenPassed("shape", []byte("old"))
	r.reach(1, 0)
	r.keeper.PutWhenPassed("shape", []byte("new"))
	r.pass()
	parttest.Must(t, r.keeper.SaveAndWait())
	parttest.Equal(t, "at place 1", string(r.records["shape"]), "old")
	r.reach(2, 0)
	r.pass()
	parttest.Equal(t, "at place 2", string(r.records["shape"]), "new")
}

func TestWritesBehindASlowOneAreJoined(t *testing.T) {
	r := newRig(t)
	r.keeper.SaveChanges()
	r.pass()
	parttest.Equal(t, "writes of nothing", len(r.updates), 0)

	r.storeSlow = true
	for _, change := range []func(){
		func() { r.keeper.Put("first", []byte("1")) },
		func() { r.keeper.Put("gone", []byte("2")) },
		func() { r.keeper.Handled("request") },
		func() { r.keeper.Put("gone", nil) },
	} {
		change()
		r.keeper.SaveChanges()
		r.pass()
	}
	r.storeSlow = false
	r.pass()
	parttest.Equal(t, "the later writes", r.updates[1:], []state.Update{{
		Put: map[string][]byte{ledger.HeadRecord: r.records[ledger.HeadRecord]}, Delete: []string{"gone"}, Handled: []string{"request"},
	}})
}

func TestAFailedWriteEndsTheTerm(t *testing.T) {
	r := newRig(t)
	r.storeErr = state.ErrLeaseLost
	if err := r.keeper.SaveAndWait(); !errors.Is(err, state.ErrLeaseLost) {
		t.Fatalf("got %v", err)
	}
}

func TestABufferIsListedInTheWriteOfTheCheckpointThatCountsOnIt(t *testing.T) {
	r := newRig(t)
	r.storeSlow = true
	r.reach(1, 0)
	r.delivery = &ledger.Delivery{Bytes: 5}
	r.pass()
	parttest.Equal(t, "what the sink takes for stored", r.durableDelivery, nil)
	r.storeSlow = false
	r.pass()
	book, err := ledger.Decode(r.updates[0].Put)
	parttest.Must(t, err)
	parttest.Equal(t, "the checkpoint", book.Head.Boundary.Place, 1)
	parttest.Equal(t, "the record", book.Deliveries["out"], r.delivery)
	parttest.Equal(t, "what the sink takes for stored", r.durableDelivery, r.delivery)

	r.delivery = nil
	r.keeper.SaveChanges()
	r.pass()
	parttest.Equal(t, "removed without a checkpoint", r.updates[1].Delete, []string{ledger.DeliveryRecord("out")})
}
