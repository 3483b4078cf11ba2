package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestTailChoosesTablesAndAStart(t *testing.T) {
	t.Parallel()
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{Sinks: []rig.Sink{
		{Type: "file", Lines: withMarkers + `format = "canal_json"`}, {Type: "kinesis", Shards: 1}, {Type: "sqs"},
	}}, "create table orders (v text primary key)", "create table items (v text primary key)", "insert into orders values ('early')")
	s.CatchUp()
	since := time.Now().Format(time.RFC3339Nano)
	s.exec("insert into orders values ('late')", "insert into items values ('other')")
	s.CatchUp()
	for _, sink := range []string{"file", "kinesis"} {
		for flags, want := range map[string]string{
			"--from oldest":                           "early late other",
			"--from 2d --table public.orders":         "early late",
			"--table public.it* --table public.none*": "other",
			"--from " + since:                         "late other",
			"--from latest":                           "",
		} {
			printed := s.Run(0, "tail", append(strings.Fields(flags), "--sink", sink, "--no-follow")...).Stdout()
			for _, value := range []string{"early", "late", "other"} {
				if strings.Contains(printed, `"v":"`+value) != strings.Contains(want, value) {
					t.Errorf("tail of %s with %s should print %q, and printed:\n%s", sink, flags, want, printed)
				}
			}
		}
	}
	s.said(s.Run(0, "tail", "--sink", "file", "--no-follow", "--table", "public.orders"), `"op":"snapshot_end"`, `"rows":1,"sweep_below":"`)
	s.exec("drop table items")
	s.CatchUp()
	s.CatchUp()
	s.said(s.Run(0, "tail", "--sink", "file", "--no-follow", "--table", "public.items"), "other")
	s.said(s.Run(1, "tail", "--sink", "file", "--table", "public.ordres"), "public.orders")
	s.said(s.Run(2, "tail", "--sink", "file", "--table", "orders"), "schema.table")
	s.said(s.Run(2, "tail", "--sink", "sqs", "--consume", "--table", "public.orders"), "unseen")
	s.said(s.Run(2, "tail", "--sink", "sqs", "--consume", "--from", "latest"), "oldest")
}

func TestCheckWarnsOfAMessageGroupThatArrivesShuffled(t *testing.T) {
	t.Parallel()
	const byTable = "partition_by = \"table\"\n"
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{Sinks: []rig.Sink{
		{Type: "sqs", Name: "shuffled", Lines: byTable}, {Type: "sqs", Name: "packed", Lines: byTable + `packing = "batch"`}, {Type: "sqs", Name: "keyed"},
	}}, createT)
	said := s.Run(0, "check").Stdout()
	if lines := linesWith(said, "arrive shuffled"); len(lines) != 1 || !strings.Contains(lines[0], "sink shuffled") || !strings.Contains(said, "group = row") {
		t.Errorf("check said:\n%s", said)
	}
}
