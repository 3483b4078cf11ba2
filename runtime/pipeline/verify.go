package pipeline

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/decode"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/internal/destination/destinations"
	"github.com/sluice/sluice/internal/format/formats"
	"github.com/sluice/sluice/internal/lineage"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/runtime/internal/verify"
)

// ErrNotVerifiable says that a VerifyRequest does not fit the declaration, so that nothing was read.
var ErrNotVerifiable = errors.New("cannot verify")

// VerifyRequest says what Verify compares.
type VerifyRequest struct {
	// Sink may be "" if only one can be verified.
	Sink string
	// Tables holds names or patterns. If it is empty, all that the sink takes are meant.
	Tables []string
	// Repair has a streamer send the keys that differ again, and compares them once more.
	Repair bool
	// Progress, if not nil, is called often.
	Progress func(VerifyProgress)
}

// VerifyProgress is what Verify is doing.
type VerifyProgress struct {
	Step string
	// Unit is what Done counts, such as "row", or "" while Verify waits. Total is a guess, or 0.
	Unit        string
	Done, Total int64
}

// Verification is what Verify found.
type Verification struct {
	Sink   string          `json:"sink"`
	Tables []VerifiedTable `json:"tables"`
}

// VerifiedTable compares one table with what the sink's consumers would hold. It has no value but keys.
type VerifiedTable struct {
	Table string `json:"table"`
	// Rows counts the table's rows that pass the sink's filter.
	Rows int64 `json:"rows"`
	// These count keys: that consumers lack, that the table lacks, whose values differ, and that changed
	// each time that they were looked at. Repaired says how many of the first three kinds were then mended.
	Missing   int64 `json:"missing"`
	Extra     int64 `json:"extra"`
	Different int64 `json:"different"`
	Undecided int64 `json:"undecided"`
	Repaired  int64 `json:"repaired"`
	// Whole says that the sink holds all that it takes to know the table. Otherwise only the keys that it has were judged.
	Whole bool `json:"whole"`
	// Keys has some of each of the four kinds, by its name in JSON, spelled as in the sink.
	Keys map[string][]json.RawMessage `json:"keys"`
	// Columns names those in which values differ, and Notes says what limits the result.
	Columns []string `json:"columns,omitempty"`
	Notes   []string `json:"notes,omitempty"`
	// Error is why the comparison could not be finished, or "".
	Error string `json:"error,omitempty"`
}

// Faults counts the keys that are missing, extra or different, and were not repaired.
func (v Verification) Faults() (n int64) {
	for _, t := range v.Tables {
		n += t.Missing + t.Extra + t.Different - t.Repaired
	}
	return n
}

// Verify reads a sink back, and compares what its consumers would hold with the live tables, under the
// sink's own rules. Writes cause no false alarm. If only some tables fail, it returns both a result and an error.
func (p *Pipeline) Verify(ctx context.Context, request VerifyRequest) (Verification, error) {
	sink, kind, patterns, err := p.vetVerify(ctx, request)
	if err != nil {
		return Verification{}, fmt.Errorf("%w: %w", ErrNotVerifiable, err)
	}
	if _, _, err := p.readOwnState(ctx); err != nil {
		return Verification{}, err
	}
	config := verify.Config{
		Pipeline: p.config, Sink: sink, Rules: p.shaping().Rules[sink.Name], Source: p.source, Store: p.store, Log: p.log, Chosen: patterns.Match,
		OpenSource: func() (source.Source, error) { return openSource(p.config.Source, p.log) },
		Tables: func(ctx context.Context, book *ledger.Book) ([]verify.Subject, error) {
			return p.subjects(ctx, book, sink, patterns)
		},
		Progress: func(progress verify.Progress) {
			if request.Progress != nil {
				request.Progress(VerifyProgress(progress))
			}
		},
	}
	if request.Repair {
		config.Repair = func(ctx context.Context, table gateway.TableName, keys []ledger.Suspect) error {
			return p.repair(ctx, ledger.Request{Tables: []string{table.String()}, Sink: sink.Name, Keys: keys}, config.Progress)
		}
	}
	config.Decoder, err = decode.New(ctx, decode.Settings{
		Format: sink.Format, Markers: true, Registry: sink.Registry, SchemaDir: kind.SchemaFolder(p.config, sink), AWS: p.awsConfig, Log: p.log,
	})
	if err != nil {
		return Verification{}, err
	}
	defer config.Decoder.Close()
	config.Reader, err = kind.Reading.OpenReader(ctx, destination.ReadOptions{
		Location: kind.Location(sink), Attributes: sink.Attributes, Mode: gateway.LowLatency, Gentle: true, AWS: p.awsConfig, Log: p.log,
	})
	if err != nil {
		return Verification{}, err
	}
	defer config.Reader.Close()

	results, err := verify.Run(ctx, config)
	found := Verification{Sink: sink.Name}
	for _, result := range results {
		found.Tables = append(found.Tables, VerifiedTable(result))
	}
	return found, err
}

