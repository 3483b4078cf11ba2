package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// previewed is a line of sluice preview.
type previewed struct {
	Sink, Table    string
	Lane           *int
	Group, Message json.RawMessage
	Attributes     map[string]any
}

func preview(t *testing.T, p *rig.Pipeline, status int, args ...string) (lines []previewed, notes string) {
	t.Helper()
	process := p.Run(status, "preview", args...)
	for text := range strings.Lines(process.Stdout()) {
		var line previewed
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			t.Fatalf("%v: %s", err, text)
		}
		lines = append(lines, line)
	}
	if all := process.Stdout() + process.Stderr(); strings.Contains(all, "top-secret") {
		t.Errorf("a hidden value is shown:\n%s", all)
	}
	return lines, process.Stderr()
}

func wantTexts(t *testing.T, got string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(got, want) {
			t.Errorf("want %s in\n%s", want, got)
		}
	}
}

func previewOnBoth(t *testing.T, test func(t *testing.T, db *testbed.Database, block func(table string, lines ...string) string)) {
	for _, kind := range []testbed.Kind{testbed.Postgres, testbed.MySQL} {
		t.Run(fmt.Sprint(kind), func(t *testing.T) {
			t.Parallel()
			db := testbed.NewDatabase(t, kind)
			db.Exec(t, `create table orders (id int primary key, tenant int, total decimal(8,2), card varchar(20), note varchar(20));
				insert into orders values (1, 7, 1.50, 'top-secret', 'a'), (2, 42, 12.50, 'top-secret', 'b'), (3, 42, 3, 'top-secret', '')`)
			test(t, db, func(table string, lines ...string) string {
				return fmt.Sprintf("table %q {\n%s\n}\n", db.Table(table), strings.Join(lines, "\n"))
			})
		})
	}
}

func TestPreviewShowsWhatEachFormatThenSends(t *testing.T) {
	previewOnBoth(t, func(t *testing.T, db *testbed.Database, block func(string, ...string) string) {
		config := rig.Config{Tables: []string{"orders"}, Pipeline: block("orders", `exclude_columns = ["card"]`)}
		rules := block("orders", "where = row.tenant == 42", "group = row.tenant", `rename = { total = "the amount" }`, `mask = { note = "redact" }`)
		formats := []string{"json", "canal", "canal_json", "open_protocol", "avro"}
		for _, format := range formats {
			config.Sinks = append(config.Sinks, rig.Sink{Type: "kinesis", Name: format, Lines: fmt.Sprintf("format = %q\n%s", format, rules)})
		}
		config.Sinks[0].Lines += `mode = "txn_consistent"`
		config.Sinks = append(config.Sinks, rig.Sink{Type: "sqs", Name: "outbox", Lines: "format = \"custom\"\nops = [\"c\"]\n" +
			block("orders", `group = "tenant-${row.tenant}"`, "body = { total = row.total }", "attributes = { id = row.id, op = event.op }")})
		p := rig.New(t, db, config)

		if db.Kind == testbed.Postgres {
			lines, notes := preview(t, p, 1, "--sink", "json")
			if wantTexts(t, notes, "REPLICA IDENTITY FULL"); len(lines) != 2 || strings.Contains(notes, "avro") {
				t.Errorf("got %d lines, and\n%s", len(lines), notes)
			}
			db.Exec(t, "alter table orders replica identity full")
		}
		lines, notes := preview(t, p, 0, "--rows", "1")
		wantTexts(t, notes, "sink avro: table "+db.Table("orders")+": 2 read, 1 passed\n", `1 read, 1 passed, as "c"`)
		if len(lines) != 6 {
			t.Fatalf("got %+v", lines)
		}
		if got := lines[5]; got.Lane != nil || string(got.Group) != `"tenant-7"` || string(got.Message) != `{"total":1.50}` ||
			got.Attributes["id"] != 1.0 || got.Attributes["op"] != "c" || got.Attributes["sluice.id"] == nil {
			t.Errorf("the outbox has group %s, attributes %v and body %s", got.Group, got.Attributes, got.Message)
		}
		if files, err := os.ReadDir(p.Dir); err != nil || len(files) != 1 || len(p.Cloud.Calls()) > 0 {
			t.Errorf("it left %v, and made %d calls to AWS: %v", files, len(p.Cloud.Calls()), err)
		}
		if db.Kind == testbed.Postgres && testbed.Value[bool](t, db.Admin,
			"select exists (select from pg_publication) or exists (select from pg_replication_slots where database = current_database())") {
			t.Error("it made a publication or a slot")
		}

		p.CatchUp()
		for i, format := range formats {
			got := lines[i]
			if got.Sink != format || got.Table != db.Table("orders") || string(got.Group) != "42" || got.Lane == nil {
				t.Fatalf("for %s, got %+v", format, got)
			}
			wantTexts(t, string(got.Message), `"the amount":"12.50"`, `"note":"***"`)
			var sent string
			for line := range strings.Lines(p.Run(0, "tail", "--sink", format, "--no-follow").Stdout()) {
				if strings.Contains(line, "12.50") {
					sent = line
				}
			}
			if shown, sent := timeless(t, got.Message), timeless(t, []byte(sent)); shown != sent || !strings.Contains(sent, "group:42") {
				t.Errorf("%s: preview shows\n%s\nand tail\n%s", format, shown, sent)
			}
		}
	})
}

