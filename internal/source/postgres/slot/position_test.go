package slot

import (
	"testing"

	"github.com/sluice/sluice/internal/source"
)

func FuzzParsePosition(f *testing.F) {
	f.Add(uint64(0x1ff), "7:1:0/200")
	f.Add(uint64(0), "::")
	f.Fuzz(func(t *testing.T, place uint64, resume string) {
		b := source.Boundary{Place: place, Resume: resume}
		if p, err := ParsePosition(b); err == nil && (*p.Boundary() != b || p.LSN == 0) {
			t.Fatalf("%+v is read as %+v", b, p)
		}
	})
}
