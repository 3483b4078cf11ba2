package snapshotter

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/rowcodec"
)

const (
	// memoryBytes is how much of a split is kept in memory.
	memoryBytes = 512 << 10
	// chunkBytes is written and read at a time, and is small enough to stay in the processor's cache.
	chunkBytes = 64 << 10
	// spoolBytes is the most that a split may hold if it can be cut. It fits a function's default /tmp.
	spoolBytes = 256 << 20
	// spareBytes of the disk are left to windows, and to whatever else lives there.
	spareBytes = 64 << 20
)

var errNoRoom = errors.New("the split does not fit under TMPDIR; make room there, or raise the function's ephemeral storage")

// spool holds a split's rows between the read and their output: the first in
// memory, and the others in a file that has no name, so that a kill leaves nothing behind.
type spool struct {
	// Beyond limit bytes, unless that is 0, add returns full.
	limit int64
	full  error

	writer rowcodec.Writer
	chunks []chunk
	held   int
	file   *os.File
	size   int64
}

// chunk is in data if that is not nil, and else in the file.
type chunk struct {
	data   []byte
	offset int64
	size   int
}

func newSpool(limit int64, full error) *spool {
	s := &spool{limit: limit, full: full}
	s.writer = rowcodec.Writer{Put: s.put, ChunkBytes: chunkBytes}
	return s
}

func (s *spool) add(row gateway.Row) error {
	// Checked first, so that one row always fits.
	if s.limit > 0 && s.writer.Bytes() > s.limit {
		return s.full
	}
	return s.writer.Write(row)
}

func (s *spool) put(_ int, data []byte) error {
	if s.held < memoryBytes {
		s.chunks, s.held = append(s.chunks, chunk{data: bytes.Clone(data)}), s.held+len(data)
		return nil
	}
	if err := s.spill(data); err != nil {
		return fmt.Errorf("%w: %s", errNoRoom, err.Error())
	}
	s.chunks, s.size = append(s.chunks, chunk{offset: s.size, size: len(data)}), s.size+int64(len(data))
	return nil
}

func (s *spool) spill(data []byte) (err error) {
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "sluice-split-"); err != nil {
			return err
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return err
		}
	}
	// Some file systems report no size at all.
	var disk syscall.Statfs_t
	if syscall.Fstatfs(int(s.file.Fd()), &disk) == nil && disk.Blocks > 0 && disk.Bavail*uint64(disk.Bsize) < spareBytes {
		return fmt.Errorf("less than %d MiB are free", spareBytes>>20)
	}
	_, err = s.file.Write(data)
	return err
}

// each passes the rows to visit, in order. A row is valid until visit returns.
func (s *spool) each(visit func(gateway.Row) error) error {
	written, err := s.writer.Flush()
	if err != nil {
		return err
	}
	var buffer []byte
	return written.Each(func(index int) ([]byte, error) {
		c := s.chunks[index]
		if c.data != nil {
			return c.data, nil
		}
		buffer = slices.Grow(buffer[:0], c.size)[:c.size]
		if _, err := s.file.ReadAt(buffer, c.offset); err != nil {
			return nil, fmt.Errorf("read the split back from disk: %w", err)
		}
		return buffer, nil
	}, visit)
}

func (s *spool) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed any more
	}
}
