package e2e

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/format/kpl"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestTailAndVerifyReadAggregatesAndFormatOptions(t *testing.T) {
	t.Parallel()
	var sinks []rig.Sink
	for _, s := range [][2]string{
		{"avro", ""},
		{"json", "mode = \"txn_consistent\"\nformat_options { local_times = true }"},
		{"canal_json", "mode = \"ddl_consistent\"\nformat_options {\nenable_tidb_extension = true\npad_deletes = true\nboolean_words = true\n}"},
	} {
		sinks = append(sinks, rig.Sink{Type: "kinesis", Name: s[0], Shards: 1, Lines: fmt.Sprintf("format = %q\npacking = \"kpl\"\n%s", s[0], s[1])})
	}
	s := newStory(t, testbed.NewDatabase(t, testbed.Postgres), rig.Config{Sinks: sinks},
		"create table orders (v text, day date default '2020-07-17', paid boolean default true, primary key (v, day))",
		"insert into orders values ('by-snapshot'), ('gone')")
	s.CatchUp()
	s.exec("insert into orders values ('by-log')")
	s.exec("delete from orders where v = 'gone'")
	s.CatchUp()

	for _, sink := range s.Sinks {
		if !kpl.Is(s.Cloud.Stream(sink.Name).Records()[0].Data) {
			t.Errorf("sink %s wrote no aggregate", sink.Name)
		}
		s.said(s.Run(0, "tail", "--sink", sink.Name, "--no-follow"), "by-snapshot", "by-log")
		s.Run(0, "verify", "--sink", sink.Name)
	}
	if len(s.Events("json")) < 4 {
		t.Error("the rig did not unpack the aggregates")
	}
}
