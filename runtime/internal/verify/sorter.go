package verify

import (
	"bufio"
	"bytes"
	"container/heap"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/sluice/sluice/gateway"
)

// sorterBytes is about the memory that a sorter fills before it writes a run, and that it merges the runs in.
var sorterBytes = 16 << 20

// sorter sorts more byte strings than memory holds, in a file that has no name.
type sorter struct {
	data    []byte
	pending [][]byte
	file    *os.File
	// ends has the offset at which each sorted run ends.
	ends []int64
}

func (s *sorter) empty() bool { return len(s.pending)+len(s.ends) == 0 }

// add copies an item. During each, it is kept for the next one.
func (s *sorter) add(item []byte) error {
	if len(s.data)+len(item) > cap(s.data) {
		if err := s.flush(); err != nil {
			return err
		}
		if len(item) > cap(s.data) {
			s.data = make([]byte, 0, max(len(item), sorterBytes/2)) // the other half is for pending
		}
	}
	s.data = append(s.data, item...)
	s.pending = append(s.pending, s.data[len(s.data)-len(item):])
	return nil
}

func (s *sorter) flush() (err error) {
	if len(s.pending) == 0 {
		return nil
	}
	if s.file == nil {
		if s.file, err = os.CreateTemp("", "sluice-verify-"); err != nil {
			return spillProblem(err)
		}
		if err := os.Remove(s.file.Name()); err != nil {
			return spillProblem(err)
		}
	}
	slices.SortFunc(s.pending, bytes.Compare)
	out := bufio.NewWriterSize(s.file, 256<<10)
	for _, item := range s.pending {
		_, _ = out.Write(appendField(out.AvailableBuffer(), item)) // Flush reports a failed write
	}
	if err := out.Flush(); err != nil {
		return spillProblem(err)
	}
	end, err := s.file.Seek(0, io.SeekCurrent)
	s.ends, s.data, s.pending = append(s.ends, end), s.data[:0], s.pending[:0]
	return err
}

func spillProblem(err error) error {
	return &gateway.Problem{Err: fmt.Errorf("keep the keys in a temporary file: %w", err), Fix: "set TMPDIR to a folder with about 200 bytes of room for each row and event"}
}

// each visits the items in ascending order. An item is valid until visit returns.
func (s *sorter) each(visit func([]byte) error) error {
	if err := s.flush(); err != nil {
		return err
	}
	var open runs
	var start int64
	for _, end := range s.ends {
		r := &run{reader: bufio.NewReaderSize(io.NewSectionReader(s.file, start, end-start), min(max(sorterBytes/len(s.ends), 512), 64<<10))}
		if err := r.next(); err != nil {
			return err
		}
		open, start = append(open, r), end
	}
	for heap.Init(&open); len(open) > 0; {
		if err := visit(open[0].item); err != nil {
			return err
		}
		switch err := open[0].next(); {
		case errors.Is(err, io.EOF):
			heap.Pop(&open)
		case err != nil:
			return err
		default:
			heap.Fix(&open, 0)
		}
	}
	return nil
}

func (s *sorter) close() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed any more
	}
	*s = sorter{}
}

type run struct {
	reader *bufio.Reader
	item   []byte
}

func (r *run) next() error {
	size, err := binary.ReadUvarint(r.reader)
	if err == nil {
		r.item = slices.Grow(r.item[:0], int(size))[:size]
		_, err = io.ReadFull(r.reader, r.item)
	}
	return err
}

// runs is a heap, by each run's next item.
type runs []*run

func (r runs) Len() int           { return len(r) }
func (r runs) Less(i, j int) bool { return bytes.Compare(r[i].item, r[j].item) < 0 }
func (r runs) Swap(i, j int)      { r[i], r[j] = r[j], r[i] }
func (r *runs) Push(item any)     { *r = append(*r, item.(*run)) }

func (r *runs) Pop() any {
	last := (*r)[len(*r)-1]
	*r = (*r)[:len(*r)-1]
	return last
}

func appendField(dst, field []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(field))), field...)
}

func cutField(data []byte) (field, rest []byte) {
	size, n := binary.Uvarint(data)
	return data[n : n+int(size)], data[n+int(size):]
}
