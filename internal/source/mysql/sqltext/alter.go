package sqltext

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/source"
)

// alteration is what the clauses of one ALTER TABLE say.
type alteration struct {
	session        Session
	table, newName gateway.TableName
	renames        map[string]string
	added          []definition
	modified       []modification
	// newKey has the columns of an added primary key.
	newKey []string
	// charset is that of CONVERT TO, or "".
	charset string
	// certain has the drifts that do not depend on the earlier columns.
	certain []source.Drift

	// partner is the table that a partition's rows came from or went to.
	partner       gateway.TableName
	partnerDrifts []source.Drift
	absorbed      bool
}

// modification is a MODIFY or a CHANGE.
type modification struct {
	was string
	definition
}

// readAlter reads ALTER TABLE from the name on.
func (s *Statement) readAlter(ts tokens, ignore bool) {
	name, next := ts.tableName(0, s.session)
	a := &alteration{session: s.session, table: name, newName: name}
	if ts.at(next).is("WAIT") {
		for next++; ts.at(next).isNumeric(); {
			next++
		}
	}
	if ignore {
		a.drift("ALTER IGNORE may have dropped or changed rows", true)
	}
	for _, clause := range ts.from(ts.skip(next, "NOWAIT")).split() {
		if clause.at(1).is("PARTITION") && a.readPartitions(clause) {
			break // what follows a comma is another partition's name
		}
		for i := range clause {
			if clause[i].is("PARTITION") && clause.at(i+1).is("BY") { // it needs no comma
				clause = clause[:i]
				break
			}
		}
		for _, item := range a.read(clause) {
			s.noteCascade(item)
		}
	}

	s.alter = a
	if a.partner.Name != "" {
		s.step(source.Step{Kind: source.Exchanged, Table: name, From: a.partner})
	}
	s.step(source.Step{Kind: source.Altered, Table: name, Drifts: a.certain})
	if a.absorbed {
		s.step(source.Step{Kind: source.Dropped, Table: a.partner})
	} else if a.partner.Name != "" {
		s.step(source.Step{Kind: source.Altered, Table: a.partner, Drifts: a.partnerDrifts})
	}
	s.rename(name, a.newName)
}

func (a *alteration) drift(reason string, deletes bool) {
	a.certain = append(a.certain, source.Drift{Reason: reason, Deletes: deletes})
}

func (a *alteration) renameColumn(from, to string) {
	if from == to {
		return
	}
	if a.renames == nil {
		a.renames = map[string]string{}
	}
	a.renames[from] = to
}

// readPartitions reads a clause whose second word is PARTITION. It reports whether that ends the statement.
func (a *alteration) readPartitions(ts tokens) bool {
	partner := func() gateway.TableName {
		name, _ := ts.tableName(ts.find("TABLE")+1, a.session)
		return name
	}
	switch verb := ts[0]; {
	case ts.at(2).is("BY"):
		return false
	case verb.is("DROP"):
		a.drift("a partition was dropped", true)
	case verb.is("TRUNCATE"):
		a.drift("a partition was truncated", true)
	case verb.is("DISCARD", "IMPORT"):
		a.drift("a partition's tablespace was discarded or imported", true)
	case verb.is("EXCHANGE"):
		a.drift("a partition was exchanged with a table", true)
		a.partner, a.partnerDrifts = partner(), []source.Drift{{Reason: "it was exchanged with a partition", Deletes: true}}
	case verb.is("CONVERT"):
		a.drift("a partition was converted to a table", true)
		a.partner, a.partnerDrifts = partner(), []source.Drift{{Reason: "it was made from a partition"}}
	}
	return true
}

