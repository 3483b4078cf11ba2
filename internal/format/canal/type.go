package canal

import (
	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
)

// Type is the format's entry in the table.
var Type = format.Type{Name: gateway.Canal, Open: format.WithoutSchemas(New, NewDecoder)}
