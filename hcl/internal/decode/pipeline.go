// Package decode turns the body of a pipeline file into a gateway.Pipeline.
//
// It reads on after a mistake, so that all are reported at once, and it refuses
// what cannot work instead of ignoring it. A check that needs an unknown value is left out.
package decode

import (
	"context"
	"fmt"
	"time"

	"github.com/hashicorp/hcl/v2"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/hcl/internal/eval"
	"github.com/sluice/sluice/hcl/internal/fetch"
)

// File is a parsed pipeline file. Decoding does not change it.
type File struct {
	// Origin is its absolute path or s3:// URL.
	Origin string
	Text   []byte
	Body   hcl.Body
}

// Result is what a decoding found. Pipeline is sound only if the other fields are empty.
type Result struct {
	Pipeline *gateway.Pipeline
	Mistakes hcl.Diagnostics
	// Failure says what AWS would not hand over.
	Failure error
	// Unknown names the variables, files and secrets that Offline did without.
	Unknown []string
	// Renamed says that the name is not the label, so that the file's text does not tell it.
	Renamed bool
}

// Extent says how much of a file is decoded.
type Extent int

// The extents.
const (
	Whole Extent = iota
	// Offline is the whole file, without secrets, and without variables and files that are missing.
	Offline
	// SourceOnly is the source block and the locals that it uses.
	SourceOnly
)

type decoder struct {
	*eval.Scope
	file     File
	extent   Extent
	pipeline gateway.Pipeline
	// tablesKnown says that the source's tables are known in full, so that other blocks can be checked against them.
	tablesKnown bool
	// listsPartial says that some other list of tables or columns is not known in full.
	listsPartial bool
	firstUnknown *item
	renamed      bool
}

// Decode reads the file's variables, files and secrets afresh, and decodes it.
func (f File) Decode(ctx context.Context, client *fetch.Client, extent Extent) Result {
	d := &decoder{Scope: eval.NewScope(ctx, client, f.Origin, extent == Offline), file: f, extent: extent}
	top := d.open(&hcl.Block{Type: topLevel, Body: f.Body})
	top.requireChild("pipeline")
	top.declareLocals()
	if b := top.child("pipeline"); b != nil {
		b.declareLocals()
		b.pipelineName()
		b.requireChild("source")
		if source := b.child("source"); source != nil {
			source.source(b)
		}
		if extent != SourceOnly {
			b.afterSource()
			d.ComputeLocals()
		}
	}
	d.pipeline.SetDefaults()

	result := Result{Pipeline: &d.pipeline, Unknown: d.Unknown, Renamed: d.renamed}
	if unknown := d.firstUnknown; unknown != nil && extent != Offline && len(d.Diagnostics) == 0 {
		if result.Failure = d.Failure; d.Failure == nil {
			d.Mistake(unknown.at, "Invalid "+unknown.text, "Its value cannot be computed. Check the arguments of its functions for null.")
		}
	}
	result.Mistakes = d.Diagnostics
	return result
}

func (b *block) declareLocals() {
	for _, locals := range b.children("locals") {
		b.Declare(locals.Body)
	}
}

// afterSource decodes the rest of the pipeline block.
func (b *block) afterSource() {
	p := &b.pipeline
	p.Semantics = choice(b, "semantics", gateway.AtLeastOnce, gateway.ExactlyOnce)
	p.OnPositionLost = choice(b, "on_position_lost", gateway.FailWhenLost, gateway.SnapshotWhenLost)
	p.LeaseTime = b.duration("lease_time", minLeaseTime)
	p.SettleTime = b.duration("settle_time", time.Millisecond)
	p.CheckpointInterval = b.duration("checkpoint_interval", time.Millisecond)
	p.CatalogInterval = b.duration("catalog_interval", time.Millisecond)

	for _, table := range b.children("table") {
		b.open(table).tableRule()
	}
	if state := b.child("state"); state != nil {
		state.state()
	} else if !b.meant["state"] {
		p.State = defaultState(b.file.Origin)
	}
	if snapshot := b.child("snapshot"); snapshot != nil {
		snapshot.snapshot()
	}
	b.requireChild("sink")
	for i, sink := range b.children("sink") {
		if i == MaxSinks {
			b.Mistake(sink.DefRange, "Too many sinks", fmt.Sprintf("The limit is %d. Let consumers share a stream, or split the pipeline.", MaxSinks))
			break
		}
		b.open(sink).sink()
	}
}

// defaultState is that of a file without a state block.
func defaultState(origin string) gateway.State {
	var p gateway.Pipeline
	p.SetDefaults()
	p.State.Dir = fetch.LocalPath(origin, p.State.Dir)
	return p.State
}
