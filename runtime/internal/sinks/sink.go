package sinks

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/mode"
	"github.com/sluice/sluice/producers"
)

// Options configures one Sink.
type Options struct {
	// State is what an earlier Sink's Seal returned, or nil.
	State []byte
	// Guard, if set, is called from any goroutine right before every request or
	// file write. An error fails the Sink.
	Guard func() error
	// Snapshot marks a Sink that carries only snapshot rows, and yields to the live one.
	Snapshot bool
}

// Sink is one ordered flow of changes. Write, Resolve and Seal are called from
// one goroutine. Any error from them, their context's included, fails the Sink,
// since part of a change may have left.
type Sink struct {
	target *Target
	guard  func() error
	// ctx ends when the Sink fails or is closed, with that as its cause.
	ctx       context.Context
	cancel    context.CancelCauseFunc
	failed    chan struct{}
	ending    sync.Once
	announcer sync.WaitGroup

	// mu is held through each call, so that the announcer runs between them.
	mu      sync.Mutex
	codec   format.Codec
	encoder mode.Encoder
	output  output
	// lastTable and takesLast remember the tables filter's latest answer.
	lastTable *gateway.Table
	takesLast bool
	// Resolved goes to the lanes at most once an interval. While armed, timer is set for the next time.
	interval  time.Duration
	announced time.Time
	timer     *time.Timer
	armed     bool
}

// NewSink starts a Sink. Many may share the Target at once.
func (t *Target) NewSink(options Options) (*Sink, error) {
	s := &Sink{target: t, guard: options.Guard, failed: make(chan struct{}), interval: announceInterval(t.config)}
	s.ctx, s.cancel = context.WithCancelCause(context.Background())
	s.codec = t.newCodec(format.Settings{Pipeline: t.pipeline.Name, State: options.State})

	own, limits := s.codec.Framing(), t.destination.Limits()
	framing := producers.Framing{Frame: own.Frame, Overhead: own.Overhead, Binary: own.Binary}
	pack := t.config.Packing == gateway.PackBatch && !own.Single
	observer := t.meter.observer()
	observer.Stopped = func(cause error) { _ = s.fail(cause) }
	producer := t.destination.NewProducer(producers.Options{
		Lanes: t.config.Lanes, Pack: pack, Framing: framing, SettleTime: t.pipeline.SettleTime,
		Guard: s.checkGuard, Background: options.Snapshot, Observer: observer,
	})
	if t.config.Mode == gateway.DDLConsistent {
		producer = producers.HoldBack(producer)
	}
	s.output = output{sink: s, producer: producer, framing: framing, maxBody: limits.MaxBody(framing)}
	if t.pipeline.Semantics == gateway.ExactlyOnce && t.config.Type == "sqs" && !pack {
		s.output.idSuffix = idSuffix(t.pipeline, t.config)
	}
	s.encoder = mode.New(mode.Settings{
		Mode: t.config.Mode, PartitionBy: t.config.PartitionBy, Lanes: max(t.config.Lanes, 1),
		LaneOrder: pack || t.config.IsLocal(), Snapshot: options.Snapshot, PieceBytes: limits.PackedBody(framing),
	}, s.codec, &s.output)

	s.timer = time.NewTimer(time.Hour)
	s.timer.Stop()
	s.announcer.Go(s.announceLate)
	return s, nil
}

// announceInterval holds resolved events to about 250 a second. Only a reader
// that merges transactions from many lanes waits for them.
func announceInterval(config gateway.Sink) time.Duration {
	least := time.Second
	if config.Mode == gateway.TxnConsistent && config.Lanes > 1 {
		least = 50 * time.Millisecond
	}
	return max(least, time.Duration(config.Lanes)*4*time.Millisecond)
}

// Write takes a change, if the sink's filters let it pass, and keeps no reference
// to its rows. It blocks while the queue is full. The change may wait for the next Resolve or Seal.
func (s *Sink) Write(ctx context.Context, change *gateway.Change) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	if !s.takes(change) {
		return nil
	}
	s.target.meter.events.Add(1)
	return s.fail(s.encoder.Append(ctx, change))
}

