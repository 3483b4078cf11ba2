package mysql

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
	"github.com/sluice/sluice/internal/source/mysql/connect"
	"github.com/sluice/sluice/internal/source/mysql/position"
)

// Identify says which server this is, and which of its schemas the URL names.
func (s *Source) Identify(ctx context.Context) (source.Database, error) {
	here := s.pool.Declared()
	err := s.pool.With(ctx, func(conn *connect.Conn) error {
		here.Server = conn.Server.ID
		return nil
	})
	return here, err
}

// Recognize accepts the server at the claim's address, the same one at another, and one that has all that was read.
// A binlog is a whole server's, so the file must also be about the claim's schemas.
func (s *Source) Recognize(ctx context.Context, claim source.Claim) error {
	here := s.pool.Declared()
	theirs := claim.Address
	if theirs == "" {
		claim.Server = claim.At.Server
		theirs = "server " + claim.Server
	}
	if schemas := claim.Schemas(); len(schemas) > 0 && !slices.Equal(schemas, []string{claim.Name}) {
		theirs = fmt.Sprintf("schemas %q of %s", schemas, theirs)
	}
	if hostOf(claim.Database) != hostOf(here) {
		ours := false
		err := s.pool.With(ctx, func(conn *connect.Conn) (err error) {
			if ours = conn.Server.ID == claim.Server; !ours && claim.At != nil {
				ours, err = position.Continues(ctx, conn, *claim.At)
			}
			return err
		})
		if err != nil {
			return err
		}
		if !ours {
			return source.Foreign(theirs, here.Address, "if this is a replica of that server, let it catch up; "+source.IfReplaced)
		}
	}
	if ours, err := s.sharesSchema(ctx, claim, here.Name); ours || err != nil {
		return err
	}
	return source.Foreign(theirs, "other schemas, at "+here.Address, "to move a pipeline to other schemas, list the old and the new in tables for one start")
}

func hostOf(d source.Database) string { return strings.TrimSuffix(d.Address, "/"+d.Name) }

// sharesSchema reports whether the file, whose URL names the given schema or none, is about the claim's.
func (s *Source) sharesSchema(ctx context.Context, claim source.Claim, named string) (bool, error) {
	schemas, otherURL := claim.Schemas(), named != "" && claim.Name != "" && named != claim.Name
	switch {
	case len(schemas) == 0:
		return !otherURL, nil
	case !slices.Contains(schemas, claim.Name):
	case named == claim.Name:
		return true, nil
	default:
		schemas = []string{claim.Name} // the others may be common to a fleet
	}
	for _, schema := range schemas {
		prefix := strings.TrimSuffix(gateway.TableName{Schema: schema, Name: "x"}.String(), "x")
		if slices.ContainsFunc(s.config.Tables, func(p gateway.Pattern) bool { return strings.HasPrefix(p.String(), prefix) }) {
			return true, nil
		}
	}
	// A star stands for what the login may see.
	if !otherURL && claim.Address != "" && slices.ContainsFunc(claim.Tables, s.config.Captures) {
		return true, nil
	}
	found, err := s.Describe(ctx)
	return slices.ContainsFunc(found.Tables, func(t source.Captured) bool { return slices.Contains(schemas, t.Table.Schema) }), err
}
