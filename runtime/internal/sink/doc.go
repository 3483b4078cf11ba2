// Package sink takes a change down to its destination, one way:
//
//	filter   which tables and operations the sink takes
//	lane     which lane a change goes to, and which others it stays in order with
//	encoder  what the mode adds and when it must wait; a codec spells the events
//	output   ids and overflow, and then the producer, or a buffer before it
//
// A stage knows only those below it. [Sink.Write] is the whole path, and a stage
// that reshapes rows belongs there, between filter and lane.
//
// A [Target] is an open destination, and a [Sink] is one ordered flow of changes
// into it. A Sink drops nothing: what it takes is stored, or it fails, and no Seal
// from then on reports success. Package convention describes what it sends.
package sink
