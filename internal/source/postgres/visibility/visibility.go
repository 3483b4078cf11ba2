// Package visibility relates the log to what a read sees. A commit is in the log
// before it is visible, so the low watermark waits for the very transactions that
// were handed out. The high watermark is a message written into the log.
package visibility

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// Tracker follows transactions from being handed out by a stream to being visible. It is safe for concurrent use.
type Tracker struct {
	db     *connect.DB
	passed passedSet
}

// NewTracker returns a Tracker that knows of no transaction.
func NewTracker(db *connect.DB) *Tracker { return &Tracker{db: db} }

// Add records a transaction that a stream has begun to hand out.
func (t *Tracker) Add(xid uint32) { t.passed.add(xid) }

// Reset forgets every transaction, for a log that starts anew.
func (t *Tracker) Reset() { t.passed.clear() }

// xidSnapshot says which transactions a new read sees.
type xidSnapshot struct {
	// next is one past the newest transaction that has ended. A commit that
	// waits for a standby can be at or above it, and is then not in running.
	next    uint64
	running []uint64
}

func (t *Tracker) loadSnapshot(ctx context.Context) (snap xidSnapshot, err error) {
	err = t.db.Transact(ctx, connect.ReadLatest, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, `
			SELECT pg_snapshot_xmax(s)::text::int8, ARRAY(SELECT x::text::int8 FROM pg_snapshot_xip(s) x ORDER BY 1)
			FROM pg_current_snapshot() s`).Scan(&snap.next, &snap.running)
	})
	if err != nil {
		return snap, fmt.Errorf("ask which transactions are visible: %w", err)
	}
	return snap, nil
}

// widen gives an xid from the log its epoch. Postgres keeps those in use within 2^31 of each other.
func (s xidSnapshot) widen(xid uint32) uint64 {
	return s.next + uint64(int64(int32(xid-uint32(s.next))))
}

func (s xidSnapshot) sees(xid uint64) bool {
	_, running := slices.BinarySearch(s.running, xid)
	return xid < s.next && !running
}

// passedSet holds the transactions that were handed out and are not known to be visible.
type passedSet struct {
	mu   sync.Mutex
	xids []uint32
}

func (p *passedSet) add(xid uint32) {
	p.mu.Lock()
	p.xids = append(p.xids, xid)
	p.mu.Unlock()
}

func (p *passedSet) clear() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.xids = nil
}

func (p *passedSet) empty() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.xids) == 0
}

// prune forgets what the snapshot sees, and returns the rest as a token.
func (p *passedSet) prune(snap xidSnapshot) []byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.xids = slices.DeleteFunc(p.xids, func(xid uint32) bool { return snap.sees(snap.widen(xid)) })
	token := []byte{}
	for _, xid := range p.xids {
		token = binary.BigEndian.AppendUint64(token, snap.widen(xid))
	}
	return token
}

// Passed returns the transactions that were handed out and are not visible yet: usually none.
func (t *Tracker) Passed(ctx context.Context) ([]byte, error) {
	if t.passed.empty() {
		return []byte{}, nil
	}
	snap, err := t.loadSnapshot(ctx)
	if err != nil {
		return nil, err
	}
	return t.passed.prune(snap), nil
}

// AwaitVisible returns once a new read sees every transaction in the token.
func (t *Tracker) AwaitVisible(ctx context.Context, passed []byte) error {
	if len(passed)%8 != 0 {
		return errors.New("the list of passed transactions is not one from Postgres")
	}
	if len(passed) == 0 {
		return nil
	}
	return t.awaitSnapshot(ctx, func(snap xidSnapshot) bool {
		for xid := range slices.Chunk(passed, 8) {
			if !snap.sees(binary.BigEndian.Uint64(xid)) {
				return false
			}
		}
		return true
	})
}

// AwaitXIDs returns once a new read sees the transactions, which are numbered as in the log.
func (t *Tracker) AwaitXIDs(ctx context.Context, xids []uint32) error {
	return t.awaitSnapshot(ctx, func(snap xidSnapshot) bool {
		return !slices.ContainsFunc(xids, func(xid uint32) bool { return !snap.sees(snap.widen(xid)) })
	})
}

func (t *Tracker) awaitSnapshot(ctx context.Context, enough func(xidSnapshot) bool) error {
	return backoff.Poll(ctx, func() (bool, error) {
		snap, err := t.loadSnapshot(ctx)
		return err == nil && enough(snap), err
	})
}

// WatermarkPrefix is the prefix of the logical messages that are high watermarks.
const WatermarkPrefix = "sluice"

// Mark commits a logical message and returns its LSN, which is past all that is visible. Asking
// where the log ends would not do: that trails asynchronous commits, which are already visible.
func (t *Tracker) Mark(ctx context.Context) (lsn pglogrepl.LSN, err error) {
	err = t.db.Transact(ctx, connect.Write, func(ctx context.Context, conn *pgx.Conn) error {
		return conn.QueryRow(ctx, "SELECT pg_logical_emit_message(true, $1::text, ''::text)::text", WatermarkPrefix).Scan(&lsn)
	})
	if err != nil {
		return 0, fmt.Errorf("write a watermark: %w", err)
	}
	return lsn, nil
}

// HighWatermark returns a new Mark as a token.
func (t *Tracker) HighWatermark(ctx context.Context) ([]byte, error) {
	lsn, err := t.Mark(ctx)
	if err != nil {
		return nil, err
	}
	return binary.BigEndian.AppendUint64(nil, uint64(lsn)), nil
}

// Reached reports whether a boundary is at or past a high watermark.
func Reached(at source.Boundary, watermark []byte) bool {
	return len(watermark) == 8 && at.Place+1 >= binary.BigEndian.Uint64(watermark)
}
