package binlog

import (
	"bytes"
	"compress/flate"
	"compress/zlib"
	"io"
	"math"
	"math/bits"
	"strconv"

	gomysql "github.com/go-mysql-org/go-mysql/mysql"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/column"
)

// RowBits is how many low bits of a position's Index count the rows of one event.
const RowBits = 24

// keptBytes is the largest scratch buffer that is kept, so that one huge row does not pin memory.
const keptBytes = 1 << 20

// RowsOp returns what the events of a type do to rows, or 0 if they hold none.
func RowsOp(kind EventType) gateway.Op {
	switch kind {
	case WriteRowsV1Event, WriteRowsV2Event, MariaCompressedWriteRowsEvent:
		return gateway.OpCreate
	case UpdateRowsV1Event, UpdateRowsV2Event, MariaCompressedUpdateRowsEvent,
		PartialUpdateRowsEvent:
		return gateway.OpUpdate
	case DeleteRowsV1Event, DeleteRowsV2Event, MariaCompressedDeleteRowsEvent:
		return gateway.OpDelete
	}
	return 0
}

// RowsTable returns the table id of a rows event.
func RowsTable(body []byte) uint64 { return (&cursor{data: body}).le(6) }

// Rows decodes rows events, one after another. The zero value is ready to use.
type Rows struct {
	layout *Layout
	next   gateway.Change
	count  int
	images cursor
	// The columns that the old and the new image hold. Only hidden ones may be left out.
	before, after image

	scratch []byte
	ends    []int
}

type image struct {
	present   []byte
	nullBytes int
}

// Open starts on an event, whose body must last until More is false. Each
// change is a copy of first, with the row's number added to its Index.
func (r *Rows) Open(kind EventType, body []byte, layout *Layout, first gateway.Change) (err error) {
	if kind == PartialUpdateRowsEvent {
		return ErrPartialJSON
	}
	c := cursor{data: body}
	c.bytes(8) // table id and flags
	if kind >= WriteRowsV2Event && kind <= DeleteRowsV2Event {
		c.bytes(int(c.le(2)) - 2)
	}
	if c.packed() != len(layout.fields) {
		return ErrMalformed
	}
	first.Op, first.Table = RowsOp(kind), layout.Table
	if first.Op != gateway.OpCreate {
		r.before, err = layout.readImage(&c)
	}
	if first.Op != gateway.OpDelete && err == nil {
		r.after, err = layout.readImage(&c)
	}
	if kind >= MariaCompressedWriteRowsEvent && err == nil {
		c.data, err = inflateEvent(c.data)
	}
	if err == nil {
		r.layout, r.next, r.images, r.count = layout, first, c, 0
	}
	return err
}

func bit(bitmap []byte, i int) bool { return bitmap[i>>3]&(1<<(i&7)) != 0 }

func (l *Layout) readImage(c *cursor) (image, error) {
	present, count := c.bytes((len(l.fields)+7)/8), 0
	if c.bad {
		return image{}, ErrMalformed
	}
	for i := range l.fields {
		if bit(present, i) {
			count++
		} else if !l.fields[i].hidden {
			return image{}, ErrPartialImage
		}
	}
	if count == 0 {
		return image{}, ErrMalformed
	}
	return image{present, (count + 7) / 8}, nil
}

// More reports whether the event has rows left.
func (r *Rows) More() bool { return len(r.images.data) > 0 }

// Decode appends the event's changes to the batch until none is left or the batch is Overfull.
func (r *Rows) Decode(batch *source.Batch) error {
	for r.More() && !batch.Overfull() {
		change := r.next
		if change.Op != gateway.OpCreate {
			change.Before = r.row(batch, r.before)
		}
		if change.Op != gateway.OpDelete {
			change.After = r.row(batch, r.after)
		}
		if r.images.bad || r.count >= 1<<RowBits {
			r.images.data = nil
			return ErrMalformed
		}
		change.Position.Index += uint64(r.count)
		r.count++
		batch.Changes = append(batch.Changes, change)
	}
	return nil
}

func (r *Rows) row(batch *source.Batch, image image) gateway.Row {
	c := &r.images
	nulls := c.bytes(image.nullBytes)
	if c.bad {
		return nil
	}
	row := batch.Row(len(r.layout.Table.Columns))
	text, ends, logged := r.scratch[:0], r.ends[:0], 0
	for i := range r.layout.fields {
		if !bit(image.present, i) {
			continue
		}
		f, null := &r.layout.fields[i], bit(nulls, logged)
		logged++
		switch {
		case f.hidden && !null:
			f.appendValue(text, c)
			continue
		case f.hidden:
			continue
		case null:
			row[len(ends)].Presence = gateway.Null
		default:
			text = f.appendValue(text, c)
		}
		ends = append(ends, len(text))
	}
	if r.scratch, r.ends = text, ends; cap(text) > keptBytes {
		r.scratch = nil
	}
	data, start := batch.Copy(text), 0
	for i, end := range ends {
		if row[i].Presence == gateway.Present {
			row[i].Data, start = data[start:end:end], end
		}
	}
	return row
}

