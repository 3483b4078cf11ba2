// Package migration runs random migrations under the real binary, and proves from
// what the sinks stored that hidden columns stayed hidden, and that each consumer
// ended equal to its table or was told that the table is stale.
//
// A round's seed decides its pipeline and every statement, though not where the
// streamer stands when each one runs. It imports none of the product.
// docs/faults.md says how to run it.
package migration
