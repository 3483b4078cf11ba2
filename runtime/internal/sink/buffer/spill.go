package buffer

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
)

// spill moves the log from memory to segments, one at a time, whenever a mark is late or memory fills.
func (b *Buffer) spill() {
	for {
		offset, records, err := b.cut()
		if err != nil {
			return
		}
		end := offset + int64(len(records))
		if b.store(offset, records) != nil {
			return
		}
		b.update(func() {
			if b.stored, b.spilling = end, false; offset < b.taken {
				b.ends = append(b.ends, end)
			}
			b.note(&b.troubles.storing, nil)
			b.advance()
		})
	}
}

// cut waits until a segment is due and has room, and returns it.
func (b *Buffer) cut() (offset int64, records []byte, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	most, limit := b.config.SegmentBytes, b.config.Sink.BufferLimit
	err = b.await(b.ctx, func() bool {
		waiting := b.flushed - b.base()
		due := b.urgent > b.base() || waiting >= 2*most
		full := due && b.delivered < b.stored && b.stored-b.first+min(waiting, most) > limit
		if full && b.troubles.storing == nil {
			b.note(&b.troubles.storing, &gateway.Problem{Err: fmt.Errorf("its buffer is at its limit of %d bytes", limit), Fix: "raise buffer_limit, or let the sink catch up"})
		} else if !due {
			b.note(&b.troubles.storing, nil)
		}
		return due && !full
	})
	if err != nil {
		return 0, nil, err
	}
	offset = b.base()
	if b.delivered >= b.stored {
		b.first, b.stored = offset, offset
	}
	records = b.memory[:b.flushed-offset]
	size := recordSize(records)
	for size < len(records) && int64(size+recordSize(records[size:])) <= most {
		size += recordSize(records[size:])
	}
	b.behind, b.spilling = max(b.behind, offset+int64(size)), true
	return offset, records[:size], nil
}

// store returns once a segment is durable, or delivered and so not needed. It always
// sends the same bytes under one name, since an earlier try may land after a later one.
func (b *Buffer) store(offset int64, records []byte) error {
	name := b.name(offset)
	segment := seal(name, records)
	for failures := 1; ; failures++ {
		err := b.config.Shelf.place.put(b.ctx, b.guard, name, segment)
		if err == nil {
			return nil
		}
		b.report(&b.troubles.storing, fmt.Errorf("write to its buffer: %w", err))
		if err := b.pause(b.ctx, failures, 0); err != nil {
			return err
		}
		b.mu.Lock()
		needless := b.delivered >= offset+int64(len(records))
		b.mu.Unlock()
		if needless {
			return nil
		}
	}
}

// pause waits after a number of failures in a row.
func (b *Buffer) pause(ctx context.Context, failures int, least time.Duration) error {
	curve := backoff.Curve{First: b.config.LongestPause / 100, Most: b.config.LongestPause}
	return backoff.Sleep(ctx, max(curve.After(failures, backoff.Jitter()), least))
}
