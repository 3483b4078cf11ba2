package pipeline

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/state/ledger"
)

// SinkStatus says whether a sink keeps up, as a streamer last stored it.
type SinkStatus struct {
	Name string `json:"name"`
	// State is "ok", "behind" (it is failing, or its buffer is not empty) or "stopped" (it needs a person).
	State string `json:"state"`
	// Error is why its sends fail, or "".
	Error       string `json:"error"`
	BufferBytes int64  `json:"buffer_bytes"`
	// LagSeconds is the checkpoint's age or, if that is more, how long its buffer has held the oldest message.
	LagSeconds float64 `json:"lag_seconds"`
}

// Sinks returns that part of Status, and needs only the state while the declaration has its database's address.
func (p *Pipeline) Sinks(ctx context.Context) ([]SinkStatus, error) {
	book, _, err := p.readOwnState(ctx)
	if err != nil {
		return nil, err
	}
	return p.sinkStatuses(book), nil
}

func (p *Pipeline) sinkStatuses(book *ledger.Book) (all []SinkStatus) {
	undeclared := maps.Clone(book.Deliveries)
	for _, sink := range p.config.Sinks {
		all = append(all, sinkStatus(sink.Name, &book.Head, book.Deliveries[sink.Name]))
		delete(undeclared, sink.Name)
	}
	for _, name := range slices.Sorted(maps.Keys(undeclared)) {
		if delivery := *undeclared[name]; delivery.Bytes > 0 {
			delivery.Stopped, delivery.Error = true, "the file no longer has this sink; fix: put it back until its buffer is empty"
			all = append(all, sinkStatus(name, &book.Head, &delivery))
		}
	}
	return all
}

func sinkStatus(name string, head *ledger.Head, delivery *ledger.Delivery) SinkStatus {
	status := SinkStatus{Name: name, State: "ok", LagSeconds: secondsSince(head.Time)}
	if delivery == nil {
		return status
	}
	status.State, status.Error, status.BufferBytes = "behind", delivery.Error, delivery.Bytes
	status.LagSeconds = max(status.LagSeconds, secondsSince(delivery.Since))
	if delivery.Stopped {
		status.State = "stopped"
	}
	return status
}

// secondsSince is 0 for the zero time.
func secondsSince(then time.Time) float64 {
	if then.IsZero() {
		return 0
	}
	return max(0, float64(time.Since(then).Milliseconds())/1000)
}
