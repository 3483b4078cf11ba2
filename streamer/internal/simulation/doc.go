// Package simulation holds a seeded simulation, all of it in test files. It
// runs the product's leader, with its router, catalog, snapshots and checkpoint,
// against models of a database, a state, sinks and functions, with every fault
// that they may have, and checks the promises on what the sinks stored.
//
// One seed always gives one history. `make simulate SEEDS=100000` runs many,
// and `make simulate SEED=n` replays one.
package simulation
