package migration

import (
	"database/sql"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// dump reads a table, and spells its values as the json format does.
func (r *round) dump(t *table) (rows []values) {
	result, err := r.db.DB.QueryContext(r.t.Context(), fmt.Sprintf("select %s from %s", list(t.columns), t.name))
	r.must(err)
	defer result.Close()
	for result.Next() {
		texts, targets := make([]sql.NullString, len(t.columns)), make([]any, len(t.columns))
		for i := range texts {
			targets[i] = &texts[i]
		}
		r.must(result.Scan(targets...))
		row := values{}
		for i, c := range t.columns {
			switch text := texts[i]; {
			case !text.Valid:
			case c.integer():
				row[c.name()] = json.RawMessage(text.String)
			default:
				row[c.name()] = json.RawMessage(strconv.Quote(text.String))
			}
		}
		rows = append(rows, row)
	}
	r.must(result.Err())
	return rows
}

// tagOf returns the tag of the column that a value was written to, or 0.
func tagOf(value json.RawMessage) int {
	whole, _, _ := strings.Cut(strings.Trim(string(value), `"e`), ".")
	n, _ := strconv.Atoi(whole)
	return n / tagUnit
}

// visible spells a row by today's columns that must be sent. The row may have each under any name that it has had.
func (s *sink) visible(t *table, row values) string {
	today := values{}
	for _, c := range t.columns {
		if c.secrecy != plain && !slices.Contains(t.key, c) && !s.unruled {
			continue
		}
		for _, earlier := range c.names {
			if tagOf(row[earlier]) == c.tag {
				today[c.name()] = row[earlier]
			}
		}
	}
	return today.String()
}

// difference returns the table's rows that the consumer lacks, and those that only the consumer has.
func (s *sink) difference(t *table, rows []values) (missing, extra []string) {
	for _, row := range rows {
		missing = append(missing, s.visible(t, row))
	}
	held := s.replica(t.name).rows
	for _, key := range slices.Sorted(maps.Keys(held)) {
		if held[key].values == nil {
			continue
		}
		if i := slices.Index(missing, s.visible(t, held[key].values)); i >= 0 {
			missing = slices.Delete(missing, i, i+1)
		} else {
			extra = append(extra, fmt.Sprintf("%s (key %s, at %q)", held[key].values, key, held[key].position))
		}
	}
	return missing, extra
}

func (r *round) failDifferent(s *sink, t *table, when string, missing, extra []string) {
	what := "difference"
	if len(missing) == 0 {
		what = "ghost"
	}
	some := func(rows []string) string {
		return strings.Join(append([]string{""}, rows[:min(3, len(rows))]...), "\n  ")
	}
	r.t.Fatalf("%s: the consumer of sink %s differs from %s, %s.\nIt lacks %d rows:%s\nIt has %d others:%s",
		what, s.name, t.name, when, len(missing), some(missing), len(extra), some(extra))
}
