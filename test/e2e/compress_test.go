package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/format/compress"
	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestCompressionIsTurnedOnAndChangedWithoutAReset(t *testing.T) {
	t.Parallel()
	for _, kind := range []testbed.Kind{testbed.Postgres, testbed.MySQL} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			sinks := func(compression string) (sinks []rig.Sink) {
				for _, s := range [][3]string{
					{"kinesis", "json", `mode = "txn_consistent"`}, {"sqs", "canal", `packing = "batch"`}, {"file", "avro", ""},
					{"kinesis", "open_protocol", `packing = "batch"`}, {"file", "canal_json", "packing = \"batch\"\nmode = \"ddl_consistent\""},
				} {
					sinks = append(sinks, rig.Sink{Type: s[0], Name: s[1], Shards: 1, Lines: fmt.Sprintf("format = %q\ncompression = %q\n%s", s[1], compression, s[2])})
				}
				return sinks
			}
			s := newStory(t, testbed.NewDatabase(t, kind), rig.Config{Sinks: sinks("gzip")},
				"create table orders (v varchar(20) primary key)", "insert into orders values ('by-snapshot')")
			s.CatchUp()
			for _, compression := range []string{"none", "zstd"} {
				s.Sinks = sinks(compression)
				s.Write()
				s.exec("insert into orders values ('by-" + compression + "')")
				s.CatchUp()
			}

			if records := s.Cloud.Stream("json").Records(); !compress.Is(records[0].Data) || !strings.HasPrefix(string(records[len(records)-1].Data), "\x28\xb5\x2f\xfd") {
				t.Error("the stream lacks its frames")
			}
			if first := s.Cloud.Queue("canal.fifo").Messages()[0].Body; !strings.HasPrefix(string(first), "H4sI") {
				t.Errorf("the queue starts with %q", first)
			}
			if file, err := os.ReadFile(s.Path("avro")); !strings.HasPrefix(string(file), "H4sI") || !strings.Contains(string(file), "\nKLUv/") {
				t.Errorf("the file has %q, %v", file, err)
			}
			for _, sink := range s.Sinks {
				flags := []string{"--sink", sink.Name, "--no-follow"}
				if sink.Type == "sqs" {
					flags = append(flags, "--consume")
				}
				s.said(s.Run(0, "tail", flags...), "by-snapshot", "by-none", "by-zstd")
			}
			s.Run(0, "verify", "--sink", "canal_json")
		})
	}
}
