package sink_test

import (
	"encoding/hex"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/compress"
	"github.com/sluice/sluice/runtime/internal/sink"
)

func TestTheSizeLimitAppliesAfterCompression(t *testing.T) {
	random := make([]byte, 3<<19)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	spaces, noise := strings.Repeat(" ", 3<<20), hex.EncodeToString(random)
	for _, f := range []gateway.Format{gateway.JSON, gateway.OpenProtocol} {
		t.Run(string(f), func(t *testing.T) {
			onBoth(t, func(t *testing.T, kind string) {
				r := start(t, gateway.Sink{Type: kind, Format: f, Packing: gateway.PackBatch, Compression: gateway.Zstd})
				r.update(0, spaces)
				r.drain()
				err := r.sink.Write(t.Context(), r.next(gateway.OpUpdate, row(0, noise)))
				r.expectProblem(err, "public.orders", "does not compress into a message", "overflow")

				r.config.Overflow = "s3://big"
				r.start(sink.Options{})
				for _, note := range []string{"a", noise, spaces, "b"} {
					r.update(0, note)
				}
				r.drain()
				events := r.events(format.Row)
				if len(events) != 5 || len(r.cloud.Objects("big")) != 1 {
					t.Fatalf("%d events and %d objects", len(events), len(r.cloud.Objects("big")))
				}
				for i, want := range []string{spaces, "a", noise, spaces, "b"} {
					if events[i].After["note"] != want {
						t.Errorf("event %d changed, or left its place", i)
					}
				}
			})
		})
	}
}

func TestNoFrameHoldsMoreThanReadersExpand(t *testing.T) {
	large := strings.Repeat(" ", compress.MaxExpanded)
	for kind, fix := range map[string]string{"file": "remove compression", "kinesis": "overflow"} {
		r := start(t, gateway.Sink{Type: kind, Packing: gateway.PackBatch, Compression: gateway.Gzip})
		r.expectProblem(r.sink.Write(t.Context(), r.next(gateway.OpCreate, row(0, large))), "public.orders", "readers expand", fix)
	}
}
