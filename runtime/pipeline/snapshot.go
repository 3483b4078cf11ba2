package pipeline

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

const (
	maxWhereBytes = 256 << 10
	waitInterval  = 250 * time.Millisecond
)

// SnapshotRequest asks for a snapshot, cancels, pauses or resumes those under way, or dismisses staleness.
type SnapshotRequest struct {
	// Tables holds names or patterns. If it is empty, every captured table is meant.
	Tables []string
	// Sink names the one sink that gets the rows. If it is empty, all do.
	Sink string
	// Where is an SQL condition that limits the rows.
	Where string
	// Cancel ends the unfinished snapshots of Tables for Sink instead.
	Cancel bool
	// Dismiss ends the staleness of Tables for Sink instead, and sends nothing. Tables must not be empty.
	Dismiss bool
	// Pause stops the unfinished snapshots of Tables for Sink instead, also across restarts, until a
	// request with Resume. One that Sink shares with other sinks stops for all of them.
	Pause, Resume bool
}

func (r SnapshotRequest) stored() ledger.Request {
	return ledger.Request{Tables: r.Tables, Sink: r.Sink, Where: r.Where, Cancel: r.Cancel, Dismiss: r.Dismiss, Pause: r.Pause, Resume: r.Resume}
}

// Snapshot leaves a request in the state and returns its id. The leader takes
// it up within a second; if none runs, it waits for the next.
func (p *Pipeline) Snapshot(ctx context.Context, request SnapshotRequest) (string, error) {
	request.Tables = p.foldRequested(ctx, request.Tables)
	stored := request.stored()
	patterns, err := p.vet(stored)
	if err != nil {
		return "", err
	}
	book, view, err := p.readOwnState(ctx)
	if err != nil {
		return "", err
	}
	if book.Head.Phase == ledger.TornDown {
		return "", book.Head.Admits(p.config)
	}
	if request.Dismiss && view.Format == state.FirstFormat && book.Head.Phase != ledger.NotStarted {
		return "", &gateway.Problem{
			Err: errors.New("no table is stale: only an older release has led this pipeline, and it would take a dismissal for a snapshot"),
			Fix: "upgrade the streamer first",
		}
	}
	if (request.Pause || request.Resume) && view.Format == state.FirstFormat && view.Leader != "" && book.Head.Phase == ledger.Streaming {
		return "", &gateway.Problem{Err: errors.New("an older release leads this pipeline, and it cannot pause a snapshot"), Fix: "upgrade the streamer first"}
	}
	if request.Cancel {
		for _, job := range book.Jobs {
			if len(job.Withhold) > 0 && job.Owed() && patterns.Match(job.Table) && (request.Sink == "" || slices.Contains(job.Sinks, request.Sink)) {
				return "", &gateway.Problem{
					Err: fmt.Errorf("the first snapshot of %s cannot be cancelled: under exactly_once it holds changes that were not sent", job.Table),
					Fix: "let it finish, name the other tables with --table, or take the table out of the file",
				}
			}
		}
	}
	return p.request(ctx, stored)
}

// request leaves a request for the leader, and returns its id.
func (p *Pipeline) request(ctx context.Context, request ledger.Request) (string, error) {
	stored := request.Stored()
	return stored.ID, p.store.Request(ctx, stored)
}

