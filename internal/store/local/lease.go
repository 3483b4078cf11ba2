package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/durable"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/store/tenure"
)

const (
	// watchInterval is how soon an idle leader notices that it is evicted.
	watchInterval = 100 * time.Millisecond
	blobSuffix    = ".blob"
)

type lease struct {
	*tenure.Tenure
	store   *Store
	folder  folder
	release context.CancelFunc
	stopped chan struct{}

	// using is read-locked by whatever touches the folder, so that the lock is never given up within a write.
	using              sync.RWMutex
	lock, announcement *os.File
	erased             bool

	saving  sync.Mutex
	journal *journal

	mu       sync.Mutex
	attempts map[string]*attempt
}

func (s *Store) startLease(lock *os.File, bid state.Bid) (*lease, error) {
	f := s.folder
	// What crashes left behind does no harm if it stays.
	_ = os.RemoveAll(f.trash())
	temps, _ := f.list(".", tempSuffix)
	for _, name := range temps {
		_ = os.Remove(f.path(name))
	}
	j, err := f.openJournal()
	if err != nil {
		return nil, err
	}
	l := &lease{
		Tenure: tenure.New(state.ErrLeaseLost), store: s, folder: f, stopped: make(chan struct{}),
		lock: lock, journal: j, attempts: map[string]*attempt{},
	}
	if err = makeDir(f.path(blobsDir)); err == nil {
		l.announcement, err = f.announce(bid)
	}
	if err != nil {
		j.close()
		return nil, err
	}
	var unreleased context.Context
	unreleased, l.release = context.WithCancel(context.Background())
	leases.Store(f, l)
	go l.watch(unreleased, bid.TTL)
	return l, nil
}

// watch owns the lock. A lease that is lost keeps it until Release or for its TTL, so that its holder can wind down.
func (l *lease) watch(unreleased context.Context, ttl time.Duration) {
	defer close(l.stopped)
	for l.verify() == nil {
		_ = backoff.Pause(unreleased, watchInterval)
	}
	_ = backoff.Pause(unreleased, ttl)
	l.using.Lock()
	defer l.using.Unlock()
	leases.CompareAndDelete(l.folder, l)
	l.journal.close()
	unlock(l.announcement)
	unlock(l.lock)
}

// verify ends the lease if it is being evicted or its folder is gone.
func (l *lease) verify() error {
	if err := l.Err(); err != nil {
		return err
	}
	if there, err := isAt(l.lock, l.folder.path(leaseFile)); err == nil && !there {
		return l.end(fmt.Sprintf("%s was removed", l.folder))
	}
	if evicting, _ := l.folder.evicting(); evicting {
		return l.end("another process is taking it")
	}
	return nil
}

// end ends the claims first, so that none outlasts the lease.
func (l *lease) end(reason string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, a := range l.attempts {
		a.revoke("its leader is gone")
	}
	return l.End(reason)
}

// use runs work on the folder while the lease holds.
func (l *lease) use(ctx context.Context, work func() error) error {
	l.using.RLock()
	defer l.using.RUnlock()
	if err := errors.Join(l.verify(), ctx.Err()); err != nil {
		return err
	}
	return l.folder.explain(work())
}

func (l *lease) Save(ctx context.Context, update state.Update) error {
	return l.use(ctx, func() error {
		l.saving.Lock()
		defer l.saving.Unlock()
		if file := l.journal.file; file != nil {
			if there, err := isAt(file, l.journal.path); err == nil && !there {
				return l.end(l.journal.path + " was removed or replaced")
			}
		}
		var err error
		if update.Handled, err = l.filesOf(update.Handled); err != nil {
			return err
		}
		if err := l.journal.append(update); err != nil {
			return err
		}
		err = l.folder.sweepRequests(l.journal.handled)
		if l.journal.bloated() {
			err = errors.Join(err, l.journal.rewrite())
		}
		if err != nil {
			l.store.log.Warn("the local state is saved, but could not be tidied", "error", err)
		}
		return nil
	})
}

func (l *lease) requestFiles() ([]requestFile, error) {
	names, err := l.folder.list(requestsDir, requestSuffix)
	if err != nil {
		return nil, err
	}
	return l.folder.readRequests(names)
}

// filesOf names the files of the requests with these ids.
func (l *lease) filesOf(ids []string) (names []string, err error) {
	if len(ids) == 0 {
		return nil, nil
	}
	files, err := l.requestFiles()
	for _, file := range files {
		if slices.Contains(ids, file.ID) {
			names = append(names, file.name)
		}
	}
	return names, err
}

func (l *lease) Requests(ctx context.Context) (requests []state.Request, err error) {
	err = l.use(ctx, func() error {
		l.saving.Lock()
		defer l.saving.Unlock()
		files, err := l.requestFiles()
		requests = waiting(files, l.journal.handled)
		return err
	})
	return requests, err
}

// blobPath escapes capitals too, because macOS does not tell them from small letters.
func (l *lease) blobPath(blob string) string {
	var name []byte
	for _, b := range []byte(blob) {
		if 'a' <= b && b <= 'z' || '0' <= b && b <= '9' || b == '-' || b == '_' {
			name = append(name, b)
		} else {
			name = fmt.Appendf(name, "%%%02x", b)
		}
	}
	return l.folder.path(blobsDir, string(name)+blobSuffix)
}

func (l *lease) PutChunk(ctx context.Context, blob string, index int, data []byte) error {
	return l.use(ctx, func() error {
		dir := l.blobPath(blob)
		if err := makeDir(dir); err != nil {
			return err
		}
		return replaceFile(filepath.Join(dir, strconv.Itoa(index)), sealedFile(state.FirstFormat, data))
	})
}

func (l *lease) Chunk(ctx context.Context, blob string, index int) (data []byte, err error) {
	err = l.use(ctx, func() error {
		data, err = l.folder.readSealed(filepath.Join(l.blobPath(blob), strconv.Itoa(index)))
		if errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%w: chunk %d of %s", state.ErrNoChunk, index, blob)
		}
		return err
	})
	return data, err
}

func (l *lease) Blobs(ctx context.Context) (blobs []string, err error) {
	err = l.use(ctx, func() error {
		names, err := l.folder.list(blobsDir, blobSuffix)
		for _, name := range names {
			if blob, err := url.PathUnescape(strings.TrimSuffix(name, blobSuffix)); err == nil {
				blobs = append(blobs, blob)
			}
		}
		return err
	})
	slices.Sort(blobs)
	return blobs, err
}

func (l *lease) DropBlob(ctx context.Context, blob string) error {
	return l.use(ctx, func() error {
		if err := os.RemoveAll(l.blobPath(blob)); err != nil {
			return err
		}
		return durable.SyncDir(l.folder.path(blobsDir))
	})
}

func (l *lease) Erase(ctx context.Context) error {
	l.using.Lock()
	defer l.using.Unlock()
	trash := l.folder.trash()
	if !l.erased {
		if err := errors.Join(l.verify(), ctx.Err()); err != nil {
			return err
		}
		if err := os.Rename(string(l.folder), trash); err != nil {
			return l.folder.explain(err)
		}
		l.erased = true
		_ = l.end("the state was erased")
	}
	return l.folder.explain(errors.Join(os.RemoveAll(trash), durable.SyncDir(filepath.Dir(trash))))
}

func (l *lease) Release(context.Context) error {
	_ = l.end("it was released")
	l.release()
	<-l.stopped
	return nil
}