// timeless spells an event without what depends on when it was made.
func timeless(t *testing.T, event []byte) string {
	t.Helper()
	var members map[string]any
	if err := json.Unmarshal(event, &members); err != nil {
		t.Fatalf("%v: %s", err, event)
	}
	for _, part := range []any{members, members["source"], members["sluice"], members["_sluice"]} {
		inner, _ := part.(map[string]any)
		for _, name := range []string{"id", "position", "time", "ts_ms", "ts", "es"} {
			delete(inner, name)
		}
	}
	return fmt.Sprint(members)
}

func TestPreviewReadsWithinABoundAndSaysSo(t *testing.T) {
	previewOnBoth(t, func(t *testing.T, db *testbed.Database, block func(string, ...string) string) {
		values := make([]string, 10_100)
		for i := range values {
			values[i] = fmt.Sprintf("(%d)", i+1)
		}
		db.Exec(t, "create table big (n int primary key); create table keyless (n int); insert into big values "+strings.Join(values, ",")+
			"; insert into keyless select n from big")
		if db.Kind == testbed.Postgres {
			db.Exec(t, "alter table keyless replica identity full")
		}
		sink := func(name, tables, rules string) rig.Sink {
			return rig.Sink{Type: "sqs", Name: name, Lines: fmt.Sprintf("ops = [\"r\", \"c\"]\ntables = [%q]\n%s", db.Table(tables), rules)}
		}
		p := rig.New(t, db, rig.Config{Tables: []string{"*"}, Pipeline: block("orders", `mask = { card = "redact" }`), Sinks: []rig.Sink{
			sink("late", "big", block("big", "where = row.n % 2000 == 0")),
			sink("beyond", "big", block("big", "where = row.n > 10000")),
			sink("heap", "keyless", block("keyless", "where = row.n < 0")),
			sink("few", "orders", block("orders", "where = row.tenant == 42")),
			sink("typo", "orders", block("orders", "where = row.tenent == 42")),
			sink("empty", "orders", "format = \"custom\"\n"+block("orders", "body = row.note")),
		}})
		lines, notes := preview(t, p, 1)
		wantTexts(t, notes, "big: 6000 read, 3 passed\n", "big: 10000 read, 0 passed; a preview reads no further",
			"keyless: 10000 read, 0 passed; a preview reads no further", "orders: 3 read, 2 passed; it has no more rows", "its body is empty", "2 failures")
		if len(lines) != 7 || strings.Count(notes, `"tenent"`) != 1 || string(lines[6].Message) != `"b"` {
			t.Errorf("got %+v, and\n%s", lines, notes)
		}
		if lines, _ := preview(t, p, 0, "--table", db.Table("b*"), "--sink", "late", "--rows", "4"); len(lines) != 4 {
			t.Errorf("got %+v", lines)
		}
		_, notes = preview(t, p, 1, "--table", db.Table("nothing"))
		wantTexts(t, notes, "no table that matches")
		for _, args := range [][]string{{"--sink", "nobody"}, {"--rows", "0"}, {"--table", "orders"}} {
			preview(t, p, 2, args...)
		}
	})
}

func TestPreviewShowsTablesBesideABlockForMessages(t *testing.T) {
	t.Parallel()
	sink := customSink("file", "events", "body = row")
	sink.Lines += "\ntable \"pg_messages.billing\" { body = row.content }"
	s := notes(t, rig.Config{Prefixes: []string{"*"}, Pipeline: `table "pg_messages.audit" { mask = { content = "redact" } }`}, sink)
	s.note(1, "orders", "paid")
	if lines, notes := preview(t, s.Pipeline, 0); len(lines) != 1 {
		t.Errorf("it shows %v, with the notes\n%s", lines, notes)
	}
}

