package replication

import (
	"bytes"
	"context"
	"encoding/binary"
	"net"
	"testing"
	"time"

	"github.com/jackc/pglogrepl"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/sluice/sluice/internal/source/postgres/connect"
)

// endless is a connection that yields the same bytes again and again, and keeps the last write.
type endless struct {
	net.Conn
	data, written []byte
	at            int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.data[e.at:])
	e.at = (e.at + n) % len(e.data)
	return n, nil
}

func (e *endless) Write(p []byte) (int, error) {
	e.written = append(e.written[:0], p...)
	return len(p), nil
}

func (*endless) SetDeadline(time.Time) error { return nil }

func driverOn(t testing.TB, conn net.Conn) *pgconn.PgConn {
	config, err := pgconn.ParseConfig("host=127.0.0.1 sslmode=disable")
	if err != nil {
		t.Fatal(err)
	}
	driver, err := pgconn.Construct(&pgconn.HijackedConn{Conn: conn, Config: config})
	if err != nil {
		t.Fatal(err)
	}
	return driver
}

// Reporting what was only received as flushed would let the server discard changes that no sink has.
func TestPglogreplCannotReportThatNothingIsFlushed(t *testing.T) {
	const received, flushedAt = 0x1234, frameHeader + 1 + 8
	conn := &endless{}
	f := newFeedback(conn)
	f.noteKeepalive(received, false)
	if flushed := binary.BigEndian.Uint64(f.appendStatus(nil, 0, false)[flushedAt:]); flushed != 0 {
		t.Errorf("Sluice reports %x as flushed", flushed)
	}
	update := pglogrepl.StandbyStatusUpdate{WALWritePosition: received}
	if err := pglogrepl.SendStandbyStatusUpdate(t.Context(), driverOn(t, conn), update); err != nil {
		t.Fatal(err)
	}
	if flushed := binary.BigEndian.Uint64(conn.written[flushedAt:]); flushed != received {
		t.Errorf("pglogrepl now reports %x as flushed, and could replace appendStatus", flushed)
	}
}

// BenchmarkAgainstPgx is why a stream frames messages itself. It reads a message of 250 bytes from memory, or
// writes a status update. The driver is given a context that can be cancelled, as a stream needs.
//
// CPU time of the process for one operation, with -cpu 1 on a busy AMD EPYC, so trust the ratios more than the times:
//
//	                       Sluice               library
//	message, pgconn        17 ns, 0 allocs      780 ns, 4 allocs
//	message, pgproto3      17 ns, 0 allocs      36 ns, 0 allocs
//	status, pglogrepl      390 ns, 4 allocs     240 ns, 2 allocs
//
// pgproto3 alone is close, but cannot say whether a whole message is at hand, which decides when a batch ends.
// Status updates are no faster, and stay here for the reason that the test above shows.
func BenchmarkAgainstPgx(b *testing.B) {
	message, err := (&pgproto3.CopyData{Data: make([]byte, 250)}).Encode(nil)
	if err != nil {
		b.Fatal(err)
	}
	messages := bytes.Repeat(message, 256)
	run := func(name string, step func() error) {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				if err := step(); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()

	frames := newFrameReader(connect.NewSocket(&endless{data: messages}))
	run("message/sluice", func() error {
		for {
			if _, _, ok := frames.next(); ok {
				return nil
			}
			if err := frames.fill(); err != nil {
				return err
			}
		}
	})
	driver := driverOn(b, &endless{data: messages})
	run("message/pgconn", func() error {
		_, err := driver.ReceiveMessage(ctx)
		return err
	})
	frontend := pgproto3.NewFrontend(&endless{data: messages}, nil)
	run("message/pgproto3", func() error {
		_, err := frontend.Receive()
		return err
	})

	f := newFeedback(&endless{})
	run("status/sluice", func() error { return f.write(f.appendStatus(nil, 1, false)) })
	run("status/pglogrepl", func() error {
		return pglogrepl.SendStandbyStatusUpdate(ctx, driver, pglogrepl.StandbyStatusUpdate{WALWritePosition: 1})
	})
}
