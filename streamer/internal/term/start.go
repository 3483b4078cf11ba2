package term

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/streamer/internal/machine"
)

// start brings the term to where the loop can take its first batch. Nothing is sent before it returns.
func (t *term) start() error {
	book, view, err := ledger.Read(t.ctx, t.Store)
	if err != nil {
		return err
	}
	t.head = book.Head
	if err := t.noticeLostState(); err != nil {
		return err
	}
	if err := t.head.Admits(t.Pipeline); err != nil {
		return err
	}
	// These come before the slot, so that a mistake in the file leaves no slot behind.
	if err := t.vetTables(book); err != nil {
		return err
	}
	if err := t.openSinks(); err != nil {
		return err
	}
	if t.head.Phase != ledger.Streaming {
		if err := t.createSlot(); err != nil {
			return err
		}
	}
	t.past.Generation = t.head.Generation
	var known []*gateway.Table
	for _, shape := range book.Shapes {
		known = append(known, shape.Table)
	}
	if err := t.verifySent(known); err != nil {
		return err
	}
	stream, err := t.Source.Stream(t.ctx, t.head.Owner, t.head.Boundary, known)
	if err != nil {
		return err
	}
	t.machine = machine.New(t.machineConfig(), &t.head, book.Jobs)
	t.followServer(stream.Server())
	t.reader = newReader(t.Config, t.head, known, stream)
	t.group.Go(func() { t.fail(t.reader.run(t.ctx)) })
	t.saver = newSaver(t.Config, t.lease, t.reader.confirm)
	t.group.Go(func() { t.fail(t.saver.run(t.ctx)) })

	if err := state.Sweep(t.ctx, t.lease, cutBlobs(book.Jobs)); err != nil {
		return err
	}
	if err := t.openCatalog(book); err != nil {
		return err
	}
	t.machine.Revive()
	t.takeRequests(view.Requests)

	if t.head.Unsettled {
		if wait := t.settleTime(nil) - time.Since(t.began); wait > 0 {
			t.Log.Info("the last leader did not stop cleanly; waiting for its requests to settle", "wait", wait.Round(time.Millisecond))
			if err := backoff.Sleep(t.ctx, wait); err != nil {
				return err
			}
		}
	}
	t.head.Unsettled, t.head.Resnapshot = true, false
	if err := t.saveAndWait(); err != nil {
		return err
	}
	boundary := t.head.Boundary
	t.at, t.atTime, t.checkpoints.markedAt = &boundary, t.head.Time, time.Now()
	t.group.Go(t.watchCatalog)
	t.group.Go(t.watchRequests)
	t.Log.Info("streaming", "pipeline", t.Pipeline.Name, "position", t.head.Position(), "tables", t.catalog.listed)
	return nil
}

func (t *term) openSinks() error {
	stored := t.head.Sinks
	t.head.Sinks = map[string]ledger.Sink{}
	for i := range t.Pipeline.Sinks {
		config := &t.Pipeline.Sinks[i]
		record := ledger.Sink{Lanes: config.Lanes, PartitionBy: config.PartitionBy, Format: config.Format}
		if stored[config.Name].Format == config.Format {
			record.State = stored[config.Name].State
		}
		t.head.Sinks[config.Name] = record
		opened, err := t.Sinks.Live(t.ctx, config.Name, record.State, t.lease.Err)
		if err != nil {
			return err
		}
		t.sinks = append(t.sinks, sink{Sink: opened, config: config})
		t.group.Go(func() {
			select {
			case <-opened.Failed():
				t.fail(opened.Err())
			case <-t.ctx.Done():
			}
		})
	}
	return nil
}

// createSlot stores the intent first, so that a slot left by a crash is known as ours.
func (t *term) createSlot() error {
	if t.head.Phase != ledger.Starting {
		if err := t.Source.Vacant(t.ctx); err != nil {
			return err
		}
		if t.head.Phase = ledger.Starting; t.head.Owner == "" {
			t.head.Owner = ledger.NewID()
		}
		intent := t.head
		intent.Sinks = nil // lanes may still change, since nothing has been sent
		if err := t.saveHead(t.ctx, intent); err != nil {
			return err
		}
	}
	boundary, err := t.Source.Begin(t.ctx, t.head.Owner)
	if err != nil {
		return err
	}
	t.head.Phase, t.head.Boundary, t.head.Time = ledger.Streaming, boundary, time.Now()
	t.head.Server = boundary.Server
	t.head.RaiseGeneration()
	return t.saveHead(t.ctx, t.head)
}

// followServer raises the generation on a server that may number transactions differently.
func (t *term) followServer(server string) {
	if server == t.head.Server {
		return
	}
	t.head.Server = server
	t.head.RaiseGeneration()
	t.Log.Warn("the source is another server than before, so positions start a new generation", "server", server)
	t.restartJobs("its cuts were made on the other server", func(job *ledger.Job) bool {
		return len(cutBlobs([]*ledger.Job{job})) > 0
	})
}

func (t *term) restartJobs(reason string, selected func(*ledger.Job) bool) {
	for _, job := range t.machine.Restart(selected) {
		t.warnRestart(job, reason)
	}
}

func (t *term) warnRestart(job *ledger.Job, reason string) {
	t.Log.Warn(fmt.Sprintf("a snapshot starts over, because %s; its rows may arrive more than once, and no change is left out", reason), "table", job.Table.String())
}

func cutBlobs(jobs []*ledger.Job) map[string]bool {
	blobs := map[string]bool{}
	for _, job := range jobs {
		for _, piece := range job.Pieces {
			if piece.Cut != nil {
				blobs[piece.Cut.Blob] = true
			}
		}
	}
	return blobs
}

func (t *term) machineConfig() machine.Config {
	var lastID string
	return machine.Config{
		Snapshot: t.Pipeline.Snapshot,
		Settle:   t.settleTime,
		Describe: t.describe,
		Direct: func(job *ledger.Job) bool {
			return t.Pipeline.Semantics == gateway.AtLeastOnce && len(job.Withhold) == 0 && !t.anySink(job.Sinks, func(s *gateway.Sink) bool {
				return s.Mode != gateway.LowLatency || s.IsLocal() && t.Pipeline.Snapshot.Function != ""
			})
		},
		NewID: func() string {
			id := ledger.NewID()
			for id <= lastID && id[:16] == lastID[:16] { // the clock has not ticked
				id = ledger.NewID()
			}
			lastID = id
			return id
		},
	}
}

// settleTime is how long a request to the named sinks, or to any if that is nil, may take to land.
func (t *term) settleTime(names []string) time.Duration {
	if t.anySink(names, func(s *gateway.Sink) bool { return !s.IsLocal() }) {
		return t.Pipeline.SettleTime
	}
	return 0
}

func (t *term) anySink(names []string, test func(*gateway.Sink) bool) bool {
	return slices.ContainsFunc(t.sinks, func(s sink) bool {
		return (names == nil || slices.Contains(names, s.config.Name)) && test(s.config)
	})
}
