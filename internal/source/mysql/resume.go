package mysql

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"regexp"
	"slices"
	"strings"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/binlog"
	"github.com/sluice/sluice/internal/source/mysql/connect"
)

// coordinates is a point in one server's binlog. It means nothing on another.
type coordinates struct {
	File   string `json:"file,omitempty"`
	Offset uint64 `json:"offset,omitempty"`
}

// before compares files by their numbers, which outgrow their six digits.
func (c coordinates) before(d coordinates) bool {
	if c.File == d.File {
		return c.Offset < d.Offset
	}
	number := func(file string) int { return atoi(file[strings.LastIndexByte(file, '.')+1:]) }
	return number(c.File) < number(d.File)
}

// resume is a Boundary's Resume.
type resume struct {
	// Done is the GTID set of the transactions before the boundary.
	Done string `json:"done"`
	// At is where the boundary lies. If it is Rough, transactions before At may be missing from Done.
	At    coordinates `json:"at"`
	Rough bool        `json:"rough,omitempty"`
	// Prepared lists the undecided XA transactions in Done, oldest first.
	Prepared []prepared `json:"prepared,omitempty"`
	// Unchecked says that XA transactions may have been prepared before the first start.
	Unchecked bool `json:"unchecked,omitempty"`
}

// prepared is an XA transaction whose rows are logged, and whose outcome is not.
type prepared struct {
	XID  string `json:"xid"`
	GTID string `json:"gtid"`
	// Before is the GTID set from which to read its rows again.
	Before string `json:"before"`
	// EmptyUnder is the selection of tables under which it has no rows, or "".
	// An abandoned transaction on other tables then needs no old binlog.
	EmptyUnder string `json:"empty_under,omitempty"`

	// rows is nil until they have been read.
	rows *spool
}

// selection identifies the source's patterns.
func (s *Source) selection() string {
	hash := fnv.New64a()
	_, _ = fmt.Fprintf(hash, "%q %q", s.config.Tables, s.config.ExcludeTables)
	return fmt.Sprintf("%x", hash.Sum64())
}

// restart returns the GTID set after which the server must start to send.
func (r *resume) restart(selection string) string {
	for _, p := range r.Prepared {
		if p.EmptyUnder != selection {
			return p.Before
		}
	}
	return r.Done
}

func (r *resume) boundary(place uint64, server string) source.Boundary {
	return source.Boundary{Place: place, Resume: string(marshal(r)), Server: server}
}

// marshal is for structs of strings and numbers, which cannot fail.
func marshal(value any) []byte {
	text, _ := json.Marshal(value)
	return text
}

func parseResume(at source.Boundary) (r resume, err error) {
	err = json.Unmarshal([]byte(at.Resume), &r)
	if err == nil {
		_, err = binlog.ParseSet(r.Done)
	}
	if err != nil {
		return r, lost("the checkpoint is not one of a MySQL source", "point the pipeline at the database that it was started on")
	}
	return r, nil
}

func lost(cause, fix string) error {
	return &gateway.Problem{Err: fmt.Errorf("%w: %s", source.ErrPositionLost, cause), Fix: fix}
}

const (
	purgedFix  = "keep the binlog for longer (binlog_expire_logs_seconds; on RDS, binlog retention hours), or point the url at a replica that still has it"
	lackingFix = "point the url at a server that has them; if this one is a replica, let it catch up"
)

var gtidOwner = regexp.MustCompile(`#\d+`)

// verifyResume returns ErrPositionLost unless the server has every transaction
// that was read, and still logs all others. MariaDB judges more when the dump starts.
func verifyResume(ctx context.Context, conn *connect.Conn, server string, from resume, restart string) error {
	if from.Done != "" && strings.Contains(from.Done, ":") == conn.Server.MariaDB {
		return lost("the checkpoint is from the other of MySQL and MariaDB, whose GTIDs differ", "point the url at the server that the pipeline was started on")
	}
	end, err := readLogEnd(ctx, conn)
	if err != nil {
		return err
	}
	if server == conn.Server.ID && end.before(from.At) {
		return lost(fmt.Sprintf("the binlog ends at %s:%d, before the checkpoint at %s:%d, so it was reset or cut short",
			end.File, end.Offset, from.At.File, from.At.Offset), lackingFix)
	}
	if conn.Server.MariaDB {
		return verifyMariaDB(ctx, conn, from.Done, restart)
	}
	// A transaction is logged, and so sent, while it is still owned and not yet executed.
	owned, err := conn.Row(ctx, "SELECT @@global.gtid_owned")
	if err != nil {
		return err
	}
	row, err := conn.Row(ctx, fmt.Sprintf("SELECT GTID_SUBTRACT(GTID_SUBTRACT(%s, %s), @@global.gtid_executed), GTID_SUBTRACT(@@global.gtid_purged, %s)",
		connect.Literal(from.Done), connect.Literal(gtidOwner.ReplaceAllString(owned[0], "")), connect.Literal(restart)))
	switch {
	case err != nil:
		return err
	case row[0] != "":
		return lost(fmt.Sprintf("the server lacks transactions that were already read (%.200s)", row[0]), lackingFix)
	case row[1] != "":
		return lost(fmt.Sprintf("the server has purged the binlog of transactions that were not yet read (%.200s)", row[1]), purgedFix)
	}
	return nil
}

