package replication

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"time"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/google/uuid"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source/mysql/binlog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/problem"
)

const (
	heartbeat = 500 * time.Millisecond
	// silenceLimit is how long the server may send nothing. It may take
	// searchLimit at first, while it looks through a file for where to start.
	silenceLimit = 15 * time.Second
	searchLimit  = 2 * time.Minute
	// pollInterval is the longest single wait for the server.
	pollInterval = 50 * time.Millisecond
	// stallLimit is how long the server waits for a reader that a sink holds up.
	stallLimit = 14 * 24 * time.Hour
	// hangUpTimeout is how long an earlier connection may take to end. A closed one is noticed within two heartbeats.
	hangUpTimeout = 2 * time.Second
)

// dump is the replication connection. It has no goroutine and no queue: while
// nobody reads, the socket's buffers fill and the server waits.
type dump struct {
	conn    *connect.Conn
	parser  binlog.Parser
	payload binlog.Payload
	// silentFor is how long the reader has waited since the last byte.
	silentFor, silenceLimit time.Duration
}

// startDump asks for the transactions that are not in the set. The replica's
// ids follow from the owner, so the server itself ends an earlier connection that EndEarlierDump could not.
func startDump(ctx context.Context, conn *connect.Conn, owner string, serverID uint32, after string) (*dump, error) {
	hash := replicaHash(owner)
	if serverID == 0 {
		// People number servers from 1, and RDS stays below 1<<31.
		serverID = binary.BigEndian.Uint32(hash[16:]) | 1<<31
		if serverID == conn.Server.ServerID {
			serverID ^= 1
		}
	}
	set, err := binlog.ParseSet(after)
	if err != nil {
		return nil, err
	}
	session := fmt.Sprintf(`SET net_write_timeout = %d, @master_binlog_checksum = 'NONE', @source_binlog_checksum = 'NONE',
		@master_heartbeat_period = %[2]d, @source_heartbeat_period = %[2]d, @slave_uuid = '%[3]s', @replica_uuid = '%[3]s'`,
		int(stallLimit.Seconds()), heartbeat.Nanoseconds(), uuid.UUID(hash[:16]))
	le := binary.LittleEndian
	var command byte
	var request []byte
	if conn.Server.MariaDB {
		session += ", @mariadb_slave_capability = 4, @slave_gtid_strict_mode = 1, @slave_connect_state = " +
			connect.Literal(after)
		command, request = gomysql.COM_BINLOG_DUMP, le.AppendUint32([]byte{4, 0, 0, 0, 0, 0}, serverID) // offset, flags, id
	} else {
		gtids := set.Encode()
		request = le.AppendUint64(le.AppendUint32(le.AppendUint32([]byte{0, 0}, serverID), 0), 4) // flags, id, no file, offset
		command, request = gomysql.COM_BINLOG_DUMP_GTID, append(le.AppendUint32(request, uint32(len(gtids))), gtids...)
	}
	if err := conn.Exec(ctx, session); err != nil {
		return nil, err
	}
	if err := EndEarlierDump(ctx, conn, owner); err != nil {
		return nil, err
	}
	return &dump{conn: conn, silenceLimit: searchLimit}, conn.Send(command, request)
}

func replicaHash(owner string) [sha256.Size]byte {
	return sha256.Sum256([]byte("sluice replica " + owner))
}

// DumpLock is the named lock that marks an owner's replication connection, as an SQL literal.
func DumpLock(owner string) string { return fmt.Sprintf("'sluice_%.16x'", replicaHash(owner)) }

// EndEarlierDump ends the owner's earlier replication connection, and takes its lock once it is gone. The server
// never reads from such a connection, so it would keep a closed one until the next has begun.
// An error from the server is ignored. It means that the holder has just left or is another user's,
// or that the server has no named locks.
func EndEarlierDump(ctx context.Context, conn *connect.Conn, owner string) error {
	lock := DumpLock(owner)
	taken, err := conn.Row(ctx, fmt.Sprintf("SELECT GET_LOCK(%s, 0)", lock))
	if err != nil || taken[0] != "0" {
		return connect.IgnoreServerError(err)
	}
	// The server looks the id up itself: a proxy would take a number for one of its own sessions.
	if err := connect.IgnoreServerError(conn.Exec(ctx, fmt.Sprintf("KILL IS_USED_LOCK(%s)", lock))); err != nil {
		return err
	}
	return connect.IgnoreServerError(conn.Exec(ctx, fmt.Sprintf("DO GET_LOCK(%s, %d)", lock, int(hangUpTimeout.Seconds()))))
}

func (d *dump) ready() bool { return d.payload.Active() || d.conn.Ready() }

// await waits a moment for an event.
func (d *dump) await() error {
	before := d.conn.Received()
	if err := d.conn.Await(pollInterval); err != nil {
		return err
	}
	if d.conn.Received() != before {
		d.silentFor = 0
	} else if d.silentFor += pollInterval; d.silentFor > d.silenceLimit {
		return fmt.Errorf("the server has sent nothing for %v, not even a heartbeat", d.silenceLimit)
	}
	return nil
}

// take returns the event that is ready. It is valid until the next await.
func (d *dump) take() (binlog.Event, error) {
	packet, err := d.conn.Take()
	if err != nil {
		return binlog.Event{}, explainDump(err)
	}
	if connect.IsEOF(packet) {
		return binlog.Event{}, errors.New("the server ended the binlog stream")
	}
	return d.parser.Parse(packet[1:])
}

// explainDump reads the text of error 1236, which stands for many things.
func explainDump(err error) error {
	mentions := func(phrases ...string) bool {
		for _, phrase := range phrases {
			if strings.Contains(err.Error(), phrase) {
				return true
			}
		}
		return false
	}
	switch code := connect.Code(err); {
	case code == gomysql.ER_SPECIFIC_ACCESS_DENIED_ERROR || code == gomysql.ER_ACCESS_DENIED_ERROR:
		return &gateway.Problem{Err: fmt.Errorf("reading the binlog: %w", err),
			Fix: "GRANT REPLICATION SLAVE ON *.* to the source's user"}
	case code != gomysql.ER_MASTER_FATAL_ERROR_READING_BINLOG:
	case mentions("purged", "Could not find GTID state"):
		return problem.PositionLost("the server has purged the binlog of transactions that were not yet read: "+err.Error(),
			problem.PurgedFix)
	case mentions("more GTIDs", "not in the master's binlog", "missing the GTID"):
		return problem.PositionLost("the server lacks transactions that were already read: "+err.Error(), problem.LackingFix)
	case mentions("anonymous transaction"):
		return errAnonymous
	case mentions("GTID_MODE"):
		return &gateway.Problem{Err: fmt.Errorf("gtid_mode is not ON: %w", err), Fix: problem.GtidFix("OFF")}
	}
	return fmt.Errorf("reading the binlog: %w", err)
}

var errAnonymous = problem.PositionLost("the binlog holds a transaction without a GTID, written while gtid_mode was not ON",
	"keep gtid_mode ON")
