package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state/attempt"
	"github.com/sluice/sluice/internal/wiring"
)

const (
	watchInterval = 50 * time.Millisecond
	// divertAfter is how long a sink that has a buffer may take nothing. The attempt's window holds the checkpoint meanwhile.
	divertAfter = 3 * time.Second
	// outageAfter, or a quarter of the attempt's time, is how long any sink may take nothing before a missed deadline is its fault.
	outageAfter = 30 * time.Second
)

var errDiverted = errors.New("the rows will go through the streamer")

// direct sends rows straight to the sinks. It watches them meanwhile, to tell a split
// that is too large for a working sink from a sink that takes nothing.
type direct struct {
	parts *wiring.Snapshotter
	order *attempt.Order
	guard func() error

	sinks  []*watchedSink
	change gateway.Change
	stored bool
	// failed is the sink whose call returned an error.
	failed *watchedSink

	watcher   sync.WaitGroup
	stopWatch context.CancelFunc
}

type watchedSink struct {
	// Sink is nil until it is open.
	wiring.Sink
	name     string
	buffered bool
	// steps rises as a call begins and as it ends, so it is odd during one.
	steps atomic.Int64
	// down says that it took nothing for long, and trouble is the last reason that it gave. The watcher sets them.
	down    bool
	trouble error
}

// newDirect starts the watcher, which calls cancel to end the attempt early.
func newDirect(parts *wiring.Snapshotter, order *attempt.Order, guard func() error, timeout time.Duration, cancel func(error)) *direct {
	d := &direct{parts: parts, order: order, guard: guard}
	var watching context.Context
	watching, d.stopWatch = context.WithCancel(context.Background())
	for _, name := range order.Sinks {
		sink := &watchedSink{name: name}
		for _, config := range parts.Pipeline.Sinks {
			sink.buffered = sink.buffered || config.Name == name && config.Buffer != ""
		}
		d.sinks = append(d.sinks, sink)
		d.watcher.Go(func() { d.watch(watching, sink, min(outageAfter, timeout/4), cancel) })
	}
	return d
}

// watch times the spells in which one call waits and the sink stores nothing.
func (d *direct) watch(ctx context.Context, sink *watchedSink, outage time.Duration, cancel func(error)) {
	var progress int64
	for since := time.Now(); backoff.Sleep(ctx, watchInterval) == nil; {
		steps := sink.steps.Load()
		stored, trouble := d.parts.SinkProgress(sink.name)
		if trouble != nil {
			sink.trouble = trouble
		}
		if steps%2 == 0 || steps+stored != progress {
			progress, since = steps+stored, time.Now()
		}
		sink.down = sink.down || time.Since(since) >= outage
		if sink.buffered && time.Since(since) >= divertAfter {
			sink.down = true
			cancel(errDiverted)
		}
	}
}

// each makes one call to every sink.
func (d *direct) each(call func(*watchedSink) error) error {
	for _, sink := range d.sinks {
		sink.steps.Add(1)
		err := call(sink)
		sink.steps.Add(1)
		if err != nil {
			d.failed = sink
			return err
		}
	}
	return nil
}

func (d *direct) begin(ctx context.Context, table *gateway.Table) error {
	d.change = gateway.Change{Op: gateway.OpRead, Table: table, Position: d.order.Position}
	return d.each(func(sink *watchedSink) (err error) {
		sink.Sink, err = d.parts.OpenSink(ctx, sink.name, d.guard)
		return err
	})
}

func (d *direct) write(ctx context.Context, row gateway.Row) error {
	d.change.After = row
	d.change.Ordinal++
	return d.each(func(sink *watchedSink) error { return sink.Write(ctx, &d.change) })
}

func (d *direct) flush(ctx context.Context) error {
	err := d.each(func(sink *watchedSink) error { return sink.Resolve(ctx, d.order.Position) })
	if err == nil {
		err = d.each(func(sink *watchedSink) error {
			stored, _, err := sink.Seal(ctx)
			if err != nil {
				return err
			}
			return stored(ctx)
		})
	}
	d.stored = err == nil
	return err
}

func (d *direct) finish(outcome *attempt.Outcome, err error) {
	d.stopWatch()
	d.watcher.Wait()
	outcome.Taken = map[string]int64{}
	for _, sink := range d.sinks {
		if sink.Sink != nil {
			outcome.Taken[sink.name] = sink.Tally().Rows
			sink.Close()
		}
	}
	outcome.Settled = d.stored || d.change.Ordinal == 0

	postpone := func(sink *watchedSink, cause error) {
		outcome.Result, outcome.Fix, outcome.Divert = attempt.Postponed, "", sink.buffered
		outcome.Error = fmt.Sprintf("waiting for sink %s, which does not take rows", sink.name)
		if cause != nil {
			outcome.Error += ": " + cause.Error()
		}
	}
	switch failed := d.failed; {
	case failed != nil && backoff.IsProblem(err) && !failed.buffered:
		outcome.SinkRefused = true
	case failed != nil && (backoff.IsProblem(err) || failed.Sink == nil):
		postpone(failed, err)
	case errors.Is(err, errDeadline) || errors.Is(err, errDiverted):
		for _, sink := range d.sinks {
			// A single row that is refused cannot be helped by a cut, whatever else the sink takes.
			if !d.stored && sink.down || sink == failed && d.change.Ordinal == 1 {
				postpone(sink, sink.trouble)
			}
		}
	}
}