// vet refuses a request that the file alone shows to be wrong.
func (p *Pipeline) vet(request ledger.Request) (gateway.Patterns, error) {
	refuse := func(fix, format string, args ...any) (gateway.Patterns, error) {
		return nil, &gateway.Problem{Err: fmt.Errorf(format, args...), Fix: fix}
	}
	patterns, err := request.Patterns()
	switch {
	case err != nil:
		return refuse("name each table as the pipeline file does", "%w", err)
	case len(request.Where) > maxWhereBytes:
		return refuse("ask for several smaller snapshots", "the condition has %d bytes, and the limit is %d", len(request.Where), maxWhereBytes)
	case request.Cancel && request.Where != "":
		return refuse("leave out where", "a cancellation takes no condition")
	case request.Pause && request.Resume:
		return refuse("send one request for each", "a request cannot both pause and resume")
	case (request.Pause || request.Resume) && (request.Cancel || request.Dismiss):
		return refuse("send one request for each", "a request that pauses or resumes cannot also cancel or dismiss")
	case (request.Pause || request.Resume) && request.Where != "":
		return refuse("leave out where", "a request that pauses or resumes takes no condition")
	case request.Dismiss && request.Cancel:
		return refuse("send one request for each", "a request cannot both dismiss and cancel")
	case request.Dismiss && request.Where != "":
		return refuse("leave out where", "a dismissal takes no condition")
	case request.Dismiss && len(request.Tables) == 0:
		return refuse(`name the stale tables, or "*.*" for all`, "a dismissal names no table")
	}
	for _, pattern := range patterns {
		if _, messages := p.config.Source.MessagePrefix(pattern); messages {
			return refuse("name only tables", "%s names logical messages, which have no snapshot and are never stale", pattern)
		}
		if table, exact := pattern.Exact(); exact && !p.config.Source.Captures(table) {
			return refuse("add it to the source's tables, or check its spelling", "table %s is not captured by this pipeline", table)
		}
	}
	if request.Sink == "" {
		return patterns, nil
	}
	sink, err := p.sinkNamed(request.Sink)
	if err == nil && !request.Dismiss && !sink.TakesOp(gateway.OpRead) {
		return refuse(`add "r" to its ops`, "sink %q takes no snapshot rows", sink.Name)
	}
	return patterns, err
}

func (p *Pipeline) sinkNamed(name string) (*gateway.Sink, error) {
	var names []string
	for i := range p.config.Sinks {
		if names = append(names, p.config.Sinks[i].Name); names[i] == name {
			return &p.config.Sinks[i], nil
		}
	}
	return nil, &gateway.Problem{Err: fmt.Errorf("the pipeline has no sink %q", name), Fix: fmt.Sprintf("name one of %q", names)}
}

// Progress is how far a request has come.
type Progress struct {
	// Leader is "" while no streamer runs.
	Leader string
	// Snapshots is empty until a streamer has taken the request up.
	Snapshots []SnapshotStatus
}

// Wait returns when the request's snapshots have ended, with an error if one
// failed or was cancelled. Any other kind of request has none, and ends when a streamer has
// stored its effect, or with an error if that refused it. A paused snapshot is waited for. Wait calls report, if not nil, a few times a second and at the end.
func (p *Pipeline) Wait(ctx context.Context, id string, report func(Progress)) error {
	for takenUp := false; ; {
		var book *ledger.Book
		var view state.View
		err := backoff.Retry(ctx, p.log, "read the state", func() (err error) {
			book, view, err = ledger.Read(ctx, p.store)
			return err
		})
		if err != nil {
			return err
		}
		progress := Progress{Leader: view.Leader}
		ended := !slices.ContainsFunc(view.Requests, func(r state.Request) bool { return r.ID == id })
		var failures []error
		for _, job := range book.Jobs {
			if !slices.Contains(job.Requests, id) {
				continue
			}
			progress.Snapshots = append(progress.Snapshots, snapshotStatus(job))
			switch job.State {
			case ledger.Waiting, ledger.Running:
				ended = false
			case ledger.Failed, ledger.Cancelled:
				failures = append(failures, job.Failure())
			case ledger.Done:
			}
		}
		if ended && len(progress.Snapshots) == 0 && (takenUp || book.Head.Phase != ledger.Streaming) {
			return errors.New("the pipeline was reset or torn down before the request was carried out")
		}
		takenUp = len(progress.Snapshots) > 0
		if report != nil {
			report(progress)
		}
		if ended {
			return errors.Join(failures...)
		}
		if err := backoff.Sleep(ctx, waitInterval); err != nil {
			return err
		}
	}
}
