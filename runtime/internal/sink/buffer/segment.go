package buffer

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/ledger"
)

// A segment is this line, whole records, and a CRC-32C of its name and the records.
const (
	magic    = "sluice segment 1\n"
	sumBytes = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// name returns that of the segment that begins at an offset. Names sort as the log does, and then as the terms do.
func (b *Buffer) name(offset int64) string {
	return fmt.Sprintf("%s%016x-%016x", b.config.Shelf.prefix, at(b.terms, offset), offset)
}

func sum(name string, records []byte) uint32 {
	return crc32.Update(crc32.Checksum([]byte(name), castagnoli), castagnoli, records)
}

func seal(name string, records []byte) []byte {
	segment := append(append(make([]byte, 0, len(magic)+len(records)+sumBytes), magic...), records...)
	return binary.BigEndian.AppendUint32(segment, sum(name, records))
}

// unseal returns nil if the segment is damaged.
func unseal(name string, segment []byte) (records []byte) {
	rest, ours := bytes.CutPrefix(segment, []byte(magic))
	size := len(rest) - sumBytes
	if !ours || size <= 0 || sum(name, rest[:size]) != binary.BigEndian.Uint32(rest[size:]) {
		return nil
	}
	return rest[:size]
}

// load returns the records of the segment that begins at an offset.
func (b *Buffer) load(ctx context.Context, offset int64) ([]byte, error) {
	if err := at(b.barred, offset); err != nil {
		return nil, err
	}
	name, fault := b.name(offset), "is damaged"
	segment, err := b.config.Shelf.place.get(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		fault = "is missing"
	} else if err != nil {
		return nil, fmt.Errorf("read its buffer: %w", err)
	}
	if records := unseal(name, segment); records != nil {
		return records, nil
	}
	folder := b.config.Shelf.folder
	return nil, &gateway.Problem{
		Err: fmt.Errorf("segment %s%s of its buffer %s", folder, name, fault),
		Fix: "put it back from a backup or an earlier version, and the sink goes on by itself; " + ledger.HowToDiscard(b.config.Sink.Name, folder, b.config.Owner),
	}
}
