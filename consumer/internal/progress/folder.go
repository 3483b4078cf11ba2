package progress

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/sluice/sluice/internal/durable"
)

const spoolSuffix = ".message"

// Folder is a Spool with one file for each message.
type Folder string

// Put returns once the file and its name are on disk.
func (f Folder) Put(_ context.Context, name string, body []byte) error {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return err
	}
	draft := filepath.Join(string(f), "draft")
	_ = os.Remove(draft) // a crash may have left one
	return durable.Replace(f.path(name), draft, body, 0o600)
}

// Delete removes a message's file.
func (f Folder) Delete(_ context.Context, name string) error { return os.Remove(f.path(name)) }

// All reads every message's file.
func (f Folder) All(context.Context) (map[string][]byte, error) {
	entries, err := os.ReadDir(string(f))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	bodies := map[string][]byte{}
	for _, entry := range entries {
		if name, ok := strings.CutSuffix(entry.Name(), spoolSuffix); ok {
			if bodies[name], err = os.ReadFile(f.path(name)); err != nil {
				return nil, err
			}
		}
	}
	return bodies, nil
}

func (f Folder) path(name string) string { return filepath.Join(string(f), name+spoolSuffix) }
