package rowcodec_test

import (
	"bytes"
	"errors"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/state/rowcodec"
)

var sample = gateway.Row{{Data: []byte("7")}, {Data: []byte{}}, {Presence: gateway.Null}, {Presence: gateway.Absent}, {Presence: gateway.Unavailable}}

// Staged rows outlive a release, so their bytes must not change.
func TestStoredForm(t *testing.T) {
	stored := []byte{5, 5, '7', 4, 1, 2, 3}
	if got := rowcodec.AppendRow(nil, sample); !bytes.Equal(got, stored) {
		t.Errorf("got %v, want %v", got, stored)
	}
	row, rest, err := rowcodec.ReadRow(nil, stored)
	if diff := cmp.Diff(sample, row); diff != "" || len(rest) != 0 || err != nil {
		t.Error(diff, rest, err)
	}
}

func TestChunksNoticeDamage(t *testing.T) {
	var chunks [][]byte
	writer := rowcodec.Writer{Put: func(_ int, data []byte) error {
		chunks = append(chunks, slices.Clone(data))
		return nil
	}}
	for i := range 10 {
		if err := writer.Write(gateway.Row{{Data: bytes.Repeat([]byte{byte(i)}, 200_000)}}); err != nil {
			t.Fatal(err)
		}
	}
	written, err := writer.Flush()
	if err != nil || written.Count != 4 || written.Rows != 10 {
		t.Fatalf("wrote %+v, %v", written, err)
	}
	get := func(index int) ([]byte, error) { return chunks[index], nil }
	var firsts []byte
	err = written.Each(get, func(row gateway.Row) error {
		firsts = append(firsts, row[0].Data[0])
		return nil
	})
	if err := errors.Join(err, written.Verify(get)); err != nil || !bytes.Equal(firsts, []byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}) {
		t.Fatal(firsts, err)
	}
	chunks[1] = chunks[0]
	if err := written.Verify(get); !errors.Is(err, rowcodec.ErrDamaged) {
		t.Errorf("a replaced chunk gave %v", err)
	}
}

func FuzzReadRow(f *testing.F) {
	f.Add(rowcodec.AppendRow(nil, sample))
	f.Add([]byte{1, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1})
	f.Fuzz(func(t *testing.T, data []byte) {
		if row, _, err := rowcodec.ReadRow(gateway.Row{}, data); err == nil {
			if diff := cmp.Diff(row, rowcodec.Clone(row)); diff != "" {
				t.Error(diff)
			}
		}
	})
}
