package kinesis

import (
	"crypto/md5"
	"encoding/binary"
	"fmt"

	"github.com/sluice/sluice/internal/transport/pace"
)

// A route is the first routeBits of a record's hash key. Partition keys share fewer routes, so that each is soon learned.
const routeBits, groupRouteBits = 32, 12

// newShards first takes the shards to be those of a new stream. The answers to writes
// correct that, and follow a resharding, so no permission to list shards is needed.
func newShards(open int) *pace.Shards {
	return pace.NewShards(pace.Load{Bytes: 1_000_000, Count: 1000}, func(route uint64) string {
		return fmt.Sprintf("shardId-%012d", route*uint64(open)>>routeBits)
	})
}

func route(lane, lanes int, group []byte) uint64 {
	if group == nil {
		return uint64(2*lane+1) << (routeBits - 1) / uint64(lanes)
	}
	sum := md5.Sum(partitionKey(group))
	return binary.BigEndian.Uint64(sum[:]) >> (64 - groupRouteBits) << (routeBits - groupRouteBits)
}
