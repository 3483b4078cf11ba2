package postgres

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
)

const leaveOut = "leave it out with exclude_tables"

// judge returns why a table cannot be captured as it is, or nil.
func (v *survey) judge(r *relation) *gateway.Problem {
	if flaw := v.judgeTable(r); flaw != nil {
		return flaw
	}
	switch {
	case v.publication.exists && !v.publication.managed:
		return v.judgeMembership(r)
	case r.membership == 0 && !r.def.owned:
		fix := "run: GRANT " + r.def.ownerSQL + " TO " + v.server.userSQL
		if slices.Contains(v.server.superusers, r.def.ownerSQL) {
			// Membership in a superuser's role is far more than Sluice should have.
			fix = "have a DBA create publication " + v.publication.sql + " in place of Sluice, or give the table to an ordinary role that Sluice's is a member of, or run: ALTER TABLE " +
				r.def.sql + " OWNER TO " + v.server.userSQL
		}
		return problem(fix, "table %s cannot be published: role %s does not own it", r.name, v.server.userSQL)
	case r.membership == 0 && !r.def.usable:
		return v.server.judgeAccess(r.def)
	case r.rowFilter:
		return v.judgeMembership(r)
	}
	return nil
}

// judgeTable looks at the table alone, whoever publishes it.
func (v *survey) judgeTable(r *relation) *gateway.Problem {
	if !r.isTable() {
		return problem("name the tables behind it instead", "%s is a view or a foreign table, whose changes are not in the log", r.name)
	}
	for _, leaf := range r.leaves() {
		switch {
		case leaf.kind == kindForeign:
			return problem("name its other partitions one by one, or "+leaveOut, "%s is a foreign table, whose changes are not in the log", leaf.within(r))
		case !leaf.def.logged:
			return problem(leaveOut+", or (this rewrites it under a lock) run: ALTER TABLE "+leaf.def.sql+" SET LOGGED",
				"%s is unlogged, so its changes are not in the log", leaf.within(r))
		}
	}
	if !r.def.hasIdentity() {
		reason := "has no replica identity"
		if r.def.deferrable {
			reason += " (a DEFERRABLE primary key is none)"
		}
		return problem(v.identityFix(r), "table %s %s: while it is published, UPDATE and DELETE on it fail", r.name, reason)
	}
	for _, member := range append(r.leaves(), r) {
		if flaw := v.judgeIdentity(member, r); flaw != nil {
			return flaw
		}
	}
	return nil
}

func (r *relation) within(root *relation) string {
	if r == root {
		return "table " + r.name.String()
	}
	return "partition " + r.name.String() + " of " + root.name.String()
}

func (d *definition) hasIdentity() bool {
	return d.identity == identityFull || d.identity != identityNothing && d.keyIndex != 0
}

// judgeIdentity looks at one member of root's family. Postgres judges each
// partition alone, and logs the old values that the partition's identity names.
func (v *survey) judgeIdentity(r, root *relation) *gateway.Problem {
	d := r.def
	if !d.hasIdentity() {
		return problem(v.partitionFix(root), "%s has no replica identity: while it is published, UPDATE and DELETE on it fail", r.within(root))
	}
	if !d.identifies(root.def) {
		return problem(v.partitionFix(root), "%s has a replica identity that does not identify a row of its parent", r.within(root))
	}
	full := d.identity == identityFull
	for _, column := range root.def.columns {
		switch {
		case column.sent || !full && !slices.Contains(d.key, column.name):
		case !column.listed:
			return problem(v.republishFix(root), "the publication's column list lacks column %q of the replica identity of %s, so UPDATE and DELETE on it fail",
				column.name, r.within(root))
		case !full:
			return problem(v.fullFix("give it a key of ordinary columns", root.family()), "the key of %s has generated column %q, which the log does not carry",
				r.within(root), column.name)
		case v.server.major() >= 18:
			return problem("give it a primary key and REPLICA IDENTITY DEFAULT, or "+leaveOut,
				"%s has REPLICA IDENTITY FULL and unpublished generated column %q: while it is published, UPDATE and DELETE on it fail", r.within(root), column.name)
		}
	}
	return nil
}

