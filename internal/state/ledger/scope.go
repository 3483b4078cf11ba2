package ledger

import (
	"encoding/json"
	"strconv"
	"strings"
)

// Scope holds the lineages of some sinks' own rules. Sinks share one for as long as their rules have the same names.
// Its records have a prefix of their own, so a build that knows no such rules refuses them, and never takes them for the pipeline's.
type Scope struct {
	Sinks []string `json:"sinks"`
	// Hiding is a digest of what the rules hide, and Shaping one of their other names.
	Hiding  string `json:"hiding"`
	Shaping string `json:"shaping"`
	// Lineages are records of their own.
	Lineages []*Lineage `json:"-"`
}

// ScopeRecord names a Scope's record.
func ScopeRecord(number int) string { return scopePrefix + strconv.Itoa(number) }

// ScopedRecord names the record that a LineageRecord has within a Scope.
func ScopedRecord(number int, lineage string) string { return ScopeRecord(number) + "/" + lineage }

func (b *Book) decodeScoped(name string, data []byte) error {
	digits, _, inner := strings.Cut(strings.TrimPrefix(name, scopePrefix), "/")
	number, err := strconv.Atoi(digits)
	if err != nil {
		return err
	}
	if b.Scopes == nil {
		b.Scopes = map[int]*Scope{}
	}
	if b.Scopes[number] == nil {
		b.Scopes[number] = &Scope{}
	}
	scope := b.Scopes[number]
	if !inner {
		return json.Unmarshal(data, scope)
	}
	lineage := &Lineage{}
	scope.Lineages = append(scope.Lineages, lineage)
	return decode(data, lineage, lineage.validate)
}
