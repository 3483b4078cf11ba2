// Package local keeps a pipeline's state in a folder, on Linux or macOS.
//
// The lease is a file lock, so it is free the moment its process dies, and a frozen leader keeps
// it. Only the lock's holder writes the journal and the chunks. Readers and requests take no lock.
// After a crash or a full disk the journal holds every update that was acknowledged, and no part of
// any other; damage is reported, never read as less state. Attempts live in the leader's memory.
package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/backoff"
	"github.com/sluice/sluice/internal/state"
)

// Store implements state.Store.
type Store struct {
	folder folder
	log    *slog.Logger
}

var _ state.Store = (*Store)(nil)

// leases maps a folder to the *lease that this process holds on it, where all its Stores find the attempts.
var leases sync.Map

// Open checks the configuration. It touches no file.
func Open(pipeline string, config gateway.State, log *slog.Logger) (*Store, error) {
	if pipeline == "" {
		return nil, errors.New("the pipeline has no name")
	}
	if config.Dir == "" {
		return nil, &gateway.Problem{Err: errors.New("the local state has no folder"), Fix: `set the state's dir, such as dir = ".sluice"`}
	}
	path, err := filepath.Abs(filepath.Join(config.Dir, strings.ReplaceAll(url.PathEscape(pipeline), ".", "%2E")))
	if err != nil {
		return nil, fmt.Errorf("find the local state: %w", err)
	}
	return &Store{folder: folder(path), log: cmp.Or(log, slog.Default())}, nil
}

// Read implements state.Store.
func (s *Store) Read(ctx context.Context) (state.View, error) {
	for failures := 0; ctx.Err() == nil; {
		view, steady, err := s.tryRead()
		if err == nil && steady {
			return view, nil
		}
		// A read that crosses the leader's write of the seal, or an Erase, looks like damage once.
		if err != nil {
			if failures++; failures == 3 {
				return state.View{}, s.folder.explain(err)
			}
			_ = backoff.Pause(ctx, lockPoll)
		}
	}
	return state.View{}, ctx.Err()
}

// tryRead's view is of one moment if it is steady: the request files were the same before and after the journal was read.
func (s *Store) tryRead() (view state.View, steady bool, err error) {
	before, err := s.folder.list(requestsDir, requestSuffix)
	if err != nil {
		return view, false, err
	}
	c, err := s.folder.readJournal()
	if err != nil {
		return view, false, err
	}
	files, err := s.folder.readRequests(before)
	if err != nil {
		return view, false, err
	}
	leader, err := s.folder.liveLeader()
	if err != nil {
		return view, false, err
	}
	after, err := s.folder.list(requestsDir, requestSuffix)
	view = state.View{Records: c.records, Requests: waiting(files, c.handled), Leader: leader.Holder, Format: c.format}
	return view, slices.Equal(before, after), err
}

// Request implements state.Store.
func (s *Store) Request(ctx context.Context, request state.Request) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if err := s.folder.checkVersion(); err != nil {
		return s.folder.explain(err)
	}
	return s.folder.explain(s.folder.addRequest(request))
}

// Lead implements state.Store. Evicting a frozen leader fails with a Problem.
func (s *Store) Lead(ctx context.Context, bid state.Bid) (state.Lease, error) {
	if bid.TTL < time.Millisecond {
		return nil, fmt.Errorf("a lease cannot last %v", bid.TTL)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if err := s.folder.checkVersion(); err != nil {
		return nil, s.folder.explain(err)
	}
	lock, err := s.folder.bid()
	if bid.Evict && errors.Is(err, state.ErrLeaseHeld) {
		lock, err = s.folder.evict(ctx)
	}
	if err != nil {
		return nil, s.folder.explain(err)
	}
	l, err := s.startLease(lock, bid)
	if err != nil {
		unlock(lock)
		return nil, s.folder.explain(err)
	}
	return l, nil
}

// Claim implements state.Store, for attempts that a leader in this process has offered.
func (s *Store) Claim(ctx context.Context, attempt string, ttl time.Duration) (state.Claim, error) {
	if ttl < time.Millisecond {
		return nil, fmt.Errorf("a claim cannot last %v", ttl)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	l := s.currentLease()
	if l == nil {
		return nil, fmt.Errorf("%w: its leader is not in this process", state.ErrAttemptOver)
	}
	return l.claim(attempt, ttl)
}

func (s *Store) currentLease() *lease {
	value, _ := leases.Load(s.folder)
	l, _ := value.(*lease)
	return l
}

// Check implements state.Store.
func (s *Store) Check(ctx context.Context) []gateway.Finding {
	const subject = "state"
	_, err := s.Read(ctx)
	if err == nil {
		err = s.folder.explain(checkWritable(string(s.folder)))
	}
	if err != nil {
		return []gateway.Finding{gateway.Failed(subject, err, "check the state's dir and the disk that it is on")}
	}
	findings := []gateway.Finding{{
		Level: gateway.OK, Subject: subject,
		Message: fmt.Sprintf("%s can be written, and holds no damage and no format newer than version %d", s.folder, state.FormatVersion),
	}}
	if info, err := os.Stat(string(s.folder)); err == nil && info.Mode().Perm()&0o077 != 0 {
		findings = append(findings, gateway.Finding{
			Level: gateway.Warning, Subject: subject,
			Message: fmt.Sprintf("%s is open to other users", s.folder), Fix: fmt.Sprintf("chmod 700 %q", s.folder),
		})
	}
	return findings
}

// checkWritable tests the folder, or the nearest one above it that exists.
func checkWritable(path string) error {
	err := unix.Access(path, unix.W_OK|unix.X_OK)
	if parent := filepath.Dir(path); errors.Is(err, fs.ErrNotExist) && parent != path {
		return checkWritable(parent)
	}
	if err != nil {
		return &fs.PathError{Op: "write to", Path: path, Err: err}
	}
	return nil
}

// Close releases the lease, if this Store took it.
func (s *Store) Close() error {
	if l := s.currentLease(); l != nil && l.store == s {
		return l.Release(context.Background())
	}
	return nil
}
