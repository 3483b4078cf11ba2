// Package destinations is the one table of sink types.
package destinations

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/destination"
	"github.com/sluice/sluice/internal/destination/file"
	"github.com/sluice/sluice/internal/destination/kinesis"
	"github.com/sluice/sluice/internal/destination/sqs"
	"github.com/sluice/sluice/internal/destination/stdout"
)

// Table lists the sink types, in the order in which advice names them.
var Table = declare.Table[*destination.Type]{What: "sink type", Entries: []*destination.Type{
	&kinesis.Type,
	&sqs.Type,
	&file.Type,
	&stdout.Type,
}}

// HasOneLane reports whether the sink is of a type that has one lane.
// Package gateway cannot read the table, so its defaults know that only of the types that it names.
func HasOneLane(sink *gateway.Sink) bool {
	kind, err := Table.Find(sink.Type)
	return err == nil && kind.OneLane
}
