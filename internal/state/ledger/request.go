package ledger

import (
	"encoding/json"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
)

// Request is the body of a request for the leader.
type Request struct {
	Tables []string `json:"tables,omitempty"`
	Sink   string   `json:"sink,omitempty"`
	Where  string   `json:"where,omitempty"`
	Cancel bool     `json:"cancel,omitempty"`
	// Dismiss ends the tables' staleness instead.
	Dismiss bool `json:"dismiss,omitempty"`
	// Pause and Resume apply to the tables' unfinished snapshots instead.
	Pause  bool `json:"pause,omitempty"`
	Resume bool `json:"resume,omitempty"`
	// Keys, if not empty, makes it a repair of one table for Sink.
	Keys []Suspect `json:"keys,omitempty"`
	// Reset, if not "", starts Sink over instead. It is the sink's Layout in the file of whoever asks.
	Reset string `json:"reset,omitempty"`
}

// guard is no table's name, so a leader that does not know it refuses the request, and quotes it.
func (r Request) guard() string {
	switch {
	case r.Pause || r.Resume:
		return "upgrade the streamer to pause or resume"
	case len(r.Keys) > 0 || r.Reset != "":
		return "upgrade the streamer to repair or reset a sink"
	}
	return ""
}

// Stored returns the request under a new id. An older leader would take most kinds for a new snapshot, so they are guarded.
func (r Request) Stored() state.Request {
	if guard := r.guard(); guard != "" {
		r.Tables = append([]string{guard}, r.Tables...)
	}
	body, _ := json.Marshal(r) // it holds nothing that JSON cannot
	return state.Request{ID: NewID(), Body: body}
}

// Patterns returns what the request's tables match: everything, if it names none.
func (r Request) Patterns() (gateway.Patterns, error) {
	tables := r.Tables
	if guard := r.guard(); guard != "" && len(tables) > 0 && tables[0] == guard {
		tables = tables[1:]
	}
	if len(tables) == 0 {
		tables = []string{"*.*"}
	}
	patterns := make(gateway.Patterns, len(tables))
	for i, table := range tables {
		var err error
		if patterns[i], err = gateway.ParsePattern(table); err != nil {
			return nil, err
		}
	}
	return patterns, nil
}
