package local

import (
	"cmp"
	"log/slog"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/store/storetype"
)

// Type is the store's entry in the table.
var Type = storetype.Type{
	Name:       "local",
	Attributes: []string{"dir"},
	Decode:     decode,
	Open: func(pipeline string, config gateway.State, log *slog.Logger) (state.Store, error) {
		return Open(pipeline, config, log)
	},
}

func decode(b declare.Block, config *gateway.State) {
	var defaults gateway.Pipeline
	defaults.SetDefaults()
	config.Dir = b.LocalPath("dir", cmp.Or(b.Text("dir"), defaults.State.Dir))
}
