package ledger

import (
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/state/rowcodec"
)

// JobState is how far a snapshot has come.
type JobState string

// The job states.
const (
	Waiting   JobState = "waiting"
	Running   JobState = "running"
	Done      JobState = "done"
	Failed    JobState = "failed"
	Cancelled JobState = "cancelled"
)

// Job is one snapshot of one table.
//
// Keys up to Planned, or above End, that lie in no Piece have been delivered.
type Job struct {
	ID    string            `json:"id"`
	Table gateway.TableName `json:"table"`
	Sinks []string          `json:"sinks"`
	Where string            `json:"where,omitempty"`
	// Part is as in a gateway.Split.
	Part string `json:"part,omitempty"`
	// Requests lists the requests that it answers.
	Requests []string `json:"requests,omitempty"`
	// Needed says that Sluice itself scheduled it, and tries again if it fails.
	Needed bool `json:"needed,omitempty"`
	// Withhold lists the sinks that get no change of a range up to its cut.
	Withhold []string `json:"withhold,omitempty"`
	// Clear says that a TRUNCATE must be sent, and checkpointed, before the first row.
	Clear bool `json:"clear,omitempty"`
	// Outdated says that the table became stale after it began, so its end does not mend that.
	Outdated bool `json:"outdated,omitempty"`

	State JobState `json:"state"`
	Error string   `json:"error,omitempty"`
	// Held says that it was paused on request. Paused is why no split starts, for that reason or another.
	Held   bool   `json:"held,omitempty"`
	Paused string `json:"paused,omitempty"`

	// KeyOrder describes the key that the ranges are ranges of.
	KeyOrder string `json:"key_order,omitempty"`
	// Pieces is in key order.
	Pieces     []*Piece    `json:"pieces,omitempty"`
	Planned    gateway.Key `json:"planned,omitempty"`
	PlannedAll bool        `json:"planned_all,omitempty"`
	NextIndex  int         `json:"next_index"`
	// End, if not nil, is where planning ends. Only pieces with a negative index lie above it.
	End gateway.Key `json:"end,omitempty"`

	Rows          int64     `json:"rows"`
	Splits        int       `json:"splits"`
	EstimatedRows int64     `json:"estimated_rows"`
	StartedAt     time.Time `json:"started_at,omitzero"`
	EndedAt       time.Time `json:"ended_at,omitzero"`
}

// Piece is a split that is planned and not yet behind the checkpoint.
type Piece struct {
	Index int           `json:"index"`
	Range gateway.Range `json:"range"`
	Cut   *Cut          `json:"cut,omitempty"`
}

// Cut says that a piece's rows are fixed, and where in the stream they belong.
type Cut struct {
	Position gateway.Position `json:"position"`
	// Blob holds the staged rows and then the patch that backfills them.
	Blob   string          `json:"blob"`
	Staged rowcodec.Chunks `json:"staged"`
	Patch  rowcodec.Chunks `json:"patch"`
	// Table is the shape that was read, and Visible that of the stored rows, after masks.
	Table   *gateway.Table `json:"table"`
	Visible *gateway.Table `json:"visible"`
	// Masks is shape.View's, or "" in a cut of format 1. Relation is the table's, if it has one.
	Masks    string           `json:"masks,omitempty"`
	Relation *source.Relation `json:"relation,omitempty"`
}

// Whole reports whether the job reads all of its table.
func (j *Job) Whole() bool { return j.Where == "" && j.Part == "" }

// Active reports whether the job has work that goes on by itself.
func (j *Job) Active() bool { return j.State == Waiting || j.State == Running }

// Owed reports whether the job is active, or failed and will be tried again.
func (j *Job) Owed() bool { return j.Active() || j.State == Failed && j.Needed }

// Blobs lists those that hold the job's cuts.
func (j *Job) Blobs() []string {
	var blobs []string
	for _, piece := range j.Pieces {
		if piece.Cut != nil {
			blobs = append(blobs, piece.Cut.Blob)
		}
	}
	return blobs
}

// Failure describes a job that failed or was cancelled.
func (j *Job) Failure() error {
	switch {
	case j.Table.Name == "":
		return errors.New(j.Error)
	case j.State == Cancelled:
		return fmt.Errorf("the snapshot of %s was cancelled: %s", j.Table, j.Error)
	}
	return fmt.Errorf("the snapshot of %s failed: %s", j.Table, j.Error)
}

func (j *Job) validate() error {
	switch j.State {
	case Waiting, Running, Done, Failed, Cancelled:
	default:
		return fmt.Errorf("unknown snapshot state %q", j.State)
	}
	for _, piece := range j.Pieces {
		if piece == nil {
			return errors.New("a split is missing")
		}
		if cut := piece.Cut; cut != nil {
			if err := errors.Join(cut.Table.Validate(), cut.Visible.Validate()); err != nil {
				return err
			}
		}
	}
	return nil
}
