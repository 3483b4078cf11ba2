package state

import (
	"context"
	"slices"
)

// Sweep drops every blob but those to keep.
func Sweep(ctx context.Context, lease Lease, keep []string) error {
	blobs, err := lease.Blobs(ctx)
	for _, blob := range blobs {
		if err == nil && !slices.Contains(keep, blob) {
			err = lease.DropBlob(ctx, blob)
		}
	}
	return err
}
