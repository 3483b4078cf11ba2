package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"github.com/jackc/pglogrepl"

	"github.com/sluice/sluice/internal/source"
)

const (
	// heartbeat is the longest time between two batches outside a transaction.
	heartbeat = time.Second
	// idleProgress is the shortest time between two empty batches that nobody waits for.
	idleProgress = 100 * time.Millisecond
	// serverPause is how long a batch waits for the rest of its transaction.
	serverPause = 50 * time.Millisecond
	// behindMicros is the age, by the server's own clock, from which a change counts as backlog.
	behindMicros = 50_000
	maxSilence   = 10 * time.Minute
)

var (
	errEnded  = errors.New("the server ended the replication stream")
	errClosed = errors.New("the replication stream is closed")
)

// stream is an open replication connection. Next reads it on the caller's
// goroutine, so a slow caller slows the server and nothing queues up.
type stream struct {
	source   *Source
	feedback *feedback
	// closing ends a Next that Close overlaps.
	closing context.Context
	cancel  context.CancelFunc

	// mu is held throughout Next and Close.
	mu      sync.Mutex
	wire    *wire
	decoder *decoder
	toast   toastFetcher
	// at is the last boundary that was handed out, and returned is when the last batch was.
	at       point
	returned time.Time
	// current is when the last transaction committed or the server last had nothing to send.
	current time.Time
	// quiet is how long the server has been waited for in vain.
	quiet time.Duration
	// err is final: changes that were read and not handed out are gone.
	err error
}

func newStream(source *Source, w *wire, start point, describer *describer) *stream {
	s := &stream{
		source: source, wire: w, at: start, feedback: newFeedback(w.conn), current: time.Now(),
		decoder: newDecoder(describer.describe, &source.passed, uint64(start.lsn)),
		toast:   toastFetcher{source: source, limit: firstFetch},
	}
	s.closing, s.cancel = context.WithCancel(context.Background())
	return s
}

// Server is empty: an LSN means the same on every server that has the log.
func (s *stream) Server() string { return "" }

func (s *stream) Confirm(b source.Boundary) { s.feedback.confirm(b.Place + 1) }

func (s *stream) Next(ctx context.Context, batch *source.Batch) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch.Reset()
	if s.err != nil {
		return s.err
	}
	s.feedback.reading(true)
	defer s.feedback.reading(false)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(s.closing, cancel)()
	defer context.AfterFunc(ctx, s.interrupt)()

	err := s.read(ctx, batch)
	if err == nil {
		err = s.fillGaps(ctx, batch)
	}
	if err != nil {
		if len(batch.Changes) > 0 || ctx.Err() == nil {
			s.err = err
		}
		batch.Reset()
		return err
	}
	s.returned, batch.Time = time.Now(), s.current
	if d := s.decoder; d.open == nil {
		s.at.lsn, d.due = pglogrepl.LSN(d.end), false
		batch.End = s.at.boundary()
	}
	return nil
}

// read decodes messages until the batch should be handed out.
func (s *stream) read(ctx context.Context, batch *source.Batch) error {
	d := s.decoder
	for {
		kind, body, ok := s.wire.take()
		if ok {
			if s.err = s.handle(ctx, batch, kind, body); s.err != nil {
				return s.err
			}
			if d.open == nil && batch.Full() || batch.Overfull() {
				return nil
			}
			continue
		}
		now := time.Now()
		deadline, final := s.patience(batch, now)
		if final && !deadline.After(now) {
			return nil
		}
		if err := s.wait(ctx, deadline); err != nil {
			return err
		}
	}
}

// patience says until when to wait for more, and whether the batch is then handed out as it is.
func (s *stream) patience(batch *source.Batch, now time.Time) (deadline time.Time, final bool) {
	d := s.decoder
	switch {
	case d.open != nil:
		if len(batch.Changes) == 0 {
			return now.Add(heartbeat), false
		}
		return now.Add(serverPause - s.quiet), true
	case d.due && s.wire.atHand() && s.quiet == 0:
		return now.Add(serverPause), false
	case d.due:
		return now, true
	case d.end > uint64(s.at.lsn):
		return s.returned.Add(idleProgress), true
	}
	return s.returned.Add(heartbeat), true
}

