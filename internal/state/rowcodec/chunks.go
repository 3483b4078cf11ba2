package rowcodec

import (
	"cmp"
	"hash/crc32"

	"github.com/sluice/sluice/gateway"
)

const chunkBytes = 512 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Chunks describes a run of chunks, so that a reader can tell that it has them all.
type Chunks struct {
	Count int    `json:"count"`
	Rows  int64  `json:"rows"`
	Bytes int64  `json:"bytes"`
	Sum   uint32 `json:"sum"`
}

func (c *Chunks) add(chunk []byte) {
	c.Count++
	c.Bytes += int64(len(chunk))
	c.Sum = crc32.Update(c.Sum, castagnoli, chunk)
}

// Writer packs rows into chunks.
type Writer struct {
	// Put stores the chunk of an index, counting from 0. It must not keep data.
	Put func(index int, data []byte) error
	// ChunkBytes is the size at which a chunk ends. The default suits a store that is a round trip away.
	ChunkBytes int

	written Chunks
	buffer  []byte
}

// Write adds a row.
func (w *Writer) Write(row gateway.Row) error {
	w.buffer = AppendRow(w.buffer, row)
	w.written.Rows++
	if len(w.buffer) < cmp.Or(w.ChunkBytes, chunkBytes) {
		return nil
	}
	_, err := w.Flush()
	return err
}

// Bytes is the size of the rows so far.
func (w *Writer) Bytes() int64 { return w.written.Bytes + int64(len(w.buffer)) }

// Flush stores what is buffered, and describes all that was written.
func (w *Writer) Flush() (Chunks, error) {
	if len(w.buffer) > 0 {
		if err := w.Put(w.written.Count, w.buffer); err != nil {
			return Chunks{}, err
		}
		w.written.add(w.buffer)
		w.buffer = w.buffer[:0]
	}
	return w.written, nil
}

// Verify fetches every chunk, and returns ErrDamaged unless they are the ones described.
func (c Chunks) Verify(get func(index int) ([]byte, error)) error {
	found := Chunks{Rows: c.Rows}
	for index := range c.Count {
		chunk, err := get(index)
		if err != nil {
			return err
		}
		found.add(chunk)
	}
	if found != c {
		return ErrDamaged
	}
	return nil
}

// Each passes the rows to visit, in order. A row is valid until visit returns.
func (c Chunks) Each(get func(index int) ([]byte, error), visit func(gateway.Row) error) error {
	var row gateway.Row
	var rows int64
	for index := range c.Count {
		chunk, err := get(index)
		for err == nil && len(chunk) > 0 {
			if row, chunk, err = ReadRow(row, chunk); err == nil {
				rows++
				err = visit(row)
			}
		}
		if err != nil {
			return err
		}
	}
	if rows != c.Rows {
		return ErrDamaged
	}
	return nil
}
