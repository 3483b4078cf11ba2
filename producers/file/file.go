// Package file writes messages as lines to a file or to a stream such as
// standard output. There is one lane, and binary messages are base64.
//
// A file only ever keeps whole lines: what a full disk tears is cut off at once,
// and what a crash tore is cut off by Open.
package file

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/durable"
	"github.com/sluice/sluice/internal/transport"
	"github.com/sluice/sluice/producers"
)

const (
	writeBehindBytes = 4 << 20
	// cachedBytes is how much of a fast-growing file's end stays in the kernel's cache, for those who follow it.
	cachedBytes = 32 << 20
)

// disk is the part of *os.File that a regular file has and a stream lacks.
type disk interface {
	Stat() (fs.FileInfo, error)
	Truncate(size int64) error
	Sync() error
}

type destination struct {
	// path is empty for a writer that is not ours to close.
	path, label string

	// regular says that disk is set, to those who cannot wait for mu.
	regular atomic.Bool
	// appended counts the bytes that writeBehind was told of.
	appended atomic.Int64

	// background lets one snapshot write at a time wait for mu, so that a live change waits behind no more than one.
	background sync.Mutex

	// syncing is held through a sync, which writes need not wait for. It is taken before mu.
	syncing sync.Mutex

	mu     sync.Mutex
	writer io.Writer
	// disk is nil unless writer is a regular file.
	disk  disk
	dirty bool
	// broken is set for good once it is unknown what the file holds.
	broken error
}

// Open opens a file for appending, creating it and its folders if need be, and
// cuts off a last line that has no end. Only one process may write to it. If the
// file is moved, a new one is begun at the next sync. If it is removed, the
// lines written since the last sync are not acknowledged.
func Open(path string) (producers.Destination, error) {
	d := &destination{path: path, label: "file " + path}
	if err := d.open(); err != nil {
		return nil, unusable(err)
	}
	return d, nil
}

// To returns a destination that writes to w, and never closes it.
func To(w io.Writer) producers.Destination {
	d := &destination{label: "output"}
	d.use(w)
	return d
}

// Check reports whether Open can succeed, and leaves nothing behind.
func Check(path string) error {
	info, err := os.Stat(path)
	switch {
	case err == nil && !info.IsDir() && !info.Mode().IsRegular():
		return nil // opening a pipe would wake its reader
	case err == nil:
		f, err := os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
		if err != nil {
			return unusable(err)
		}
		return f.Close()
	}
	for errors.Is(err, fs.ErrNotExist) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
		_, err = os.Stat(path)
	}
	if err != nil {
		return unusable(err)
	}
	probe, err := os.CreateTemp(path, ".sluice-check-*")
	if err != nil {
		return unusable(fmt.Errorf("create a file in %s: %w", path, errors.Unwrap(err)))
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}

func unusable(err error) error {
	if durable.DiskFull(err) {
		return err
	}
	return &gateway.Problem{Err: err, Fix: "set path to a file that this user may read and write, or change the permissions"}
}

func (d *destination) open() error {
	if err := os.MkdirAll(filepath.Dir(d.path), 0o750); err != nil {
		return err
	}
	access := os.O_RDWR
	if info, err := os.Stat(d.path); err == nil && !info.Mode().IsRegular() {
		access = os.O_WRONLY // as a pipe's own reader, we would never learn that the real one has gone
	}
	f, err := os.OpenFile(d.path, access|os.O_CREATE|os.O_APPEND, 0o640)
	if err != nil {
		return err
	}
	if access == os.O_RDWR {
		if err := cutTornLine(f); err != nil {
			return errors.Join(err, f.Close())
		}
		// A new file's name must be as durable as its lines. Not every file system can sync a folder.
		_ = durable.SyncDir(filepath.Dir(d.path))
	}
	d.use(f)
	return nil
}

func (d *destination) use(w io.Writer) {
	d.writer, d.disk = w, nil
	if f, ok := w.(disk); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			d.disk = f
		}
	}
	d.regular.Store(d.disk != nil)
}

func cutTornLine(f *os.File) error {
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return err
	}
	buffer, end := make([]byte, 64<<10), size
	for found := false; end > 0 && !found; {
		block := buffer[:min(end, int64(len(buffer)))]
		end -= int64(len(block))
		if _, err := f.ReadAt(block, end); err != nil {
			return err
		}
		whole := bytes.LastIndexByte(block, '\n') + 1
		end, found = end+int64(whole), whole > 0
	}
	if end == size {
		return nil
	}
	return f.Truncate(end)
}

