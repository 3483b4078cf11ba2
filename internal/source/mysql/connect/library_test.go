package connect

import (
	"bytes"
	"encoding/binary"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/go-mysql-org/go-mysql/client"
	gomysql "github.com/go-mysql-org/go-mysql/mysql"
	"github.com/go-mysql-org/go-mysql/packet"
)

// endless is a connection that yields the same bytes again and again.
type endless struct {
	net.Conn
	data []byte
	at   int
}

func (e *endless) Read(p []byte) (int, error) {
	n := copy(p, e.data[e.at:])
	e.at = (e.at + n) % len(e.data)
	return n, nil
}

func (*endless) SetReadDeadline(time.Time) error { return nil }

// BenchmarkAgainstGoMySQL is why Conn frames replies itself. It reads one packet from memory, which is a row
// of eight text columns, and for "row" splits it too.
//
// # PACKETFIGURES
//
// Besides, go-mysql loses a packet that a read deadline interrupts, and a stream polls with such deadlines.
func BenchmarkAgainstGoMySQL(b *testing.B) {
	const columns = 8
	row := bytes.Repeat(gomysql.PutLengthEncodedString([]byte(strings.Repeat("x", 24))), columns)
	var packets []byte
	for sequence := range 256 {
		packets = binary.LittleEndian.AppendUint32(packets, uint32(len(row)|sequence<<24))
		packets = append(packets, row...)
	}
	for _, name := range []string{"packet", "row"} {
		split := name == "row"
		b.Run(name+"/sluice", func(b *testing.B) {
			socket := &endless{data: packets}
			c := &Conn{socket: socket, client: &client.Conn{Conn: packet.NewConn(socket)}}
			values := make([][]byte, columns)
			b.ReportAllocs()
			for b.Loop() {
				data, err := c.next()
				if err != nil || split && !splitRow(data, values) {
					b.Fatal(data, err)
				}
			}
		})
		b.Run(name+"/go-mysql", func(b *testing.B) {
			c := packet.NewConn(&endless{data: packets})
			fields := make([]*gomysql.Field, columns)
			for i := range fields {
				fields[i] = &gomysql.Field{Type: gomysql.MYSQL_TYPE_VAR_STRING}
			}
			var data []byte
			var values []gomysql.FieldValue
			var err error
			b.ReportAllocs()
			for b.Loop() {
				data, err = c.ReadPacketReuseMem(data[:0])
				if err == nil && split {
					values, err = gomysql.RowData(data).ParseText(fields, values)
				}
				if err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