func TestPreviewNeverShowsWhatWasRenamedOutOfARule(t *testing.T) {
	previewOnBoth(t, func(t *testing.T, db *testbed.Database, block func(string, ...string) string) {
		db.Exec(t, `create table users (id int primary key, ssn varchar(20)); insert into users values (1, 'top-secret');
			create table plain (id int primary key); insert into plain values (1)`)
		p := rig.New(t, db, rig.Config{
			Tables: []string{"*"}, Pipeline: block("ord*", `exclude_columns = ["card"]`),
			Sinks: []rig.Sink{{Type: "file", Lines: block("users", `mask = { ssn = "redact" }`)}},
		})
		want := func(status int, note string, tables ...string) {
			t.Helper()
			lines, notes := preview(t, p, status, "--rows", "1")
			var got []string
			for _, line := range lines {
				got = append(got, strings.TrimPrefix(line.Table, db.Schema+"."))
			}
			if slices.Sort(got); !slices.Equal(got, tables) || !strings.Contains(notes, note) {
				t.Errorf("it shows %q, want %q with the note %q in\n%s", got, tables, note, notes)
			}
		}
		// The same file, in a folder that has no state.
		elsewhere := func(status int, note string, tables ...string) {
			t.Helper()
			own := p
			p = rig.New(t, db, own.Config)
			want(status, note, tables...)
			p = own
		}
		p.CatchUp()
		db.Exec(t, "alter table orders rename column card to pan; alter table users rename column ssn to tax")
		elsewhere(1, `hides column "ssn", which the table does not have, or has under a new name`, "plain")
		p.CatchUp()
		want(0, "follows it to", "orders", "plain", "users")

		db.Exec(t, "alter table users rename to people")
		elsewhere(1, "may be that table under a new name")
		p.CatchUp()
		want(0, "follows its columns to", "orders", "people", "plain")

		// The name is back in use, so only the state can tell.
		db.Exec(t, "alter table orders rename column pan to number; alter table orders add card int")
		if db.Kind == testbed.Postgres {
			want(0, "", "orders", "people", "plain")
		} else {
			want(1, "let the streamer catch up", "people", "plain")
		}
	})
}

func TestPreviewNeedsNoLogAndNoState(t *testing.T) {
	t.Parallel()
	db := testbed.StartServer(t, testbed.Postgres, testbed.Set("wal_level", "replica")).NewDatabase(t)
	db.Exec(t, "create table orders (id int primary key); insert into orders values (1)")
	redis := testbed.StartRedis(t)
	redis.Stop(t)
	p := rig.New(t, db, rig.Config{Tables: []string{"orders"}, RedisURL: redis.URL, Sinks: []rig.Sink{{Type: "kinesis", Lines: `format = "avro"
		overflow = "s3://missing/large"
		registry "glue" { name = "missing" }`}}})
	lines, notes := preview(t, p, 0)
	if wantTexts(t, notes, "goes on without it"); len(lines) != 1 || len(p.Cloud.Calls()) > 0 {
		t.Errorf("got %+v, after %d calls to AWS", lines, len(p.Cloud.Calls()))
	}
}

func TestTailPrintsCustomBodiesAsTheyAre(t *testing.T) {
	t.Parallel()
	db := testbed.NewDatabase(t, testbed.Postgres)
	db.Exec(t, "create table outbox (id int primary key, payload text)")
	lines := fmt.Sprintf("format = \"custom\"\nops = [\"c\"]\ntable %q {\ngroup = 1\nbody = row.payload\n}\n", db.Table("outbox"))
	const overflow = `overflow = "s3://large/bodies"`
	p := rig.New(t, db, rig.Config{Tables: []string{"outbox"}, Sinks: []rig.Sink{
		{Type: "file", Lines: lines}, {Type: "kinesis", Lines: lines + overflow}, {Type: "sqs", Lines: lines + overflow},
	}})
	p.Cloud.CreateBucket("large")
	p.CatchUp()
	bodies := []string{`{"a":  "<1>"}`, "twice", "twice", "two\nlines", strings.Repeat("x", 11<<20)}
	for i, body := range bodies {
		db.Exec(t, "insert into outbox values ($1, $2)", i, body)
	}
	p.CatchUp()
	if n := len(p.Cloud.Objects("large")); n != 2 {
		t.Errorf("%d bodies overflowed", n)
	}
	for _, sink := range p.Sinks {
		if got := p.Run(0, "tail", "--sink", sink.Type, "--no-follow", "--consume").Stdout(); got != strings.Join(bodies, "\n")+"\n" {
			t.Errorf("%s gave %d bytes: %.100q", sink.Type, len(got), got)
		}
	}
	wantTexts(t, p.Run(1, "tail", "--sink", "file", "--no-follow", "--mode", "txn_consistent").Stderr(), "custom has no lanes")
}
