package file

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"math"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/destination"
)

const (
	filePartition = "file"
	chunkBytes    = 1 << 20
	lookEvery     = 50 * time.Millisecond
)

// lines reads a file. Its cursor is the hash of the first line, which tells a rotated file from its successor, and an offset.
type lines struct {
	path   string
	follow bool
	log    *slog.Logger
	resume string

	file            *os.File
	identity        string
	offset          int64
	drained, waited bool
	// skipped is set until the caller has been given the cursor that skipAll came to.
	skipped bool
}

type reading struct{}

// Identity is empty, because the cursor knows its file wherever that is moved.
func (reading) Identity(string) string { return "" }

func (reading) Consumes() bool { return false }

func (reading) KeepsTimes() bool { return false }

// OpenReader opens a file. Unless it is followed, it must exist.
func (reading) OpenReader(_ context.Context, options destination.ReadOptions) (destination.Reader, error) {
	l := &lines{path: options.Location, follow: options.Follow, log: options.Log, resume: options.Cursors[filePartition]}
	if options.Latest {
		if err := l.skipAll(); err != nil {
			l.Close()
			return nil, err
		}
	}
	return l, nil
}

// skipAll goes to the end of the last whole line, if there is one.
func (l *lines) skipAll() error {
	if err := l.open(); err != nil || l.file == nil {
		return err
	}
	info, err := l.file.Stat()
	if err != nil {
		return err
	}
	chunk := make([]byte, 64<<10)
	for end := info.Size(); end > 0; end -= int64(len(chunk)) {
		start := max(0, end-int64(len(chunk)))
		n, err := l.file.ReadAt(chunk[:end-start], start)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if i := bytes.LastIndexByte(chunk[:n], '\n'); i >= 0 {
			first, err := l.from(0).ReadBytes('\n')
			l.identity, l.offset, l.skipped = identify(first), start+int64(i)+1, true
			return err
		}
	}
	return nil
}

func (l *lines) cursor() string { return l.identity + ":" + strconv.FormatInt(l.offset, 10) }

func (l *lines) Read(ctx context.Context, _ bool) ([]*destination.Message, error) {
	if l.skipped {
		l.skipped = false
		return []*destination.Message{{Partition: filePartition, Cursor: l.cursor()}}, nil
	}
	if l.drained {
		if err := backoff.Sleep(ctx, lookEvery); err != nil {
			return nil, err
		}
	}
	if l.file == nil {
		if err := l.open(); err != nil || l.file == nil {
			return nil, err
		}
	}
	// Asked first, since the writer finishes with a moved file before it begins the next.
	replaced := l.replaced()
	messages, err := l.next()
	if l.drained = len(messages) == 0 && !replaced; len(messages) == 0 && replaced {
		l.Close()
	}
	return messages, err
}

func (l *lines) open() error {
	file, err := os.Open(l.path)
	switch missing := errors.Is(err, fs.ErrNotExist); {
	case missing && l.follow:
		if !l.waited {
			l.log.Info("waiting for the file to be created", "path", l.path)
		}
		l.waited, l.drained = true, true
		return nil
	case missing:
		return &gateway.Problem{Err: err, Fix: "correct the path, or run the pipeline, which creates the file"}
	case err != nil:
		return err
	}
	l.file, l.offset = file, 0
	if l.resume == "" {
		return nil
	}
	first, err := l.from(0).ReadBytes('\n')
	if err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	identity, text, _ := strings.Cut(l.resume, ":")
	l.resume = ""
	if offset, err := strconv.ParseInt(text, 10, 64); err == nil && identity == identify(first) && l.startsLine(offset) {
		l.identity, l.offset = identity, offset
		return nil
	}
	l.log.Warn("the checkpoint belongs to a file that has been moved or cut since; reading the present one from its start", "path", l.path)
	return nil
}

func identify(firstLine []byte) string { return strconv.FormatUint(xxhash.Sum64(firstLine), 16) }

func (l *lines) startsLine(offset int64) bool {
	var before [1]byte
	_, err := l.file.ReadAt(before[:], offset-1)
	return err == nil && before[0] == '\n'
}

// replaced reports whether the path names another file by now, or a shorter one.
func (l *lines) replaced() bool {
	named, err := os.Stat(l.path)
	if err != nil {
		return false
	}
	open, err := l.file.Stat()
	return err == nil && (!os.SameFile(named, open) || open.Size() < l.offset)
}

func (l *lines) from(offset int64) *bufio.Reader {
	return bufio.NewReaderSize(io.NewSectionReader(l.file, offset, math.MaxInt64-offset), 64<<10)
}

// next returns whole lines only: a restarted writer cuts a torn one off.
func (l *lines) next() ([]*destination.Message, error) {
	chunk, err := l.chunk()
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", l.path, err)
	}
	if l.offset == 0 && len(chunk) > 0 {
		l.identity = identify(chunk[:bytes.IndexByte(chunk, '\n')+1])
	}
	cursor, slab := l.identity+":", make([]destination.Message, bytes.Count(chunk, []byte("\n")))
	messages := make([]*destination.Message, len(slab))
	for i := range slab {
		size := bytes.IndexByte(chunk, '\n') + 1
		l.offset += int64(size)
		slab[i] = destination.Message{Body: chunk[:size:size], Text: true, Line: true, Partition: filePartition, Cursor: cursor, End: l.offset}
		messages[i], chunk = &slab[i], chunk[size:]
	}
	return messages, nil
}

// chunk returns the whole lines among the next chunkBytes, or among more if the first is longer.
func (l *lines) chunk() ([]byte, error) {
	info, err := l.file.Stat()
	if err != nil {
		return nil, err
	}
	left := max(0, info.Size()-l.offset)
	if !info.Mode().IsRegular() {
		left = math.MaxInt64 // its size says nothing
	}
	for size := int64(chunkBytes); ; size *= 2 {
		chunk := make([]byte, min(size, left))
		n, err := l.file.ReadAt(chunk, l.offset)
		if err != nil && !errors.Is(err, io.EOF) {
			return nil, err
		}
		if end := bytes.LastIndexByte(chunk[:n], '\n') + 1; end > 0 || int64(n) < size {
			return chunk[:end], nil
		}
	}
}

func (l *lines) MoveEnd() { l.drained = false }

func (l *lines) Drained() bool { return l.drained }

func (l *lines) Acknowledge(context.Context) error { return nil }

func (l *lines) Close() {
	if l.file != nil {
		_ = l.file.Close() // it was only read
		l.file = nil
	}
}
