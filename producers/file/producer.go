package file

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/internal/transport/options"
	"github.com/sluice/sluice/producers"
)

const (
	// capacity bounds the buffer that fills while the other one is written.
	capacity = 1 << 20
	// backgroundCapacity is less, since a snapshot's attempts run side by side and each has its own buffers.
	backgroundCapacity = 256 << 10
	// keptBytes is the largest buffer that is used again.
	keptBytes = 4 << 20
	// backgroundWrite is about the most snapshot rows in one write to a stream, which a live change may have to wait for.
	// A regular file takes a whole buffer in about a millisecond, and at less cost than in parts.
	backgroundWrite = 128 << 10
	// backlogWrite is the size from which a write of changes shows that they have been waiting.
	backlogWrite = 32 << 10
	// stuckWrite is how long Close waits for a write that cannot be interrupted, as to a pipe that nobody reads.
	stuckWrite = 2 * time.Second
)

var pauses = backoff.Curve{First: 20 * time.Millisecond, Most: time.Second}

// spare has the buffers of producers that have ended. A snapshot has a producer for each split.
var spare = sync.Pool{New: func() any { return new([2][]byte) }}

// producer fills one buffer while its goroutine writes the other.
type producer struct {
	destination *destination
	options     producers.Options
	// plain is set if bodies are lines already, so that packing changes nothing.
	plain      bool
	packedBody int
	// ctx ends, under mu, when the producer stops.
	ctx    context.Context
	cancel context.CancelFunc
	wake   chan struct{}
	ended  chan struct{}

	mu  sync.Mutex
	err error
	// packed is the bodies of the next message, and framed is scratch space.
	packed, framed []byte
	filling        []byte
	// Bytes of lines since the start. Queued is what the observer was told of.
	taken, queued, written int64
	// progress, if not nil, is closed when taken or written grows.
	progress chan struct{}
}

func (d *destination) NewProducer(o producers.Options) producers.Producer {
	p := &producer{
		destination: d, options: options.Complete(o),
		plain: o.Framing.Frame == nil && !o.Framing.Binary, packedBody: d.Limits().PackedBody(o.Framing),
		wake: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	buffers := spare.Get().(*[2][]byte)
	p.filling = buffers[0]
	go p.run(buffers[1])
	return p
}

func (p *producer) Send(m producers.Message) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.err != nil:
		return p.err
	case len(m.Body) == 0 && m.Group != nil:
		p.filling = append(p.filling, '\n')
	case p.plain || m.Verbatim:
		p.endMessage()
		p.filling = append(p.filling, m.Body...)
		p.endLine()
	case !p.options.Pack || m.Alone:
		p.endMessage()
		p.appendMessage(m.Body)
	default:
		if len(p.packed)+len(m.Body) > p.packedBody {
			p.endMessage()
		}
		p.packed = append(p.packed, m.Body...)
	}
	return nil
}

func (p *producer) endMessage() {
	if len(p.packed) > 0 {
		p.appendMessage(p.packed)
		p.packed = reuse(p.packed)
	}
}

func (p *producer) appendMessage(message []byte) {
	if frame := p.options.Framing.Frame; frame != nil {
		message = frame(p.framed, message)
		p.framed = reuse(message)
	}
	if p.options.Framing.Binary {
		p.filling = base64.StdEncoding.AppendEncode(p.filling, message)
	} else {
		p.filling = append(p.filling, message...)
	}
	p.endLine()
}

func (p *producer) endLine() {
	if n := len(p.filling); n > 0 && p.filling[n-1] != '\n' {
		p.filling = append(p.filling, '\n')
	}
}

func reuse(buffer []byte) []byte {
	if cap(buffer) > keptBytes {
		return nil
	}
	return buffer[:0]
}

func (p *producer) Flush() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.flush()
	return p.err
}

