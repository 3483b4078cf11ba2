package pipeline

import "github.com/sluice/sluice/internal/state/ledger"

// SinkStatus says whether a sink keeps up, as a streamer last stored it.
type SinkStatus struct {
	Name string `json:"name"`
	// State is "ok", "behind" (it is failing, or its buffer is not empty) or "stopped" (it needs a person).
	State string `json:"state"`
	// Error is why its sends fail, or "".
	Error       string `json:"error"`
	BufferBytes int64  `json:"buffer_bytes"`
}

func (p *Pipeline) sinkStatuses(book *ledger.Book) (all []SinkStatus) {
	for _, sink := range p.config.Sinks {
		status := SinkStatus{Name: sink.Name, State: "ok"}
		if delivery := book.Deliveries[sink.Name]; delivery != nil {
			status.State, status.Error, status.BufferBytes = "behind", delivery.Error, delivery.Bytes
			if delivery.Stopped {
				status.State = "stopped"
			}
		}
		all = append(all, status)
	}
	return all
}
