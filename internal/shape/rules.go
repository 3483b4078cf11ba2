package shape

import (
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/gateway"
)

// Treatment is what becomes of a column. A greater one hides more. Stored state holds these numbers.
type Treatment uint8

// The treatments.
const (
	Sent Treatment = iota
	Hashed
	Redacted
	Excluded
)

func (t Treatment) String() string {
	return [...]string{"sent", "hashed", "redacted", "excluded"}[min(t, Excluded)]
}

// Past is what the rules know of a table besides its present names. The zero value is nothing.
type Past struct {
	// Names are those that it had, or that its rows had. Copies are those of the tables that it looks like a copy of.
	Names   []gateway.TableName `json:"names,omitempty"`
	Copies  []gateway.TableName `json:"copies,omitempty"`
	Columns []Column            `json:"columns,omitempty"`
	// Sinks has what the sinks' own rules know, which is no concern of the pipeline's.
	Sinks []SinkPast `json:"sinks,omitempty"`
}

// Column is the past of the column that is now called Name.
type Column struct {
	Name string `json:"name"`
	// Formerly has its other names that a rule mentions.
	Formerly []string `json:"formerly,omitempty"`
	// UnlistedAs is the name under which an allow-list left it out, before it took one that is listed.
	UnlistedAs string `json:"unlisted_as,omitempty"`
	// Floor is the least that is done to it, whatever the rules say.
	Floor Treatment `json:"floor,omitempty"`
	// Guessed says that it is hidden only in case it stands for a column of another name.
	// That is too little to stop a pipeline for, so it does not count for a key.
	Guessed bool `json:"guessed,omitempty"`
}

// Rules is the table blocks of a pipeline, or of a sink.
type Rules struct {
	List []gateway.TableRule
	// anyCase says that the database matches columns' names in any letter case.
	anyCase bool
	// shaped has the tables of a sink's blocks that do more than hide, and read the columns that they name for that.
	shaped gateway.Patterns
	read   []string
}

// RulesOf returns a pipeline's rules.
func RulesOf(pipeline *gateway.Pipeline) Rules {
	return Rules{List: pipeline.Tables, anyCase: pipeline.Source.Type == "mysql"}
}

// Only returns one rule alone.
func (r Rules) Only(rule gateway.TableRule) Rules {
	r.List = []gateway.TableRule{rule}
	return r
}

// Same reports whether two names mean one column.
func (r Rules) Same(a, b string) bool { return a == b || r.anyCase && strings.EqualFold(a, b) }

// Among reports whether a column's name is one of the names.
func (r Rules) Among(names []string, name string) bool {
	return slices.ContainsFunc(names, func(other string) bool { return r.Same(name, other) })
}

// Mentioned returns every column's name in a rule.
func Mentioned(rule gateway.TableRule) []string {
	return slices.Concat(rule.ExcludeColumns, slices.Sorted(maps.Keys(rule.Mask)), rule.Columns)
}

// Mentions reports whether any rule has the column's name.
func (r Rules) Mentions(name string) bool {
	return r.Among(r.read, name) || slices.ContainsFunc(r.List, func(rule gateway.TableRule) bool { return r.Among(Mentioned(rule), name) })
}

// Names reports whether a rule names the table outright.
func Names(rule gateway.TableRule, table gateway.TableName) bool {
	_, exact := rule.Table.Exact()
	return exact && rule.Table.Match(table)
}

// Follows reports whether a rule applies to a table.
func Follows(rule gateway.TableRule, table gateway.TableName, past Past) bool {
	return owns(rule, table, past) || slices.ContainsFunc(past.Copies, rule.Table.Match)
}

// Any reports whether some rule applies to a table.
func (r Rules) Any(table gateway.TableName, past Past) bool {
	return slices.ContainsFunc(r.List, func(rule gateway.TableRule) bool { return Follows(rule, table, past) })
}

func owns(rule gateway.TableRule, table gateway.TableName, past Past) bool {
	return rule.Table.Match(table) || slices.ContainsFunc(past.Names, rule.Table.Match)
}

// Column returns the past of one of a table's columns.
func (r Rules) Column(past Past, name string) Column {
	for _, column := range past.Columns {
		if r.Same(column.Name, name) {
			return column
		}
	}
	return Column{Name: name}
}

// Treat joins the rules for one column. The one that hides most wins. Key is the hash's.
func (r Rules) Treat(table gateway.TableName, past Past, column Column) (treatment Treatment, key string) {
	// Being a copy is a guess, which a table's own list overrules.
	asked := len(past.Copies) > 0 && slices.ContainsFunc(r.List, func(rule gateway.TableRule) bool {
		return Names(rule, table) && r.Among(rule.Columns, column.Name)
	})
	for _, rule := range r.List {
		if !Follows(rule, table, past) || asked && !owns(rule, table, past) {
			continue
		}
		if next := r.treat(rule, column); next > treatment {
			treatment, key = next, rule.MaskKey
		}
	}
	if column.Floor > treatment {
		return max(column.Floor, Redacted), "" // no rule gives a key to hash with
	}
	return treatment, key
}

func (r Rules) treat(rule gateway.TableRule, column Column) (treatment Treatment) {
	means := func(name string) bool { return r.Same(name, column.Name) || r.Among(column.Formerly, name) }
	listed := slices.ContainsFunc(rule.Columns, means) && (column.UnlistedAs == "" || r.Among(rule.Columns, column.UnlistedAs))
	if rule.Columns != nil && !listed || slices.ContainsFunc(rule.ExcludeColumns, means) {
		return Excluded
	}
	for name, mask := range rule.Mask {
		switch {
		case !means(name):
		case mask == gateway.MaskHash:
			treatment = Hashed
		default:
			return Redacted
		}
	}
	return treatment
}
