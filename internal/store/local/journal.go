package local

import (
	"bytes"
	"errors"
	"io/fs"
	"maps"
	"os"
	"slices"

	"github.com/sluice/sluice/internal/state"
)

// compactionSlack keeps a small journal from being rewritten all the time.
const compactionSlack = 256 << 10

// contents is what a journal's updates add up to.
type contents struct {
	records map[string][]byte
	// handled names request files that no longer count, though they may still exist.
	handled map[string]bool
	// live is about the size of the records, and end is where the last whole update ends. It is 0 without a journal.
	live, end int
	format    int
}

func newContents() contents {
	return contents{records: map[string][]byte{}, handled: map[string]bool{}, format: state.FirstFormat}
}

func (c *contents) apply(update state.Update) {
	const overhead = 4
	remove := func(name string) {
		if old, ok := c.records[name]; ok {
			c.live -= overhead + len(name) + len(old)
			delete(c.records, name)
		}
	}
	for _, name := range update.Delete {
		remove(name)
	}
	for name, value := range update.Put {
		remove(name)
		c.records[name] = bytes.Clone(value)
		c.live += overhead + len(name) + len(value)
	}
	for _, name := range update.Handled {
		c.handled[name] = true
	}
}

func parseJournal(data []byte) (contents, error) {
	file, err := parseFile(data)
	if err != nil {
		return contents{}, err
	}
	c := newContents()
	c.end, c.format = file.end, file.format
	for _, payload := range file.payloads {
		update, err := decodeUpdate(payload)
		if err != nil {
			return contents{}, err
		}
		c.apply(update)
	}
	return c, nil
}

func (f folder) readJournal() (contents, error) {
	// The first leader makes the journal and then this folder, which so tells a lost journal from none.
	_, neverLed := os.Stat(f.path(blobsDir))
	path := f.path(journalFile)
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist) && neverLed != nil:
		return newContents(), nil
	case errors.Is(err, fs.ErrNotExist):
		return contents{}, f.unreadable(path, errors.New("the file is missing"))
	case err != nil:
		return contents{}, err
	}
	c, err := parseJournal(data)
	if err != nil {
		return contents{}, f.unreadable(path, err)
	}
	return c, nil
}

// journal is the leader's handle for appending updates. It is not safe for concurrent use.
type journal struct {
	contents
	path string
	// file is nil when what is on the disk is in doubt, until a rewrite succeeds.
	file *os.File
}

func (f folder) openJournal() (*journal, error) {
	c, err := f.readJournal()
	if err != nil {
		return nil, err
	}
	j := &journal{contents: c, path: f.path(journalFile)}
	if c.end == 0 {
		return j, j.rewrite()
	}
	if j.file, err = os.OpenFile(j.path, os.O_WRONLY, 0); err != nil {
		return nil, err
	}
	// The last leader may have died within a write, or before syncing one that this leader will rely on.
	if err := errors.Join(j.file.Truncate(int64(j.end)), j.file.Sync()); err != nil {
		j.close()
		return nil, err
	}
	j.seal()
	return j, nil
}

func (j *journal) append(update state.Update) error {
	if j.format < update.Needs() {
		return j.upgrade(update)
	}
	if j.file == nil {
		if err := j.rewrite(); err != nil {
			return err
		}
	}
	frame := appendFrame(nil, encodeUpdate(update))
	if _, err := j.file.WriteAt(frame, int64(j.end)); err != nil {
		if j.file.Truncate(int64(j.end)) != nil {
			j.close()
		}
		return err
	}
	if err := j.file.Sync(); err != nil {
		j.close() // a second sync could succeed without having written anything
		return err
	}
	j.end += len(frame)
	j.apply(update)
	j.seal()
	return nil
}

// upgrade stores the update and the new format with one rename, so that a crash leaves both or neither.
func (j *journal) upgrade(update state.Update) error {
	old := j.contents
	j.records, j.handled, j.format = maps.Clone(old.records), maps.Clone(old.handled), update.Needs()
	j.apply(update)
	err := j.rewrite()
	if err != nil {
		j.contents = old
	}
	return err
}

// seal needs neither a sync nor to succeed: an older seal is still true, and whole frames beyond it count.
func (j *journal) seal() {
	_, _ = j.file.WriteAt(appendSeal(nil, j.end), int64(len(firstLine(j.format))))
}

// bloated becomes true so seldom that rewrites cost no more than the appends between them.
func (j *journal) bloated() bool { return j.end > 2*j.live+compactionSlack }

// rewrite replaces the file with one that holds the contents as a single update.
func (j *journal) rewrite() error {
	data := sealedFile(j.format, encodeUpdate(state.Update{Put: j.records, Handled: slices.Collect(maps.Keys(j.handled))}))
	err := replaceFile(j.path, data)
	if err != nil && j.file != nil {
		if untouched, _ := isAt(j.file, j.path); untouched {
			return err
		}
	}
	j.close()
	if err != nil {
		return err
	}
	j.end = len(data)
	j.file, err = os.OpenFile(j.path, os.O_WRONLY, 0)
	return err
}

func (j *journal) close() {
	if j.file != nil {
		_ = j.file.Close()
		j.file = nil
	}
}
