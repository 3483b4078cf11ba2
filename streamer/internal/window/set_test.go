package window

import (
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/streamer/internal/parttest"
)

func TestWindowsShareALogUntilTheLastCloses(t *testing.T) {
	var set Set
	add := func(index int) {
		c := change(index, blockBytes/2)
		parttest.Must(t, set.Append(&c))
	}
	want := func(w *Window, indexes ...uint64) {
		t.Helper()
		var got []uint64
		parttest.Must(t, w.Freeze()(func(changes []gateway.Change) error {
			for _, c := range changes {
				got = append(got, c.Position.Index)
			}
			return nil
		}))
		parttest.Equal(t, "the window", got, indexes)
	}

	add(1)
	first, elsewhere := set.Open(table.TableName), set.Open(gateway.TableName{Name: "other"})
	add(3)
	second := set.Open(table.TableName)
	add(5)
	third := set.Open(table.TableName)
	add(7)
	set.Close(second)
	want(first, 3, 5, 7)
	set.Close(first)
	want(third, 7)
	parttest.Equal(t, "blocks on disk", len(third.log.blocks), 0)
	want(elsewhere)

	set.Close(third)
	set.Close(elsewhere)
	parttest.Equal(t, "logs left", len(set.tables), 0)
}
