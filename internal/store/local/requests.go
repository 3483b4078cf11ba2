package local

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/internal/durable"
	"github.com/sluice/sluice/internal/state"
)

// Each request is a file of its own, so that adding one takes no lock. Names sort by age and are never used again.
const requestSuffix = ".request"

type requestFile struct {
	state.Request
	name string
}

func (f folder) addRequest(request state.Request) error {
	if err := makeDir(f.path(requestsDir)); err != nil {
		return err
	}
	name := fmt.Sprintf("%020d-%s%s", time.Now().UnixNano(), rand.Text(), requestSuffix)
	payload := encodeUpdate(state.Update{Put: map[string][]byte{request.ID: request.Body}})
	return replaceFile(f.path(requestsDir, name), sealedFile(state.FirstFormat, payload))
}

// list returns the sorted names with this suffix in a sub-folder, which need not exist.
func (f folder) list(dir, suffix string) (names []string, err error) {
	entries, err := os.ReadDir(f.path(dir))
	for _, entry := range entries {
		// macOS leaves ._ files beside others on some disks.
		if name := entry.Name(); strings.HasSuffix(name, suffix) && !strings.HasPrefix(name, "._") {
			names = append(names, name)
		}
	}
	return names, unlessMissing(err)
}

func (f folder) readRequests(names []string) (files []requestFile, err error) {
	for _, name := range names {
		path := f.path(requestsDir, name)
		payload, err := f.readSealed(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		}
		if err != nil {
			return nil, err
		}
		update, err := decodeUpdate(payload)
		if err != nil {
			return nil, f.unreadable(path, err)
		}
		for id, body := range update.Put {
			files = append(files, requestFile{Request: state.Request{ID: id, Body: body}, name: name})
		}
	}
	return files, nil
}

// waiting lists the requests that are not handled. Of several with one id, the last counts.
func waiting(files []requestFile, handled map[string]bool) (requests []state.Request) {
	byID := map[string]state.Request{}
	for _, file := range files {
		if !handled[file.name] {
			byID[file.ID] = file.Request
		}
	}
	for _, id := range slices.Sorted(maps.Keys(byID)) {
		requests = append(requests, byID[id])
	}
	return requests
}

// sweepRequests removes the handled requests' files, and empties the set once they are gone for good.
func (f folder) sweepRequests(handled map[string]bool) error {
	if len(handled) == 0 {
		return nil
	}
	names, err := f.list(requestsDir, requestSuffix)
	for _, name := range names {
		if handled[name] {
			err = errors.Join(err, unlessMissing(os.Remove(f.path(requestsDir, name))))
		}
	}
	if err = errors.Join(err, unlessMissing(durable.SyncDir(f.path(requestsDir)))); err == nil {
		clear(handled)
	}
	return err
}
