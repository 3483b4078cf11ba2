package source

import (
	"context"

	"github.com/sluice/sluice/gateway"
)

// ReadUnread is Unread, for a source that opens its stream with open.
func ReadUnread(ctx context.Context, s Source, from Boundary, open func() (Stream, error)) (map[gateway.TableName]bool, error) {
	changed := map[gateway.TableName]bool{}
	watermark, err := s.HighWatermark(ctx)
	if err != nil || s.Reached(from, watermark) {
		return changed, err
	}
	stream, err := open()
	if err != nil {
		return changed, err
	}
	defer stream.Close()
	for batch := new(Batch); batch.End == nil || !s.Reached(*batch.End, watermark); {
		if err := stream.Next(ctx, batch); err != nil {
			return changed, err
		}
		for _, change := range batch.Changes {
			changed[change.Table.TableName] = true
		}
	}
	return changed, nil
}