func (d *destination) Limits() producers.Limits { return producers.Limits{Text: true} }

func (d *destination) Close() error {
	if d.path == "" {
		return nil
	}
	// A write that is stuck on a pipe holds mu for ever, and only closing ends it.
	d.syncing.Lock()
	defer d.syncing.Unlock()
	return d.writer.(io.Closer).Close()
}

// write appends lines, and returns how many bytes of whole lines are now in the file.
func (d *destination) write(guard func() error, lines []byte) (int, transport.Delivery) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.broken != nil {
		return 0, transport.Delivery{Status: transport.Fatal, Err: d.broken}
	}
	if err := guard(); err != nil {
		return 0, transport.Delivery{Status: transport.Fatal, Err: err}
	}
	d.dirty = true
	n, err := d.writer.Write(lines)
	if err == nil {
		return n, transport.Delivery{Status: transport.Stored}
	}
	whole := bytes.LastIndexByte(lines[:n], '\n') + 1
	if whole < n {
		if cutErr := d.cut(n - whole); cutErr != nil {
			return whole, transport.Delivery{Status: transport.Fatal, Err: d.giveUp(errors.Join(err, cutErr))}
		}
	}
	if !durable.DiskFull(err) {
		return whole, transport.Delivery{Status: transport.Fatal, Err: d.giveUp(err)}
	}
	return whole, transport.Delivery{Status: transport.Refused, Err: err}
}

func (d *destination) cut(torn int) error {
	// Someone else's file may not be in append mode, and would be left with a hole.
	if d.disk == nil || d.path == "" {
		return errors.New("its last line is incomplete")
	}
	info, err := d.disk.Stat()
	if err != nil {
		return err
	}
	return d.disk.Truncate(info.Size() - int64(torn))
}

func (d *destination) giveUp(err error) error {
	d.broken = &gateway.Problem{
		Err: fmt.Errorf("%s: %w", d.label, err),
		Fix: "make sure that the disk works and has room, or that the reader stays open; then start Sluice again, and it resends from its checkpoint",
	}
	return d.broken
}

// writeBehind starts the disk on the file's pages each time writeBehindBytes more
// are written, so that a sync has little left to wait for. A failure is final, as a sync's is.
func (d *destination) writeBehind(written int) error {
	if !d.regular.Load() || d.appended.Add(int64(written))%writeBehindBytes >= int64(written) {
		return nil
	}
	d.mu.Lock()
	f, ok := d.disk.(*os.File)
	d.mu.Unlock()
	if !ok {
		return nil
	}
	if err := startWriteback(f); errors.Is(err, syscall.EIO) || durable.DiskFull(err) {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.giveUp(err)
	}
	// Reusing the old pages costs less than taking new ones, and leaves the machine's memory to others.
	if info, err := f.Stat(); err == nil && info.Size() > cachedBytes {
		uncache(f, info.Size()-cachedBytes)
	}
	return nil
}

// sync makes what was written durable. A failure is final: the kernel may have
// dropped the pages, and would report success the next time.
func (d *destination) sync() error {
	d.syncing.Lock()
	defer d.syncing.Unlock()
	if d.disk == nil {
		return nil
	}
	d.mu.Lock()
	dirty, err := d.dirty, d.broken
	d.dirty = false
	d.mu.Unlock()
	if err != nil {
		return err
	}
	if dirty {
		err = d.disk.Sync()
	}
	moved := d.moved()

	d.mu.Lock()
	defer d.mu.Unlock()
	if err == nil && moved {
		old := d.writer.(*os.File)
		if (dirty || d.dirty) && unlinked(old) {
			// Not a Problem: starting again from the checkpoint puts the lines into a new file.
			d.broken = fmt.Errorf("%s was removed, and its latest lines with it", d.label)
			return d.broken
		}
		// If no new file can be made yet, the old one goes on, and the next sync tries again.
		if err = old.Sync(); err == nil && d.open() == nil {
			err = old.Close()
		}
	}
	if err != nil {
		return d.giveUp(err)
	}
	return nil
}

func unlinked(f *os.File) bool {
	info, err := f.Stat()
	return err != nil || info.Sys().(*syscall.Stat_t).Nlink == 0
}

// moved reports whether the path no longer leads to the open file, as after a log rotation.
func (d *destination) moved() bool {
	if d.path == "" {
		return false
	}
	open, err := d.disk.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(d.path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && !os.SameFile(open, named)
}
