package postgres

import (
	"strings"

	"github.com/jackc/pgx/v5"
)

func quote(parts ...string) string { return pgx.Identifier(parts).Sanitize() }

// literal quotes text where a parameter is not allowed. It needs standard_conforming_strings.
func literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
