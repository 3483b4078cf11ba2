// Package queue is the producer for services that take batches, fail them entry
// by entry and keep no order within one.
//
// Its invariant is that two messages of one key are never unfinished in the
// network together: the second leaves only when the first is acknowledged and
// every unanswered copy of it has had its settle time. All else is pipelined.
package queue

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/transport/options"
	"github.com/sluice/sluice/internal/transport/pace"
	"github.com/sluice/sluice/producers"
)

// Transport is a service's side of the work.
type Transport struct {
	Limits producers.Limits
	// BatchEntries and BatchBytes bound a request, which holds at least one
	// entry whatever its size. Requests bounds how many are in flight.
	BatchEntries, BatchBytes, Requests int
	// IDs asks for Entry.ID.
	IDs bool
	// Shards is shared by a destination's queues, and Route says where a message goes in it.
	Shards *pace.Shards
	Route  func(lane int, group []byte) uint64
	// CountsRequests is set if a shard's Count is of requests, and not of entries.
	CountsRequests bool
	// Send makes one request of about size bytes and sets each entry's Delivery. It
	// calls the guard right before, never tries again, and keeps no body.
	Send func(ctx context.Context, guard func() error, batch []*Entry, size int)
}

const (
	liveBytes       = 7 << 20
	backgroundBytes = 2 << 20
	// entryBytes is about what an Entry and its chain take.
	entryBytes = 320
)

var (
	liveBackoff       = backoff.Curve{First: 5 * time.Millisecond, Most: time.Second}
	backgroundBackoff = backoff.Curve{First: 15 * time.Millisecond, Most: 3 * time.Second}
)

// Queue is a producers.Producer.
type Queue struct {
	transport           Transport
	options             producers.Options
	writer              pace.Writer
	backoff             backoff.Curve
	capacity            int
	maxBody, packedBody int
	// nonce keeps this queue's deduplication ids apart from any other's.
	nonce string

	// ctx ends, under mu, when the queue stops.
	ctx        context.Context
	cancel     context.CancelFunc
	goroutines sync.WaitGroup

	mu       sync.Mutex
	err      error
	sequence uint64
	chains   map[uint64]chain
	// epochs is oldest first. New entries join the last.
	epochs []*epoch
	held   int
	// room, if not nil, is closed when held falls below capacity.
	room chan struct{}

	// turns has the lines that list entries, in the order of their turns.
	lines                    map[*pace.Shard]*line
	turns                    []*line
	listedCount, listedBytes int
	// stalled says that no pace allows a request now. paused, if not zero, is when the first may again.
	stalled bool
	paused  time.Time
	// shrink is about what framing leaves of an entry's size.
	shrink  float64
	waiting timetable
	timer   *time.Timer

	requests, partialRequests, requestBytes int
	health
}

// New starts a queue.
func New(transport Transport, o producers.Options) *Queue {
	q := &Queue{
		transport: transport, options: options.Complete(o), backoff: liveBackoff, capacity: liveBytes,
		maxBody: transport.Limits.MaxBody(o.Framing), packedBody: transport.Limits.PackedBody(o.Framing),
		nonce: rand.Text(), chains: map[uint64]chain{}, epochs: []*epoch{{done: make(chan struct{})}},
		writer: pace.Writer{Background: o.Background, Peers: o.Peers}, lines: map[*pace.Shard]*line{}, shrink: 1, timer: time.NewTimer(time.Hour),
	}
	if o.Background {
		q.backoff, q.capacity = backgroundBackoff, backgroundBytes
	}
	q.ctx, q.cancel = context.WithCancel(context.Background())
	q.goroutines.Go(q.keepTime)
	return q
}

