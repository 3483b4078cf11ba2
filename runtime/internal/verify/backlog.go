package verify

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

// backlogTime bounds the reading of a log that no streamer reads.
const backlogTime = 20 * time.Second

// backlog is what a streamer would still send, while none runs.
type backlog struct {
	tables map[gateway.TableName]bool
	// unknown, if not nil, is why any table may be among them.
	unknown error
}

// problem returns nil if all of a table's changes have been sent.
func (b *backlog) problem(table gateway.TableName) error {
	cause := "the log has changes of it that are yet to be sent"
	if !b.tables[table] {
		if b.unknown == nil {
			return nil
		}
		cause = fmt.Sprintf("it may have changes that are yet to be sent (%v)", b.unknown)
	}
	return &gateway.Problem{
		Err: fmt.Errorf("the keys of %s that differ cannot be judged: no streamer runs, and %s", table, cause),
		Fix: "start the streamer, and run this again",
	}
}

// findBacklog reads the log from the checkpoint to its end, and confirms none of it.
func (v *verifier) findBacklog(ctx context.Context) *backlog {
	v.Progress(Progress{Step: "looking for changes that were not sent"})
	ctx, cancel := context.WithTimeoutCause(ctx, backlogTime, errors.New("the log is long"))
	defer cancel()
	b := &backlog{}
	if b.tables, b.unknown = v.readBacklog(ctx); ctx.Err() != nil {
		b.unknown = context.Cause(ctx)
	}
	if problem, ok := errors.AsType[*gateway.Problem](b.unknown); ok {
		b.unknown = problem.Err
	}
	return b
}

func (v *verifier) readBacklog(ctx context.Context) (map[gateway.TableName]bool, error) {
	head := &v.book.Head
	if delivery := v.book.Deliveries[v.Sink.Name]; delivery != nil && delivery.Segments != nil {
		return nil, errors.New("the sink's buffer is not empty")
	}
	// A read of the log ends any other of its owner's.
	if book, view, err := ledger.Read(ctx, v.Store); err != nil {
		return nil, err
	} else if view.Leader != "" || book.Head.Boundary != head.Boundary {
		return nil, errors.New("one has only just started")
	}
	log, err := v.OpenSource()
	if err != nil {
		return nil, err
	}
	defer log.Close()
	return log.Unread(ctx, head.Owner, head.Boundary)
}
