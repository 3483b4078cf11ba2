package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/state/statetest"
	"github.com/sluice/sluice/test/testbed"
)

var (
	must = statetest.Must
	put  = statetest.Put
	bid  = state.Bid{Holder: "test", TTL: 100 * time.Millisecond}
)

// children are run in a process of their own, by startChild.
var children = map[string]func(context.Context, state.Lease) error{
	"count": func(ctx context.Context, lease state.Lease) error {
		for n := 1; ; n++ {
			count := []byte(strconv.Itoa(n))
			err := lease.Save(ctx, state.Update{Put: map[string][]byte{"a": count, "b": count, "pad": make([]byte, 20<<10)}})
			if err != nil {
				return errors.Join(err, lease.Release(ctx))
			}
			fmt.Println("saved", n)
		}
	},
	"fill at once": func(ctx context.Context, lease state.Lease) error {
		if err := limitFileSize(); err != nil {
			return err
		}
		return lease.Save(ctx, put("large", large))
	},
	"fill": func(ctx context.Context, lease state.Lease) error {
		if err := limitFileSize(); err != nil {
			return err
		}
		_ = lease.Save(ctx, put("large", large)) // the one that would raise the format
		fmt.Printf("%v; %v; %v; %v\n", lease.Save(ctx, put("a", "1")), errors.Is(lease.Save(ctx, put("large", large)), syscall.EFBIG),
			errors.Is(lease.PutChunk(ctx, "blob", 0, []byte(large)), syscall.EFBIG), lease.Save(ctx, put("b", "2")))
		return nil
	},
}

var large = strings.Repeat("x", 100<<10)

// limitFileSize makes a large write fail midway, as a full disk does.
func limitFileSize() error {
	return syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 64 << 10, Max: 64 << 10})
}

func TestMain(m *testing.M) {
	name, dir, isChild := strings.Cut(os.Getenv("LOCALSTATE_CHILD"), ":")
	if !isChild {
		testbed.Main(m)
		return
	}
	store, err := Open("shop", gateway.State{Dir: dir}, nil)
	var lease state.Lease
	if err == nil {
		lease, err = store.Lead(context.Background(), state.Bid{Holder: "child", TTL: bid.TTL})
	}
	if err == nil {
		err = children[name](context.Background(), lease)
	}
	fmt.Println("ended:", err)
}

func open(t testing.TB) *Store {
	store, err := Open("shop", gateway.State{Dir: t.TempDir()}, nil)
	must(t, err)
	t.Cleanup(func() { must(t, store.Close()) })
	return store
}

func startChild(t *testing.T, store *Store, name string) *testbed.Process {
	cmd := exec.Command(os.Args[0])
	cmd.Env = append(os.Environ(), "LOCALSTATE_CHILD="+name+":"+filepath.Dir(string(store.folder)))
	return testbed.StartProcess(t, cmd)
}

func TestKilledLeaderLosesNothingAndFreesTheLease(t *testing.T) {
	t.Parallel()
	store := open(t)
	child := startChild(t, store, "count")
	count := func() int {
		records := statetest.Read(t, store).Records
		if !bytes.Equal(records["a"], records["b"]) {
			t.Fatalf("half a save: %s and %s", records["a"], records["b"])
		}
		n, _ := strconv.Atoi(string(records["a"]))
		return n
	}
	testbed.Eventually(t, "several compactions", func() bool { return count() > 60 })
	_, err := store.Lead(t.Context(), bid)
	statetest.WantError(t, err, state.ErrLeaseHeld)
	child.Kill()
	if leader := statetest.Read(t, store).Leader; leader != "" {
		t.Fatalf("%s still leads", leader)
	}
	_, err = store.Lead(t.Context(), bid)
	must(t, err)
	if saved := strings.Count(child.Stdout(), "saved"); count() < saved {
		t.Fatalf("%d of %d saves are left", count(), saved)
	}
}

func TestFrozenLeaderKeepsTheLeaseAndBlocksNobody(t *testing.T) {
	t.Parallel()
	store := open(t)
	child := startChild(t, store, "count")
	child.WaitForOutput(t, "saved")
	child.Signal(syscall.SIGSTOP)
	var status syscall.WaitStatus
	_, err := syscall.Wait4(child.PID(), &status, syscall.WUNTRACED, nil)
	must(t, err)
	must(t, store.Request(t.Context(), state.Request{ID: "r"}))
	if view := statetest.Read(t, store); view.Leader != "child" || len(view.Requests) != 1 {
		t.Fatalf("the leader is %q, with requests %q", view.Leader, view.Requests)
	}
	evict := state.Bid{TTL: bid.TTL, Evict: true}
	_, err = store.Lead(t.Context(), evict)
	statetest.WantProblem(t, err, strconv.Itoa(child.PID()))

	child.Signal(syscall.SIGCONT)
	statetest.Lead(t, store, evict)
	child.WaitForOutput(t, state.ErrLeaseLost.Error())
}

