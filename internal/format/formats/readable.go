package formats

import (
	"encoding/json"
	"time"

	"github.com/sluice/sluice/gateway"
)

// Readable is how tail and preview show an event of a format whose own lines they do not print.
type Readable struct {
	Op          string           `json:"op"`
	Table       string           `json:"table"`
	Key         map[string]any   `json:"key,omitempty"`
	Group       json.RawMessage  `json:"group,omitempty"`
	Before      map[string]any   `json:"before,omitempty"`
	After       map[string]any   `json:"after,omitempty"`
	Statement   string           `json:"ddl,omitempty"`
	Columns     any              `json:"columns,omitempty"`
	Transaction string           `json:"transaction,omitempty"`
	Time        time.Time        `json:"time,omitzero"`
	Position    gateway.Position `json:"position"`
	Lane        int              `json:"lane"`
	Replay      bool             `json:"replay,omitempty"`
	// Rows and SweepBelow belong to the end of a snapshot.
	Rows       *int64           `json:"rows,omitempty"`
	SweepBelow gateway.Position `json:"sweep_below,omitzero"`
}
