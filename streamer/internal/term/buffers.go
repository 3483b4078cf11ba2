package term

import (
	"context"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/ledger"
)

// DiscardBuffers deletes the segments that the state has just dropped, and any of the sinks that it never listed.
// A bucket that cannot be reached must not keep the slot alive, so it is only named.
func DiscardBuffers(ctx context.Context, config Config, lease state.Lease, owner string, deliveries map[string]*ledger.Delivery, sinks []gateway.Sink) {
	folders := map[string]bool{}
	for name, record := range deliveries {
		if record.Segments != nil {
			config.Log.Warn("discarding what a sink's buffer has not delivered", "sink", name, "bytes", record.Bytes, "folder", record.Segments.Folder)
			folders[record.Segments.Folder] = true
		}
	}
	for _, sink := range sinks {
		if sink.Buffer != "" {
			folders[ledger.BufferFolder(config.Pipeline.Name, &sink)] = true
		}
	}
	for folder := range folders {
		if err := config.Buffers.Discard(ctx, folder, owner, lease.Err); err != nil {
			config.Log.Warn("could not delete a buffer's segments, which hold table data", "cause", err, "fix", "delete "+folder+owner+"-*")
		}
	}
}
