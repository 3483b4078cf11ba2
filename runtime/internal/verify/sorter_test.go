package verify

import (
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
)

func TestSorterMergesManyRunsAndLeavesNoFile(t *testing.T) {
	defer func(bytes int) { sorterBytes = bytes }(sorterBytes)
	sorterBytes = 1000
	folder := t.TempDir()
	t.Setenv("TMPDIR", folder)
	random := rand.New(rand.NewPCG(1, 2))
	var s sorter
	defer s.close()
	var want []string
	add := func() {
		item := strings.Repeat(string(rune('a'+random.IntN(26))), 1+random.IntN(1+random.IntN(2)*random.IntN(1200)))
		if err := s.add([]byte(item)); err != nil {
			t.Fatal(err)
		}
		want = append(want, item)
	}
	for range 500 {
		add()
	}
	for range 2 {
		sorted := slices.Sorted(slices.Values(want))
		var got []string
		err := s.each(func(item []byte) error {
			got = append(got, string(item))
			add() // for the next pass
			return nil
		})
		if err != nil || !slices.Equal(got, sorted) || len(s.ends) < 50 {
			t.Fatalf("%d runs gave %d of %d items, in order or not: %v", len(s.ends), len(got), len(sorted), err)
		}
	}
	if files, err := os.ReadDir(folder); err != nil || len(files) > 0 {
		t.Errorf("the folder has %v: %v", files, err)
	}
}
