package file

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/producers"
)

func start(t *testing.T, path string, options producers.Options) (*destination, producers.Producer) {
	t.Helper()
	d, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	p := d.NewProducer(options)
	t.Cleanup(func() { p.Close(); _ = d.Close() })
	return d.(*destination), p
}

func store(t *testing.T, p producers.Producer, lines string) error {
	if err := errors.Join(p.Send(producers.Message{Body: []byte(lines)}), p.Flush()); err != nil {
		return err
	}
	return p.Mark()(t.Context())
}

func expect(t *testing.T, path, want string) {
	t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("the file holds %.80q, %v; want %.80q", got, err, want)
	}
}

func TestOpenCutsATornLine(t *testing.T) {
	long := strings.Repeat("x", 200_000)
	for before, kept := range map[string]string{"": "", "a\n": "a\n", "a\nb": "a\n", "b": "", "a\n" + long: "a\n", long + "\nb": long + "\n"} {
		path := filepath.Join(t.TempDir(), "out")
		if err := os.WriteFile(path, []byte(before), 0o600); err != nil {
			t.Fatal(err)
		}
		if err := Check(path); err != nil {
			t.Fatal(err)
		}
		expect(t, path, before)
		_, p := start(t, path, producers.Options{})
		if err := store(t, p, "new\n"); err != nil {
			t.Fatal(err)
		}
		expect(t, path, kept+"new\n")
	}
}

func TestWritingBehindKeepsEveryLine(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	_, p := start(t, path, producers.Options{Background: true})
	lines := strings.Repeat(strings.Repeat("x", 999)+"\n", writeBehindBytes/1500)
	const writes = 2 * cachedBytes / writeBehindBytes // enough for old pages to be dropped
	for range writes {
		if err := store(t, p, lines); err != nil {
			t.Fatal(err)
		}
	}
	expect(t, path, strings.Repeat(lines, writes))
}

// smallDisk is a real file on a disk of a given size.
type smallDisk struct {
	*os.File
	size    atomic.Int64
	syncs   int
	syncErr error
}

func (d *smallDisk) Write(b []byte) (int, error) {
	info, _ := d.Stat()
	if room := d.size.Load() - info.Size(); room < int64(len(b)) {
		n, _ := d.File.Write(b[:room])
		return n, syscall.ENOSPC
	}
	return d.File.Write(b)
}

func (d *smallDisk) Sync() error { d.syncs++; return d.syncErr }

func shrink(d *destination, size int64) *smallDisk {
	disk := &smallDisk{File: d.writer.(*os.File)}
	disk.size.Store(size)
	d.use(disk)
	return disk
}

func TestFullDiskLeavesWholeLinesAndRecovers(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	var disk *smallDisk
	retries := 0
	d, p := start(t, path, producers.Options{Observer: producers.Observer{Retried: func(int, error) {
		expect(t, path, "one\ntwo\n")
		if retries++; retries == 3 {
			disk.size.Store(100)
		}
	}}})
	disk = shrink(d, 10)
	if err := store(t, p, "one\ntwo\nthree\nfour\n"); err != nil || retries != 3 || disk.syncs != 1 {
		t.Fatalf("got %v after %d retries and %d syncs", err, retries, disk.syncs)
	}
	expect(t, path, "one\ntwo\nthree\nfour\n")
}

func TestFailedSyncIsFinal(t *testing.T) {
	d, p := start(t, filepath.Join(t.TempDir(), "out"), producers.Options{})
	other := d.NewProducer(producers.Options{})
	defer other.Close()
	disk := shrink(d, 100)
	disk.syncErr = syscall.EIO
	if _, ok := errors.AsType[*gateway.Problem](store(t, p, "a\n")); !ok {
		t.Error("a failed sync was not a Problem")
	}
	disk.syncErr = nil
	if err := other.Mark()(t.Context()); !errors.Is(err, syscall.EIO) {
		t.Errorf("another producer's sync returned %v", err)
	}
}

func TestMovedFileIsBegunAgain(t *testing.T) {
	path := filepath.Join(t.TempDir(), "new", "folder", "out")
	_, p := start(t, path, producers.Options{})
	if err := errors.Join(store(t, p, "a\n"), os.Rename(path, path+".1"), store(t, p, "b\n"), store(t, p, "c\n")); err != nil {
		t.Fatal(err)
	}
	expect(t, path+".1", "a\nb\n")
	expect(t, path, "c\n")
}

func TestLinesInARemovedFileAreNotAcknowledged(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out")
	_, p := start(t, path, producers.Options{})
	if err := errors.Join(store(t, p, "a\n"), os.Remove(path)); err != nil {
		t.Fatal(err)
	}
	err := store(t, p, "b\n")
	if _, needsPerson := errors.AsType[*gateway.Problem](err); err == nil || needsPerson {
		t.Errorf("got %v, want an error that a restart fixes", err)
	}
}

func TestReaderThatLeavesStopsTheProducer(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil || reader.Close() != nil {
		t.Fatal(err)
	}
	defer func() { _ = writer.Close() }()
	p := To(writer).NewProducer(producers.Options{})
	defer p.Close()
	if err := store(t, p, "a\n"); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("got %v", err)
	}
}

func TestCheckLeavesNothingBehind(t *testing.T) {
	dir := t.TempDir()
	if err := Check(filepath.Join(dir, "a", "b")); err != nil {
		t.Error(err)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("Check left %v", left)
	}
	if _, ok := errors.AsType[*gateway.Problem](Check(dir)); !ok {
		t.Error("a folder passed for a file")
	}
}
