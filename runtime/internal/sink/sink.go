package sink

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/compress"
	"github.com/sluice/sluice/internal/shaper"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/producers"
	"github.com/sluice/sluice/runtime/internal/sink/buffer"
)

// Options configures one Sink.
type Options struct {
	// State is what an earlier Sink's Seal returned, or nil.
	State []byte
	// Guard, if set, is called from any goroutine right before every request or
	// file write. An error fails the Sink.
	Guard func() error
	// Snapshot is set for a Sink that carries only snapshot rows, and yields to the live one.
	Snapshot bool
}

// Sink is one ordered flow of changes. Write, Resolve and Seal are called from
// one goroutine. Any error from them, their context's included, fails the Sink,
// since part of a change may have left.
type Sink struct {
	target    *Target
	life      *life
	announcer sync.WaitGroup
	// closing spares a producer a second Close.
	closing sync.Once

	// mu is held through each call, so that the announcer runs between them.
	mu            sync.Mutex
	filter        filter
	shaper        *shaper.Shaper
	shapes        bool // false without table blocks
	lanes         laneChooser
	encoder       encoder
	codec         format.Codec // nil for the custom format
	output        *output
	announcements announcements
	tally         wiring.Tally
}

// NewSink starts a Sink without a buffer, on a destination that is open. Many may share the Target at once.
func (t *Target) NewSink(options Options) *Sink { return t.newSink(options, t.newProducer) }

// newSink is where a Sink's stages are put together.
func (t *Target) newSink(options Options, newProducer func(producers.Options) producers.Producer) *Sink {
	config, lanes := &t.config, max(t.config.Lanes, 1)
	s := &Sink{target: t, life: newLife(config.Name, options.Guard), announcements: newAnnouncements(config)}
	if !t.format.Bare {
		s.codec = t.format.NewCodec(format.Settings{Pipeline: t.pipeline.Name, Options: config.FormatOptions, State: options.State})
	}

	s.filter = filter{config: config}
	s.lanes = laneChooser{
		lanes:    lanes,
		byTable:  config.PartitionBy == gateway.ByTable,
		keyOrder: config.Mode == gateway.LowLatency && !t.packs && !t.kind.OneLane,
		snapshot: options.Snapshot,
	}
	s.output = t.newOutput(newProducer, s.life, options.Snapshot)
	s.shaper, s.shapes = t.rules.NewShaper(), len(config.Rules) > 0 || t.format.Bare
	if t.format.Bare {
		s.encoder = newCustom(s.shaper, t.kind.Refuses, s.output)
	} else {
		s.encoder = newEncoder(config.Mode, t.format.Type, &s.lanes, t.limits().PackedBody(s.output.framing), s.codec, s.output)
	}
	s.announcer.Go(s.announceLate)
	return s
}

// ownFraming returns the format's framing, which compression or an aggregate may wrap.
func (t *Target) ownFraming() producers.Framing {
	if t.format.Bare {
		return producers.Framing{}
	}
	own := t.format.NewCodec(format.Settings{}).Framing()
	return producers.Framing{Frame: own.Frame, Overhead: own.Overhead, Binary: own.Binary}
}

// newOutput starts a producer, with the decorators that the sink needs.
func (t *Target) newOutput(newProducer func(producers.Options) producers.Producer, life *life, background bool) *output {
	own, observer := t.ownFraming(), t.meter.observer()
	observer.Stopped = func(cause error) { _ = life.fail(cause) }
	if live, failing := t.buffer.Load(), observer.Failing; live != nil && background {
		// An attempt that is stuck holds the checkpoint, even while the buffer has nothing to send.
		observer.Failing = func(cause error) {
			if failing(cause); cause != nil {
				live.Suspect(cause)
			}
		}
	}
	framing := compressed(own, compress.By(t.config.Compression))
	if t.config.Packing == gateway.PackKPL {
		framing = leavingRoomForAggregate(framing)
	}
	o := &output{framing: framing, limit: func() int { return t.limits().MaxBody(framing) }}
	if t.config.Compression != "" {
		o.squeezer = &squeezer{framing: framing, limits: t.limits}
		o.limit = o.squeezer.sure
	}
	o.maxBody = o.limit()
	o.producer = newProducer(producers.Options{
		Lanes: t.config.Lanes, Pack: t.packs, Framing: framing, SettleTime: t.pipeline.SettleTime,
		Guard: life.checkGuard, Background: background, Peers: t.peers(background), Observer: observer,
	})
	o.buffer, _ = o.producer.(*buffer.Buffer)
	if t.config.Mode == gateway.DDLConsistent {
		o.producer = producers.HoldBack(o.producer)
	}
	if (t.pipeline.Semantics == gateway.ExactlyOnce || t.format.Bare) && t.kind.Deduplicates && !t.packs {
		o.idSuffix = idSuffix(t.pipeline, &t.config)
	}
	if t.overflow != nil {
		o.uploader = &uploader{bucket: t.overflow, folder: t.pipeline.Name + "/" + t.config.Name, framing: own, meter: t.meter, life: life}
	}
	return o
}

