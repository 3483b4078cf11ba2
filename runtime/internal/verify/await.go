package verify

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

const lookInterval = 100 * time.Millisecond

// goal is how far the streamer has to come.
type goal int

const (
	// snapshotsEnded leaves out those that are paused or have failed.
	snapshotsEnded goal = iota
	// delivered adds that all which is committed now is behind the checkpoint, and has left the sink's buffer.
	delivered
)

// await returns at the goal, or with false if no streamer runs. A takeover is waited for.
func (v *verifier) await(ctx context.Context, wanted goal) (led bool, err error) {
	w := wait{verifier: v, wanted: wanted}
	for {
		var view state.View
		err := backoff.Retry(ctx, v.Log, "read the state", func() (err error) {
			v.book, view, err = ledger.Read(ctx, v.Store)
			return err
		})
		if err != nil {
			return false, err
		}
		reason := "a streamer to take over"
		switch {
		case view.Leader != "":
			v.ledAt = time.Now()
			if reason, err = w.reason(ctx, view.Requests); reason == "" || err != nil {
				return true, err
			}
		case time.Since(v.ledAt) > 2*v.Pipeline.LeaseTime:
			return false, v.hasRun()
		}
		v.Progress(Progress{Step: "waiting for " + reason})
		if err := backoff.Sleep(ctx, lookInterval); err != nil {
			return false, err
		}
	}
}

func (v *verifier) hasRun() error {
	if stored, known := v.book.Head.Sinks[v.Sink.Name]; known && v.book.Head.Phase == ledger.Streaming {
		if stored.Rules == "" || stored.Rules == v.Rules {
			return nil
		}
		// Rows would differ for that reason alone, and a repair would send them under the streamer's rules.
		return &gateway.Problem{
			Err: fmt.Errorf("the streamer's file gives sink %q other table blocks, ops or another format than this one", v.Sink.Name),
			Fix: "restart the streamer with this file, or verify with the streamer's file and variables",
		}
	}
	return &gateway.Problem{
		Err: fmt.Errorf("the state has no stream to sink %q: the pipeline's phase is %s", v.Sink.Name, v.book.Head.Phase),
		Fix: "start a streamer with this file; if one runs, use the same state, which `sluice status` shows",
	}
}

// wait is one call of await.
type wait struct {
	*verifier
	wanted goal
	// watermark was taken while the checkpoint was on server.
	watermark []byte
	server    string
	// buffered is where the sink's buffer ended when nothing else was left to wait for, or 0.
	buffered int64
}

// reason says what is still being waited for, or returns "".
func (w *wait) reason(ctx context.Context, requests []state.Request) (string, error) {
	head, delivery := &w.book.Head, w.book.Deliveries[w.Sink.Name]
	trouble := ""
	switch {
	case head.Phase != ledger.Streaming:
		return "the streamer to start", nil
	case delivery != nil && delivery.Stopped:
		return "", &gateway.Problem{Err: errors.New("the sink has stopped: " + delivery.Error), Fix: "mend that first"}
	case delivery != nil && delivery.Error != "":
		trouble = ", and the sink fails: " + delivery.Error
	}
	if err := w.hasRun(); err != nil {
		return "", err
	}
	if w.wanted == delivered && (w.watermark == nil || w.server != head.Boundary.Server) {
		w.server = head.Boundary.Server
		err := backoff.Retry(ctx, w.Log, "find the log's end", func() (err error) {
			w.watermark, err = w.Source.HighWatermark(ctx)
			return err
		})
		if err != nil {
			return "", err
		}
	}
	if what := w.snapshot(requests); what != "" {
		w.buffered = 0
		return what + trouble, nil
	}
	if w.wanted == delivered && !w.Source.Reached(head.Boundary, w.watermark) {
		return "the streamer's checkpoint" + trouble, nil
	}
	if delivery == nil || delivery.Segments == nil {
		return "", nil
	}
	if w.buffered == 0 {
		w.buffered = delivery.Segments.End
	}
	if delivery.Segments.Delivered < w.buffered {
		return "the sink's buffer" + trouble, nil
	}
	return "", nil
}

// snapshot names one that is under way for the sink, or returns "".
func (w *wait) snapshot(requests []state.Request) string {
	for _, job := range w.book.Jobs {
		if job.Active() && job.Paused == "" && slices.Contains(job.Sinks, w.Sink.Name) && w.Chosen(job.Table) {
			return "the snapshot of " + job.Table.String()
		}
	}
	for _, stored := range requests {
		var request ledger.Request
		if json.Unmarshal(stored.Body, &request) != nil {
			continue
		}
		// A reset for other lanes waits for a streamer with another file.
		if request.Reset == "" || request.Reset == w.book.Head.Layout(request.Sink) {
			return "the streamer to take up a request"
		}
	}
	return ""
}
