package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func emit(prefix, content string) string {
	return fmt.Sprintf("select pg_logical_emit_message(true, '%s', '%s');", prefix, content)
}

func TestLogicalMessagesTakeTheirPlaceInATransaction(t *testing.T) {
	t.Parallel()
	db := testbed.NewDatabase(t, testbed.Postgres)
	s := newStory(t, db, rig.Config{Semantics: "exactly_once", Prefixes: []string{"*"}, Source: `exclude_tables = ["pg_messages.noise"]`},
		"create table items (id int primary key)", "insert into items values (1)", emit("billing", "too early"))
	if report := s.Run(0, "check").Stdout(); !strings.Contains(report, "pg_messages.* selects logical messages") || strings.Contains(report, "matches no") {
		t.Errorf("check says:\n%s", report)
	}
	s.CatchUp()
	s.expect("r items {id:1}")

	s.exec("begin;"+emit("billing", "a")+"insert into items values (2);"+emit("billing", "")+emit("noise", "x")+emit("sluice", "x")+
		"savepoint s;"+emit("billing", "undone")+"rollback to s;"+emit("other", "é")+"commit",
		"begin;"+emit("billing", "aborted")+"rollback",
		"select pg_logical_emit_message(false, 'billing', 'loose') from generate_series(1, 3)",
		`select pg_logical_emit_message(true, 'bytes', b) from unnest(array['\xff00'::bytea, '\x6100', '\x5c7861']) b`)
	run := s.CatchUp()
	events := s.expect("c billing {content:a}", "c items {id:2}", "c billing {content:}", "c other {content:é}",
		`c bytes {content:\\xff00}`, `c bytes {content:\\x6100}`, `c bytes {content:\\x5c7861}`)
	if !slices.IsSortedFunc(events, func(a, b rig.Event) int { return strings.Compare(a.Sluice.Position, b.Sluice.Position) }) {
		t.Error("the positions are out of order")
	}
	if warnings := linesWith(run.Stderr(), "level=WARN"); len(warnings) != 1 || !strings.Contains(warnings[0], "not transactional") {
		t.Errorf("want one warning, of messages that are not transactional: %q", warnings)
	}

	s.said(s.Run(1, "snapshot", "--table", "pg_messages.billing"), "have no snapshot")
	s.said(s.Run(0, "preview", "--table", "pg_messages.billing"), "no existing rows")
	s.Run(0, "snapshot")
	s.exec("select pg_logical_emit_message(true, 'p' || n, 'x') from generate_series(1, 3000) n")
	s.CatchUp()
	if got := len(s.changes()) - s.told; got != 3002 {
		t.Errorf("got %d events for two rows and 3000 prefixes", got)
	}
	size := int64(0)
	err := filepath.Walk(filepath.Join(s.Dir, ".sluice"), func(_ string, info fs.FileInfo, err error) error {
		if err == nil {
			size += info.Size()
		}
		return err
	})
	if status := s.Run(0, "status", "--json").Stdout(); err != nil || size > 100<<10 || strings.Contains(status, "pg_messages") {
		t.Errorf("the state has %d bytes (%v), and the status is %.500s", size, err, status)
	}
}

