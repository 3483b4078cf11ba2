package postgres

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/sluice/sluice/gateway"
)

// relation is one of the user's tables, partitions or views.
type relation struct {
	oid        uint32
	name       gateway.TableName
	kind       byte
	parent     *relation
	partitions []*relation

	// membership is the oid of the catalog row that publishes it, or 0. Taking
	// a table out and putting it back makes a new row.
	membership uint32
	// membershipAge counts the transactions since the one that wrote that row.
	membershipAge int32
	rowFilter     bool

	// def is loaded for the selected tables and their partitions.
	def *definition
	// named says that the file names it outright.
	named bool
	// flaw is why it cannot be captured as it is, or nil.
	flaw *gateway.Problem
}

// survey is one consistent look at the server, the publication and the tables.
type survey struct {
	server      server
	publication publication
	relations   []*relation
	selected    []*relation
	types       typeSet
	// unmatched has a warning for each name or pattern that selects nothing.
	unmatched []gateway.Finding
}

const relationsQuery = `
SELECT c.oid, n.nspname, c.relname, c.relkind, coalesce(i.inhparent, 0),
       coalesce(r.oid, s.oid, CASE WHEN p.puballtables THEN p.oid END, 0),
       coalesce(age(coalesce(r.xmin, s.xmin, p.xmin)), 0), %s
FROM pg_class c
JOIN pg_namespace n ON n.oid = c.relnamespace
LEFT JOIN pg_inherits i ON i.inhrelid = c.oid AND c.relispartition
LEFT JOIN pg_publication p ON p.pubname = $1
LEFT JOIN pg_publication_rel r ON r.prrelid = c.oid AND r.prpubid = p.oid
LEFT JOIN %s
WHERE c.relkind IN ('r', 'p', 'f', 'v', 'm') AND c.relpersistence <> 't'
  AND n.nspname NOT IN ('pg_catalog', 'information_schema')
ORDER BY n.nspname, c.relname`

func (s *Source) loadRelations(ctx context.Context, conn *pgx.Conn) ([]*relation, error) {
	query := fmt.Sprintf(relationsQuery, "false", "pg_publication s ON false")
	if majorVersion(conn.PgConn()) >= 15 {
		query = fmt.Sprintf(relationsQuery, "r.prqual IS NOT NULL AND s.oid IS NULL",
			"pg_publication_namespace s ON s.pnnspid = n.oid AND s.pnpubid = p.oid")
	}
	var (
		relations []*relation
		parents   []uint32
		row       relation
		parent    uint32
	)
	byOID := map[uint32]*relation{}
	err := eachRow(ctx, conn, query, []any{s.config.Publication},
		[]any{&row.oid, &row.name.Schema, &row.name.Name, &row.kind, &parent, &row.membership, &row.membershipAge, &row.rowFilter},
		func() {
			r := row
			relations, parents, byOID[r.oid] = append(relations, &r), append(parents, parent), &r
		})
	if err != nil {
		return nil, fmt.Errorf("list tables: %w", err)
	}
	for i, r := range relations {
		if r.parent = byOID[parents[i]]; r.parent != nil {
			r.parent.partitions = append(r.parent.partitions, r)
		}
	}
	return relations, nil
}

// survey judges the tables that the patterns select, in the same few queries however many there are.
func (s *Source) survey(ctx context.Context, tables, excluded gateway.Patterns) (*survey, error) {
	v := &survey{}
	err := s.briefly(ctx, readStable, func(ctx context.Context, conn *pgx.Conn) (err error) {
		if v.server, err = loadServer(ctx, conn); err != nil {
			return err
		}
		if v.publication, err = s.loadPublication(ctx, conn); err != nil {
			return err
		}
		if v.relations, err = s.loadRelations(ctx, conn); err != nil {
			return err
		}
		v.choose(tables, excluded)
		return s.define(ctx, conn, v)
	})
	if err != nil {
		return nil, err
	}
	for _, r := range v.selected {
		r.flaw = v.judge(r)
	}
	return v, nil
}

func (s *Source) define(ctx context.Context, conn *pgx.Conn, v *survey) error {
	var oids []uint32
	for _, r := range v.selected {
		for _, member := range r.family() {
			oids = append(oids, member.oid)
		}
	}
	definitions, err := s.loadDefinitions(ctx, conn, oids...)
	if err != nil {
		return err
	}
	for _, r := range v.relations {
		r.def = definitions[r.oid]
	}
	var refs []typeRef
	for _, r := range v.selected {
		refs = append(refs, r.def.typeRefs()...)
	}
	v.types, err = loadTypes(ctx, conn, refs)
	return err
}

// choose selects the tables. A pattern passes over views, and over partitions,
// which are sent under their parent's name.
func (v *survey) choose(tables, excluded gateway.Patterns) {
	byName := make(map[gateway.TableName]*relation, len(v.relations))
	for _, r := range v.relations {
		byName[r.name] = r
	}
	chosen := map[*relation]bool{}
	warn := func(fix, format string, args ...any) {
		v.unmatched = append(v.unmatched, finding(gateway.Warning, fix, format, args...))
	}
	for _, pattern := range tables {
		if name, exact := pattern.Exact(); exact {
			if r := byName[name]; r != nil {
				r.named, chosen[r] = true, true
			} else if !excluded.Match(name) {
				warn(v.spellingFix(name), "table %s does not exist", name)
			}
			continue
		}
		matched := false
		for _, r := range v.relations {
			if r.isTable() && r.parent == nil && pattern.Match(r.name) {
				matched, chosen[r] = true, true
			}
		}
		if !matched {
			warn("check its spelling and letter case; a table that matches later is captured then", "pattern %s matches no table", pattern)
		}
	}
	wanted := func(r *relation) bool { return chosen[r] && !excluded.Match(r.name) }
	for _, r := range v.relations {
		if !wanted(r) {
			continue
		}
		if root := r.ancestor(wanted); root != nil {
			warn("take the partition out of tables", "%s is a partition of %s, under whose name its changes are sent", r.name, root.name)
		} else {
			v.selected = append(v.selected, r)
		}
	}
	if len(v.selected) == 0 && len(v.unmatched) == 0 {
		warn("correct tables or exclude_tables", "no table is selected")
	}
}

func (r *relation) isTable() bool { return r.kind == kindTable || r.kind == kindPartitioned }

// ancestor returns the nearest table above a partition that passes the test, or nil.
func (r *relation) ancestor(test func(*relation) bool) *relation {
	for r = r.parent; r != nil && !test(r); {
		r = r.parent
	}
	return r
}

// family returns the relation and then its partitions at every level.
func (r *relation) family() []*relation {
	family := []*relation{r}
	for i := 0; i < len(family); i++ {
		family = append(family, family[i].partitions...)
	}
	return family
}

// leaves returns the members of the family that hold rows.
func (r *relation) leaves() []*relation {
	return slices.DeleteFunc(r.family(), func(member *relation) bool { return member.kind == kindPartitioned })
}

func (r *relation) identity() string { return fmt.Sprintf("%d/%d", r.oid, r.membership) }

// finding grades a reason why the table is not captured.
func (r *relation) finding(reason *gateway.Problem) gateway.Finding {
	f := gateway.Failed(subject, reason, "")
	if !r.named {
		f.Level = gateway.Warning
	}
	return f
}

// findings says what the file selects and does not get.
func (v *survey) findings() []gateway.Finding {
	findings := slices.Clone(v.unmatched)
	for _, r := range v.selected {
		if r.flaw != nil {
			findings = append(findings, r.finding(r.flaw))
		}
	}
	return findings
}
