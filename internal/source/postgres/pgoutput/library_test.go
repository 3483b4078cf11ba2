package pgoutput

import (
	"context"
	"testing"

	"github.com/jackc/pglogrepl"

	"github.com/sluice/sluice/internal/source"
)

// BenchmarkAgainstPglogrepl is why this package decodes messages itself. Sluice's side ends with changes in a
// batch, while pglogrepl's messages would still have to be converted.
//
// CPU time of the process for one operation, with -cpu 1 on a busy AMD EPYC, so trust the ratios more than the times:
//
//	                       Sluice               pglogrepl
//	insert                 160 ns, 0 allocs     2100 ns, 22 allocs
//	update with old row    350 ns, 0 allocs     3100 ns, 43 allocs
//	commit and begin       38 ns, 0 allocs      130 ns, 2 allocs
//	relation               1700 ns, 14 allocs   1300 ns, 22 allocs
//
// Relations are no faster, and stay here for the reason that the test below shows.
func BenchmarkAgainstPglogrepl(b *testing.B) {
	for _, c := range []struct {
		name     string
		messages [][]byte
	}{
		{"insert", [][]byte{sampleRow("IN")}},
		{"update with old row", [][]byte{append(sampleRow("UO"), sampleRow("UN")[5:]...)}},
		{"commit and begin", [][]byte{sampleCommit, sampleBegin}},
		{"relation", [][]byte{sampleRelation()}},
	} {
		b.Run(c.name+"/sluice", func(b *testing.B) {
			var batch source.Batch
			ctx, d := context.Background(), primedDecoder(b, &batch)
			b.ReportAllocs()
			for b.Loop() {
				batch.Reset()
				d.announced = d.announced[:0]
				for _, message := range c.messages {
					if err := d.Decode(ctx, &batch, 1, message); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
		b.Run(c.name+"/pglogrepl", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				for _, message := range c.messages {
					if _, err := pglogrepl.Parse(message); err != nil {
						b.Fatal(err)
					}
				}
			}
		})
	}
}

// pglogrepl accepts some messages that are cut short, or panics on them.
func TestPglogreplDoesNotRefuseEveryCutMessage(t *testing.T) {
	refuses := func(message []byte) bool {
		defer func() { _ = recover() }() // a panic is no refusal
		_, err := pglogrepl.Parse(message)
		return err != nil
	}
	mishandled := map[string]int{}
	for _, message := range sampleMessages() {
		for n := 1; n < len(message); n++ {
			if !refuses(message[:n:n]) {
				mishandled[string(message[0])]++
			}
		}
	}
	if mishandled["R"] == 0 {
		t.Errorf("pglogrepl now refuses every cut relation, and could replace readRelation: %v", mishandled)
	}
}
