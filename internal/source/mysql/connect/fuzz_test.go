package connect

import (
	"bytes"
	"testing"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"
)

func FuzzPackets(f *testing.F) {
	f.Add([]byte("\x03\x00\x00\x01\x01a\xfb\x06\x00\x00\x02\xfc\x02\x00ab\x00"))
	f.Add([]byte("\x0a\x00\x00\x01\xff\x15\x04#28000x"))
	f.Fuzz(func(t *testing.T, data []byte) {
		c := &Conn{buffer: bytes.Clone(data), end: len(data)}
		for c.Ready() {
			packet, err := c.Take()
			if c.start > c.end {
				t.Fatal("took more than had arrived")
			}
			values := make([][]byte, 2)
			if err != nil || !splitRow(packet, values) {
				continue
			}
			for _, value := range values {
				want, isNull, size, err := gomysql.LengthEncodedString(packet)
				if err != nil || isNull != (value == nil) || !bytes.Equal(value, want) {
					t.Fatalf("got %q, and go-mysql %q, %v", value, want, err)
				}
				packet = packet[size:]
			}
		}
	})
}
