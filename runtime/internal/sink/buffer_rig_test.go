package sink_test

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
	"github.com/sluice/sluice/internal/wiring"
	"github.com/sluice/sluice/runtime/internal/sink"
	"github.com/sluice/sluice/runtime/internal/sink/buffer"
	"github.com/sluice/sluice/test/fakeaws"
	"github.com/sluice/sluice/test/testbed"
)

const (
	inS3     = "s3://spool/shared"
	inFolder = "folder"
)

var (
	writes    = []string{"PutRecords", "SendMessageBatch"}
	throttled = fakeaws.Faults{Actions: writes, Throttle: 1}
	denied    = fakeaws.Faults{Actions: writes, Denied: true}

	errDeposed = errors.New("deposed")
)

// buffered is a rig whose sink has a buffer with small segments, and the part of a leader and a state that it needs.
type buffered struct {
	*rig
	opening wiring.Opening
	deposed *atomic.Bool
	// at is the checkpoint.
	at gateway.Position
}

func newBuffered(t *testing.T, config gateway.Sink) *buffered {
	if config.Buffer == inFolder {
		config.Buffer = filepath.Join(t.TempDir(), "not", "yet")
	}
	b := &buffered{rig: newRig(t, config), at: gateway.Position{Generation: 1}}
	b.cloud.CreateBucket("spool")
	b.opening = wiring.Opening{Owner: "owner", Exposed: func([]ledger.Rule) string { return "" }}
	b.env.Pace = buffer.Pace{SegmentBytes: 8 << 10, Patience: 20 * time.Millisecond, BarrierPatience: 5 * time.Millisecond, LongestPause: 50 * time.Millisecond}
	return b
}

// open begins a term from the state, and lead also starts it.
func (b *buffered) open() *buffered {
	b.Helper()
	deposed := new(atomic.Bool)
	b.opening.Guard = func() error {
		if deposed.Load() {
			return errDeposed
		}
		return nil
	}
	target, err := sink.Open(b.Context(), b.pipeline, *b.config, b.env)
	b.must(err)
	live, err := target.Live(b.Context(), b.opening)
	b.must(err)
	b.Cleanup(func() { deposed.Store(true); live.Close(); b.must(target.Close()) })
	b.target, b.sink, b.deposed, b.position, b.transaction = target, live, deposed, b.at, nil
	return b
}

func (b *buffered) lead() *buffered {
	b.open().sink.Start()
	return b
}

func (b *buffered) crash() {
	b.deposed.Store(true)
	b.sink.Close()
}

func (b *buffered) patient() context.Context {
	ctx, cancel := context.WithTimeout(b.Context(), testbed.Patience)
	b.Cleanup(cancel)
	return ctx
}

// save stores the sink's record as a state would, and returns what must be called next.
func (b *buffered) save() (durable func()) {
	b.Helper()
	record, durable := b.sink.Delivery()
	if b.opening.Delivery = nil; record != nil {
		book, err := ledger.Decode(map[string][]byte{ledger.DeliveryRecord("out"): ledger.Encode(record)})
		b.must(err)
		b.opening.Delivery = book.Deliveries["out"]
	}
	return durable
}

func (b *buffered) checkpoint() {
	b.Helper()
	b.commit()
	stored, state, err := b.sink.Seal(b.Context())
	b.must(err)
	b.must(stored(b.patient()))
	b.at, b.opening.State = b.position, state
	b.save()()
}

// versions writes a transaction for each version of three keys, and a checkpoint after it.
func (b *buffered) versions(from, to int) {
	b.Helper()
	for version := from; version <= to; version++ {
		for key := range 3 {
			b.update(key, padded(version, 100))
		}
		b.checkpoint()
	}
}

// finish waits until all is delivered, and wants the term to leave nothing behind.
func (b *buffered) finish() {
	b.Helper()
	b.checkpoint()
	testbed.Eventually(b, "the buffer to drain", func() bool {
		record, _ := b.sink.Delivery()
		return record == nil && !b.sink.Backlog().Behind
	})
	b.save()()
	testbed.Eventually(b, "the segments to be deleted", func() bool { return len(b.segments()) == 0 })
}

func (b *buffered) awaitStopped(words ...string) {
	b.Helper()
	testbed.Eventually(b, "the sink to stop for "+words[0], func() bool {
		cause := b.sink.Backlog().Stopped
		return cause != nil && strings.Contains(cause.Error(), words[0])
	})
	b.expectProblem(b.sink.Backlog().Stopped, words...)
	if record, _ := b.sink.Delivery(); record == nil || !record.Stopped || !strings.Contains(record.Error, "; fix: ") || b.target.Failing() == nil || b.sink.Err() != nil {
		b.Fatalf("a stopped sink has the record %+v, is failing with %v, and has failed with %v", record, b.target.Failing(), b.sink.Err())
	}
}

// segments returns the keys or paths of the state's segments, oldest first.
func (b *buffered) segments() []string {
	names := slices.Sorted(maps.Keys(b.cloud.Objects("spool")))
	_ = filepath.WalkDir(b.config.Buffer, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			names = append(names, path)
		}
		return nil
	})
	return slices.DeleteFunc(names, func(name string) bool { return !strings.Contains(name, "/shop/out/owner-") })
}

// swap replaces a segment, or removes it if content is nil, and returns what it held.
func (b *buffered) swap(name string, content []byte) (old []byte) {
	if b.config.Buffer == inS3 {
		old = b.cloud.Objects("spool")[name]
		if b.cloud.DeleteObject("spool", name); content != nil {
			b.cloud.PutObject("spool", name, content)
		}
		return old
	}
	old, _ = os.ReadFile(name)
	if _ = os.Remove(name); content != nil {
		b.must(os.WriteFile(name, content, 0o600))
	}
	return old
}

func inBothPlaces(t *testing.T, test func(*testing.T, *buffered)) {
	t.Parallel()
	for name, place := range map[string]string{"s3": inS3, "folder": inFolder} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newBuffered(t, gateway.Sink{Type: "kinesis", Buffer: place}))
		})
	}
}