func TestFailedWriteLeavesTheStateWhole(t *testing.T) {
	t.Parallel()
	store := open(t)
	child := startChild(t, store, "fill")
	child.Wait(t)
	if out := child.Stdout(); !strings.HasPrefix(out, "<nil>; true; true; <nil>") {
		t.Fatal(out)
	}
	statetest.WantRecords(t, store, map[string]string{"a": "1", "b": "2"})
	_, err := statetest.Lead(t, store, bid).Chunk(t.Context(), "blob", 0)
	statetest.WantError(t, err, state.ErrNoChunk)
}

func TestFailedFirstSaveLeavesTheOlderFormat(t *testing.T) {
	t.Parallel()
	store := open(t)
	old, path := sealedFile(state.FirstFormat, encodeUpdate(put("a", "1"))), store.folder.path(journalFile)
	must(t, errors.Join(makeDir(string(store.folder)), os.WriteFile(path, old, 0o600)))
	child := startChild(t, store, "fill at once")
	child.Wait(t)
	if data, err := os.ReadFile(path); !strings.Contains(child.Stdout(), syscall.EFBIG.Error()) || !bytes.Equal(data, old) {
		t.Fatalf("after %q the journal is %.100q, %v", child.Stdout(), data, err)
	}
}

// saved returns a released store's journal, which holds a=1 and b=2.
func saved(t testing.TB, store *Store) []byte {
	lease := statetest.Lead(t, store, bid)
	must(t, errors.Join(lease.Save(t.Context(), put("a", "1")), lease.Save(t.Context(), put("b", "2")), lease.Release(t.Context())))
	data, err := os.ReadFile(store.folder.path(journalFile))
	must(t, err)
	return data
}

func TestTornWriteIsDropped(t *testing.T) {
	t.Parallel()
	store := open(t)
	whole := saved(t, store)
	frame := appendFrame(nil, encodeUpdate(put("torn", "write")))
	for cut := range frame {
		for _, tail := range [][]byte{frame[:cut], slices.Concat(frame[:cut], make([]byte, 100))} {
			must(t, os.WriteFile(store.folder.path(journalFile), slices.Concat(whole, tail), 0o600))
			statetest.WantRecords(t, store, map[string]string{"a": "1", "b": "2"})
		}
	}
	must(t, statetest.Lead(t, store, bid).Save(t.Context(), put("c", "3")))
	statetest.WantRecords(t, store, map[string]string{"a": "1", "b": "2", "c": "3"})
}

func wantRefusal(t *testing.T, store *Store, text string) {
	t.Helper()
	_, err := store.Read(t.Context())
	statetest.WantProblem(t, err, text)
	_, err = store.Lead(t.Context(), bid)
	statetest.WantProblem(t, err, text)
	if findings := store.Check(t.Context()); findings[0].Level != gateway.Failure || !strings.Contains(findings[0].Message, text) {
		t.Fatalf("Check found %+v", findings)
	}
}

func TestDamageIsNeverLessState(t *testing.T) {
	t.Parallel()
	store := open(t)
	whole, path := saved(t, store), store.folder.path(journalFile)
	for i := range whole {
		flipped := bytes.Clone(whole)
		flipped[i] ^= 0x10
		for _, data := range [][]byte{whole[:i], flipped} {
			if c, err := parseJournal(data); err == nil {
				t.Fatalf("damage at byte %d reads as %q", i, c.records)
			}
		}
	}
	must(t, os.WriteFile(path, whole[:len(whole)-1], 0o600))
	wantRefusal(t, store, "damaged")
	must(t, os.Remove(path))
	wantRefusal(t, store, "missing")

	must(t, os.WriteFile(path, whole, 0o600))
	lease := statetest.Lead(t, store, bid)
	must(t, lease.PutChunk(t.Context(), "blob", 0, []byte("rows")))
	must(t, os.Truncate(store.folder.path(blobsDir, "blob"+blobSuffix, "0"), 44))
	_, err := lease.Chunk(t.Context(), "blob", 0)
	statetest.WantProblem(t, err, "damaged")
}

