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
	dropped := slices.DeleteFunc(slices.Clone(schemas), func(schema string) bool {
		prefix := strings.TrimSuffix(gateway.TableName{Schema: schema, Name: "x"}.String(), "x")
		captured := func(table gateway.TableName) bool { return table.Schema == schema && s.config.Captures(table) }
		// A star stands for what the login may see.
		return slices.ContainsFunc(s.config.Tables, func(p gateway.Pattern) bool { return strings.HasPrefix(p.String(), prefix) }) ||
			!otherURL && claim.Address != "" && slices.ContainsFunc(claim.Tables, captured)
	})
	if len(dropped) == 0 {
		return true, nil
	}
	found, err := s.Describe(ctx)
	added, stored := false, claim.Schemas()
	for _, t := range found.Tables {
		dropped = slices.DeleteFunc(dropped, func(schema string) bool { return schema == t.Table.Schema })
		added = added || !slices.Contains(stored, t.Table.Schema)
	}
	// A file that has one schema in place of another is another shard's, whatever they have in common.
	return len(dropped) == 0 || len(dropped) < len(schemas) && !added, err
}
