package buffer

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/durable"
)

// listBatch bounds the names in memory.
const listBatch = 1000

// disk is a place in a folder, which only its owner can read.
type disk string

func (d disk) path(name string) string { return filepath.Join(string(d), name) }

func (d disk) put(ctx context.Context, guard func() error, name string, data []byte) error {
	if err := cmp.Or(ctx.Err(), guard()); err != nil {
		return err
	}
	err := makeFolder(d.path(""))
	if err == nil {
		err = durable.Replace(d.path(name), d.path(name+".draft"), data, 0o600)
	}
	if err == nil || durable.DiskFull(err) {
		return err
	}
	return &gateway.Problem{Err: err, Fix: "set buffer to a folder that this user may read and write, or change the permissions"}
}

// missing returns the folders on a path that do not exist, the deepest first.
func missing(path string) (folders []string) {
	for ; path != filepath.Dir(path); path = filepath.Dir(path) {
		if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
			break
		}
		folders = append(folders, path)
	}
	return folders
}

// makeFolder makes the names that lead to a folder as durable as its files.
func makeFolder(path string) error {
	folders := missing(path)
	err := os.MkdirAll(path, 0o700)
	for _, folder := range folders {
		err = cmp.Or(err, durable.SyncDir(filepath.Dir(folder)))
	}
	return err
}

func (d disk) get(_ context.Context, name string) ([]byte, error) { return os.ReadFile(d.path(name)) }

func (d disk) list(_ context.Context, prefix, below string) (found []string, err error) {
	folder, err := os.Open(string(d))
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer folder.Close()
	for err == nil && len(found) < listBatch {
		var names []string
		names, err = folder.Readdirnames(listBatch)
		for _, name := range names {
			if strings.HasPrefix(name, prefix) && name < below {
				found = append(found, name)
			}
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return found, err
}

func (d disk) remove(ctx context.Context, guard func() error, name string) error {
	if err := cmp.Or(ctx.Err(), guard()); err != nil {
		return err
	}
	if err := os.Remove(d.path(name)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (disk) Close() {}