// appendValue spells the value at c as the column's Kind says.
func (f *field) appendValue(dst []byte, c *cursor) []byte {
	switch f.kind {
	case gomysql.MYSQL_TYPE_TINY, gomysql.MYSQL_TYPE_SHORT, gomysql.MYSQL_TYPE_INT24, gomysql.MYSQL_TYPE_LONG, gomysql.MYSQL_TYPE_LONGLONG:
		if f.Unsigned {
			return strconv.AppendUint(dst, c.le(f.size), 10)
		}
		spare := 64 - 8*f.size
		return strconv.AppendInt(dst, int64(c.le(f.size))<<spare>>spare, 10)
	case gomysql.MYSQL_TYPE_FLOAT:
		return column.AppendFloat(dst, float64(math.Float32frombits(uint32(c.le(4)))), 32)
	case gomysql.MYSQL_TYPE_DOUBLE:
		return column.AppendFloat(dst, math.Float64frombits(c.le(8)), 64)
	case gomysql.MYSQL_TYPE_NEWDECIMAL:
		return appendDecimal(dst, c, f.Length, f.Scale)
	case gomysql.MYSQL_TYPE_YEAR:
		if year := c.le(1); year != 0 {
			return strconv.AppendUint(dst, 1900+year, 10)
		}
		return append(dst, '0')
	case gomysql.MYSQL_TYPE_DATE:
		date := c.le(3)
		return appendDate(dst, date>>9, date>>5&15, date&31)
	case gomysql.MYSQL_TYPE_TIME2:
		return appendTime(dst, readPacked(c, 3, f.Scale), f.Scale)
	case gomysql.MYSQL_TYPE_DATETIME2:
		return appendDatetime(dst, readPacked(c, 5, f.Scale), f.Scale)
	case gomysql.MYSQL_TYPE_TIMESTAMP2:
		return appendTimestamp(dst, c, f.Scale)
	case gomysql.MYSQL_TYPE_BIT:
		return append(dst, c.bytes((f.Length+7)/8)...)
	case gomysql.MYSQL_TYPE_ENUM:
		index := c.le(f.size)
		if c.bad = c.bad || index > uint64(len(f.Labels)); c.bad || index == 0 {
			return dst
		}
		return append(dst, f.Labels[index-1]...)
	case gomysql.MYSQL_TYPE_SET:
		members := c.le(f.size)
		c.bad = c.bad || bits.Len64(members) > len(f.Labels)
		for start := len(dst); members != 0 && !c.bad; members &= members - 1 {
			if len(dst) > start { // as the server does: a leading empty label gets no comma
				dst = append(dst, ',')
			}
			dst = append(dst, f.Labels[bits.TrailingZeros64(members)]...)
		}
		return dst
	}
	return f.appendString(dst, c)
}

func (f *field) appendString(dst []byte, c *cursor) []byte {
	raw, ok := c.bytes(int(c.le(f.size))), true
	if f.compressed && len(raw) > 0 {
		raw, ok = inflateColumn(raw)
	}
	switch {
	case f.charset != nil:
		dst = f.charset.Append(dst, raw)
	case f.kind == gomysql.MYSQL_TYPE_JSON:
		dst, ok = appendJSON(dst, raw)
	case f.kind == gomysql.MYSQL_TYPE_VECTOR:
		dst = column.AppendVector(dst, raw)
	default:
		dst = append(dst, raw...)
		for n := len(raw); f.kind == gomysql.MYSQL_TYPE_STRING && n < f.Length; n++ {
			dst = append(dst, 0) // the log drops BINARY's padding
		}
	}
	c.bad = c.bad || !ok
	return dst
}

// inflateColumn expands a value of one of MariaDB's COMPRESSED columns.
func inflateColumn(raw []byte) (value []byte, ok bool) {
	const bare = 8 // no zlib wrapper
	header, c := raw[0], cursor{data: raw[1:]}
	if header == 0 {
		return c.data, true
	}
	size := c.be(int(header & 7))
	var r io.Reader
	var err error
	if header&bare != 0 {
		r = flate.NewReader(bytes.NewReader(c.data))
	} else if r, err = zlib.NewReader(bytes.NewReader(c.data)); err != nil {
		return nil, false
	}
	value, err = readExactly(nil, r, size)
	return value, err == nil
}
