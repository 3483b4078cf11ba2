package migration

import (
	"math/rand/v2"
	"slices"

	"github.com/sluice/sluice/test/testbed"
)

// plan is the part of a round's pipeline that no edit changes.
type plan struct {
	database                               testbed.Kind
	semantics, mode, onStale, lookEvery    string
	initial, redis, function, dbaPublishes bool
	// sinksHide puts the rules into each sink but one, in place of the pipeline.
	sinksHide bool
	splitRows int
	logLevel  string
}

func databaseOf(seed uint64) testbed.Kind { return testbed.Kinds[seed%uint64(len(testbed.Kinds))] }

func newPlan(seed uint64, d dice) plan {
	// Semantics and mode go by turns, so that any six rounds on one database have every pair.
	turn := seed / uint64(len(testbed.Kinds))
	p := plan{
		database:  databaseOf(seed),
		semantics: []string{"at_least_once", "exactly_once"}[turn%2],
		mode:      modes[turn%3],
		sinksHide: (seed+turn/6)%2 == 1,
		onStale:   pick(d, "report", "report", "snapshot"),
		lookEvery: pick(d, "100ms", "500ms", "10s"),
		initial:   d.chance(70),
		redis:     d.chance(35),
		splitRows: pick(d, 3, 5, 50),
		logLevel:  pick(d, "info", "debug"),
	}
	p.function = p.redis && d.chance(30)
	p.dbaPublishes = p.postgres() && d.chance(35)
	return p
}

var modes = []string{"low_latency", "ddl_consistent", "txn_consistent"}

func (p plan) postgres() bool { return p.database == testbed.Postgres }

// either returns the first on Postgres, and the second on MySQL and MariaDB.
func (p plan) either(postgres, mysql string) string {
	if p.postgres() {
		return postgres
	}
	return mysql
}

type dice struct{ *rand.Rand }

func newDice(seed, stream uint64) dice { return dice{rand.New(rand.NewPCG(seed, stream))} }

func (d dice) chance(percent int) bool { return d.IntN(100) < percent }

// pick returns the zero value if there is nothing to pick from.
func pick[T any](d dice, from ...T) (picked T) {
	if len(from) == 0 {
		return picked
	}
	return from[d.IntN(len(from))]
}

func those[T any](all []T, fit func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(v T) bool { return !fit(v) })
}

func without[T comparable](all []T, gone T) []T {
	return those(all, func(v T) bool { return v != gone })
}
