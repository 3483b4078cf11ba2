// Package compress makes a message one standard gzip or zstd frame, and reads it back.
package compress

import (
	"bytes"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"

	"github.com/sluice/sluice/gateway"
)

const (
	// MaxExpanded is the most that a frame may hold. Writers keep to it, and readers refuse more.
	MaxExpanded = 64 << 20
	// Overhead is the most that a frame adds to a megabyte that does not compress.
	Overhead = 128

	// encoders bounds how many messages are compressed at once, since each encoder holds megabytes.
	encoders  = 2
	gzipLevel = 5
	// zstdWindow is about the largest packed message.
	zstdWindow = 1 << 20
)

// Func appends a frame that holds a message. It is safe for concurrent use.
type Func func(dst, message []byte) []byte

// By returns a compression's Func, or nil if it is none.
func By(compression gateway.Compression) Func {
	return map[gateway.Compression]Func{gateway.Gzip: appendGzip, gateway.Zstd: appendZstd}[compression]
}

var gzipWriters = sync.OnceValue(func() chan *gzip.Writer {
	writers := make(chan *gzip.Writer, encoders)
	for range encoders {
		w, _ := gzip.NewWriterLevel(nil, gzipLevel) // the level is valid
		writers <- w
	}
	return writers
})

func appendGzip(dst, message []byte) []byte {
	w, frame := <-gzipWriters(), bytes.NewBuffer(dst)
	w.Reset(frame)
	_, _ = w.Write(message) // a Buffer never fails
	_ = w.Close()
	gzipWriters() <- w
	return frame.Bytes()
}

var zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
	// The options are valid.
	e, _ := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(encoders), zstd.WithWindowSize(zstdWindow), zstd.WithLowerEncoderMem(true))
	return e
})

func appendZstd(dst, message []byte) []byte { return zstdEncoder().EncodeAll(message, dst) }
