package connect

import (
	"io"
	"net"
	"syscall"
	"testing"
)

// A mark that outlasted the pause would keep a lone change waiting.
func TestPauseRestoresTheLowWaterMark(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := NewSocket(conn).pause(); err != nil {
		t.Fatal(err)
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	var mark int
	closed := raw.Control(func(fd uintptr) { mark, err = syscall.GetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVLOWAT) })
	if closed != nil || err != nil || mark != 1 {
		t.Errorf("the mark is %d: %v, %v", mark, closed, err)
	}
}

func TestTwoReadersShareTheBytes(t *testing.T) {
	const size = 1 << 20
	near, far := net.Pipe()
	go func() {
		_, _ = far.Write(make([]byte, size)) // the count below tells
		far.Close()
	}()
	socket, counts := NewSocket(near), make(chan int64)
	for range 2 {
		go func() {
			n, _ := io.Copy(io.Discard, socket)
			counts <- n
		}()
	}
	if got := <-counts + <-counts; got != size {
		t.Errorf("read %d bytes of %d", got, size)
	}
}
