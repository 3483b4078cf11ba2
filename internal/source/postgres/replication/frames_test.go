package replication

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"

	"github.com/sluice/sluice/internal/source/postgres/connect"
	"github.com/sluice/sluice/internal/source/postgres/pgoutput"
)

// slowConn is a connection that yields its data a few bytes at a time.
type slowConn struct {
	net.Conn
	data []byte
	size int
}

func (p *slowConn) Read(dst []byte) (int, error) {
	if len(p.data) == 0 {
		return 0, io.EOF
	}
	n := copy(dst, p.data[:min(p.size, len(p.data))])
	p.data = p.data[n:]
	return n, nil
}

func FuzzFrameReader(f *testing.F) {
	f.Add([]byte("abc"), uint32(0), uint16(0))
	f.Add([]byte("x"), uint32(frameBuffer), uint16(60_000))
	f.Fuzz(func(t *testing.T, body []byte, padding uint32, size uint16) {
		bodies := [][]byte{body, append(make([]byte, padding%(2*frameBuffer)), body...), {}, body}
		conn := &slowConn{size: int(size) + 1}
		for _, body := range bodies {
			conn.data = binary.BigEndian.AppendUint32(append(conn.data, 'd'), uint32(4+len(body)))
			conn.data = append(conn.data, body...)
		}
		conn.data = append(conn.data, "d\x00\x00\x00\x03"...)
		frames := newFrameReader(connect.NewSocket(conn))
		for {
			if _, got, ok := frames.next(); ok {
				if !bytes.Equal(got, bodies[0]) {
					t.Fatalf("got %.40q, want %.40q", got, bodies[0])
				}
				bodies = bodies[1:]
			} else if err := frames.fill(); err != nil {
				if len(bodies) > 0 || !errors.Is(err, pgoutput.ErrMalformed) {
					t.Fatalf("%v, with %d messages to go", err, len(bodies))
				}
				return
			}
		}
	})
}
