package term

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer/internal/machine"
)

const (
	tickInterval = 50 * time.Millisecond
	// drainTime fits in the 30 seconds that ECS and Kubernetes allow after SIGTERM.
	drainTime = 20 * time.Second
)

var errDrainTime = errors.New("the sinks or the database did not answer in time for a clean stop")

type term struct {
	Config
	lease state.Lease
	past  *Past
	began time.Time
	// ctx ends with the term, and fail ends it. It outlasts a request to stop.
	ctx    context.Context
	fail   context.CancelCauseFunc
	group  sync.WaitGroup
	events chan func() error
	ticker *time.Ticker

	reader *reader
	saver  *saver

	// The rest belongs to the loop.
	head    ledger.Head
	machine *machine.Machine
	sinks   []sink
	tables  map[gateway.TableName]*table
	windows map[*machine.Attempt]*openWindow

	// at is the boundary at which the stream stands, or nil inside the transaction at place.
	at       *source.Boundary
	atTime   time.Time
	place    uint64
	resolved gateway.Position

	routing     routing
	catalog     catalog
	checkpoints checkpoints
	ending      ending
	// handled holds the requests that were taken up, which the state may list a little longer.
	handled map[string]bool
	// sideWriters counts the functions that may be writing to the sinks.
	sideWriters int
}

type sink struct {
	wiring.Sink
	config *gateway.Sink
}

// Lead streams under the lease. It returns nil after a clean stop, which the end of stop asks for.
func Lead(stop context.Context, config Config, lease state.Lease, past *Past) error {
	ctx, unwatch := state.During(context.WithoutCancel(stop), lease)
	defer unwatch()
	t := &term{
		Config: config, lease: lease, past: past, began: time.Now(),
		events: make(chan func() error), ticker: time.NewTicker(tickInterval),
		tables: map[gateway.TableName]*table{}, windows: map[*machine.Attempt]*openWindow{}, handled: map[string]bool{},
	}
	t.ctx, t.fail = context.WithCancelCause(ctx)

	// Until the start is over there is nothing to drain.
	starting := context.AfterFunc(stop, func() { t.fail(context.Canceled) })
	err := t.start()
	starting()
	if err == nil {
		t.group.Go(func() {
			select {
			case <-stop.Done():
				if backoff.Sleep(t.ctx, drainTime) == nil {
					t.fail(errDrainTime)
				}
			case <-t.ctx.Done():
			}
		})
		err = t.loop(stop.Done())
	}
	if err != nil && t.ctx.Err() != nil {
		err = context.Cause(t.ctx) // the first fault, rather than its echo
	}
	t.close()
	t.recordSent(ctx, err)
	return err
}

func (t *term) loop(stop <-chan struct{}) error {
	for {
		if err := t.step(); err != nil {
			return err
		}
		if t.drained() {
			return t.finish()
		}
		batches := t.reader.batches
		if t.ending.draining && t.at != nil {
			batches = nil
		}
		var err error
		select {
		case batch := <-batches:
			err = t.consume(batch)
			t.reader.free <- batch
		case event := <-t.events:
			err = event()
		case <-t.ticker.C:
		case <-stop:
			stop = nil
			t.Log.Info("stopping: draining the sinks")
			t.drain()
		case <-t.ctx.Done():
			err = t.ctx.Err()
		}
		if err != nil {
			return err
		}
	}
}

// step does all that is due between two batches or events.
func (t *term) step() error {
	t.watchForEnd()
	var at *machine.Point
	if t.at != nil && t.machine.Busy() && t.reader.connected.Load() {
		at = &machine.Point{Place: t.at.Place, Reached: func(watermark []byte) bool { return t.Source.Reached(*t.at, watermark) }}
	}
	if err := t.performAll(at); err != nil {
		return err
	}
	if err := t.markIfDue(); err != nil {
		return err
	}
	t.saveChanges()
	return nil
}

// await holds the stream where it is, and handles events until done.
func (t *term) await(done func() bool) error {
	for {
		if err := t.performAll(nil); err != nil || done() {
			return err
		}
		select {
		case event := <-t.events:
			if err := event(); err != nil {
				return err
			}
		case <-t.ticker.C:
		case <-t.ctx.Done():
			return t.ctx.Err()
		}
	}
}

// background runs work off the loop, and then the event that it returns on the loop.
func (t *term) background(work func() (event func() error)) {
	t.group.Go(func() { t.post(work()) })
}

func (t *term) post(event func() error) {
	select {
	case t.events <- event:
	case <-t.ctx.Done():
	}
}

func (t *term) close() {
	t.fail(nil)
	t.ticker.Stop()
	for _, s := range t.sinks {
		s.Close()
	}
	t.group.Wait()
	for a := range t.windows {
		t.closeWindow(a)
	}
	if err := t.Sinks.Close(); err != nil {
		t.Log.Warn("could not close a sink", "error", err)
	}
	if t.sideWriters > 0 {
		// Their attempts are revoked, but the next leader counts its settle time
		// from when it gets the lease, so their claims must lapse first.
		time.Sleep(attempt.ClaimTime(t.Pipeline))
	}
}
