package replication

import (
	"encoding/binary"
	"fmt"
	"net"

	"github.com/sluice/sluice/internal/source/postgres/connect"
	"github.com/sluice/sluice/internal/source/postgres/pgoutput"
)

const (
	frameBuffer = 512 << 10
	frameHeader = 5
	// maxFrame is the most that the server can allocate for one message.
	maxFrame = 1<<30 + frameHeader
)

// frameReader cuts what the server sends into messages, without copying them.
type frameReader struct {
	conn   net.Conn
	socket *connect.Socket
	// buffer[start:end] has been read and not yet taken.
	buffer     []byte
	start, end int
}

func newFrameReader(conn net.Conn) *frameReader {
	return &frameReader{conn: conn, socket: connect.SocketOf(conn), buffer: make([]byte, frameBuffer)}
}

// frameSize returns the size of the next message, as far as it is known.
func (f *frameReader) frameSize() int {
	if f.end-f.start < frameHeader {
		return frameHeader
	}
	return 1 + int(binary.BigEndian.Uint32(f.buffer[f.start+1:]))
}

// next returns the next message if it has been read whole. The body is valid until fill.
func (f *frameReader) next() (kind byte, body []byte, ok bool) {
	size := f.frameSize()
	if size < frameHeader || f.end-f.start < size {
		return 0, nil, false
	}
	frame := f.buffer[f.start : f.start+size]
	f.start += size
	return frame[0], frame[frameHeader:], true
}

// buffered reports whether fill has bytes to work on without waiting for the network.
func (f *frameReader) buffered() bool { return f.socket.Buffered() > 0 }

// fill reads once, after take has found no whole message.
func (f *frameReader) fill() error {
	size := f.frameSize()
	if size < frameHeader || size > maxFrame {
		return fmt.Errorf("%w: its length is %d", pgoutput.ErrMalformed, size)
	}
	rest := f.buffer[f.start:f.end]
	if want := max(size, frameBuffer); want != len(f.buffer) {
		f.buffer = make([]byte, want) // grows for one huge row, and shrinks after it
		copy(f.buffer, rest)
	} else if f.start > 0 {
		copy(f.buffer, rest)
	}
	f.start, f.end = 0, len(rest)
	n, err := f.conn.Read(f.buffer[f.end:])
	f.end += n
	if n > 0 {
		return nil // an error that came with data comes again
	}
	return err
}
