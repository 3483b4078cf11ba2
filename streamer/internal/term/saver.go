package term

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/monitor"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

// saver writes to the state off the loop, in order. Writes that wait behind
// another are joined, so a slow store costs neither latency nor memory.
type saver struct {
	Config
	lease   state.Lease
	confirm func(source.Boundary)
	wake    chan struct{}
	// draft belongs to the loop, until it commits it.
	draft write

	mutex   sync.Mutex
	pending *write
}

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

func newSaver(config Config, lease state.Lease, confirm func(source.Boundary)) *saver {
	return &saver{
		Config: config, lease: lease, confirm: confirm,
		wake: make(chan struct{}, 1), draft: write{records: map[string][]byte{}},
	}
}

func (s *saver) put(name string, data []byte) { s.draft.records[name] = data }

func (s *saver) remove(names ...string) {
	for _, name := range names {
		s.put(name, nil)
	}
}

func (s *saver) handle(request string) { s.draft.handled = append(s.draft.handled, request) }

func (s *saver) drafted() bool { return len(s.draft.records)+len(s.draft.handled) > 0 }

// commit queues the draft with the head, and returns a channel that is closed once they are durable.
func (s *saver) commit(head *ledger.Head, blobs []string) <-chan struct{} {
	s.put(ledger.HeadRecord, ledger.Encode(head))
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.pending == nil {
		s.pending = &write{records: map[string][]byte{}, durable: make(chan struct{})}
	}
	w := s.pending
	maps.Copy(w.records, s.draft.records)
	w.handled, w.blobs = append(w.handled, s.draft.handled...), append(w.blobs, blobs...)
	w.boundary, w.time = head.Boundary, head.Time
	s.draft = write{records: map[string][]byte{}}
	select {
	case s.wake <- struct{}{}:
	default:
	}
	return w.durable
}

func (s *saver) run(ctx context.Context) error {
	for {
		select {
		case <-s.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
		s.mutex.Lock()
		w := s.pending
		s.pending = nil
		s.mutex.Unlock()
		if w != nil {
			if err := s.store(ctx, w); err != nil {
				return fmt.Errorf("write to the state: %w", err)
			}
		}
	}
}

func (s *saver) store(ctx context.Context, w *write) error {
	update := state.Update{Put: w.records, Handled: w.handled}
	for name, data := range w.records {
		if data == nil {
			update.Delete = append(update.Delete, name)
			delete(update.Put, name)
		}
	}
	if err := s.lease.Save(ctx, update); err != nil {
		return err
	}
	s.confirm(w.boundary)
	s.Monitor.Update(func(g *monitor.Gauges) { g.Checkpoint, g.CheckpointTime = &w.boundary, w.time })
	for _, blob := range w.blobs {
		if err := s.lease.DropBlob(ctx, blob); err != nil {
			return err
		}
	}
	close(w.durable)
	return nil
}
