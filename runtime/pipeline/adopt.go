package pipeline

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/streamer"
)

// AdoptOptions adjusts Adopt.
type AdoptOptions struct {
	// GTID is, on MySQL and MariaDB, the set of all the transactions that the other tool has read.
	GTID string
	// Force also takes a slot that another Sluice state has marked as its own, for when that state is lost.
	Force bool
	// Replaces is as in ResetOptions, for a server that an upgrade has moved to another address.
	Replaces string
	// DryRun only says what Adopt would do.
	DryRun bool
}

// Adoption is where an adopted pipeline starts.
type Adoption struct {
	// From says that for people: the slot and its position, or the GTID set.
	From string `json:"from"`
	// Tables lists those that go on without a snapshot.
	Tables []string `json:"tables"`
	// Upgraded says that the slot is the pipeline's own, which pg_upgrade has carried over.
	Upgraded bool `json:"upgraded"`
	// Alterations says what is changed in the database.
	Alterations []string `json:"alterations,omitempty"`
	// Warnings says which tables will be stale, and what could not be made sure of.
	Warnings []string `json:"warnings,omitempty"`
}

// Adopt makes the next streamer start where another tool stopped, without a gap and without a first snapshot.
// On Postgres it takes over the inactive slot and the publication that the declaration names, and on MySQL a GTID set.
// A pipeline that has a position is refused, unless pg_upgrade has carried its slot over. It then goes on in a new generation.
func (p *Pipeline) Adopt(ctx context.Context, options AdoptOptions) (Adoption, error) {
	config := p.streamerConfig()
	config.Shaping, config.Replaces = p.shaping(), options.Replaces
	adopted, upgraded, err := streamer.Adopt(ctx, config, wiring.Adoption{GTIDs: options.GTID, Force: options.Force, DryRun: options.DryRun})
	if err != nil {
		return Adoption{}, err
	}
	adoption := Adoption{From: adopted.From, Tables: []string{}, Upgraded: upgraded, Alterations: adopted.Alterations, Warnings: adopted.Warnings}
	for name := range adopted.Tables {
		adoption.Tables = append(adoption.Tables, name.String())
	}
	for name, drift := range adopted.Stale {
		adoption.Warnings = append(adoption.Warnings, "table "+name.String()+" will be stale: "+drift.Reason)
	}
	slices.Sort(adoption.Tables)
	slices.Sort(adoption.Warnings)
	return adoption, nil
}
