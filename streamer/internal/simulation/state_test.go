package simulation

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

// store is what survives a crash.
type store struct {
	records  map[string][]byte
	blobs    map[string]map[int][]byte
	requests []state.Request
	// requested counts the requests that were ever made, and saves the writes.
	requested, saves int
}

func newStore() store {
	head := &ledger.Head{Phase: ledger.Streaming, Generation: 1}
	return store{records: map[string][]byte{ledger.HeadRecord: ledger.Encode(head)}, blobs: map[string]map[int][]byte{}}
}

func (s *store) book(w *world) *ledger.Book {
	book, err := ledger.Decode(s.records)
	w.must(err)
	return book
}

func (s *store) request(w *world, request ledger.Request) {
	body, err := json.Marshal(request)
	w.must(err)
	s.requested++
	s.requests = append(s.requests, state.Request{ID: fmt.Sprint(s.requested), Body: body})
}

func (s *store) putChunk(blob string, index int, data []byte) {
	if s.blobs[blob] == nil {
		s.blobs[blob] = map[int][]byte{}
	}
	s.blobs[blob][index] = slices.Clone(data)
}

// lease is the store as a leader uses it. A leader calls no other method of a lease.
type lease struct {
	state.Lease
	term *term
}

func (l lease) Save(_ context.Context, update state.Update) error {
	err := l.term.pause()
	if err != nil && l.term.random.IntN(2) == 0 {
		return err // the crash came first
	}
	l.term.state.apply(update)
	return err
}

func (s *store) apply(update state.Update) {
	s.saves++
	maps.Copy(s.records, update.Put)
	for _, name := range update.Delete {
		delete(s.records, name)
	}
	s.requests = slices.DeleteFunc(s.requests, func(r state.Request) bool { return slices.Contains(update.Handled, r.ID) })
}

func (l lease) Requests(context.Context) ([]state.Request, error) {
	return slices.Clone(l.term.state.requests), nil
}

func (l lease) PutChunk(_ context.Context, blob string, index int, data []byte) error {
	l.term.state.putChunk(blob, index, data)
	return nil
}

func (l lease) Chunk(_ context.Context, blob string, index int) ([]byte, error) {
	if chunk, found := l.term.state.blobs[blob][index]; found {
		return chunk, nil
	}
	return nil, state.ErrNoChunk
}

func (l lease) Blobs(context.Context) ([]string, error) {
	return slices.Collect(maps.Keys(l.term.state.blobs)), nil
}

func (l lease) DropBlob(_ context.Context, blob string) error {
	delete(l.term.state.blobs, blob)
	return nil
}
