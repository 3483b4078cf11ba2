package migration

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"
)

const allOps, liveOps = "rcudt", "cudt"

// sink is a file sink, and the consumer that reads it.
type sink struct {
	name, mode    string
	ops, usualOps string
	// omits is the initial of the tables that it does not take, or 0.
	omits byte
	// unruled says that nothing is hidden from it, whatever the other sinks' rules guess.
	unruled bool

	offset    int
	copies    map[name]*replica
	truncates map[string]bool
	// needsDump says that it is owed none of the rows from before it was added.
	needsDump bool
	// took has the tables that it took at some check.
	took map[name]bool

	// What has happened since the last check.
	tookRows, widened bool
	regained          []byte
	gotRows           []name
}

func (s *sink) file() string { return s.name + ".jsonl" }

func (s *sink) takesRows() bool { return strings.Contains(s.ops, "r") }

func (s *sink) takesChanges() bool { return strings.Contains(s.ops, liveOps) }

// replica is what a consumer holds under one table name.
type replica struct {
	// rows is by sluice.key. A deleted row stays, without values, for its position.
	rows    map[string]version
	cleared string
}

type version struct {
	position string
	values   values
}

// values has JSON by column name.
type values map[string]json.RawMessage

type event struct {
	Op     string
	After  values
	Source struct{ DB, Schema, Table string }
	Sluice struct {
		Op, ID, Position string
		Key              values
	}
}

func (s *sink) replica(n name) *replica {
	if s.copies[n] == nil {
		s.copies[n] = &replica{rows: map[string]version{}}
	}
	return s.copies[n]
}

func (key values) String() string {
	var parts []string
	for _, column := range slices.Sorted(maps.Keys(key)) {
		parts = append(parts, column+"="+string(key[column]))
	}
	return strings.Join(parts, " ")
}

// consume applies the sink's new lines.
func (r *round) consume(s *sink) {
	data := r.read(s.file())
	for line := range bytes.Lines(data[s.offset:]) {
		var e event
		if err := json.Unmarshal(line, &e); err != nil {
			r.t.Fatalf("sink %s has a line that is not JSON (%v): %s", s.name, err, line)
		}
		n, position := name{cmp.Or(e.Source.Schema, e.Source.DB), e.Source.Table}, e.Sluice.Position
		switch op := cmp.Or(e.Op, e.Sluice.Op); op {
		case "t":
			if id := e.Sluice.ID + position; !s.truncates[id] {
				s.truncates[id] = true
				r.checkTruncate(s, n, line)
			}
			held := s.replica(n)
			held.cleared = max(held.cleared, position)
			maps.DeleteFunc(held.rows, func(_ string, v version) bool { return v.position < position })
		case "r", "c", "u", "d":
			if op == "r" {
				s.gotRows = append(s.gotRows, n)
			}
			held, key := s.replica(n), cmp.Or(e.Sluice.Key.String(), e.Sluice.ID) // without a key, each event is a row
			if position >= held.cleared && position > held.rows[key].position {
				held.rows[key] = version{position, e.After}
			}
		}
	}
	s.offset = len(data)
}

// loadDump gives a consumer the table's rows, as its owner would who cannot get them from Sluice.
func (s *sink) loadDump(t *table, rows []values) {
	held := s.replica(t.name)
	for key, v := range held.rows {
		held.rows[key] = version{position: v.position}
	}
	for _, row := range rows {
		key := values{}
		for _, c := range t.key {
			key[c.name()] = row[c.name()]
		}
		held.rows[key.String()] = version{held.rows[key.String()].position, row}
	}
}
