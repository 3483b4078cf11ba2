package pipeline

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/destination/destinations"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/runtime/internal/sink"
)

// SinkReset is a request to start one sink over.
type SinkReset struct {
	// ID is for Wait, which then follows the sink's snapshots.
	ID string
	// NeedsRestart says that the sink's lanes, partition_by or groups are not those that it
	// has run with. The request then waits for a streamer that has this declaration.
	NeedsRestart bool
}

// ResetSink asks the streamer to start one sink over from a snapshot of its own, in a new generation. It is
// how the sink's lanes, partition_by and groups change. The slot and the other sinks are left alone, no
// TRUNCATE is sent, and what the sink's buffer has not delivered is logged and deleted.
func (p *Pipeline) ResetSink(ctx context.Context, name string) (SinkReset, error) {
	sink, err := p.sinkNamed(name)
	if err != nil {
		return SinkReset{}, err
	}
	book, view, err := p.readOwnState(ctx)
	if err != nil {
		return SinkReset{}, err
	}
	_, known := book.Head.Sinks[name]
	switch {
	case book.Head.Phase == ledger.TornDown || book.Head.Phase == ledger.Lost:
		return SinkReset{}, book.Head.Admits(p.config)
	case !known:
		return SinkReset{}, &gateway.Problem{Err: fmt.Errorf("sink %q has not run yet, so there is nothing to reset", name), Fix: "start the streamer with this file"}
	case view.Format == state.FirstFormat && view.Leader != "":
		return SinkReset{}, &gateway.Problem{
			Err: errors.New("an older release leads this pipeline, and it cannot reset one sink"), Fix: "upgrade or stop the streamer first",
		}
	}
	layout := ledger.Layout(sink.Lanes, sink.PartitionBy, p.shaping().Blocks[name])
	id, err := p.request(ctx, ledger.Request{Sink: name, Reset: layout})
	return SinkReset{ID: id, NeedsRestart: layout != book.Head.Layout(name)}, err
}

// destinations leaves out those that the program supplies, of which nothing is known.
func (p *Pipeline) destinations() map[string]ledger.Destination {
	known := map[string]ledger.Destination{}
	for i := range p.config.Sinks {
		sink := &p.config.Sinks[i]
		kind, err := destinations.Table.Find(sink.Type)
		if err != nil || p.supplied[sink.Name] != nil {
			continue
		}
		where := ledger.Destination{Type: kind.Name}
		if kind.Place != nil {
			where.Region, where.Account, where.Name = kind.Place(kind.Location(sink))
		}
		known[sink.Name] = where
	}
	return known
}

// checkRenewal brings the book to where the next leader would start from, and says what that does.
func (p *Pipeline) checkRenewal(book *ledger.Book, requests []state.Request) (findings []gateway.Finding, err error) {
	renewal, err := book.Renew(time.Now(), ledger.Declared{Pipeline: p.config, Blocks: p.shaping().Blocks, Destinations: p.destinations()}, requests)
	for _, name := range renewal.Reset {
		findings = append(findings, gateway.Finding{Level: gateway.OK, Subject: sink.Subject(name), Message: "it starts over at the next start, as was asked"})
	}
	for _, name := range renewal.Moved {
		findings = append(findings, gateway.Finding{
			Level: gateway.Warning, Subject: sink.Subject(name), Message: "it has another destination than before, so it will start as a new sink",
			Fix: "if that is a mistake, put the old one back before a streamer starts with this file",
		})
	}
	return findings, err
}
