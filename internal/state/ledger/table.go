package ledger

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"hash/crc32"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/shape"
	"github.com/sluice/sluice/internal/source"
)

// Table says what consumers hold under a table's name. It is stored together with the
// snapshots that it causes, so it can be ahead of the checkpoint.
type Table struct {
	Name gateway.TableName `json:"name"`
	// Through is where the stream stood at its last change. It accounts for the log before that.
	Through gateway.Position `json:"through,omitzero"`
	// Identity is as in a source.Captured. Until a look tells the rest, it may end at its slash.
	Identity string `json:"identity"`

	// Sinks lists the sinks whose first snapshot of it has been scheduled or waived.
	Sinks []string `json:"sinks"`
	// Listeners lists the sinks that get its changes but no snapshot rows.
	Listeners []string `json:"listeners,omitempty"`
	// Former lists the sinks that once got it. Omits has, by sink, the letters of the operations that it leaves out.
	Former []string          `json:"former,omitempty"`
	Omits  map[string]string `json:"omits,omitempty"`

	// Gone says that no table has the name. Unlisted says that one does, and cannot be read.
	Gone     bool `json:"gone,omitempty"`
	Unlisted bool `json:"unlisted,omitempty"`
	// Key describes the key that its rows were sent with, or is "" before any.
	Key string `json:"key,omitempty"`
	// Gap, if not "", is why consumers' rows no longer fit. The next look that lists the table acts on it.
	Gap string `json:"gap,omitempty"`
	// Late says that it appeared after the first start, and that no look has yet said whether it had rows by then.
	Late bool `json:"late,omitempty"`

	// Born is where the log created it. Reused says that consumers then held an earlier table's rows,
	// and Empty that it has had no row since.
	Born   gateway.Position `json:"born,omitzero"`
	Reused bool             `json:"reused,omitempty"`
	Empty  bool             `json:"empty,omitempty"`

	// Traits is what the last look encoded, and Logged what the log has shown since.
	Traits json.RawMessage `json:"traits,omitempty"`
	Logged source.Logged   `json:"logged,omitzero"`
	Names  Names           `json:"names,omitzero"`
	// Stale has, by sink, why its consumers' rows may differ from the table's.
	Stale map[string]Staleness `json:"stale,omitempty"`
	// Bases has, by sink, from where on its events give all of the table's rows.
	Bases map[string]Basis `json:"bases,omitempty"`
}

// Basis is the first row of a sink's latest whole snapshot of a table. If that had no row for
// the sink, or the log has the table's whole life, it is Empty, and only a place in the stream.
type Basis struct {
	Position gateway.Position `json:"position"`
	Empty    bool             `json:"empty,omitempty"`
}

// Names has the names of columns under which consumers may hold values.
type Names struct {
	// Numbered has the last look's by their numbers, with "" for a dropped one. Logged has the others that the log has shown since.
	Numbered map[int]string `json:"numbered,omitempty"`
	Logged   []string       `json:"logged,omitempty"`
	// Dropped has the latest that no column has any more.
	Dropped []string `json:"dropped,omitempty"`
}

// ID returns the table's number, or 0 if it has none or that is unknown.
func (t *Table) ID() uint32 {
	text, _, _ := strings.Cut(t.Identity, "/")
	id, _ := strconv.ParseUint(text, 10, 32)
	return uint32(id)
}

// Takes reports whether a sink gets its changes.
func (t *Table) Takes(sink string) bool {
	return slices.Contains(t.Sinks, sink) || slices.Contains(t.Listeners, sink)
}

// Staleness is why a sink's consumers may hold other rows than a table does.
type Staleness struct {
	// Reason is the latest cause, and Since when the first was noticed.
	Reason string    `json:"reason"`
	Since  time.Time `json:"since"`
	// Deletes says that consumers may hold rows that are gone, which a snapshot does not remove.
	Deletes bool `json:"deletes,omitempty"`
}

// Shape is a table's columns at the checkpoint.
type Shape struct {
	Table *gateway.Table `json:"table"`
	Past  shape.Past     `json:"past,omitzero"`
	// Announced says that Table was worked out from a DDL statement that has been
	// sent, so a row that differs from it is not a second DDL.
	Announced bool `json:"announced,omitempty"`
}

// Retired remembers, in bounded room, the names under which consumers may hold rows although no Table says so.
// It errs only by taking a new name for one of them, which costs a TRUNCATE that nobody needed.
type Retired struct {
	Hashes []byte `json:"hashes,omitempty"`
	// All says that there were too many to remember.
	All bool `json:"all,omitempty"`
}

const hashBytes, mostRetired = 4, 4096

func hashOf(name gateway.TableName) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE([]byte(name.String())))
}

// Has reports whether the name may have been added.
func (r *Retired) Has(name gateway.TableName) bool {
	wanted := hashOf(name)
	for hash := range slices.Chunk(r.Hashes, hashBytes) {
		if slices.Equal(hash, wanted) {
			return true
		}
	}
	return r.All
}

// Add remembers a name.
func (r *Retired) Add(name gateway.TableName) {
	switch {
	case r.Has(name):
	case len(r.Hashes) < hashBytes*mostRetired:
		r.Hashes = append(r.Hashes, hashOf(name)...)
	default:
		*r = Retired{All: true}
	}
}

func (r *Retired) validate() error {
	if len(r.Hashes)%hashBytes != 0 {
		return errors.New("a hash is cut short")
	}
	return nil
}
