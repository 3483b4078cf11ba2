package replication

import (
	"bufio"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/sluice/sluice/internal/source/mysql/binlog"
)

const (
	// spoolBytes is how much of a transaction is held in memory.
	spoolBytes        = 2 << 20
	recordHeaderBytes = 17
)

// record is an event that waits for its transaction's outcome.
type record struct {
	// ordinal counts the transaction's rows events and statements, of all tables.
	ordinal uint64
	kind    binlog.EventType
	// layout is nil for a statement.
	layout *binlog.Layout
	body   []byte
}

// spool holds records: all are added, then all are read, then it is reset.
// What it spills holds excluded columns too, so the file is unlinked, and
// encrypted under a key that exists only in memory.
type spool struct {
	memory  []byte
	layouts []*binlog.Layout
	// rolledBack lists the ranges of ordinals that were rolled back, in order.
	rolledBack []ordinals

	file   *os.File
	key    cipher.Block
	writer cipher.Stream

	// reader is the part of the file that is left to read, and read how much of memory has been.
	reader *bufio.Reader
	read   int
	buffer []byte
}

// ordinals is those above after, up to and including through.
type ordinals struct{ after, through uint64 }

func (s *spool) empty() bool { return len(s.layouts) == 0 }

func (s *spool) add(r record) {
	layout := slices.Index(s.layouts, r.layout)
	if layout < 0 {
		layout, s.layouts = len(s.layouts), append(s.layouts, r.layout)
	}
	s.memory = binary.LittleEndian.AppendUint64(s.memory, r.ordinal)
	s.memory = binary.LittleEndian.AppendUint32(s.memory, uint32(layout))
	s.memory = binary.LittleEndian.AppendUint32(s.memory, uint32(len(r.body)))
	s.memory = append(append(s.memory, byte(r.kind)), r.body...)
}

func (s *spool) rollBack(span ordinals) {
	for len(s.rolledBack) > 0 && s.rolledBack[len(s.rolledBack)-1].after >= span.after {
		s.rolledBack = s.rolledBack[:len(s.rolledBack)-1]
	}
	s.rolledBack = append(s.rolledBack, span)
}

func (s *spool) keystream() cipher.Stream { return cipher.NewCTR(s.key, make([]byte, aes.BlockSize)) }

// spill moves what is in memory to the file.
func (s *spool) spill() (err error) {
	if s.file == nil {
		err = s.createFile()
	}
	if err == nil {
		s.writer.XORKeyStream(s.memory, s.memory)
		_, err = s.file.Write(s.memory)
		s.memory = s.memory[:0]
	}
	if err != nil {
		return fmt.Errorf("holding a large undecided transaction in a temporary file (TMPDIR says where): %w", err)
	}
	return nil
}

func (s *spool) createFile() (err error) {
	var secret [32]byte
	_, _ = rand.Read(secret[:]) // never fails
	s.key, err = aes.NewCipher(secret[:])
	if err != nil {
		return err
	}
	s.writer = s.keystream()
	s.file, err = os.CreateTemp("", "sluice-transaction-")
	if err != nil {
		return err
	}
	return os.Remove(s.file.Name())
}

// next returns the next record that was not rolled back, or io.EOF. It is valid until the call after it.
func (s *spool) next() (record, error) {
	if s.file != nil && s.reader == nil {
		s.reader = bufio.NewReaderSize(cipher.StreamReader{S: s.keystream(), R: io.NewSectionReader(s.file, 0, 1<<62)}, 256<<10)
	}
	for {
		header, err := s.take(recordHeaderBytes)
		if err != nil {
			return record{}, err
		}
		le := binary.LittleEndian
		r := record{ordinal: le.Uint64(header), layout: s.layouts[le.Uint32(header[8:])], kind: binlog.EventType(header[16])}
		r.body, err = s.take(int(le.Uint32(header[12:])))
		if err != nil {
			return r, fmt.Errorf("reading a transaction back from its temporary file: %v", err)
		}
		for len(s.rolledBack) > 0 && s.rolledBack[0].through < r.ordinal {
			s.rolledBack = s.rolledBack[1:]
		}
		if len(s.rolledBack) == 0 || r.ordinal <= s.rolledBack[0].after {
			return r, nil
		}
	}
}

// take reads from the file and then from memory. No record lies in both.
func (s *spool) take(n int) ([]byte, error) {
	if s.reader != nil && s.read == 0 {
		s.buffer = slices.Grow(s.buffer[:0], n)[:n]
		if _, err := io.ReadFull(s.reader, s.buffer); !errors.Is(err, io.EOF) {
			return s.buffer, err
		}
	}
	if s.read+n > len(s.memory) {
		return nil, io.EOF
	}
	s.read += n
	return s.memory[s.read-n : s.read], nil
}

func (s *spool) reset() {
	if s.file != nil {
		_ = s.file.Close() // nothing in it is needed any more
	}
	if cap(s.memory) > 2*spoolBytes {
		s.memory = nil
	}
	clear(s.layouts)
	*s = spool{memory: s.memory[:0], layouts: s.layouts[:0]}
}
