package buffer

import (
	"cmp"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
)

// suspicionTime is long enough for a snapshot's next attempt to be staged.
const suspicionTime = 30 * time.Second

// troubles are the causes that hold now.
type troubles struct {
	// sending ended the last producer, and failing is what the present one keeps meeting.
	sending, failing error
	// reading is about the next segment to send, and storing about the next to write.
	reading, storing error
	// suspected is what another producer met at suspectedAt.
	suspected   error
	suspectedAt time.Time
}

// delivering returns why nothing is delivered, or nil.
func (t *troubles) delivering() error {
	if t.suspected != nil && time.Since(t.suspectedAt) > suspicionTime {
		t.suspected = nil
	}
	return cmp.Or(t.reading, t.failing, t.sending, t.suspected)
}

func (t *troubles) stopped() error {
	if cause := t.delivering(); backoff.IsProblem(cause) {
		return cause
	}
	return nil
}

// report sets one of the troubles, and logs when it begins, ends or comes to need a person.
func (b *Buffer) report(trouble *error, cause error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.note(trouble, cause)
}

func (b *Buffer) note(trouble *error, cause error) {
	before := *trouble
	if b.ctx.Err() != nil || before == nil && cause == nil {
		return
	}
	*trouble = cause
	b.changed.Broadcast()
	switch storing := trouble == &b.troubles.storing; {
	case cause == nil:
		b.config.Log.Info("the sink's trouble is over", "was", gateway.Failed("", before, "").Message)
	case before != nil && backoff.IsProblem(before) == backoff.IsProblem(cause):
	case storing:
		b.config.Log.Warn("the buffer takes no more, so the database is read at this sink's pace", "cause", cause)
	case backoff.IsProblem(cause):
		b.config.Log.Error("the sink is stopped, and its messages go to its buffer", "cause", cause)
	default:
		b.config.Log.Warn("the sink delivers nothing, and its messages go to its buffer", "cause", cause)
	}
	if stopped := b.troubles.stopped(); b.config.UntilCaughtUp && stopped != nil && backoff.IsProblem(b.troubles.storing) {
		first, second := gateway.Failed("", stopped, ""), gateway.Failed("", b.troubles.storing, "")
		b.stop(&gateway.Problem{Err: fmt.Errorf("%s; and %s", first.Message, second.Message), Fix: first.Fix + "; or " + second.Fix})
	}
}

// Suspect says that another producer keeps failing at the destination. The sink counts as behind for a while, or until it delivers.
func (b *Buffer) Suspect(cause error) {
	b.update(func() { b.troubles.suspected, b.troubles.suspectedAt = cause, time.Now() })
}

func (b *Buffer) isBehind() bool {
	return b.delivered < b.behind || b.spilling || b.troubles.delivering() != nil
}

// Trouble returns why the Buffer cannot deliver or cannot store, or nil.
func (b *Buffer) Trouble() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return cmp.Or(b.troubles.delivering(), b.troubles.storing)
}

// Backlog is that of a wiring.Sink.
func (b *Buffer) Backlog() wiring.Backlog {
	b.mu.Lock()
	defer b.mu.Unlock()
	backlog := wiring.Backlog{Behind: b.isBehind(), Failing: b.troubles.delivering() != nil, Stopped: b.troubles.stopped()}
	if b.delivered < b.stored {
		backlog.Bytes, backlog.Since = b.stored-b.delivered, b.since
	}
	return backlog
}

// Delivery is that of a wiring.Sink.
func (b *Buffer) Delivery() (record *ledger.Delivery, durable func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	record = &ledger.Delivery{Stopped: b.troubles.stopped() != nil}
	if cause := b.troubles.delivering(); cause != nil {
		record.Error = Describe(cause)
	}
	if cause := b.troubles.storing; cause != nil && record.Error != "" {
		record.Error += "; and " + Describe(cause)
	} else if cause != nil {
		record.Error = Describe(cause)
	}
	if b.delivered < b.stored {
		record.Bytes, record.Since = b.stored-b.delivered, b.since
		record.Segments = &ledger.Segments{
			Folder: b.config.Shelf.folder, Format: b.config.Sink.Format, MessageBytes: b.config.Limits().MessageBytes,
			First: b.first, Delivered: b.delivered, End: b.stored,
			Terms: between(b.terms, b.first, b.stored), Rules: between(b.rules, b.first, b.stored),
		}
	} else if record.Error == "" && !b.spilling { // the record's removal is the write that lets that segment be swept
		record = nil
	}
	oldest := b.name(b.first)
	return record, func() { b.sweeper.allow(oldest) }
}

// Describe puts an error and its fix on one line.
func Describe(err error) string {
	finding := gateway.Failed("", err, "")
	if finding.Fix == "" {
		return finding.Message
	}
	return finding.Message + "; fix: " + finding.Fix
}

// bar returns why what was written under earlier rules must not be sent, or nil.
func (b *Buffer) bar(earlier []ledger.Rule) error {
	exposed := b.config.Exposed(earlier)
	if exposed == "" {
		return nil
	}
	return &gateway.Problem{
		Err: fmt.Errorf("its buffer was written under other table blocks, and may show %s", exposed),
		Fix: "to send it as it is, put the earlier table blocks back, for all sinks, until `sluice status` shows it as ok or stopped again; " +
			ledger.HowToDiscard(b.config.Sink.Name, b.config.Shelf.folder, b.config.Owner),
	}
}
