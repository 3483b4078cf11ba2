package connect

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
)

const (
	socketBuffer = 64 << 10
	// backlogPause lets data gather in the kernel. The server sends each change by itself, and a
	// reader that keeps pace with it spends most of its time in system calls and wake-ups.
	backlogPause = 5 * time.Millisecond
	// shortPause is for sockets without a low-water mark, such as Unix sockets, whose small buffers fill sooner.
	shortPause = time.Millisecond
	// gatherBytes is the low-water mark during a pause. Without one, each packet would still wake Go's poller.
	gatherBytes = 1 << 20
)

// Socket reads in large pieces. It lies below TLS, which would otherwise make a system call for each small record.
type Socket struct {
	net.Conn
	// reading is for pgx, which drains a failed connection while its background reader may still be in Read.
	reading sync.Mutex
	buffer  *bufio.Reader
	// Behind is set by the reading goroutine while what arrives is old or of no use, so that a pause costs little latency.
	Behind bool
	// lastReadShort says that the last read found little.
	lastReadShort bool
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// NewSocket buffers the reads of a connection.
func NewSocket(conn net.Conn) *Socket {
	s := &Socket{Conn: conn}
	s.buffer = bufio.NewReaderSize(readerFunc(s.gather), socketBuffer)
	return s
}

func buffered(dial pgconn.DialFunc) pgconn.DialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return NewSocket(conn), nil
	}
}

// SocketOf returns the Socket below a connection that a DB opened.
func SocketOf(conn net.Conn) *Socket {
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	return conn.(*Socket)
}

// Buffered returns how many bytes can be read without waiting for the network.
func (s *Socket) Buffered() int { return s.buffer.Buffered() }

func (s *Socket) Read(p []byte) (int, error) {
	s.reading.Lock()
	defer s.reading.Unlock()
	return s.buffer.Read(p)
}

func (s *Socket) gather(p []byte) (int, error) {
	if s.Behind && s.lastReadShort {
		if err := s.pause(); err != nil {
			return 0, err
		}
	}
	n, err := s.Conn.Read(p)
	s.lastReadShort = n < socketBuffer
	return n, err
}

func (s *Socket) pause() error {
	if s.setLowWater(gatherBytes) != nil {
		time.Sleep(shortPause)
		return nil
	}
	time.Sleep(backlogPause)
	return s.setLowWater(1)
}

func (s *Socket) setLowWater(bytes int) error {
	conn, ok := s.Conn.(*net.TCPConn)
	if !ok {
		return errors.ErrUnsupported
	}
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		err = syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT, bytes)
	})
	return cmp.Or(closed, err)
}