// read reads any other clause, and returns the columns and constraints that it declares.
func (a *alteration) read(ts tokens) (declared []tokens) {
	verb, object := ts.at(0), ts.at(1)
	rest := ts.from(ts.skip(1, "COLUMN", "IF", "NOT", "EXISTS"))
	switch {
	case verb.is("ADD", "DROP", "WITH") && object.is("SYSTEM") && ts.at(2).is("VERSIONING"):
		a.drift("system versioning was added or dropped", verb.is("DROP"))
	case verb.is("ADD"):
		if declared = rest.list(0); declared == nil {
			declared = []tokens{rest}
		}
		for _, item := range declared {
			a.readAddition(item)
		}
	case verb.is("DROP"):
		if !object.is("PRIMARY", "FOREIGN", "INDEX", "KEY", "CHECK", "CONSTRAINT") && (!object.is("PERIOD") || !ts.at(2).is("FOR", "IF")) {
			name, _ := rest.columnName(0)
			a.renameColumn(name, "")
		}
	case verb.is("CHANGE", "MODIFY") && len(rest) > 1:
		was, next := rest.columnName(0)
		if verb.is("CHANGE") {
			rest = rest.from(next)
		}
		d := readDefinition(rest, a.session)
		a.modified = append(a.modified, modification{was, d})
		a.renameColumn(was, d.Name)
		return []tokens{rest}
	case verb.is("RENAME") && object.is("COLUMN"):
		from, next := rest.columnName(0)
		to, _ := rest.columnName(next + 1)
		a.renameColumn(from, to)
	case verb.is("RENAME"):
		if !object.is("INDEX", "KEY") {
			a.newName, _ = ts.tableName(ts.skip(1, "TO", "AS", "="), a.session)
		}
	case verb.is("CONVERT") && object.is("TABLE"):
		a.drift("a table was converted to a partition", false)
		a.partner, _ = ts.tableName(2, a.session)
		a.absorbed = true
	case verb.is("CONVERT"):
		a.charset = readCharset(ts.from(2))
	case verb.is("DISCARD", "IMPORT"):
		a.drift("its tablespace was discarded or imported", true)
	case verb.is("ALTER"):
		// MariaDB lets a later clause give a new column its default.
		name, next := rest.columnName(0)
		for i := range a.added {
			if strings.EqualFold(a.added[i].Name, name) && rest.at(next).is("SET") && rest.at(next+1).is("DEFAULT") {
				a.added[i].hasDefault = true
			}
		}
	case !verb.is("ORDER"):
		a.readOptions(ts.outside())
	}
	return declared
}

func (a *alteration) readAddition(ts tokens) {
	if isColumn(ts) {
		a.added = append(a.added, readDefinition(ts, a.session))
	} else if ts.outside().find("PRIMARY") >= 0 {
		for _, part := range ts.list(ts.find("(")) {
			a.newKey = append(a.newKey, strings.ToLower(part.at(0).text))
		}
	}
}

// keepingEngines are known to keep the rows of a table that is converted to them.
var keepingEngines = []string{"innodb", "innobase", "myisam", "aria", "rocksdb", "memory", "heap", "archive"}

func (a *alteration) readOptions(ts tokens) {
	for i, t := range ts {
		switch value := ts.at(ts.skip(i+1, "=")); {
		case t.is("ENGINE") && !slices.Contains(keepingEngines, strings.ToLower(value.text)):
			a.drift("it was given an engine that may not keep its rows", true)
		case t.is("UNION"):
			a.drift("the tables that it merges were changed", true)
		case t.is("WITH") && value.is("SYSTEM"):
			a.drift("system versioning was added or dropped", false)
		}
	}
}

// withoutSkipped leaves out the clauses that rename a missing column to one that is surely there, as a migration that is run twice does.
func (a *alteration) withoutSkipped(before Columns) *alteration {
	skipped := func(from, to string) bool {
		_, found := before.get(from)
		target, _ := before.get(to)
		return !found && target.Detailed && !a.frees(to)
	}
	kept := *a
	kept.renames = maps.Clone(a.renames)
	maps.DeleteFunc(kept.renames, skipped)
	kept.modified = slices.DeleteFunc(slices.Clone(a.modified), func(m modification) bool { return skipped(m.was, m.Name) })
	return &kept
}

// frees reports whether the statement drops or renames the column.
func (a *alteration) frees(name string) bool {
	for from := range a.renames {
		if strings.EqualFold(from, name) {
			return true
		}
	}
	return false
}

// apply returns the columns after the statement. Clauses name columns as they were before it.
func (a *alteration) apply(before Columns) Columns {
	after := maps.Clone(before)
	_, partial := before[""]
	for from := range a.renames {
		delete(after, strings.ToLower(from))
	}
	for from, to := range a.renames {
		if c, found := before.get(from); found && to != "" {
			c.Name = to
			after.put(c)
		}
	}
	for _, m := range a.modified {
		if _, found := before.get(m.was); found || partial { // else it is MODIFY IF EXISTS
			after.put(m.Column)
		}
	}
	for _, d := range a.added {
		if _, found := after.get(d.Name); !found {
			after.put(d.Column)
		}
	}
	for _, c := range after {
		if a.charset != "" && isText(c) {
			if c.Charset = a.charset; strings.HasSuffix(c.Base, "text") || a.charset == "binary" {
				c.Column = gateway.Column{Name: c.Name, Kind: c.Kind} // the server picks the type
			}
			after.put(c)
		}
	}
	return after
}
