package migration

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/test/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m) }

const (
	roundLength = 40 // migrations
	// A round mostly waits for its streamer.
	roundsAtOnce = 4
)

func TestMigrations(t *testing.T) {
	seeds := chooseSeeds(t)
	var (
		mutex   sync.Mutex
		total   = tally{}
		failed  []uint64
		workers sync.WaitGroup
	)
	began, queue := time.Now(), make(chan uint64)
	for range roundsAtOnce {
		workers.Go(func() {
			for seed := range queue {
				counts := tally{}
				passed := t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) { play(t, seed, counts) })
				mutex.Lock()
				if passed {
					total.add(counts)
				} else {
					failed = append(failed, seed)
				}
				mutex.Unlock()
			}
		})
	}
	for _, seed := range seeds {
		queue <- seed
	}
	close(queue)
	workers.Wait()
	slices.Sort(failed)
	t.Logf("%d rounds from seed %d in %s, of which %d failed %v. The others had:\n%s",
		len(seeds), seeds[0], time.Since(began).Round(time.Second), len(failed), failed, total)
}

// chooseSeeds reads the Makefile's variables. Without them, as under `go test`, the seeds are fixed.
func chooseSeeds(t *testing.T) (seeds []uint64) {
	number := func(name, text string) uint64 {
		n, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatalf("%s must be a whole number: %v", name, err)
		}
		return n
	}
	first, each := uint64(1), testbed.Scale[uint64](2*roundLength, 10*roundLength)
	seed, asked := os.LookupEnv("SLUICE_MIGRATION_SEED")
	count, only := os.Getenv("SLUICE_MIGRATION_COUNT"), testbed.Kind(os.Getenv("SLUICE_MIGRATION_DATABASE"))
	if asked {
		first, each = uint64(time.Now().Unix()), 10*roundLength
	}
	if seed != "" {
		if first = number("SEED", seed); count == "" && only == "" {
			return []uint64{first}
		}
	}
	if count != "" {
		each = max(1, number("MIGRATIONS", count))
	}
	if only != "" && !slices.Contains(testbed.Kinds, only) {
		t.Fatalf("DATABASE must be one of %v", testbed.Kinds)
	}
	for i := range (each + roundLength - 1) / roundLength * uint64(len(testbed.Kinds)) {
		if only == "" || databaseOf(first+i) == only {
			seeds = append(seeds, first+i)
		}
	}
	return seeds
}

// tally counts by heading, line and database.
type tally map[count]int

type count struct {
	heading, line string
	database      testbed.Kind
}

func (t tally) add(other tally) {
	for c, n := range other {
		t[c] += n
	}
}

func (t tally) String() string {
	lines := map[string][]string{}
	for c := range t {
		lines[c.heading] = append(lines[c.heading], c.line)
	}
	var text strings.Builder
	for _, heading := range slices.Sorted(maps.Keys(lines)) {
		text.WriteString("\n")
		for _, database := range testbed.Kinds {
			fmt.Fprintf(&text, "%9s", database)
		}
		fmt.Fprintf(&text, "  %s\n", strings.ToUpper(heading))
		for _, line := range slices.Compact(slices.Sorted(slices.Values(lines[heading]))) {
			for _, database := range testbed.Kinds {
				fmt.Fprintf(&text, "%9d", t[count{heading, line, database}])
			}
			fmt.Fprintf(&text, "  %s\n", line)
		}
	}
	return text.String()
}
