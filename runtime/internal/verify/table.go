package verify

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/shaper"
	"github.com/sluice/sluice/internal/state/ledger"
)

// shownKeys is how many keys of each verdict a result has.
const shownKeys = 10

// table is one table's comparison.
type table struct {
	shaper.Outline
	number int
	// split is all of it, as the database has it. View hides what the pipeline's rules do.
	split    gateway.Split
	view     *shape.View
	shaper   *shaper.Shaper
	renderer *renderer
	keyNames []string
	// judged has the differences that the sink's ops would have prevented. It is nil if the table is left out.
	judged map[verdict]bool

	cleared floors
	// reads counts the sink's snapshot rows, and guess the rows that consumers hold.
	reads, guess int64

	result Result
	// err ends its comparison. Blocked is why its differences cannot be judged.
	err, blocked error
}

func (t *table) name() gateway.TableName { return t.split.Table.TableName }

func (t *table) note(format string, args ...any) {
	t.result.Notes = append(t.result.Notes, fmt.Sprintf(format, args...))
}

func (v *verifier) prepare(ctx context.Context, subjects []Subject) error {
	renderer, err := newRenderer(ctx, v.Pipeline.Name, v.Sink)
	if err != nil {
		return err
	}
	everyOp := *v.Sink
	everyOp.Ops = nil
	rules, err := shaper.New(v.Pipeline, &everyOp)
	if err != nil {
		return err
	}
	v.replica.tables = map[gateway.TableName]*table{}
	for i, subject := range subjects {
		t := &table{number: i, split: gateway.Split{Table: subject.Table}, shaper: rules, renderer: renderer, err: subject.Refused}
		t.result = Result{Table: subject.Table.String(), Keys: map[string][]json.RawMessage{}}
		if v.tables = append(v.tables, t); subject.Relation != nil {
			t.split.Identity = subject.Relation.Identity() // or a column could take a hidden one's name meanwhile
		}
		if len(subject.Table.Key) == 0 {
			t.note("it has no key, so its rows cannot be told apart and were not compared")
			t.err = nil
			continue
		}
		if t.err == nil {
			t.view, t.err = shape.RulesOf(v.Pipeline).View(subject.Table, subject.Past)
		}
		if t.err == nil {
			t.Outline, t.err = rules.Outline(t.view.Table)
		}
		if t.err == nil {
			t.plan(v.Sink)
			v.replica.tables[t.name()] = t
		}
	}
	return nil
}

// plan leaves out of the comparison what the sink has asked not to be told.
func (t *table) plan(sink *gateway.Sink) {
	for _, column := range t.Sent.Key {
		t.keyNames = append(t.keyNames, t.Sent.Columns[column].Name)
	}
	creates, updates, deletes := sink.TakesOp(gateway.OpCreate), sink.TakesOp(gateway.OpUpdate), sink.TakesOp(gateway.OpDelete)
	placed := updates || !t.Placed
	t.judged = map[verdict]bool{missing: creates && placed, extra: deletes && placed, different: updates && (creates || deletes)}
	var unjudged []string
	for _, kind := range []verdict{missing, extra, different} {
		if !t.judged[kind] {
			unjudged = append(unjudged, string(kind))
		}
	}
	if unjudged != nil {
		t.note("the sink's ops leave some changes out, so no key counts as %s", strings.Join(unjudged, " or "))
	}
	if len(t.Current) < len(t.Sent.Columns) {
		t.note("only its key and the columns of when_changed were compared")
	}
}

// weigh works out whether the sink still holds all that it takes to know the table. Book is from before the table was read.
func (t *table) weigh(book *ledger.Book, sink string, oldest mark) {
	record := cmp.Or(book.Tables[t.name()], &ledger.Table{})
	if t.judged == nil {
		return
	}
	if cause, stale := record.Stale[sink]; stale {
		t.note("it is stale: %s", cause.Reason)
	}
	basis, known := record.Bases[sink]
	reason := "the sink has had no whole snapshot of it"
	for _, job := range book.Jobs {
		switch {
		case job.Table != t.name() || !slices.Contains(job.Sinks, sink):
		case job.Needed && job.Owed():
			t.note("its snapshot has not ended, so only the keys that the sink has were judged")
			return
		case !known && job.Whole() && job.State == ledger.Done && job.From == (gateway.Position{}):
			// The release that took this snapshot did not record where it lies.
			t.result.Whole, reason = t.reads >= job.Rows && job.Rows > 0, "the sink does not hold a whole snapshot of it"
		}
	}
	if known {
		t.result.Whole, reason = oldest.holds(basis, book.Head.Sinks[sink].First, t.Placed), "the sink no longer holds a whole snapshot of it"
	}
	if !t.result.Whole {
		t.note("%s, so only the keys that it has were judged; `sluice snapshot` with --sink sends all", reason)
	}
	t.result.Whole = t.result.Whole && (t.judged[missing] || t.judged[extra] || t.judged[different])
}

// count adds a key to the result.
func (t *table) count(e *entry, found verdict) {
	r := &t.result
	switch found {
	case missing:
		r.Missing++
	case extra:
		r.Extra++
	case different:
		r.Different++
		for i := range e.held {
			for _, place := range e.differing(&e.held[i]) {
				if name := t.Sent.Columns[t.Current[place]].Name; !slices.Contains(r.Columns, name) {
					r.Columns = append(r.Columns, name)
				}
			}
		}
	case undecided:
		r.Undecided++
	case same:
	}
	if keys := r.Keys[string(found)]; len(keys) < shownKeys {
		r.Keys[string(found)] = append(keys, t.describe(e.label))
	}
}

func (t *table) finish(repairing bool) Result {
	r := &t.result
	if t.err = cmp.Or(t.err, t.blocked); t.err != nil {
		r.Error, _, _ = strings.Cut(t.err.Error(), "\nfix: ")
		r.Repaired = 0 // none is known to be
	} else if left := r.Missing + r.Extra + r.Different - r.Repaired; repairing && left > 0 {
		t.note("a repair cannot remove a key of a rare type, or overrule an event that this pipeline did not write; " +
			"with snapshot_markers, `sluice reset` with --sink does both")
	}
	slices.Sort(r.Columns)
	return *r
}
