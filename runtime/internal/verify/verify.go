// Package verify compares what the consumers of a sink would hold with the live tables.
//
// A round reads the sink, waits until the streamer has delivered all that is committed, reads the
// table, waits again, and reads the sink to its new end. A key that got no event in that last read
// has not changed since before the table was read, so a difference in it is real. Other keys that
// differ go into a further round.
//
// Both sides become short records on disk, which hold keys and hashes, and meet in a merge.
package verify

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

// rechecks is how many further rounds a key has to come to rest in.
const rechecks = 3

// Config is one sink, and what it is compared with.
type Config struct {
	Pipeline *gateway.Pipeline
	Sink     *gateway.Sink
	// Rules is as in a ledger.Sink.
	Rules string
	// Chosen reports whether a table is wanted.
	Chosen func(gateway.TableName) bool
	// Tables is called once the snapshots under way have ended.
	Tables  func(context.Context, *ledger.Book) ([]Subject, error)
	Reader  destination.Reader
	Decoder *decode.Decoder
	Source  source.Source
	// OpenSource returns another Source, whose log is read only while no streamer runs.
	OpenSource func() (source.Source, error)
	Store      state.Store
	// Repair, if not nil, returns when the streamer has sent the keys of a table again.
	Repair   func(context.Context, gateway.TableName, []ledger.Suspect) error
	Progress func(Progress)
	Log      *slog.Logger
}

// Subject is a table to compare. Refused, if not nil, is why it must not be read.
type Subject struct {
	source.Captured
	Past    shape.Past
	Refused error
}

// Progress is pipeline.VerifyProgress.
type Progress struct {
	Step        string
	Unit        string
	Done, Total int64
}

// Result is pipeline.VerifiedTable.
type Result struct {
	Table                                                string
	Rows, Missing, Extra, Different, Undecided, Repaired int64
	Whole                                                bool
	Keys                                                 map[string][]json.RawMessage
	Columns, Notes                                       []string
	Error                                                string
}

// verifier is one call of Run.
type verifier struct {
	Config
	tables  []*table
	replica replica
	// book is the state at the end of the last wait, and ledAt when a streamer was last seen.
	book  *ledger.Book
	ledAt time.Time
}

// Run returns a result for each table. If some could not be judged, it also returns an error.
func Run(ctx context.Context, config Config) ([]Result, error) {
	v := &verifier{Config: config}
	if _, err := v.await(ctx, snapshotsEnded); err != nil {
		return nil, err
	}
	subjects, err := v.Tables(ctx, v.book)
	if err == nil {
		err = v.prepare(ctx, subjects)
	}
	if err != nil {
		return nil, err
	}

	var all, differing records
	defer differing.close()
	err = v.decide(ctx, &all, true, func(e *entry, found verdict) error {
		e.table.count(e, found)
		if v.Repair == nil || found == undecided || !e.findKey(ctx) {
			return nil
		}
		return differing.carry(e)
	})
	if err == nil && !differing.empty() {
		err = v.repair(ctx, &differing)
	}
	if err != nil {
		return nil, err
	}
	var results []Result
	var failures []error
	for _, t := range v.tables {
		results, failures = append(results, t.finish(v.Repair != nil)), append(failures, t.err)
	}
	return results, errors.Join(failures...)
}

// decide passes to found each key that differs or never rests, and closes the set. Unless
// everything is to be read, it judges only the keys that were carried into the set.
func (v *verifier) decide(ctx context.Context, set *records, everything bool, found func(*entry, verdict) error) error {
	for round := 0; ; round++ {
		again := &records{}
		err := v.round(ctx, set, everything && round == 0, func(e *entry, result verdict, final bool) error {
			switch {
			case final:
				return found(e, result)
			case round < rechecks && e.findKey(ctx):
				return again.carry(e)
			}
			return found(e, undecided)
		})
		if set.close(); err != nil || again.empty() {
			again.close()
			return err
		}
		set = again
	}
}

// round passes on each key that differs, and says whether that is final.
func (v *verifier) round(ctx context.Context, set *records, everything bool, differs func(e *entry, result verdict, final bool) error) error {
	if err := v.readSink(ctx, set); err != nil {
		return err
	}
	rested := v.replica.arrivals
	// The wait makes sure that a read sees all that has come so far.
	ledBefore, err := v.await(ctx, delivered)
	if err != nil {
		return err
	}
	before := v.book
	if err := v.readTables(ctx, set, everything); err != nil {
		return err
	}
	ledAfter, err := v.await(ctx, delivered)
	if err == nil {
		err = v.readSink(ctx, set)
	}
	if err != nil {
		return err
	}
	if everything {
		for _, t := range v.tables {
			t.weigh(before, v.Sink.Name, v.replica.oldest)
		}
	}

	var backlog *backlog
	return v.each(ctx, set, "comparing", func(e *entry) error {
		if !everything && !e.carried {
			return nil
		}
		result := e.judge()
		if result == same {
			return nil
		}
		if !ledBefore && !ledAfter {
			if backlog == nil {
				backlog = v.findBacklog(ctx)
			}
			if e.table.blocked = backlog.problem(e.table.name()); e.table.blocked != nil {
				return differs(e, undecided, true)
			}
		}
		return differs(e, result, ledBefore == ledAfter && max(e.arrival, e.table.cleared.arrival) <= rested)
	})
}

// each visits the keys of the tables that have not failed.
func (v *verifier) each(ctx context.Context, set *records, step string, visit func(*entry) error) error {
	progress := Progress{Step: step, Unit: "key"}
	return set.fold(v.tables, func(e *entry) error {
		if progress.Done++; progress.Done%4096 == 0 {
			if v.Progress(progress); ctx.Err() != nil {
				return context.Cause(ctx)
			}
		}
		if e.table.err != nil {
			return nil
		}
		return visit(e)
	})
}
