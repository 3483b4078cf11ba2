package connect

import (
	"strings"

	"github.com/jackc/pgx/v5"
)

// Quote spells a name, or the parts of a qualified one, as SQL.
func Quote(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// Literal quotes text where a parameter is not allowed. It needs standard_conforming_strings.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
