package local

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
)

const (
	lockPoll = 10 * time.Millisecond
	// evictionGrace is how long a deposed leader may take beyond its TTL to notice and let go.
	evictionGrace = 2 * time.Second
)

// tryLock reports false if another open file holds the lock, in this process or another.
func tryLock(file *os.File, how int) (bool, error) {
	for {
		switch err := syscall.Flock(int(file.Fd()), how|syscall.LOCK_NB); {
		case err == nil:
			return true, nil
		case errors.Is(err, syscall.EWOULDBLOCK):
			return false, nil
		case !errors.Is(err, syscall.EINTR):
			return false, &fs.PathError{Op: "lock", Path: file.Name(), Err: err}
		}
	}
}

// unlock does not leave it to Close, since a child process that is just starting shares the lock.
func unlock(file *os.File) {
	if file != nil {
		_ = syscall.Flock(int(file.Fd()), syscall.LOCK_UN)
		_ = file.Close()
	}
}

// lock takes a lock file of the folder, creating both. It returns nil if the lock is held.
func (f folder) lock(name string) (*os.File, error) {
	if err := makeDir(string(f)); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(f.path(name), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	ok, err := tryLock(file, syscall.LOCK_EX)
	if ok {
		ok, err = isAt(file, f.path(name)) // or the folder was erased meanwhile
	}
	if !ok {
		unlock(file)
		return nil, err
	}
	return file, nil
}

// openIfLocked returns a file of the folder if a process has locked it, and otherwise nil.
func (f folder) openIfLocked(name string) (*os.File, error) {
	file, err := os.Open(f.path(name))
	if err != nil {
		return nil, unlessMissing(err)
	}
	if free, err := tryLock(file, syscall.LOCK_SH); free || err != nil {
		unlock(file)
		return nil, err
	}
	return file, nil
}

func (f folder) evicting() (bool, error) {
	file, err := f.openIfLocked(evictFile)
	unlock(file)
	return file != nil, err
}

// leader is the content of leaderFile.
type leader struct {
	Holder string        `json:"holder"`
	PID    int           `json:"pid"`
	TTL    time.Duration `json:"ttl_ns"`
}

// liveLeader returns the zero leader if there is none.
func (f folder) liveLeader() (l leader, err error) {
	file, err := f.openIfLocked(leaderFile)
	if file == nil {
		return l, err
	}
	defer unlock(file)
	err = json.NewDecoder(file).Decode(&l)
	return l, err
}

// announce returns the locked leaderFile.
func (f folder) announce(bid state.Bid) (*os.File, error) {
	file, err := os.CreateTemp(string(f), leaderFile+".*"+tempSuffix)
	if err != nil {
		return nil, err
	}
	err = json.NewEncoder(file).Encode(leader{Holder: bid.Holder, PID: os.Getpid(), TTL: bid.TTL})
	if err == nil {
		_, err = tryLock(file, syscall.LOCK_EX)
	}
	if err == nil {
		err = os.Rename(file.Name(), f.path(leaderFile))
	}
	if err != nil {
		unlock(file)
		_ = os.Remove(file.Name())
		return nil, err
	}
	return file, nil
}

func (f folder) held() error {
	if l, _ := f.liveLeader(); l.Holder != "" {
		return fmt.Errorf("%w: %s", state.ErrLeaseHeld, l.Holder)
	}
	return state.ErrLeaseHeld
}

// bid returns the locked leaseFile, unless it is held or an eviction is waiting for it.
func (f folder) bid() (*os.File, error) {
	evicting, err := f.evicting()
	if err != nil {
		return nil, err
	}
	var file *os.File
	if !evicting {
		if file, err = f.lock(leaseFile); err != nil {
			return nil, err
		}
	}
	if file == nil {
		return nil, f.held()
	}
	return file, nil
}

// evict tells the leader to go, and returns the locked leaseFile when it has gone.
func (f folder) evict(ctx context.Context) (*os.File, error) {
	var notice *os.File
	defer func() { unlock(notice) }()
	for start := time.Now(); ; {
		var err error
		if notice == nil {
			if evicting, _ := f.evicting(); evicting {
				return nil, f.held()
			}
			// This fails for a moment whenever another process tests the lock.
			if notice, err = f.lock(evictFile); err != nil {
				return nil, err
			}
		}
		if file, err := f.lock(leaseFile); file != nil || err != nil {
			return file, err
		}
		old, err := f.liveLeader()
		if err != nil {
			return nil, err
		}
		if time.Since(start) > old.TTL+evictionGrace {
			return nil, &gateway.Problem{
				Err: fmt.Errorf("the streamer %q holds the local state in %s and does not let go: it may be suspended", old.Holder, f),
				Fix: fmt.Sprintf("resume or end its process (id %d), and try again", old.PID),
			}
		}
		if err := backoff.Pause(ctx, lockPoll); err != nil {
			return nil, err
		}
	}
}
