// Package storetype says what a type of store is. It is apart from the table in package store, which imports the stores.
package storetype

import (
	"log/slog"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/declare"
	"github.com/sluice/sluice/internal/state"
)

// Type is a store's entry in the table.
type Type struct {
	Name string
	// Title is its name in a sentence, and Example a block that declares it. Only a Shared store needs them.
	Title, Example string
	// Attributes are those of its state block, and Decode reads them.
	Attributes []string
	Decode     func(declare.Block, *gateway.State)
	// Shared is set if it is a server at State.URL, which a function can reach. Otherwise it is in State.Dir.
	Shared bool
	// Open checks the configuration, and connects to nothing.
	Open func(pipeline string, config gateway.State, log *slog.Logger) (state.Store, error)
}

func (t *Type) String() string { return t.Name }
