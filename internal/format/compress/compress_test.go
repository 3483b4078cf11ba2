package compress_test

import (
	"bytes"
	"compress/gzip"
	"encoding/base64"
	"io"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format/compress"
)

var event = []byte(strings.Repeat(`{"op":"c","after":{"id":1}}`+"\n", 50))

func each(t *testing.T, test func(t *testing.T, frame compress.Func)) {
	for _, compression := range []gateway.Compression{gateway.Gzip, gateway.Zstd} {
		t.Run(string(compression), func(t *testing.T) { test(t, compress.By(compression)) })
	}
}

func TestAFrameIsReadRawOrInBase64(t *testing.T) {
	each(t, func(t *testing.T, frame compress.Func) {
		raw := frame([]byte("kept"), event)[len("kept"):]
		for _, message := range [][]byte{raw, []byte(base64.StdEncoding.EncodeToString(raw) + "\r\n")} {
			if got, err := compress.Expand([]byte("kept"), message); !compress.Is(message) || string(got) != "kept"+string(event) {
				t.Errorf("got %q, %v", got, err)
			}
		}
	})
	if compress.Is(event) || compress.Is(nil) || compress.By("") != nil {
		t.Error("what is plain counts as compressed")
	}
}

func TestAnotherLibraryReadsGzip(t *testing.T) {
	r, err := gzip.NewReader(bytes.NewReader(compress.By(gateway.Gzip)(nil, event)))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := io.ReadAll(r); err != nil || !bytes.Equal(got, event) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestADamagedFrameIsRefused(t *testing.T) {
	each(t, func(t *testing.T, frame compress.Func) {
		whole := frame(nil, event)
		for i := range whole {
			if got, err := compress.Expand(nil, whole[:i]); err == nil {
				t.Errorf("cut at %d: got %d bytes", i, len(got))
			}
			flipped := bytes.Clone(whole)
			flipped[i] ^= 0x10
			if got, err := compress.Expand(nil, flipped); err == nil && !bytes.Equal(got, event) {
				t.Errorf("flipped at %d: got %q", i, got)
			}
		}
	})
}

func TestExpansionIsBounded(t *testing.T) {
	zeros := make([]byte, compress.MaxExpanded+1)
	each(t, func(t *testing.T, frame compress.Func) {
		most := frame(nil, zeros[1:])
		if got, err := compress.Expand(nil, most); len(got) != compress.MaxExpanded {
			t.Errorf("at the bound: got %d bytes, %v", len(got), err)
		}
		for name, message := range map[string][]byte{"one frame": frame(nil, zeros), "two frames": frame(most, event)} {
			if got, err := compress.Expand(nil, message); err == nil || !strings.Contains(err.Error(), "more than 64 MiB") {
				t.Errorf("%s: got %d bytes, %v", name, len(got), err)
			}
		}
	})
}

func TestNoiseGrowsByNoMoreThanOverhead(t *testing.T) {
	noise := make([]byte, 1e6)
	_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
	each(t, func(t *testing.T, frame compress.Func) {
		if more := len(frame(nil, noise)) - len(noise); more > compress.Overhead {
			t.Errorf("it grew by %d bytes", more)
		}
	})
}
