package connect

import (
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
