package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/test/rig"
)

func sinkName(sink rig.Sink) string { return cmp.Or(sink.Name, sink.Type) }

// equal claims that a consumer of the first sink has a table's rows, as far as these columns go.
func equal(table string, columns ...string) claim {
	return func(s *story) error {
		var held []string
		for _, image := range consume(s.Events(sinkName(s.Sinks[0])), table) {
			var row map[string]json.RawMessage
			if err := json.Unmarshal(image, &row); err != nil {
				return err
			}
			var values []string
			for _, column := range columns {
				values = append(values, string(bytes.Trim(row[column], `"`)))
			}
			held = append(held, strings.Join(values, " "))
		}
		slices.Sort(held)
		if want := s.rows(table, columns); !slices.Equal(held, want) {
			return fmt.Errorf("a consumer of %s has %d rows %.300s, and the table has %d: %.300s",
				table, len(held), strings.Join(held, ", "), len(want), strings.Join(want, ", "))
		}
		return nil
	}
}

// consume applies a table's events and sweeps as they arrived, by sluice.key. A row without one is its own key.
func consume(events []rig.Event, table string) map[string]json.RawMessage {
	rows, last := map[string]json.RawMessage{}, map[string]rig.Event{}
	for _, e := range events {
		if e.Source.Table != table {
			continue
		}
		before, after := string(e.Sluice.Key), string(e.Sluice.Key)
		if before == "null" {
			before, after = string(e.Before), string(e.After)
		}
		switch e.Op {
		case "t":
			clear(rows)
		case "d":
			delete(rows, before)
		case "r", "c", "u":
			delete(rows, before)
			rows[after], last[after] = e.After, e
		case "":
			maps.DeleteFunc(rows, func(key string, _ json.RawMessage) bool {
				return last[key].Sluice.Lane == e.Sluice.Lane && last[key].Sluice.Position < e.SweepBelow
			})
		}
	}
	return rows
}

// rows returns a table's rows in sorted order, each as its columns with spaces between. None may be NULL.
func (s *story) rows(table string, columns []string) (all []string) {
	s.t.Helper()
	rows, err := s.DB.DB.QueryContext(s.t.Context(), "select concat_ws(' ', "+strings.Join(columns, ", ")+") from "+table)
	if err != nil {
		s.t.Fatal(err)
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		var row string
		if err := rows.Scan(&row); err != nil {
			s.t.Fatal(err)
		}
		all = append(all, row)
	}
	if err := rows.Err(); err != nil {
		s.t.Fatal(err)
	}
	slices.Sort(all)
	return all
}
