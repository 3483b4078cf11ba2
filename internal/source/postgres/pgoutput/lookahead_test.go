package pgoutput

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

func TestALateMessageMovesNoRow(t *testing.T) {
	const lsn = 1 << 19
	row := sampleRow("IN")
	read := func(rows int, messages bool) (indexes []uint64, messageAt int) {
		var batch source.Batch
		d := primedDecoder(t, &batch)
		if messages {
			d.Messages = func(prefix string, _ bool) *gateway.Table { return source.MessageTable("", prefix) }
		}
		for _, message := range append(slices.Repeat([][]byte{row}, rows), encode("M\x01", uint64(lsn), "p\x00", uint32(1), "x"), sampleCommit) {
			if err := d.Decode(t.Context(), &batch, lsn, message); err != nil || len(d.waiting.data) > mostWaiting+len(row) {
				t.Fatalf("%d bytes wait: %v", len(d.waiting.data), err)
			}
		}
		for i, change := range batch.Changes {
			if source.IsMessages(change.Table) {
				messageAt = i
			} else {
				indexes = append(indexes, change.Position.Index)
			}
		}
		return indexes, messageAt
	}
	tooMany := 2 * mostWaiting / len(row)
	for rows, wantAt := range map[int]int{3: 0, tooMany: tooMany} {
		want, _ := read(rows, false)
		if got, at := read(rows, true); !slices.Equal(got, want) || at != wantAt {
			t.Errorf("among %d rows the message is number %d, and their indexes are the same: %t", rows, at, slices.Equal(got, want))
		}
	}
}
