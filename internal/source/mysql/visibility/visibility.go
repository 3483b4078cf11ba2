// Package visibility relates the binlog to what a read sees. A transaction is
// logged before the storage engine commits it, so the low watermark waits for the
// very transactions that were handed out. The high watermark is the binlog's end.
package visibility

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/binlog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/position"
)

// watermark is the token of a low or a high watermark. At is valid only on Server, and GTIDs on any server.
type watermark struct {
	Server string               `json:"server,omitempty"`
	At     position.Coordinates `json:"at"`
	GTIDs  string               `json:"gtids,omitempty"`
	// XIDs are XA transactions of MariaDB whose commit is logged, and may not be visible.
	XIDs []string `json:"xids,omitempty"`
}

// Tracker holds all that the streams of one server have begun to hand out. It is safe for concurrent use.
type Tracker struct {
	pool *connect.Pool

	mu     sync.Mutex
	server string
	at     position.Coordinates
	gtids  *binlog.Set
	// committing has the watermark's XIDs. MariaDB moves its snapshot position past an
	// XA COMMIT before the engine commits, and lists it as prepared until the engine has.
	committing map[string]binlog.GTID
}

// NewTracker returns a Tracker that knows of no transaction.
func NewTracker(pool *connect.Pool) *Tracker { return &Tracker{pool: pool} }

// XACommits counts the XA commits that are not known to be visible.
func (t *Tracker) XACommits() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.committing)
}

// Reset forgets every transaction, for a log that starts anew.
func (t *Tracker) Reset() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.server, t.at, t.gtids, t.committing = "", position.Coordinates{}, nil, nil
}

// Start records a new stream's boundary. Transactions that only another server has can never
// become visible on this one, so they are forgotten.
func (t *Tracker) Start(server connect.Server, done string, at position.Coordinates) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.server != server.ID {
		t.at, t.committing = position.Coordinates{}, nil
	} else if earlier := t.gtids.String(); server.MariaDB && at.Before(t.at) {
		done = earlier
	} else if !server.MariaDB {
		done = strings.Trim(done+","+earlier, ",")
	}
	gtids, err := binlog.ParseSet(done)
	if err != nil {
		return err
	}
	t.server, t.gtids = server.ID, gtids
	if t.at.Before(at) {
		t.at = at
	}
	return nil
}

// Add records a transaction, and a point in it.
func (t *Tracker) Add(server string, gtid binlog.GTID, at position.Coordinates) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.server == server && t.at.Before(at) {
		t.at = at
		t.gtids.Add(gtid)
	} else if t.server == server && !gtid.MariaDB {
		t.gtids.Add(gtid)
	}
}

// CommitXA records the XA COMMIT that is the transaction gtid.
func (t *Tracker) CommitXA(xid string, gtid binlog.GTID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.committing == nil {
		t.committing = map[string]binlog.GTID{}
	}
	t.committing[xid] = gtid
}

// PrepareXA forgets the commit of an id that is in use again, so that nobody waits for the new transaction in its place.
func (t *Tracker) PrepareXA(xid string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.committing, xid)
}

func (t *Tracker) current() (w watermark, commits map[string]binlog.GTID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w.Server, w.At = t.server, t.at
	if t.gtids != nil {
		w.GTIDs = t.gtids.String()
	}
	return w, maps.Clone(t.committing)
}

// prune forgets the commits that the server no longer lists as prepared, and returns the others.
func (t *Tracker) prune(commits map[string]binlog.GTID, prepared map[string]bool) (xids []string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for xid, gtid := range commits {
		if prepared[xid] {
			xids = append(xids, xid)
		} else if t.committing[xid] == gtid {
			delete(t.committing, xid)
		}
	}
	return xids
}

// Passed returns a token for all that has been handed out. It asks the server only after an XA COMMIT on MariaDB.
func (t *Tracker) Passed(ctx context.Context) ([]byte, error) {
	w, commits := t.current()
	if len(commits) == 0 {
		return position.Marshal(w), nil
	}
	err := t.pool.With(ctx, func(conn *connect.Conn) error {
		still, _, err := ListPrepared(ctx, conn)
		if err == nil {
			w.XIDs = t.prune(commits, still)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return position.Marshal(w), nil
}

// AwaitVisible waits until the token's transactions are committed in the storage engine too.
func (t *Tracker) AwaitVisible(ctx context.Context, token []byte) error {
	var w watermark
	if len(token) == 0 {
		return nil
	}
	if err := json.Unmarshal(token, &w); err != nil {
		return fmt.Errorf("reading the low watermark: %w", err)
	}
	if w.GTIDs == "" {
		return nil
	}
	return t.pool.With(ctx, func(conn *connect.Conn) error {
		if !conn.Server.MariaDB {
			return backoff.Poll(ctx, func() (bool, error) {
				row, err := conn.Row(ctx, "SELECT WAIT_FOR_EXECUTED_GTID_SET("+connect.Literal(w.GTIDs)+", 1)")
				return err == nil && row[0] == "0", err
			})
		}
		if w.Server == conn.Server.ID && w.At.File != "" {
			if err := AwaitCommitted(ctx, conn, w.At); err != nil {
				return err
			}
			return awaitXACommits(ctx, conn, w.XIDs)
		}
		err := backoff.Poll(ctx, func() (bool, error) {
			missing, err := position.MissingOnMariaDB(ctx, conn, w.GTIDs)
			return missing == "", err
		})
		if err != nil {
			return err
		}
		end, err := position.ReadLogEnd(ctx, conn)
		if err != nil {
			return err
		}
		return AwaitCommitted(ctx, conn, end.Coordinates)
	})
}

// AwaitCommitted waits until a read of MariaDB sees the binlog up to at. Outside
// a transaction, the server reports where a snapshot taken now would be.
func AwaitCommitted(ctx context.Context, conn *connect.Conn, at position.Coordinates) error {
	return backoff.Poll(ctx, func() (bool, error) {
		rows, err := conn.Rows(ctx, `SHOW STATUS LIKE 'binlog\_snapshot\_%'`)
		var visible position.Coordinates
		for _, row := range rows {
			if strings.EqualFold(row[0], "binlog_snapshot_file") {
				visible.File = row[1]
			} else if strings.EqualFold(row[0], "binlog_snapshot_position") {
				visible.Offset = uint64(connect.Int(row[1]))
			}
		}
		return !visible.Before(at), err
	})
}

func awaitXACommits(ctx context.Context, conn *connect.Conn, xids []string) error {
	if len(xids) == 0 {
		return nil
	}
	return backoff.Poll(ctx, func() (bool, error) {
		still, _, err := ListPrepared(ctx, conn)
		xids = slices.DeleteFunc(xids, func(xid string) bool { return !still[xid] })
		return len(xids) == 0, err
	})
}

// HighWatermark returns the end of the binlog.
func (t *Tracker) HighWatermark(ctx context.Context) (token []byte, err error) {
	err = t.pool.With(ctx, func(conn *connect.Conn) error {
		end, err := position.ReadLogEnd(ctx, conn)
		token = position.Marshal(watermark{Server: conn.Server.ID, At: end.Coordinates})
		return err
	})
	if err != nil {
		return nil, err
	}
	return token, nil
}

// Reached reports whether a boundary is at or past a high watermark. It is never true of another server's watermark.
func Reached(at source.Boundary, token []byte) bool {
	var w watermark
	var r position.Resume
	if json.Unmarshal(token, &w) != nil || json.Unmarshal([]byte(at.Resume), &r) != nil {
		return false
	}
	return w.Server == at.Server && !r.Approximate && !r.At.Before(w.At)
}
