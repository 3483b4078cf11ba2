package pgoutput

import (
	"context"
	"slices"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

func decodeAll(t *testing.T, d *Decoder, batch *source.Batch, messages ...[]byte) {
	t.Helper()
	for _, message := range messages {
		if err := d.Decode(t.Context(), batch, 1, message); err != nil {
			t.Fatal(err)
		}
	}
}

func TestStepIsInTheBatchOfItsRow(t *testing.T) {
	var batch source.Batch
	d := primedDecoder(t, &batch)
	for range 2 {
		batch.Reset()
		decodeAll(t, d, &batch, sampleRow("IN"), sampleRelation())
		if len(batch.Steps) != 1 || batch.Steps[0].Position != batch.Changes[0].Position || batch.Steps[0].XID != 7 {
			t.Fatalf("the steps are %+v", batch.Steps)
		}
	}
}

func TestStepsWithoutChanges(t *testing.T) {
	var batch source.Batch
	handedOut := 0
	unselected := func(context.Context, *Relation) (*gateway.Table, error) { return nil, nil }
	d := NewDecoder(unselected, func(uint32) { handedOut++ }, 1)
	decodeAll(t, d, &batch, sampleBegin, sampleRelation(), sampleRow("IN"))
	if d.Open != nil || len(batch.Steps) > 0 {
		t.Fatal("a transaction that sends nothing holds boundaries up")
	}
	decodeAll(t, d, &batch, sampleCommit)
	if len(batch.Steps) != 1 || !d.EndAwaited || handedOut != 1 {
		t.Fatalf("at the commit the steps are %+v, and the end is awaited: %v", batch.Steps, d.EndAwaited)
	}

	decodeAll(t, d, &batch, sampleBegin)
	for n := 0; !batch.Overfull(); n++ {
		if n > 10_000 {
			t.Fatal("steps never fill a batch")
		}
		decodeAll(t, d, &batch, sampleRelation(), sampleRow("IN"))
	}
	if d.Open == nil {
		t.Fatal("a batch with steps of an unfinished transaction would have an End")
	}
}

func TestATableIsSeenAgainAfterAnotherOfItsName(t *testing.T) {
	var batch source.Batch
	d := primedDecoder(t, &batch)
	other, otherRow := sampleRelation(), sampleRow("IN")
	other[4], otherRow[4] = 2, 2
	decodeAll(t, d, &batch, sampleRow("IN"), other, otherRow, sampleRow("IN"), sampleRow("IN"), otherRow)
	var ids []uint32
	for _, step := range batch.Steps {
		ids = append(ids, step.ID)
	}
	if !slices.Equal(ids, []uint32{1, 2, 1, 2}) {
		t.Errorf("the steps are of tables %v", ids)
	}
}
