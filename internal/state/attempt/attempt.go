// Package attempt is the protocol between the streamer and a function: the
// order that starts one attempt at one split, and the outcome that ends it.
// Neither holds a secret or a row.
package attempt

import (
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/rowcodec"
)

// Protocol changes whenever a streamer and a function of different releases would misunderstand each other.
// A function also serves the streamers of earlier ones, back to oldestProtocol.
const (
	Protocol       = 4
	oldestProtocol = 1
)

// Errors that prove that an invocation did nothing.
var (
	// ErrMismatch crosses the wire as text, so its words are part of the protocol.
	ErrMismatch  = errors.New("the function and the streamer differ in pipeline file or protocol version")
	ErrThrottled = errors.New("the function is throttled or not ready")
)

// Order starts an attempt.
type Order struct {
	Protocol int    `json:"protocol"`
	Hash     string `json:"hash"`
	// Probe asks the function to check its servers instead.
	Probe bool `json:"probe,omitempty"`

	ID    string        `json:"id"`
	Split gateway.Split `json:"split"`
	// Past is the table's, by which the rules know it.
	Past shape.Past `json:"past,omitzero"`
	// Passed covers the transactions before the window. The low watermark waits for them.
	Passed []byte `json:"passed"`
	// Sinks get the rows straight away, at Position. If there are none, the rows are staged.
	Sinks    []string         `json:"sinks,omitempty"`
	Position gateway.Position `json:"position"`
	// StageLimit is the most bytes that may be staged, or 0 for no limit.
	StageLimit    int64         `json:"stage_limit,omitempty"`
	RowsPerSecond float64       `json:"rows_per_second,omitempty"`
	Timeout       time.Duration `json:"timeout"`
}

// ParseOrder reads an order for a function whose pipeline file has the hash.
func ParseOrder(payload []byte, hash string) (*Order, error) {
	// Another protocol may spell the rest differently, so these two are read alone.
	var head struct {
		Protocol int    `json:"protocol"`
		Hash     string `json:"hash"`
	}
	if err := json.Unmarshal(payload, &head); err != nil {
		return nil, fmt.Errorf("the attempt is not one that a streamer sends: %w", err)
	}
	if head.Protocol < oldestProtocol || head.Protocol > Protocol || head.Hash != hash {
		return nil, fmt.Errorf("%w: the function has file %.12s and protocol %d, the streamer %.12s and %d",
			ErrMismatch, hash, Protocol, head.Hash, head.Protocol)
	}
	order := &Order{}
	err := json.Unmarshal(payload, order)
	if err == nil && !order.Probe {
		err = order.Split.Table.Validate()
	}
	if err != nil {
		return nil, fmt.Errorf("the attempt is not one that a streamer sends: %w", err)
	}
	return order, nil
}

// ClaimTime is how long a silent function keeps its claim.
func ClaimTime(pipeline *gateway.Pipeline) time.Duration { return pipeline.LeaseTime / 2 }

// Result is how an attempt ended.
type Result string

// The results.
const (
	Succeeded Result = "succeeded"
	Failed    Result = "failed"
	// TooLarge says that the split did not fit the deadline or the stage.
	TooLarge Result = "too_large"
	// ColumnsChanged says that the table is no longer as the order describes it.
	ColumnsChanged Result = "columns_changed"
	// GaveWay and Rewritten stand for the source's errors of those names.
	GaveWay   Result = "gave_way"
	Rewritten Result = "rewritten"
	// Postponed says that the attempt did not run, or waited in vain for a sink or a replica, through no fault of the split's.
	Postponed Result = "postponed"
)

// Outcome ends an attempt. For rows sent to the sinks it is the flush barrier.
type Outcome struct {
	Result Result `json:"result"`
	Error  string `json:"error,omitempty"`
	// Fix is set if the error needs a person, and SinkRefused if it came from a sink.
	Fix         string `json:"fix,omitempty"`
	SinkRefused bool   `json:"sink_refused,omitempty"`
	// StateFull says that it failed only for want of room in the state.
	StateFull bool `json:"state_full,omitempty"`
	// Settled says that no request of the attempt can still land in a sink.
	Settled bool `json:"settled"`
	// Divert says that a sink that has a buffer did not take the rows, so that they should be staged for a time.
	Divert bool `json:"divert,omitempty"`
	// Rows counts those that were read or, if it is TooLarge, those that fitted.
	Rows int64 `json:"rows"`
	// Taken counts, by sink, the rows that passed its filters, when they were sent straight there.
	Taken map[string]int64 `json:"taken,omitempty"`
	// Reading is how long the database worked for it.
	Reading time.Duration `json:"reading,omitempty"`
	// Staged and Watermark, the high one, are set when rows were staged.
	Staged    rowcodec.Chunks `json:"staged,omitzero"`
	Watermark []byte          `json:"watermark,omitempty"`
}

// OutcomeOf classifies an error, or nil.
func OutcomeOf(err error) Outcome {
	switch {
	case err == nil:
		return Outcome{Result: Succeeded}
	case errors.Is(err, source.ErrColumnsChanged):
		return Outcome{Result: ColumnsChanged, Error: err.Error()}
	case errors.Is(err, source.ErrGaveWay):
		return Outcome{Result: GaveWay, Error: err.Error()}
	case errors.Is(err, source.ErrRewritten):
		return Outcome{Result: Rewritten, Error: err.Error()}
	case errors.Is(err, ErrMismatch), errors.Is(err, ErrThrottled), errors.Is(err, source.ErrReplicaUnready):
		return Outcome{Result: Postponed, Error: err.Error()}
	}
	finding := gateway.Failed("", err, "")
	return Outcome{Result: Failed, Error: finding.Message, Fix: finding.Fix, StateFull: errors.Is(err, state.ErrFull)}
}
