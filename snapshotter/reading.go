package snapshotter

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/attempt"
)

// turnRows is how many rows an attempt moves before it lets live changes have the processor.
// Go would otherwise leave it there for 10 ms.
const turnRows = 100

var (
	errStageFull = errors.New("the split is too large to stage")
	errSpoolFull = fmt.Errorf("the split is larger than %d MiB", spoolBytes>>20)
	errTooSlow   = errors.New("at rows_per_second the split would outlast attempt_timeout")
)

// reading is one attempt under way.
type reading struct {
	*snapshotter
	order   *attempt.Order
	timeout time.Duration
	output  output

	// read counts the rows that the database gave, and fitted those that a split could have had.
	read, fitted int64
	// working is the database's time, and lag the time that went to waiting for a replica.
	working, lag time.Duration
	watermark    []byte
	// moving is set while time goes to the rows, so that a smaller split would help.
	moving, waitsForReplica bool
}

// judge returns the outcome, but for what the output knows.
func (r *reading) judge(err error) attempt.Outcome {
	outcome, late := attempt.OutcomeOf(err), errors.Is(err, errDeadline)
	switch {
	case errors.Is(err, errStageFull), errors.Is(err, errSpoolFull), errors.Is(err, errNoRoom), errors.Is(err, errTooSlow),
		late && r.moving && r.read > 0:
		outcome.Result = attempt.TooLarge
	case r.waitsForReplica && !backoff.IsProblem(err), late && r.lag > r.timeout/2:
		if !errors.Is(err, source.ErrReplicaUnready) {
			outcome = attempt.OutcomeOf(fmt.Errorf("%w: %s", source.ErrReplicaUnready, err.Error()))
		}
	}
	outcome.Rows, outcome.Reading, outcome.Watermark = r.fitted, r.working, r.watermark
	return outcome
}

func (r *reading) steps(ctx context.Context) error {
	split := r.order.Split
	if err := r.runHooks(ctx, gateway.PreLowWatermark, split); err != nil {
		return err
	}
	began := time.Now()
	err := r.Reader.AwaitReadable(ctx, r.order.Passed)
	if r.Pipeline.Source.SnapshotURL != "" {
		r.lag, r.waitsForReplica = time.Since(began), err != nil
	}
	if err != nil {
		return fmt.Errorf("wait for the low watermark: %w", err)
	}
	if err := r.runHooks(ctx, gateway.PostLowWatermark, split); err != nil {
		return err
	}
	r.moving = true
	if err := r.move(ctx); err != nil {
		return err
	}
	r.moving = false
	if err := r.runHooks(ctx, gateway.PreHighWatermark, split); err != nil {
		return err
	}
	// Rows sent straight to the sinks need no mark in the log: a change that the
	// replay misses is sent after the flush barrier anyway.
	if len(r.order.Sinks) == 0 {
		if r.watermark, err = r.Reader.HighWatermark(ctx); err != nil {
			return fmt.Errorf("take the high watermark: %w", err)
		}
	}
	return r.runHooks(ctx, gateway.PostHighWatermark, split)
}

// move reads the whole split, and only then hands it to the output.
func (r *reading) move(ctx context.Context) error {
	view, err := shape.RulesOf(r.Pipeline).View(r.order.Split.Table, r.order.Past)
	if err != nil {
		return err
	}
	if err := r.output.begin(ctx, view.Table); err != nil {
		return err
	}
	rows := r.newSpool()
	defer rows.close()
	var buffer shape.Buffer
	began := time.Now()
	err = r.Reader.Read(ctx, r.order.Split, func(row gateway.Row) error {
		if r.read++; r.read%turnRows == 0 {
			runtime.Gosched()
		}
		return rows.add(view.Apply(&buffer, row))
	})
	r.working, r.fitted = time.Since(began), r.read
	if err != nil {
		return err
	}
	return r.send(ctx, rows, began)
}

func (r *reading) newSpool() *spool {
	split := r.order.Split
	switch {
	case r.order.StageLimit > 0:
		return newSpool(r.order.StageLimit, errStageFull)
	case len(r.order.Sinks) > 0 && len(split.Table.Key) == 0 && split.Range.After == nil && split.Range.Through == nil:
		return newSpool(0, nil) // its source may be unable to cut it, so it gets all the room that the disk has
	}
	return newSpool(spoolBytes, errSpoolFull)
}

// send keeps to the rate limit, which counts from when the read began.
func (r *reading) send(ctx context.Context, rows *spool, began time.Time) error {
	rate := r.order.RowsPerSecond
	deadline, _ := ctx.Deadline()
	if fit := rate * deadline.Sub(began).Seconds(); rate > 0 && float64(r.read) > max(fit, 1) {
		r.fitted = int64(fit)
		return errTooSlow
	}
	var sent int64
	stride := max(1, int64(rate/50))
	pace := func() error {
		return backoff.Sleep(ctx, time.Duration(float64(sent)/rate*float64(time.Second))-time.Since(began))
	}
	err := rows.each(func(row gateway.Row) error {
		if sent++; sent%turnRows == 0 {
			runtime.Gosched()
			if err := ctx.Err(); err != nil {
				return err
			}
		}
		if err := r.output.write(ctx, row); err != nil || rate == 0 || sent%stride != 0 {
			return err
		}
		return pace()
	})
	if err == nil && rate > 0 {
		err = pace()
	}
	if err == nil {
		err = r.output.flush(ctx)
	}
	// After a slow read, few rows are sent for want of time, which says little of the output.
	r.fitted = max(sent, int64(float64(r.read)*r.working.Seconds()/time.Since(began).Seconds()/2))
	return err
}
