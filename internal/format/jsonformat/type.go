package jsonformat

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

const localTimes = "local_times"

// Type is the format's entry in the table.
var Type = format.Type{Name: gateway.JSON, PrintsAsIs: true, Options: format.Switches(localTimes), Open: format.WithoutSchemas(New, NewDecoder)}