func (p *producer) flush() {
	if p.endMessage(); len(p.filling) == 0 || p.err != nil {
		return
	}
	p.account()
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// account tells the observer of the lines added since it was last told.
func (p *producer) account() {
	end := p.taken + int64(len(p.filling))
	p.options.Observer.Queued(int(end - p.queued))
	p.queued = end
}

func (p *producer) Ready(ctx context.Context) error {
	most := capacity
	if p.options.Background {
		most = backgroundCapacity
	}
	return p.await(ctx, func() bool {
		if len(p.filling) >= most {
			p.flush()
		}
		return len(p.filling) < most && p.err == nil
	})
}

func (p *producer) Mark() func(context.Context) error {
	p.mu.Lock()
	end, err := p.queued, p.err
	p.mu.Unlock()
	return func(ctx context.Context) error {
		if err != nil {
			return err
		}
		if err := p.await(ctx, func() bool { return p.written >= end }); err != nil {
			return err
		}
		err := p.destination.sync()
		if err != nil {
			p.stop(err)
		}
		return err
	}
}

// await returns once done, which runs under mu, is true.
func (p *producer) await(ctx context.Context, done func() bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for !done() {
		if p.err != nil {
			return p.err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if p.progress == nil {
			p.progress = make(chan struct{})
		}
		progress := p.progress
		p.mu.Unlock()
		select {
		case <-progress:
		case <-p.ctx.Done():
		case <-ctx.Done():
		}
		p.mu.Lock()
	}
	return nil
}

func (p *producer) advance() {
	if p.progress != nil {
		close(p.progress)
		p.progress = nil
	}
}

func (p *producer) run(lines []byte) {
	defer close(p.ended)
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		spare.Put(&[2][]byte{reuse(p.filling), reuse(lines)})
		p.filling = nil
	}()
	guard := p.guard
	for {
		select {
		case <-p.ctx.Done():
			return
		case <-p.wake:
		}
		p.mu.Lock()
		if p.err != nil {
			p.mu.Unlock()
			return
		}
		p.account()
		lines, p.filling = p.filling, reuse(lines)
		p.taken += int64(len(lines))
		p.advance()
		p.mu.Unlock()
		if err := p.write(guard, lines); err != nil {
			p.stop(err)
		}
	}
}

func (p *producer) guard() error {
	if err := p.ctx.Err(); err != nil {
		return err
	}
	return p.options.Guard()
}

// write returns when all the lines are written, or never will be.
func (p *producer) write(guard func() error, lines []byte) error {
	see := &p.options.Observer
	began, failing := time.Now(), false
	defer func() {
		if failing {
			see.Failing(nil)
		}
	}()
	for failures := 0; len(lines) > 0; {
		n, delivery := p.writeSome(guard, lines)
		p.wrote(lines[:n])
		lines = lines[n:]
		if delivery.Status == transport.Stored {
			// Starting the disk can block, which a live change must not wait for unless it is late already.
			if p.options.Background || n >= backlogWrite {
				if err := p.destination.writeBehind(n); err != nil {
					return err
				}
			}
			continue
		}
		if delivery.Status != transport.Refused {
			return delivery.Err
		}
		failures++
		see.Retried(bytes.Count(lines, []byte{'\n'}), delivery.Err)
		if failing = time.Since(began) >= transport.FailingAfter; failing {
			see.Failing(delivery.Err)
		}
		if err := backoff.Sleep(p.ctx, pauses.After(failures, backoff.Jitter())); err != nil {
			return err
		}
	}
	return nil
}

func (p *producer) writeSome(guard func() error, lines []byte) (int, transport.Delivery) {
	if p.options.Background {
		p.destination.background.Lock()
		defer p.destination.background.Unlock()
	}
	return p.destination.write(guard, p.nextLines(lines))
}

// nextLines returns the whole lines to write next.
func (p *producer) nextLines(lines []byte) []byte {
	if !p.options.Background || p.destination.regular.Load() || len(lines) <= backgroundWrite {
		return lines
	}
	return lines[:backgroundWrite+bytes.IndexByte(lines[backgroundWrite:], '\n')+1]
}

func (p *producer) wrote(lines []byte) {
	p.options.Observer.Stored(bytes.Count(lines, []byte{'\n'}), len(lines))
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err == nil {
		p.written += int64(len(lines))
		p.options.Observer.Queued(-len(lines))
		p.advance()
	}
}

func (p *producer) stop(cause error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.err != nil {
		return
	}
	p.err = cause
	p.cancel()
	p.options.Observer.Queued(int(p.written - p.queued))
	if !errors.Is(cause, producers.ErrClosed) {
		p.options.Observer.Stopped(cause)
	}
}

func (p *producer) Close() {
	p.stop(producers.ErrClosed)
	select {
	case <-p.ended:
	case <-time.After(stuckWrite):
	}
}