func (p *Pipeline) vetVerify(ctx context.Context, request VerifyRequest) (*gateway.Sink, *destination.Type, gateway.Patterns, error) {
	sink, err := p.sinkToVerify(request.Sink)
	if err != nil {
		return nil, nil, nil, err
	}
	kind, err := verifiable(sink)
	if err != nil {
		return nil, nil, nil, err
	}
	if request.Repair && !sink.TakesOp(gateway.OpRead) {
		return nil, nil, nil, &gateway.Problem{Err: fmt.Errorf("sink %q takes no snapshot rows, which a repair sends", sink.Name), Fix: `add "r" to its ops, or do without the repair`}
	}
	patterns, err := p.vet(ledger.Request{Tables: p.foldRequested(ctx, request.Tables)})
	return sink, kind, patterns, err
}

func (p *Pipeline) sinkToVerify(name string) (*gateway.Sink, error) {
	if name != "" {
		return p.sinkNamed(name)
	}
	var fit []string
	for i := range p.config.Sinks {
		if _, err := verifiable(&p.config.Sinks[i]); err == nil {
			fit = append(fit, p.config.Sinks[i].Name)
		}
	}
	switch len(fit) {
	case 0:
		return &p.config.Sinks[0], nil // to be refused with its reason
	case 1:
		return p.sinkNamed(fit[0])
	}
	return nil, &gateway.Problem{Err: errors.New("the pipeline has several sinks"), Fix: fmt.Sprintf("name one of %q as the sink", fit)}
}

// verifiable returns a sink's type, or why it cannot be read back.
func verifiable(sink *gateway.Sink) (*destination.Type, error) {
	refuse := func(reason string) (*destination.Type, error) {
		return nil, &gateway.Problem{Err: fmt.Errorf("sink %q %s", sink.Name, reason), Fix: "verify a Kinesis or file sink that has the same rules, in any format but custom"}
	}
	kind, err := destinations.Table.Find(sink.Type)
	switch {
	case err != nil || kind.Reading == nil:
		return refuse("keeps nothing to read back")
	case kind.Reading.Consumes():
		return refuse("is an SQS queue: reading it would take the messages from its consumers, and those that they have had are gone")
	}
	if format, err := formats.Table.Find(string(sink.Format)); err != nil || format.Bare {
		return refuse("has the custom format, whose messages have no key or position to compare by")
	}
	return kind, nil
}

// subjects lists the sink's tables that the patterns match.
func (p *Pipeline) subjects(ctx context.Context, book *ledger.Book, sink *gateway.Sink, patterns gateway.Patterns) (subjects []verify.Subject, err error) {
	found, err := p.describe(ctx)
	if err != nil {
		return nil, err
	}
	trackers := lineage.Open(p.config, p.shaping(), book, found)
	refused := trackers.Unaccounted(sink.Name, book, found)
	for _, captured := range found.Tables {
		if name := captured.Table.TableName; sink.TakesTable(name) && patterns.Match(name) {
			subjects = append(subjects, verify.Subject{Captured: captured, Past: trackers.Past(name, captured.Relation), Refused: refused[name]})
		}
	}
	for _, pattern := range patterns {
		if !slices.ContainsFunc(subjects, func(s verify.Subject) bool { return pattern.Match(s.Table.TableName) }) {
			return nil, &gateway.Problem{
				Err: fmt.Errorf("no table that matches %s can be captured and goes to sink %q", pattern, sink.Name),
				Fix: "check its spelling, and the tables of the source and of the sink; `sluice check` says why a table cannot be captured",
			}
		}
	}
	return subjects, nil
}

func (p *Pipeline) repair(ctx context.Context, request ledger.Request, report func(verify.Progress)) error {
	id, err := p.request(ctx, request)
	if err != nil {
		return err
	}
	return p.Wait(ctx, id, func(progress Progress) {
		step := "waiting for the repair of " + request.Tables[0]
		if progress.Leader == "" {
			step = "waiting for a streamer, which a repair needs"
		} else if len(progress.Snapshots) > 0 && progress.Snapshots[0].Paused != "" {
			step += ", which is paused: " + progress.Snapshots[0].Paused
		}
		report(verify.Progress{Step: step})
	})
}
