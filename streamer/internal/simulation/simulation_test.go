package simulation

import (
	"os"
	"slices"
	"strconv"
	"testing"

	"github.com/sluice/sluice/gateway"
)

func setting(t *testing.T, name string, fallback uint64) uint64 {
	text := os.Getenv(name)
	if text == "" {
		return fallback
	}
	value, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		t.Fatalf("%s: %v", name, err)
	}
	return value
}

func TestPromisesHold(t *testing.T) {
	first, last := uint64(1), setting(t, "SLUICE_SIM_SEEDS", 400)
	if only := setting(t, "SLUICE_SIM_SEED", 0); only != 0 {
		first, last = only, only
	}
	for _, semantics := range []gateway.Semantics{gateway.AtLeastOnce, gateway.ExactlyOnce} {
		t.Run(string(semantics), func(t *testing.T) {
			t.Parallel()
			for seed := first; seed <= last; seed++ {
				if err := run(seed, semantics, ""); err != nil {
					t.Fatalf("%v\nreplay it with: make simulate SEED=%d", err, seed)
				}
			}
			t.Logf("%d seeds passed", last-first+1)
		})
	}
}

func TestOneSeedGivesOneHistory(t *testing.T) {
	// Positions hold the simulated clock, so they differ if the timing does.
	history := func(seed uint64) []event {
		w := newWorld(seed, gateway.AtLeastOnce, "")
		if err := w.play(); err != nil {
			t.Fatal(err)
		}
		return w.sinks[0].stored
	}
	for seed := range uint64(50) {
		if first, second := history(seed), history(seed); !slices.Equal(first, second) {
			t.Fatalf("seed %d gave %v, and then %v", seed, first, second)
		}
	}
}

func TestEachSafeguardIsNeeded(t *testing.T) {
	const seeds = 20_000
	for _, c := range []struct {
		without   safeguard
		semantics gateway.Semantics
	}{
		{replay, gateway.AtLeastOnce},
		{wholeReplay, gateway.AtLeastOnce},
		{visibilityWait, gateway.AtLeastOnce},
		{visibilityWait, gateway.ExactlyOnce},
		{settleTime, gateway.AtLeastOnce},
		{checkpointHold, gateway.AtLeastOnce},
		{visibleCheckpoint, gateway.ExactlyOnce},
		{durableSegment, gateway.AtLeastOnce},
		{durableSegment, gateway.ExactlyOnce},
		{diversion, gateway.AtLeastOnce},
		{sweep, gateway.AtLeastOnce},
		{sweep, gateway.ExactlyOnce},
		{lateEnd, gateway.ExactlyOnce},
		{drainedTurn, gateway.ExactlyOnce},
	} {
		t.Run(string(c.semantics)+" without "+string(c.without), func(t *testing.T) {
			for seed := uint64(1); seed <= seeds; seed++ {
				if err := run(seed, c.semantics, c.without); err != nil {
					t.Logf("seed %d: %.200v", seed, err)
					return
				}
			}
			t.Errorf("%d seeds passed", seeds)
		})
	}
}
