package migration

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

const (
	stateFolder = "state.d"
	unruledSink = "unruled"
	// initials start the names of all selected tables. A sink's patterns cannot exclude, so they list these.
	initials = "aehlopstu"
)

// schemas are databases on MySQL. The file selects main and other.
type schemas struct{ main, other, attic string }

func (r *round) captures(n name) bool {
	return n.schema != r.schemas.attic && n.table[0] != '_' && n != r.excluded
}

func (r *round) path(file string) string { return filepath.Join(r.dir, file) }

func quoted(texts ...string) string {
	all := make([]string, len(texts))
	for i, text := range texts {
		all[i] = strconv.Quote(text)
	}
	return "[" + strings.Join(all, ", ") + "]"
}

func (r *round) writeFile() {
	var file strings.Builder
	line := func(format string, args ...any) { fmt.Fprintf(&file, format+"\n", args...) }
	line("pipeline %q {\nsemantics = %q\ncatalog_interval = %q", r.db.Name, r.semantics, r.lookEvery)
	line("lease_time = \"1s\"\nsettle_time = \"50ms\"\ncheckpoint_interval = \"100ms\"")

	excluded := []string{r.schemas.main + "._*", r.schemas.other + "._*"}
	if r.excluded != (name{}) {
		excluded = append(excluded, r.excluded.String())
	}
	line("source %q {\nurl = %q\ntables = %s\nexclude_tables = %s\n}",
		r.database.Source(), r.db.URL, quoted(r.schemas.main+".*", r.schemas.other+".*"), quoted(excluded...))

	line("snapshot {\ninitial = %t\nsplit_rows = %d", r.initial, r.splitRows)
	if r.onStale != "report" {
		line("on_stale = %q", r.onStale)
	}
	if r.function {
		line(`function = "snapshot"`)
	}
	line("}")
	if r.redis {
		line("state \"redis\" {\nurl = %q\n}", r.store.URL)
	} else {
		line("state \"local\" {\ndir = %q\n}", stateFolder)
	}
	blocks := func() {
		for _, u := range r.rules {
			line("%s", u.block())
		}
	}
	if !r.sinksHide {
		blocks()
	}
	for _, s := range r.sinks {
		line("sink \"file\" %q {\npath = %q\nmode = %q\nops = %s", s.name, s.file(), s.mode, quoted(strings.Split(s.ops, "")...))
		if s.omits != 0 {
			var patterns []string
			for _, initial := range without([]byte(initials), s.omits) {
				patterns = append(patterns, fmt.Sprintf("%s.%c*", r.schemas.main, initial), fmt.Sprintf("%s.%c*", r.schemas.other, initial))
			}
			line("tables = %s", quoted(patterns...))
		}
		if r.sinksHide && !s.unruled {
			blocks()
		}
		line("}")
	}
	line("sink \"file\" \"heartbeat\" {\npath = \"heartbeat.jsonl\"\ntables = %s\n}\n}", quoted(r.heartbeat().String()))
	r.must(os.WriteFile(r.path("sluice.hcl"), []byte(file.String()), 0o600))
}

func (u *rule) block() string {
	label, body := u.table.String(), u.how+" = "+quoted(u.columns...)
	if u.pattern {
		label += "*"
	}
	if slices.Contains([]string{"redact", "hash"}, u.how) {
		body = fmt.Sprintf("mask = { for column in %s : column => %q }", quoted(u.columns...), u.how)
	}
	if u.how == "hash" {
		body += "\nmask_key = \"a key of the test's\""
	}
	return fmt.Sprintf("table %q {\n%s\n}", label, body)
}