func TestNewerFormatIsRefused(t *testing.T) {
	t.Parallel()
	store := open(t)
	saved(t, store)
	must(t, os.WriteFile(store.folder.path(journalFile), fmt.Appendf(nil, "%s%d\nunknown", magic, state.FormatVersion+1), 0o600))
	name := fmt.Sprint("format version ", state.FormatVersion+1)
	wantRefusal(t, store, name)
	statetest.WantProblem(t, store.Request(t.Context(), state.Request{ID: "r"}), name)
}

func TestFileInPlaceOfTheFolder(t *testing.T) {
	store := open(t)
	must(t, os.WriteFile(string(store.folder), nil, 0o600))
	wantRefusal(t, store, "not a directory")
}

func TestRemovedFolderLosesTheLease(t *testing.T) {
	store := open(t)
	lease := statetest.Lead(t, store, bid)
	must(t, os.RemoveAll(string(store.folder)))
	statetest.WantError(t, lease.PutChunk(t.Context(), "blob", 0, nil), state.ErrLeaseLost)
}

func TestHandledRequestStaysHandledIfItsFileSurvives(t *testing.T) {
	store := open(t)
	must(t, store.Request(t.Context(), state.Request{ID: "r"}))
	names, err := store.folder.list(requestsDir, requestSuffix)
	must(t, err)
	path, spare := store.folder.path(requestsDir, names[0]), store.folder.path("spare")
	must(t, os.Link(path, spare))
	lease := statetest.Lead(t, store, bid)
	must(t, errors.Join(lease.Save(t.Context(), state.Update{Handled: []string{"r"}}), lease.Release(t.Context()), os.Rename(spare, path)))
	requests, err := statetest.Lead(t, store, bid).Requests(t.Context())
	must(t, err)
	if requests = append(requests, statetest.Read(t, store).Requests...); len(requests) > 0 {
		t.Fatalf("%q came back", requests)
	}
}

func TestSavesWriteLittleAndFilesStaySmallAndPrivate(t *testing.T) {
	t.Parallel()
	const tables, size, saves = 1000, 1000, 1500
	store := open(t)
	lease := statetest.Lead(t, store, bid)
	all := state.Update{Put: map[string][]byte{}}
	for i := range tables {
		all.Put[strconv.Itoa(i)] = make([]byte, size)
	}
	must(t, errors.Join(lease.Save(t.Context(), all), lease.PutChunk(t.Context(), "blob", 0, nil), store.Request(t.Context(), state.Request{})))
	var last fs.FileInfo
	rewrites := 0
	for i := range saves {
		name := strconv.Itoa(i % 7)
		all.Put[name] = bytes.Repeat([]byte{byte(i)}, size)
		must(t, lease.Save(t.Context(), put(name, string(all.Put[name]))))
		info, err := os.Stat(store.folder.path(journalFile))
		must(t, err)
		if last != nil && !os.SameFile(last, info) {
			rewrites++
		}
		last = info
	}
	if rewrites != 1 || last.Size() > 2*tables*size || !maps.EqualFunc(statetest.Read(t, store).Records, all.Put, bytes.Equal) {
		t.Fatalf("after %d rewrites the journal has %d bytes, or other records", rewrites, last.Size())
	}
	must(t, filepath.Walk(string(store.folder), func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
}

func FuzzParseJournal(f *testing.F) {
	f.Add(saved(f, open(f)))
	f.Add(encodeUpdate(state.Update{Put: map[string][]byte{"a": {1}}, Delete: []string{"b"}, Handled: []string{"c"}}))
	f.Add([]byte(firstLine(state.FormatVersion + 1)))
	f.Add([]byte("p\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"))
	f.Fuzz(func(t *testing.T, data []byte) {
		// The second form gets past the checksums.
		for _, file := range [][]byte{data, sealedFile(state.FirstFormat, data)} {
			c, err := parseJournal(file)
			if err != nil {
				continue
			}
			again, err := parseJournal(sealedFile(c.format, encodeUpdate(state.Update{Put: c.records})))
			if err != nil || c.end > len(file) || again.live != c.live || !maps.EqualFunc(again.records, c.records, bytes.Equal) {
				t.Fatalf("%q became %q, %v", c.records, again.records, err)
			}
		}
	})
}
