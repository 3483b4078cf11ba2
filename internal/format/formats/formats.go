// Package formats is the one table of message formats.
package formats

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/avro/registries"
	"github.com/sluice/sluice/internal/format/canal"
	"github.com/sluice/sluice/internal/format/canaljson"
	"github.com/sluice/sluice/internal/format/debezium"
	"github.com/sluice/sluice/internal/format/dms"
	"github.com/sluice/sluice/internal/format/jsonformat"
	"github.com/sluice/sluice/internal/format/maxwell"
	"github.com/sluice/sluice/internal/format/openprotocol"
)

// Table lists the formats, in the order in which advice names them.
var Table = declare.Table[*format.Type]{What: "format", Entries: []*format.Type{
	&jsonformat.Type,
	&canal.Type,
	&canaljson.Type,
	&openprotocol.Type,
	&registries.Avro,
	&debezium.Type,
	&maxwell.Type,
	&dms.Type,
	{Name: gateway.Custom, Single: true, RowsOnly: true, Bare: true},
}}