// peers returns how many processes may write at once as a producer does. Each of a snapshot's functions is one.
func (t *Target) peers(background bool) int {
	if snapshot := &t.pipeline.Snapshot; background && snapshot.Function != "" && !t.kind.InProcess {
		return snapshot.Concurrency
	}
	return 1
}

// Write takes a change, if the sink's filters let it pass, and keeps no reference
// to its rows. It blocks while the queue is full. The change may wait for the next Resolve or Seal.
func (s *Sink) Write(ctx context.Context, change *gateway.Change) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.life.ended(); err != nil {
		return err
	}
	if !s.filter.takes(change) {
		if change.Op == gateway.OpTruncate && s.filter.takesLast && s.target.config.Format.SkipsTruncate() {
			s.target.meter.log.Warn("a TRUNCATE is not sent, so the sink's readers keep the table's rows", "table", change.Table.String(),
				"fix", `remove the rows there; to send the next one, add "t" to the sink's ops`)
		}
		return nil
	}
	if !s.shapes && !s.filter.followsLast && !change.Repair {
		return s.life.fail(s.add(ctx, change))
	}
	events, err := s.shaper.Shape(change)
	for i := 0; i < len(events) && err == nil; i++ {
		err = s.add(ctx, &events[i])
	}
	return s.life.fail(err)
}

func (s *Sink) add(ctx context.Context, event *gateway.Change) error {
	s.target.meter.events.Add(1)
	s.tally.Count(event)
	return s.encoder.add(ctx, event, s.lanes.choose(event))
}

// Tally implements wiring.Sink.
func (s *Sink) Tally() wiring.Tally { return s.tally }

// Resolve says that every change up to the position has been written, and that
// no transaction is open. All of them leave without a further call.
func (s *Sink) Resolve(ctx context.Context, position gateway.Position) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.life.ended(); err != nil {
		return err
	}
	if err := s.encoder.resolve(ctx, position); err != nil {
		return s.life.fail(err)
	}
	if err := s.announceSoon(ctx); err != nil {
		return s.life.fail(err)
	}
	if b := s.output.buffer; b != nil {
		b.Rest()
	}
	return nil
}

// Seal is called between transactions, and does not wait for room in the queue.
// Stored, which any goroutine may call, returns once all that was written before
// is acknowledged and durable, and no unanswered copy of it can still land.
// State is for the Options of a Sink that goes on from here.
func (s *Sink) Seal(ctx context.Context) (stored func(context.Context) error, state []byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.life.ended(); err != nil {
		return nil, nil, err
	}
	s.output.passFullQueue = true
	if err = s.encoder.resolve(ctx, gateway.Position{}); err == nil {
		err = s.announce(ctx)
	}
	s.output.passFullQueue = false
	if err != nil {
		return nil, nil, s.life.fail(err)
	}
	awaitStored := s.output.producer.Mark()
	return func(ctx context.Context) error {
		if err := awaitStored(ctx); err != nil {
			return cmp.Or(s.life.ended(), err)
		}
		return nil
	}, s.codecState(), nil
}

func (s *Sink) codecState() []byte {
	if s.codec == nil {
		return nil
	}
	return s.codec.State()
}

// InProcess reports whether only this process can write to the destination.
func (s *Sink) InProcess() bool { return s.target.kind.InProcess }

// Ordered reports whether the order of one table's changes among the others' matters: to the
// mode, to a sink that asked for one order or for groups, or to a codec that numbers a transaction's rows or
// whose state must be the same in a resend.
func (s *Sink) Ordered() bool {
	config := &s.target.config
	groups := slices.ContainsFunc(config.Rules, func(rule gateway.SinkRule) bool { return rule.Group != nil })
	return config.Mode != gateway.LowLatency || config.PartitionBy == gateway.ByPipeline || groups || s.target.format.AsLogged || s.codecState() != nil
}

// SettleTime is how long a request without an answer may still land.
func (s *Sink) SettleTime() time.Duration {
	if s.target.kind.Synchronous {
		return 0
	}
	return s.target.pipeline.SettleTime
}

// Failed is closed when the Sink fails. Close alone does not close it.
func (s *Sink) Failed() <-chan struct{} { return s.life.failed }

// Err returns why the Sink failed, or nil. It wraps a Problem, the Guard's
// error, or the error of a call's context.
func (s *Sink) Err() error {
	select {
	case <-s.life.failed:
		return s.life.ended()
	default:
		return nil
	}
}

// Close abandons what is queued, starts no new request, and waits for the Sink's
// goroutines. Any goroutine may call it, and again. A request that was in flight
// may still land for the settle time.
func (s *Sink) Close() {
	s.life.close()
	s.closing.Do(s.output.producer.Close)
	s.announcer.Wait()
}
