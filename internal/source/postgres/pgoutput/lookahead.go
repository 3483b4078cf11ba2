package pgoutput

import (
	"context"

	"github.com/sluice/sluice/internal/source"
)

// A logical message's LSN is where its record ends, so it ties with a change that is logged right after it.
// If a savepoint lies between them, the server may send the change first. So where messages are
// selected, the changes of one record wait to see what comes next.

// mostWaiting bounds them, in bytes. Those that tie have no new TOAST value, so they seldom come near it.
const mostWaiting = 1 << 20

// lookahead has the undecoded changes that were logged at lsn.
type lookahead struct {
	lsn  uint64
	data []byte
	ends []int
	// passing says that there were too many, so the rest do not wait.
	passing bool
}

// Decode reads one message, which was logged at lsn, and keeps no reference to it.
func (d *Decoder) Decode(ctx context.Context, batch *source.Batch, lsn uint64, message []byte) error {
	if d.Messages == nil || len(message) == 0 {
		return d.decode(ctx, batch, lsn, message)
	}
	w, kind := &d.waiting, message[0]
	change := kind == 'I' || kind == 'U' || kind == 'D' || kind == 'T'
	switch {
	case lsn == w.lsn && kind == 'M':
		return d.decode(ctx, batch, lsn, message)
	case lsn == w.lsn && change && !w.passing && len(w.data) < mostWaiting:
	default:
		if err := d.release(ctx, batch); err != nil {
			return err
		}
		if w.lsn, w.passing = lsn, lsn == w.lsn && change; w.passing || !change {
			return d.decode(ctx, batch, lsn, message)
		}
	}
	w.data = append(w.data, message...)
	w.ends = append(w.ends, len(w.data))
	return nil
}

func (d *Decoder) release(ctx context.Context, batch *source.Batch) error {
	w, start := &d.waiting, 0
	for _, end := range w.ends {
		if err := d.decode(ctx, batch, w.lsn, w.data[start:end]); err != nil {
			return err
		}
		start = end
	}
	if w.data, w.ends = w.data[:0], w.ends[:0]; cap(w.data) > mostWaiting {
		w.data = nil
	}
	return nil
}
