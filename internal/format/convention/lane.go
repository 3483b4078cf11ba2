package convention

import (
	"crypto/sha256"
	"fmt"
	"math/big"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway"
)

// Hasher hashes tables and keys. The zero value is ready, for one goroutine.
type Hasher struct{ scratch []byte }

// Hash returns the XXH64 of the table's schema and name, each followed by a zero
// byte, and then of row's key. A nil row hashes the table alone, as a table without a key does.
func (h *Hasher) Hash(table *gateway.Table, row gateway.Row) uint64 {
	text := append(append(h.scratch[:0], table.Schema...), 0)
	text = append(append(text, table.Name...), 0)
	if row != nil {
		text = table.AppendKey(text, row)
	}
	h.scratch = text
	return xxhash.Sum64(text)
}

// HashGroup returns the XXH64 of a group's JSON, which takes the place of a key's hash.
func HashGroup(group []byte) uint64 { return xxhash.Sum64(group) }

// Digest returns the SHA-256, in hex, that stands for a custom message's group where the service would refuse it.
func Digest(group []byte) []byte { return fmt.Appendf(nil, "%x", sha256.Sum256(group)) }

// Lane returns the lane of a hash.
func Lane(hash uint64, lanes int) int { return int(hash % uint64(lanes)) }

// HashKey returns a lane's Kinesis hash key: the middle of its share of the
// 128-bit range, so that no rounding of a shard's bounds moves it to a neighbour.
func HashKey(lane, lanes int) *big.Int {
	key := big.NewInt(int64(2*lane + 1))
	return key.Div(key.Lsh(key, 127), big.NewInt(int64(lanes)))
}
