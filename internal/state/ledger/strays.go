package ledger

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sluice/sluice/gateway"
)

// IsEmpty reports whether a BufferFolder has no segment of a state's owner.
type IsEmpty func(ctx context.Context, folder, owner string) (bool, error)

// Strays returns a Problem if the file has changed so that some stored segments would never be
// sent. Otherwise it names the sinks whose records are of no more use. It changes nothing.
func Strays(ctx context.Context, pipeline *gateway.Pipeline, book *Book, isEmpty IsEmpty) (obsolete []string, err error) {
	for _, name := range slices.Sorted(maps.Keys(book.Deliveries)) {
		record, sink := book.Deliveries[name], &gateway.Sink{}
		if i := slices.IndexFunc(pipeline.Sinks, func(s gateway.Sink) bool { return s.Name == name }); i >= 0 {
			sink = &pipeline.Sinks[i]
		}
		if record.Segments != nil {
			empty := func() (bool, error) { return isEmpty(ctx, record.Segments.Folder, book.Head.Owner) }
			if err := admitSegments(name, book.Head.Owner, record, sink, BufferFolder(pipeline.Name, sink), empty); err != nil {
				return nil, err
			}
		}
		if sink.Name == "" || record.Segments != nil && sink.Buffer == "" {
			obsolete = append(obsolete, name)
		}
	}
	return obsolete, nil
}

// admitSegments takes an empty folder for a person's word that its segments were moved or given up.
func admitSegments(name, owner string, record *Delivery, sink *gateway.Sink, now string, isEmpty func() (bool, error)) error {
	was := record.Segments
	refuse := func(change, fix string) error {
		return &gateway.Problem{
			Err: fmt.Errorf("sink %q has %d bytes to deliver in %s, and %s", name, record.Bytes, was.Folder, change),
			Fix: fix + " until `sluice status` shows the sink as ok; " + HowToDiscard(name, was.Folder, owner),
		}
	}
	if now != "" && sink.Format != was.Format {
		return refuse(fmt.Sprintf("its format is no longer %q", was.Format), "put the old format back")
	}
	if now == was.Folder {
		return nil
	}
	empty, err := isEmpty()
	switch {
	case err != nil:
		return fmt.Errorf("look for the segments of sink %q: %w", name, err)
	case empty:
		return nil
	case sink.Name == "":
		return refuse("the file no longer has that sink", "put the sink back")
	case now == "":
		return refuse("it no longer has a buffer", "put its buffer back")
	}
	return refuse("its buffer is now elsewhere", "move those files to "+now+", or put the old buffer back")
}