func (s *Sink) takes(change *gateway.Change) bool {
	config := &s.target.config
	if change.Table != s.lastTable {
		s.lastTable, s.takesLast = change.Table, config.TakesTable(change.Table.TableName)
	}
	if change.Op == gateway.OpDDL {
		// A table that is renamed out of the filter still changes for the sink's readers.
		return config.Mode != gateway.LowLatency && (s.takesLast || change.Previous != nil && config.TakesTable(change.Previous.TableName))
	}
	return s.takesLast && config.TakesOp(change.Op)
}

// Resolve says that every change up to the position has been written, and that
// no transaction is open. All of them leave without a further call.
func (s *Sink) Resolve(ctx context.Context, position gateway.Position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return context.Cause(s.ctx)
	}
	if err := s.encoder.Resolve(ctx, position); err != nil || !s.encoder.Owes() {
		return s.fail(err)
	}
	wait := s.interval - time.Since(s.announced)
	if wait <= 0 {
		return s.fail(s.announce(ctx))
	}
	if !s.armed {
		s.armed = true
		s.timer.Reset(wait)
	}
	return nil
}

func (s *Sink) announce(ctx context.Context) error {
	if !s.encoder.Owes() {
		return nil
	}
	s.announced, s.armed = time.Now(), false
	s.timer.Stop()
	return s.encoder.Announce(ctx)
}

// announceLate sends the resolved that Resolve put off. If a transaction is open by then, the next Resolve does.
func (s *Sink) announceLate() {
	defer s.timer.Stop()
	for {
		select {
		case <-s.ctx.Done():
			return
		case <-s.timer.C:
		}
		s.mu.Lock()
		s.armed, s.output.hurried = false, true
		_ = s.fail(s.announce(s.ctx))
		s.output.hurried = false
		s.mu.Unlock()
	}
}

// Seal is called between transactions, and does not wait for room in the queue.
// Stored, which any goroutine may call, returns once all that was written before
// is acknowledged and durable, and no unanswered copy of it can still land.
// State is for the Options of a Sink that goes on from here.
func (s *Sink) Seal(ctx context.Context) (stored func(context.Context) error, state []byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, nil, context.Cause(s.ctx)
	}
	s.output.hurried = true
	if err = s.encoder.Resolve(ctx, gateway.Position{}); err == nil {
		err = s.announce(ctx)
	}
	s.output.hurried = false
	if err != nil {
		return nil, nil, s.fail(err)
	}
	mark := s.output.producer.Mark()
	return func(ctx context.Context) error {
		err := mark(ctx)
		if err != nil && s.ctx.Err() != nil {
			return context.Cause(s.ctx)
		}
		return err
	}, s.codec.State(), nil
}

// InProcess reports whether only this process can write to the destination.
func (s *Sink) InProcess() bool { return s.target.config.IsLocal() }

// SettleTime is how long a request without an answer may still land.
func (s *Sink) SettleTime() time.Duration {
	if s.target.config.IsLocal() {
		return 0
	}
	return s.target.pipeline.SettleTime
}

// Failed is closed when the Sink fails. Close alone does not close it.
func (s *Sink) Failed() <-chan struct{} { return s.failed }

// Err returns why the Sink failed, or nil. It wraps a Problem, the Guard's
// error, or the error of a call's context.
func (s *Sink) Err() error {
	select {
	case <-s.failed:
		return context.Cause(s.ctx)
	default:
		return nil
	}
}

// fail ends the Sink if err is not nil, and returns the first reason for which it ended.
func (s *Sink) fail(err error) error {
	if err == nil {
		return nil
	}
	s.ending.Do(func() {
		if guard, ok := errors.AsType[guardError](err); ok {
			s.cancel(guard.error)
		} else {
			s.cancel(named(s.target.config, err))
		}
		close(s.failed)
	})
	return context.Cause(s.ctx)
}

// guardError carries the Guard's error through a producer, to come out as it went in.
type guardError struct{ error }

func (s *Sink) checkGuard() error {
	if s.guard != nil {
		if err := s.guard(); err != nil {
			return guardError{err}
		}
	}
	return nil
}

// Close abandons what is queued, starts no new request, and waits for the Sink's
// goroutines. Any goroutine may call it, and again. A request that was in flight
// may still land for the settle time.
func (s *Sink) Close() {
	s.ending.Do(func() { s.cancel(producers.ErrClosed) })
	s.output.producer.Close()
	s.announcer.Wait()
}