// wait reads more, or returns nil at the deadline.
func (s *stream) wait(ctx context.Context, deadline time.Time) error {
	began := time.Now()
	if err := s.wire.conn.SetReadDeadline(deadline); err != nil {
		return s.broken(err)
	}
	if err := ctx.Err(); err != nil { // after the deadline is set, which would undo an interrupt
		return err
	}
	switch err := s.wire.fill(); {
	case err == nil:
		s.quiet = 0
		return nil
	case !errors.Is(err, os.ErrDeadlineExceeded):
		return s.broken(err)
	}
	s.quiet += time.Since(began)
	if limit := time.Duration(s.source.silence.Load()); s.quiet >= limit {
		// A server may be mute for long while it works through a huge transaction. The next stream gives it more time.
		s.source.silence.Store(int64(min(2*limit, maxSilence)))
		return fmt.Errorf("the server has sent nothing on the replication connection for %v", limit)
	}
	return ctx.Err()
}

func (s *stream) broken(err error) error {
	if cause := s.feedback.failure(); cause != nil {
		err = cause
	}
	return fmt.Errorf("the replication connection broke: %w", err)
}

func (s *stream) interrupt() { _ = s.wire.conn.SetReadDeadline(time.Unix(1, 0)) }

func (s *stream) handle(ctx context.Context, batch *source.Batch, kind byte, body []byte) error {
	if kind != 'd' {
		return s.aside(kind, body)
	}
	d, c := s.decoder, cursor{rest: body}
	switch c.byte() {
	case pglogrepl.XLogDataByteID:
		lsn, _, sent := c.uint64(), c.uint64(), c.micros()
		inside := d.inside
		if err := d.decode(ctx, batch, lsn, c.rest); err != nil {
			return err
		}
		if d.inside != inside {
			s.current = time.UnixMicro(d.commitMicros)
		}
		if inside && !d.inside && s.source.silence.Load() > int64(defaultSilence) {
			s.source.silence.Store(int64(defaultSilence))
		}
		s.wire.socket.behind = sent-d.commitMicros > behindMicros
		if len(d.gaps) >= s.toast.limit {
			return s.fillGaps(ctx, batch)
		}
		return nil
	case pglogrepl.PrimaryKeepaliveMessageByteID:
		keepalive, err := pglogrepl.ParsePrimaryKeepaliveMessage(c.rest)
		if err != nil {
			return fmt.Errorf("%w: %w", errMalformed, err)
		}
		if !d.inside {
			d.end = max(d.end, uint64(keepalive.ServerWALEnd))
			s.wire.socket.behind = false
			if len(batch.Changes) == 0 {
				s.current = time.Now()
			}
		}
		s.feedback.heard(uint64(keepalive.ServerWALEnd), keepalive.ReplyRequested)
		return nil
	}
	return errMalformed
}

func (s *stream) fillGaps(ctx context.Context, batch *source.Batch) error {
	gaps := s.decoder.gaps
	s.decoder.gaps = gaps[:0]
	if len(gaps) == 0 || s.source.config.ToastPlaceholder {
		return nil
	}
	return s.toast.fetch(ctx, batch, gaps)
}

// Close waits briefly for the server to hang up: by then it has taken the confirmation and freed the slot.
func (s *stream) Close() {
	s.cancel()
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(s.err, errClosed) {
		return
	}
	s.err = errClosed
	conn := s.wire.conn
	s.wire.socket.behind = false
	if s.feedback.stop() == nil && conn.SetReadDeadline(time.Now().Add(hangUpTimeout)) == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
	_ = s.wire.socket.Close()
}