// Two slots read the same log, so the places and indexes of their rows must agree.
func TestNamingLogicalMessagesMovesNoOtherChange(t *testing.T) {
	t.Parallel()
	db := testbed.NewDatabase(t, testbed.Postgres)
	with := newStory(t, db, rig.Config{Prefixes: []string{"billing"}}, "create table items (id int primary key)")
	without := newStory(t, db, rig.Config{Source: fmt.Sprintf("slot = \"%s_2\"\npublication = \"second\"", db.Name)})
	file, err := os.ReadFile(without.File)
	if err == nil {
		err = os.WriteFile(without.File, []byte(strings.Replace(string(file), `"`+db.Table("*")+`"`, `"*.*", "*.billing", "pg_*.*"`, 1)), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	with.CatchUp()
	without.CatchUp()
	with.exec("begin;" + emit("billing", "a") + "insert into items values (1);" + emit("billing", "b") + emit("billing", "c") + "insert into items values (2); commit")
	with.CatchUp()
	without.CatchUp()
	all := with.expect("c billing {content:a}", "c items {id:1}", "c billing {content:b}", "c billing {content:c}", "c items {id:2}")
	for i, row := range without.expect("c items {id:1}", "c items {id:2}") {
		_, want, _ := strings.Cut(row.Sluice.ID, "-")
		if _, got, _ := strings.Cut(all[1+3*i].Sluice.ID, "-"); got != want {
			t.Errorf("row %d is at %s among messages, and else at %s", i+1, got, want)
		}
	}
}

func TestLogicalMessagesAloneInEveryModeAndFormat(t *testing.T) {
	t.Parallel()
	sinks := []rig.Sink{{Type: "file", Name: "avro", Lines: `format = "avro"`}}
	for _, format := range []string{"json", "canal", "canal_json", "open_protocol"} {
		for _, mode := range []string{"low_latency", "ddl_consistent", "txn_consistent"} {
			sinks = append(sinks, rig.Sink{Type: "file", Name: format + "_" + mode, Lines: fmt.Sprintf("format = %q\nmode = %q", format, mode)})
		}
	}
	db := testbed.NewDatabase(t, testbed.Postgres)
	s := newStory(t, db, rig.Config{Tables: []string{}, Prefixes: []string{"*"}, Sinks: sinks}, "create table items (id int primary key)")
	s.CatchUp()
	prefixes := []string{"billing", "a.b", "a_b", `q"*`, "é\n\x01", "", strings.Repeat("long", 100)}
	for _, prefix := range prefixes {
		s.exec(emit(prefix, "text"))
	}
	s.CatchUp()
	if n := testbed.Value[int](t, db.DB, "select count(*) from pg_publication_tables"); n != 0 {
		t.Errorf("%d tables are published", n)
	}
	for _, sink := range sinks {
		var got []string
		for line := range strings.Lines(s.Run(0, "tail", "--sink", sink.Name, "--no-follow").Stdout()) {
			var event struct {
				After  struct{ Content string }
				Source struct{ Table string }
				Table  string
			}
			if err := json.Unmarshal([]byte(line), &event); err != nil {
				t.Fatalf("sink %s: %v: %s", sink.Name, err, line)
			}
			// Of the other formats, tail prints a table as a file names it.
			if name, quoted := strings.CutPrefix(strings.TrimPrefix(event.Table, "pg_messages."), `"`); quoted {
				event.Source.Table = strings.ReplaceAll(name[:len(name)-1], `""`, `"`)
			} else if name != "" {
				event.Source.Table = name
			}
			if event.After.Content == "text" {
				got = append(got, event.Source.Table)
			}
		}
		if slices.Sort(got); !slices.Equal(got, slices.Sorted(slices.Values(prefixes))) {
			t.Errorf("sink %s has messages of %q", sink.Name, got)
		}
	}
}

func TestBlocksApplyToLogicalMessages(t *testing.T) {
	t.Parallel()
	block := func(column string) string {
		return fmt.Sprintf("table \"pg_messages.billing\" { where = jsondecode(row.%s).id == 2 }", column)
	}
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{
		Tables: []string{}, Prefixes: []string{"*"}, Pipeline: `table "*.secret" { mask = { content = "redact" } }`,
		Sinks: []rig.Sink{{Type: "file", Lines: block("contents")}},
	})
	s.said(s.Run(1, "check"), `no column "contents"`)
	s.Sinks[0].Lines = "format = \"custom\"\ntable \"pg_messages.billing\" { body = row }"
	s.Write()
	s.said(s.Run(1, "check"), `add table "pg_messages.*" { body = row }`)
	s.Sinks[0].Lines = block("content")
	s.Write()
	s.Run(0, "check")
	s.CatchUp()
	s.exec(emit("billing", `{"id":1}`), emit("billing", `{"id":2}`), emit("secret", "hush"))
	if warnings := linesWith(s.CatchUp().Stderr(), "level=WARN"); warnings != nil {
		t.Errorf("the log has %q", warnings)
	}
	s.expect(`c billing {content:{\id\:2}}`, "c secret {content:***}")
}

func TestLogicalMessagesKeepTheirPlaceAtTheEndOfASavepoint(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{Prefixes: []string{"billing"}}, "create table items (id int primary key)")
	s.CatchUp()
	s.exec("begin; insert into items values (1); savepoint s;" + emit("billing", "a") + "release s; insert into items values (2); commit")
	s.CatchUp()
	s.expect("c items {id:1}", "c billing {content:a}", "c items {id:2}")
}
