package buffer

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/sluice/sluice/internal/transport/bucket"
)

// Everything sorts after the name of any segment.
const Everything = "\xff"

// Shelf is one state's segments in a sink's folder, which another deployment of the pipeline may share.
type Shelf struct {
	place place
	// folder is a ledger.BufferFolder, and prefix begins every name.
	folder, prefix string
}

// place is a prefix in S3, or a folder. Each call is one try.
type place interface {
	// put returns once the data is durable.
	put(ctx context.Context, guard func() error, name string, data []byte) error
	// get returns fs.ErrNotExist for a name that it lacks.
	get(ctx context.Context, name string) ([]byte, error)
	// list returns some of the names that start with prefix and sort below a bound, or none if there are none.
	list(ctx context.Context, prefix, below string) ([]string, error)
	remove(ctx context.Context, guard func() error, name string) error
	Close()
}

// OpenShelf makes no request.
func OpenShelf(ctx context.Context, folder, owner string, loadAWS func(context.Context) (aws.Config, error)) (*Shelf, error) {
	shelf := &Shelf{place: disk(folder), folder: folder, prefix: owner + "-"}
	if !strings.HasPrefix(folder, "s3://") {
		return shelf, nil
	}
	config, err := loadAWS(ctx)
	if err != nil {
		return nil, err
	}
	opened, err := bucket.New(config, bucket.Buffer, folder)
	shelf.place = s3{opened}
	return shelf, err
}

// Empty reports whether there is no segment.
func (s *Shelf) Empty(ctx context.Context) (bool, error) {
	names, err := s.place.list(ctx, s.prefix, Everything)
	return len(names) == 0, err
}

// Sweep deletes the segments whose names sort below a bound. A name is listed before
// the guard is asked, so a deposed leader never deletes one that its successor wrote.
func (s *Shelf) Sweep(ctx context.Context, guard func() error, below string) error {
	for {
		names, err := s.place.list(ctx, s.prefix, below)
		if err != nil || len(names) == 0 {
			return err
		}
		for _, name := range names {
			if err := s.place.remove(ctx, guard, name); err != nil {
				return err
			}
		}
	}
}

// Probe writes, reads, lists and deletes an object of its own.
func (s *Shelf) Probe(ctx context.Context) (err error) {
	if folder, ok := s.place.(disk); ok {
		// Whoever checks may not be the user who runs the streamer.
		for _, made := range slices.Backward(missing(folder.path(""))) {
			defer func() { _ = os.Remove(made) }()
		}
	}
	allow := func() error { return nil }
	name, data := s.prefix+rand.Text(), []byte("sluice check\n")
	if err := s.place.put(ctx, allow, name, data); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.place.remove(ctx, allow, name)) }()
	read, err := s.place.get(ctx, name)
	if err != nil {
		return err
	}
	names, err := s.place.list(ctx, name, Everything)
	if err == nil && (!bytes.Equal(read, data) || !slices.Contains(names, name)) {
		err = fmt.Errorf("%s does not show what was just written to it", s.folder)
	}
	return err
}

// Close drops idle connections.
func (s *Shelf) Close() { s.place.Close() }

type s3 struct{ *bucket.Bucket }

func (s s3) put(ctx context.Context, guard func() error, name string, data []byte) error {
	return s.Put(ctx, guard, name, data).Err
}

func (s s3) get(ctx context.Context, name string) ([]byte, error) {
	return s.Get(ctx, name, int(Usual.SegmentBytes))
}

func (s s3) list(ctx context.Context, prefix, below string) ([]string, error) {
	names, err := s.List(ctx, prefix)
	return slices.DeleteFunc(names, func(name string) bool { return name >= below }), err
}

func (s s3) remove(ctx context.Context, guard func() error, name string) error {
	return s.Delete(ctx, guard, name)
}
