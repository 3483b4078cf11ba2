package sqltext

import "strings"

// Cascade is a foreign key that changes its table's rows when their parents change.
type Cascade struct {
	// Name is "" if the statement leaves it to the server.
	Name string
	// Rule is such as "ON DELETE CASCADE".
	Rule string
	// Inline says that it is part of a column's definition, which MySQL 8 ignores.
	Inline bool
}

// noteCascade adds the cascade that the definition of a column or a constraint declares, if it has one.
func (s *Statement) noteCascade(ts tokens) {
	var rules []string
	for i, t := range ts {
		event, action := ts.at(i+1), ts.at(i+2)
		if !t.is("ON") || !event.is("DELETE", "UPDATE") {
			continue
		}
		if action.is("CASCADE") {
			rules = append(rules, "ON "+strings.ToUpper(event.text)+" CASCADE")
		} else if action.is("SET") && ts.at(i+3).is("NULL") {
			rules = append(rules, "ON "+strings.ToUpper(event.text)+" SET NULL")
		}
	}
	if rules == nil {
		return
	}
	cascade := Cascade{Rule: strings.Join(rules, " "), Inline: isColumn(ts)}
	if name := ts.at(ts.skip(1, "IF", "NOT", "EXISTS")); ts[0].is("CONSTRAINT") && !name.is("FOREIGN") {
		cascade.Name = name.text
	}
	s.Cascades = append(s.Cascades, cascade)
}
