package canaljson

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

const (
	tidbExtension = "enable_tidb_extension"
	padDeletes    = "pad_deletes"
	mysqlDDL      = "mysql_ddl"
	booleanWords  = "boolean_words"
)

// Type is the format's entry in the table.
var Type = format.Type{
	Name: gateway.CanalJSON, Options: format.Switches(tidbExtension, padDeletes, mysqlDDL, booleanWords),
	Open: format.WithoutSchemas(New, NewDecoder),
}
