package checkpoint

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/loop"
)

// Store is the part of a lease that a Keeper writes through.
type Store interface {
	Save(ctx context.Context, update state.Update) error
	DropBlob(ctx context.Context, blob string) error
}

// write is one atomic change of the state.
type write struct {
	// records maps a name to its bytes, or to nil for a removal.
	records map[string][]byte
	handled []string
	// The rest is acted on once the write is durable.
	blobs    []string
	boundary source.Boundary
	time     time.Time
	durable  chan struct{}
}

// saver writes to the state beside the loop, in order. Writes that wait behind
// another are joined, so a slow store costs neither latency nor memory.
type saver struct {
	loop    loop.Loop
	store   Store
	durable func(source.Boundary, time.Time)
	wake    loop.Signal
	// deliveries belong to run.
	deliveries []*delivery

	mutex   sync.Mutex
	pending *write
}

// queue returns a channel that is closed once the write is durable.
func (s *saver) queue(next write) <-chan struct{} {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.pending == nil {
		s.pending = &write{records: map[string][]byte{}, durable: make(chan struct{})}
	}
	w := s.pending
	maps.Copy(w.records, next.records)
	w.handled = append(w.handled, next.handled...)
	w.blobs = append(w.blobs, next.blobs...)
	w.boundary, w.time = next.boundary, next.time
	s.wake.Send()
	return w.durable
}

func (s *saver) run(ctx context.Context) error {
	for {
		if err := s.loop.Wait(s.wake, deliveryInterval); err != nil {
			return err
		}
		s.mutex.Lock()
		w := s.pending
		s.pending = nil
		s.mutex.Unlock()
		if w == nil {
			w = &write{records: map[string][]byte{}}
		}
		if err := s.save(ctx, w); err != nil {
			return fmt.Errorf("write to the state: %w", err)
		}
	}
}

func (s *saver) save(ctx context.Context, w *write) error {
	var thens []func()
	for _, d := range s.deliveries {
		if then := d.addTo(w.records); then != nil {
			thens = append(thens, then)
		}
	}
	if len(w.records) == 0 {
		return nil
	}
	update := state.Update{Put: w.records, Handled: w.handled, Format: ledger.FormatFor(w.records)}
	for name, data := range w.records {
		if data == nil {
			update.Delete = append(update.Delete, name)
			delete(update.Put, name)
		}
	}
	if err := s.store.Save(ctx, update); err != nil {
		return err
	}
	for _, then := range thens {
		then()
	}
	if w.durable == nil {
		return nil // it had only deliveries
	}
	s.durable(w.boundary, w.time)
	for _, blob := range w.blobs {
		if err := s.store.DropBlob(ctx, blob); err != nil {
			return err
		}
	}
	close(w.durable)
	return nil
}