func verifyMariaDB(ctx context.Context, conn *connect.Conn, done, restart string) error {
	missing, err := lackedByMariaDB(ctx, conn, done)
	if err != nil {
		return err
	}
	if missing != "" {
		return lost(fmt.Sprintf("the server lacks transactions that were already read (%s)", missing), lackingFix)
	}
	files, err := conn.Rows(ctx, "SHOW BINARY LOGS")
	if err != nil || len(files) == 0 {
		return err
	}
	row, err := conn.Row(ctx, "SELECT @@global.gtid_strict_mode, BINLOG_GTID_POS("+connect.Literal(files[0][0])+", 4)")
	if err != nil {
		return unlessRefused(err)
	}
	purged, err := binlog.ParseSet(row[1])
	if err != nil {
		return err
	}
	start, err := binlog.ParseSet(restart)
	if err != nil {
		return err
	}
	read := start.Domains()
	for domain, last := range purged.Domains() {
		// Only strict mode keeps the numbers of different servers in order.
		if have, known := read[domain]; !known || (row[0] == "1" || have.Server == last.Server) && have.Number < last.Number {
			return lost(fmt.Sprintf("the server has purged the binlog of transactions that were not yet read (up to %s)", last), purgedFix)
		}
	}
	return nil
}

// lackedByMariaDB returns a GTID of the set that the server has neither logged nor applied, or "".
// The server itself would pass over a whole domain that it does not know.
func lackedByMariaDB(ctx context.Context, conn *connect.Conn, gtids string) (string, error) {
	set, err := binlog.ParseSet(gtids)
	if err != nil {
		return "", err
	}
	row, err := conn.Row(ctx, "SELECT CONCAT_WS(',', @@global.gtid_binlog_state, @@global.gtid_slave_pos)")
	if err != nil {
		return "", err
	}
	for domain, want := range set.Domains() {
		if !slices.ContainsFunc(strings.Split(row[0], ","), func(text string) bool {
			one, err := binlog.ParseSet(text)
			if err != nil {
				return false
			}
			have, found := one.Domains()[domain]
			return found && have.Server == want.Server && have.Number >= want.Number
		}) {
			return want.String(), nil
		}
	}
	return "", nil
}

// logEnd is the end of the binlog, and the databases that it is limited to or leaves out.
type logEnd struct {
	coordinates
	only, except string
}

func (e logEnd) logs(schema string) bool {
	return slices.Contains(strings.Split(cmp.Or(e.only, e.except), ","), schema) == (e.only != "")
}

func readLogEnd(ctx context.Context, conn *connect.Conn) (logEnd, error) {
	query, privilege := "SHOW BINARY LOG STATUS", "REPLICATION CLIENT"
	if version := conn.Server.Version; conn.Server.MariaDB {
		query, privilege = "SHOW MASTER STATUS", "BINLOG MONITOR"
	} else if strings.HasPrefix(version, "8.0.") || strings.HasPrefix(version, "8.1.") || strings.HasPrefix(version, "5.") {
		query = "SHOW MASTER STATUS"
	}
	rows, err := conn.Rows(ctx, query)
	switch {
	case connect.Code(err) == gomysql.ER_SPECIFIC_ACCESS_DENIED_ERROR:
		return logEnd{}, &gateway.Problem{
			Err: fmt.Errorf("the user lacks %s, which finding the end of the binlog needs", privilege),
			Fix: grantFix(ctx, conn, privilege+" ON *.*"),
		}
	case err != nil:
		return logEnd{}, err
	case len(rows) == 0:
		return logEnd{}, &gateway.Problem{
			Err: fmt.Errorf("server %s has no binlog (log_bin)", conn.Server.ID),
			Fix: "start it with --log-bin; on Aurora, use the cluster's writer endpoint",
		}
	}
	return logEnd{coordinates{rows[0][0], uint64(atoi(rows[0][1]))}, rows[0][2], rows[0][3]}, nil
}

// Backlog sums the binlog after the boundary: all of it, for another server's boundary. MySQL retains nothing for a reader.
func (s *Source) Backlog(ctx context.Context, at source.Boundary) (backlog source.Backlog, err error) {
	from, err := parseResume(at)
	if err != nil {
		return backlog, err
	}
	err = s.pool.With(ctx, func(conn *connect.Conn) error {
		if conn.Server.ID != at.Server {
			from.At = coordinates{}
		}
		files, err := conn.Rows(ctx, "SHOW BINARY LOGS")
		for _, file := range files {
			if size := int64(atoi(file[1])); file[0] == from.At.File {
				backlog.Behind += max(size-int64(from.At.Offset), 0)
			} else if from.At.before(coordinates{File: file[0]}) {
				backlog.Behind += size
			}
		}
		return err
	})
	return backlog, err
}
