package postgres

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	socketBuffer = 64 << 10
	frameBuffer  = 512 << 10
	frameHeader  = 5
	// maxFrame is the most that the server can allocate for one message.
	maxFrame = 1<<30 + frameHeader
	// backlogPause lets data gather in the kernel. The server sends each change by itself, and a
	// reader that keeps pace with it spends most of its time in system calls and wake-ups.
	backlogPause = 5 * time.Millisecond
	// shortPause is for sockets without a low-water mark, such as Unix sockets, whose small buffers fill sooner.
	shortPause = time.Millisecond
	// gatherBytes is the low-water mark during a pause. Without one, each packet would still wake Go's poller.
	gatherBytes = 1 << 20
)

// socket reads in large pieces. It lies below TLS, which would otherwise make a system call for each small record.
type socket struct {
	net.Conn
	buffer *bufio.Reader
	// behind is set by the reading goroutine while what arrives is old, so that a pause costs no latency.
	behind bool
	// short says that the last read found little.
	short bool
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func newSocket(conn net.Conn) *socket {
	s := &socket{Conn: conn}
	s.buffer = bufio.NewReaderSize(readerFunc(s.gather), socketBuffer)
	return s
}

func buffered(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return newSocket(conn), nil
	}
}

func (s *socket) Read(p []byte) (int, error) { return s.buffer.Read(p) }

func (s *socket) gather(p []byte) (int, error) {
	if s.behind && s.short {
		if err := s.pause(); err != nil {
			return 0, err
		}
	}
	n, err := s.Conn.Read(p)
	s.short = n < socketBuffer
	return n, err
}

func (s *socket) pause() error {
	if s.setLowWater(gatherBytes) != nil {
		time.Sleep(shortPause)
		return nil
	}
	time.Sleep(backlogPause)
	return s.setLowWater(1)
}

func (s *socket) setLowWater(bytes int) error {
	conn, ok := s.Conn.(*net.TCPConn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) { err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes) })
	return cmp.Or(closed, err)
}

// wire cuts what the server sends into messages, without copying them.
type wire struct {
	conn   net.Conn
	socket *socket
	// buffer[start:end] has been read and not yet taken.
	buffer     []byte
	start, end int
}

func newWire(conn net.Conn) *wire {
	below := conn
	if secure, ok := conn.(*tls.Conn); ok {
		below = secure.NetConn()
	}
	return &wire{conn: conn, socket: below.(*socket), buffer: make([]byte, frameBuffer)}
}

// frameSize returns the size of the next message, as far as it is known.
func (w *wire) frameSize() int {
	if w.end-w.start < frameHeader {
		return frameHeader
	}
	return 1 + int(binary.BigEndian.Uint32(w.buffer[w.start+1:]))
}

// take returns the next message if it has been read whole. The body is valid until fill.
func (w *wire) take() (kind byte, body []byte, ok bool) {
	size := w.frameSize()
	if size < frameHeader || w.end-w.start < size {
		return 0, nil, false
	}
	frame := w.buffer[w.start : w.start+size]
	w.start += size
	return frame[0], frame[frameHeader:], true
}

// atHand reports whether fill has bytes to work on without waiting for the network.
func (w *wire) atHand() bool { return w.socket.buffer.Buffered() > 0 }

// fill reads once, after take has found no whole message.
func (w *wire) fill() error {
	size := w.frameSize()
	if size < frameHeader || size > maxFrame {
		return fmt.Errorf("%w: its length is %d", errMalformed, size)
	}
	rest := w.buffer[w.start:w.end]
	if want := max(size, frameBuffer); want != len(w.buffer) {
		w.buffer = make([]byte, want) // grows for one huge row, and shrinks after it
		copy(w.buffer, rest)
	} else if w.start > 0 {
		copy(w.buffer, rest)
	}
	w.start, w.end = 0, len(rest)
	n, err := w.conn.Read(w.buffer[w.end:])
	w.end += n
	if n > 0 {
		return nil // an error that came with data comes again
	}
	return err
}
