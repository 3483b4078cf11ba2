package redis

import (
	"log/slog"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/state"
	"github.com/sluice/sluice/internal/store/storetype"
)

// Type is the store's entry in the table.
var Type = storetype.Type{
	Name:       "redis",
	Title:      "Redis",
	Example:    `state "redis" { url = "redis://..." }`,
	Attributes: []string{"url", "user", "password", "ca_file"},
	Decode:     decodeBlock,
	Shared:     true,
	Open: func(pipeline string, config gateway.State, log *slog.Logger) (state.Store, error) {
		return Open(pipeline, config, log)
	},
}

func decodeBlock(b declare.Block, config *gateway.State) {
	config.URL = b.ServerURL("redis")
	config.User, config.Password, config.CA = b.Text("user"), b.Password(), b.Certificates()
}
