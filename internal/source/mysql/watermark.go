package mysql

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
)

// mark is a Passed token or a high watermark. At counts only on Server, and GTIDs on any.
type mark struct {
	Server string      `json:"server,omitempty"`
	At     coordinates `json:"at"`
	GTIDs  string      `json:"gtids,omitempty"`
	// XIDs are XA transactions of MariaDB whose commit is logged, and may not be visible.
	XIDs []string `json:"xids,omitempty"`
}

// passed covers all that the streams of one server have begun to hand out.
type passed struct {
	mu     sync.Mutex
	server string
	at     coordinates
	gtids  *binlog.Set
	// committing has the mark's XIDs. MariaDB moves its snapshot position past an
	// XA COMMIT before the engine commits, and lists it as prepared until the engine has.
	committing map[string]binlog.GTID
}

func (p *passed) reset() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.server, p.at, p.gtids, p.committing = "", coordinates{}, nil, nil
}

// start takes in a new stream's boundary. What another server alone has can never become visible, and is forgotten.
func (p *passed) start(server connect.Server, done string, at coordinates) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.server != server.ID {
		p.at, p.committing = coordinates{}, nil
	} else if earlier := p.gtids.String(); server.MariaDB && at.before(p.at) {
		done = earlier
	} else if !server.MariaDB {
		done = strings.Trim(done+","+earlier, ",")
	}
	gtids, err := binlog.ParseSet(done)
	if err != nil {
		return err
	}
	if p.server, p.gtids = server.ID, gtids; p.at.before(at) {
		p.at = at
	}
	return nil
}

// add takes in a transaction, and a point in it.
func (p *passed) add(server string, gtid binlog.GTID, at coordinates) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.server == server && p.at.before(at) {
		p.at = at
		p.gtids.Add(gtid)
	} else if p.server == server && !gtid.MariaDB {
		p.gtids.Add(gtid)
	}
}

// commitXA takes in the XA COMMIT that is the transaction gtid.
func (p *passed) commitXA(xid string, gtid binlog.GTID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.committing == nil {
		p.committing = map[string]binlog.GTID{}
	}
	p.committing[xid] = gtid
}

// prepareXA forgets the commit of an id that is in use again, so that its successor holds nothing up.
func (p *passed) prepareXA(xid string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.committing, xid)
}

func (p *passed) mark() (m mark, commits map[string]binlog.GTID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if m.Server, m.At = p.server, p.at; p.gtids != nil {
		m.GTIDs = p.gtids.String()
	}
	return m, maps.Clone(p.committing)
}

// prune forgets the commits that the server no longer lists as prepared, and returns the others.
func (p *passed) prune(commits map[string]binlog.GTID, prepared map[string]bool) (xids []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for xid, gtid := range commits {
		if prepared[xid] {
			xids = append(xids, xid)
		} else if p.committing[xid] == gtid {
			delete(p.committing, xid)
		}
	}
	return xids
}

// Passed asks the server only after an XA COMMIT on MariaDB.
func (s *Source) Passed(ctx context.Context) ([]byte, error) {
	m, commits := s.passed.mark()
	if len(commits) == 0 {
		return marshal(m), nil
	}
	err := s.pool.With(ctx, func(conn *connect.Conn) error {
		still, _, err := listPrepared(ctx, conn)
		if err == nil {
			m.XIDs = s.passed.prune(commits, still)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return marshal(m), nil
}

// AwaitVisible waits until the token's transactions are committed in the storage engine too.
func (s *Source) AwaitVisible(ctx context.Context, token []byte) error {
	var m mark
	if len(token) == 0 {
		return nil
	}
	if err := json.Unmarshal(token, &m); err != nil {
		return fmt.Errorf("reading the low watermark: %w", err)
	}
	if m.GTIDs == "" {
		return nil
	}
	return s.pool.With(ctx, func(conn *connect.Conn) error {
		if !conn.Server.MariaDB {
			return backoff.Poll(ctx, func() (bool, error) {
				row, err := conn.Row(ctx, "SELECT WAIT_FOR_EXECUTED_GTID_SET("+connect.Literal(m.GTIDs)+", 1)")
				return err == nil && row[0] == "0", err
			})
		}
		if m.Server == conn.Server.ID && m.At.File != "" {
			if err := awaitCommitted(ctx, conn, m.At); err != nil {
				return err
			}
			return awaitXACommits(ctx, conn, m.XIDs)
		}
		err := backoff.Poll(ctx, func() (bool, error) {
			missing, err := lackedByMariaDB(ctx, conn, m.GTIDs)
			return missing == "", err
		})
		if err != nil {
			return err
		}
		end, err := readLogEnd(ctx, conn)
		if err != nil {
			return err
		}
		return awaitCommitted(ctx, conn, end.coordinates)
	})
}

// awaitCommitted waits until a read of MariaDB sees the binlog up to at. Outside
// a transaction, the server reports where a snapshot taken now would be.
func awaitCommitted(ctx context.Context, conn *connect.Conn, at coordinates) error {
	return backoff.Poll(ctx, func() (bool, error) {
		rows, err := conn.Rows(ctx, `SHOW STATUS LIKE 'binlog\_snapshot\_%'`)
		var visible coordinates
		for _, row := range rows {
			if strings.EqualFold(row[0], "binlog_snapshot_file") {
				visible.File = row[1]
			} else if strings.EqualFold(row[0], "binlog_snapshot_position") {
				visible.Offset = uint64(atoi(row[1]))
			}
		}
		return !visible.before(at), err
	})
}

func awaitXACommits(ctx context.Context, conn *connect.Conn, xids []string) error {
	if len(xids) == 0 {
		return nil
	}
	return backoff.Poll(ctx, func() (bool, error) {
		still, _, err := listPrepared(ctx, conn)
		xids = slices.DeleteFunc(xids, func(xid string) bool { return !still[xid] })
		return len(xids) == 0, err
	})
}

// HighWatermark returns the end of the binlog.
func (s *Source) HighWatermark(ctx context.Context) (token []byte, err error) {
	err = s.pool.With(ctx, func(conn *connect.Conn) error {
		end, err := readLogEnd(ctx, conn)
		token = marshal(mark{Server: conn.Server.ID, At: end.coordinates})
		return err
	})
	if err != nil {
		return nil, err
	}
	return token, nil
}

// Reached is never true of another server's watermark.
func (s *Source) Reached(at source.Boundary, watermark []byte) bool {
	var m mark
	var r resume
	if json.Unmarshal(watermark, &m) != nil || json.Unmarshal([]byte(at.Resume), &r) != nil {
		return false
	}
	return m.Server == at.Server && !r.Rough && !r.At.before(m.At)
}