// Send implements producers.Producer.
func (q *Queue) Send(m producers.Message) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.err != nil:
		return q.err
	case m.Lane < 0 || m.Lane >= q.options.Lanes:
		q.stop(fmt.Errorf("a message names lane %d, but there are %d lanes", m.Lane, q.options.Lanes))
		return q.err
	case len(m.Body) > q.maxBody && !m.Verbatim:
		q.stop(fmt.Errorf("a message has %d bytes, but at most %d fit", len(m.Body), q.maxBody))
		return q.err
	}
	q.sequence++
	key := m.Key
	if q.options.Pack {
		key = uint64(m.Lane)
	} else if q.transport.Limits.Unordered {
		key = q.sequence
	}
	joinable := q.options.Pack && !m.Alone && !m.Verbatim
	chain := q.chains[key]
	if joinable && chain.last != nil && q.join(chain.last, m.Body) {
		return nil
	}

	e := &Entry{
		Lane: m.Lane, Route: q.transport.Route(m.Lane, m.Group), ID: q.id(m), Table: m.Table,
		key: key, epoch: q.epochs[len(q.epochs)-1], joinable: joinable, framed: m.Verbatim,
	}
	if joinable && chain.length > 1 && len(m.Body) < chunkBytes {
		e.Body = regrow(nil, chunkBytes) // a lane with a backlog will fill it
	}
	e.Body = append(e.Body, m.Body...)
	if m.Group != nil {
		e.Group, e.Attributes, e.labels = slices.Clone(m.Group), slices.Clone(m.Attributes), m.LabelBytes()
		for i := range e.Attributes {
			e.Attributes[i].Value = slices.Clone(e.Attributes[i].Value)
		}
	}
	e.epoch.unfinished++
	q.measure(e)
	if chain.last != nil {
		chain.last.successor = e
	} else {
		q.enlist(e, false)
	}
	chain.last, chain.length = e, chain.length+1
	q.chains[key] = chain
	if q.full() && !q.stalled {
		q.dispatch()
	}
	return nil
}

func (q *Queue) id(m producers.Message) string {
	if !q.transport.IDs {
		return ""
	}
	id := make([]byte, 0, 128)
	if len(m.ID) > 0 && !q.options.Pack {
		id = append(id, m.ID...)
	} else {
		id = strconv.AppendUint(append(append(id, q.nonce...), '-'), q.sequence, 10)
	}
	return string(strconv.AppendInt(append(id, '-'), int64(m.Lane), 10))
}

func (q *Queue) hold(delta int) {
	q.held += delta
	q.options.Observer.Queued(delta)
	if q.room != nil && q.held < q.capacity {
		close(q.room)
		q.room = nil
	}
}

// Flush implements producers.Producer.
func (q *Queue) Flush() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.dispatch()
	return q.err
}

// Ready implements producers.Producer.
func (q *Queue) Ready(ctx context.Context) error {
	q.mu.Lock()
	if q.err != nil || q.held < q.capacity {
		defer q.mu.Unlock()
		return q.err
	}
	q.dispatch()
	if q.room == nil {
		q.room = make(chan struct{})
	}
	room := q.room
	q.mu.Unlock()
	if err := q.await(ctx, room); err != nil {
		return err
	}
	return q.stopped()
}

// Mark implements producers.Producer.
func (q *Queue) Mark() func(context.Context) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := q.err; err != nil {
		return func(context.Context) error { return err }
	}
	// Marks with nothing between them share an epoch, so that an outage adds none.
	last := len(q.epochs) - 1
	if last > 0 && q.epochs[last].unfinished == 0 {
		last--
	} else {
		q.epochs = append(q.epochs, &epoch{done: make(chan struct{})})
	}
	done := q.epochs[last].done
	q.closeEpochs()
	return func(ctx context.Context) error { return q.await(ctx, done) }
}

func (q *Queue) closeEpochs() {
	for len(q.epochs) > 1 && q.epochs[0].unfinished == 0 {
		close(q.epochs[0].done)
		q.epochs = q.epochs[1:]
	}
}

func (q *Queue) await(ctx context.Context, done <-chan struct{}) error {
	select {
	case <-done:
		return nil
	default:
	}
	select {
	case <-done:
		return nil
	case <-q.ctx.Done():
		return q.stopped()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *Queue) stopped() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.err
}

// Close implements producers.Producer.
func (q *Queue) Close() {
	q.mu.Lock()
	q.stop(producers.ErrClosed)
	q.mu.Unlock()
	q.goroutines.Wait()
}

func (q *Queue) stop(cause error) {
	if q.err != nil {
		return
	}
	q.err = cause
	q.cancel()
	q.hold(-q.held)
	q.chains, q.waiting, q.lines, q.turns = nil, nil, nil, nil
	q.reportHealth(nil)
	if !errors.Is(cause, producers.ErrClosed) {
		q.options.Observer.Stopped(cause)
	}
}