// identifies reports whether the old values that d logs find a row of root.
func (d *definition) identifies(root *definition) bool {
	lacks := func(name string) bool { return !slices.Contains(d.key, name) }
	return d.identity == identityFull || d.hasIdentity() && len(root.key) > 0 && !slices.ContainsFunc(root.key, lacks)
}

func (v *survey) identityFix(r *relation) string {
	switch d := r.def; {
	case d.keyIndex != 0:
		return "run: ALTER TABLE " + d.sql + " REPLICA IDENTITY DEFAULT"
	case d.candidate != "" && d.kind == kindTable:
		return "run: ALTER TABLE " + d.sql + " REPLICA IDENTITY USING INDEX " + d.candidate
	}
	return v.fullFix("add a primary key that is not deferrable", r.family())
}

func (v *survey) partitionFix(root *relation) string {
	lacking := slices.DeleteFunc(root.leaves(), func(leaf *relation) bool { return leaf.def.identifies(root.def) })
	return v.fullFix("give the parent a primary key and every partition REPLICA IDENTITY DEFAULT", lacking)
}

// fullFix offers REPLICA IDENTITY FULL besides the better fix, unless that would itself make writes fail.
func (v *survey) fullFix(better string, tables []*relation) string {
	var statements []string
	for _, r := range tables {
		unsent := slices.ContainsFunc(r.def.columns, func(a attribute) bool { return !a.sent })
		narrowed := r.def.narrowed || r.ancestor(func(a *relation) bool { return a.def != nil && a.def.narrowed }) != nil
		if narrowed || unsent && v.server.major() >= 18 {
			return better + ", or " + leaveOut
		}
		statements = append(statements, "ALTER TABLE "+r.def.sql+" REPLICA IDENTITY FULL")
	}
	return better + ", or run: " + strings.Join(statements, "; ")
}

// judgeMembership looks for ways in which a publication that Sluice did not set up misses the table's changes.
func (v *survey) judgeMembership(r *relation) *gateway.Problem {
	p := v.publication
	published := r.ancestor(func(a *relation) bool { return a.membership != 0 })
	switch {
	case published != nil && p.viaRoot:
		return problem("name "+published.name.String()+" in tables instead", "publication %s sends the changes of partition %s under the name %s", p.sql, r.name, published.name)
	case r.membership == 0:
		return problem("run: ALTER PUBLICATION "+p.sql+" ADD TABLE ONLY "+r.def.sql, "publication %s, which Sluice did not create, lacks table %s", p.sql, r.name)
	case r.kind == kindPartitioned && !p.viaRoot:
		return problem(p.viaRootFix(), "publication %s sends the changes of %s under the names of its partitions", p.sql, r.name)
	case r.rowFilter:
		return problem(v.republishFix(r), "publication %s has a row filter on %s, so some rows of a snapshot would never be updated", p.sql, r.name)
	}
	return nil
}

func (v *survey) republishFix(r *relation) string {
	alter := "ALTER PUBLICATION " + v.publication.sql
	return "run: " + alter + " DROP TABLE ONLY " + r.def.sql + "; " + alter + " ADD TABLE ONLY " + r.def.sql
}

// judgeAccess returns why the role cannot read all of a table's rows, or nil.
func (s *server) judgeAccess(d *definition) *gateway.Problem {
	switch {
	case !d.usable:
		return problem("run: GRANT USAGE ON SCHEMA "+d.schemaSQL+" TO "+s.userSQL, "role %s may not use the schema of table %s", s.userSQL, d.name)
	case !d.readable:
		return problem("run: GRANT SELECT ON "+d.sql+" TO "+s.userSQL, "role %s may not read table %s", s.userSQL, d.name)
	case d.rowSecurity:
		return hiddenRows(d.name, s.userSQL)
	}
	return nil
}

func hiddenRows(table gateway.TableName, userSQL string) *gateway.Problem {
	return problem("run: ALTER ROLE "+userSQL+" BYPASSRLS", "row-level security can hide rows of table %s from role %s, which lacks BYPASSRLS", table, userSQL)
}

func (v *survey) spellingFix(name gateway.TableName) string {
	for _, r := range v.relations {
		if strings.EqualFold(r.name.Name, name.Name) {
			return "did you mean " + r.name.String() + "? Names are spelled as the catalog spells them"
		}
	}
	return "check its spelling and the database in the url; if it is created later, it is captured then"
}
