package compress

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
)

// A kind of frame is known by its first bytes, as they are and in base64. No format's message starts with any of them.
type kind struct {
	name, raw, text string
	expand          func(dst, frame []byte) ([]byte, error)
}

var kinds = []kind{{"gzip", "\x1f\x8b\x08", "H4sI", expandGzip}, {"zstd", "\x28\xb5\x2f\xfd", "KLUv/", expandZstd}}

var errTooLarge = fmt.Errorf("it expands to more than %d MiB, which Sluice never writes", MaxExpanded>>20)

func kindOf(message []byte) *kind {
	for i := range kinds {
		if k := &kinds[i]; bytes.HasPrefix(message, []byte(k.raw)) || bytes.HasPrefix(message, []byte(k.text)) {
			return k
		}
	}
	return nil
}

// Is reports whether a message starts like a frame, raw or in base64.
func Is(message []byte) bool { return kindOf(message) != nil }

// Expand appends what a frame holds, whole or not at all.
func Expand(dst, message []byte) (_ []byte, err error) {
	k := kindOf(message)
	if k == nil {
		return nil, errors.New("it is neither gzip nor zstd")
	}
	if message[0] == k.text[0] {
		message, err = base64.StdEncoding.AppendDecode(nil, bytes.TrimSpace(message))
	}
	if err == nil {
		dst, err = k.expand(dst, message)
	}
	if err != nil {
		return nil, fmt.Errorf("expand its %s: %w", k.name, err)
	}
	return dst, nil
}

var gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}

func expandGzip(dst, frame []byte) ([]byte, error) {
	r := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(frame)); err != nil {
		return nil, err
	}
	message := bytes.NewBuffer(dst)
	size, err := message.ReadFrom(io.LimitReader(r, MaxExpanded+1))
	if size > MaxExpanded {
		err = errTooLarge
	}
	return message.Bytes(), err
}

var zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
	d, _ := zstd.NewReader(nil, zstd.WithDecoderMaxMemory(MaxExpanded)) // the option is valid
	return d
})

func expandZstd(dst, frame []byte) ([]byte, error) {
	message, err := zstdDecoder().DecodeAll(frame, dst)
	if errors.Is(err, zstd.ErrDecoderSizeExceeded) {
		err = errTooLarge
	}
	return message, err
}
