package compat

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

// The release recorded no destinations, and a file's partition_by as if it mattered.
func TestTheReleasesSinksCanChange(t *testing.T) {
	t.Parallel()
	db := testbed.NewDatabase(t, testbed.Postgres)
	db.Exec(t, "create table t (id int primary key); insert into t values (1), (2)")
	p := rig.New(t, db, rig.Config{Tables: []string{"t"}, Sinks: []rig.Sink{{Type: "kinesis"}, {Type: "sqs"}, {Type: "file"}}})
	expect := func(wants map[string]string) {
		t.Helper()
		for sink, want := range wants {
			var ops string
			for _, e := range p.Events(sink) {
				ops += e.Op
			}
			if ops != want {
				t.Errorf("sink %s has %q, want %q", sink, ops, want)
			}
		}
	}
	old := starterOf(t, buildRelease(t), p)("run")
	old.WaitForOutput(t, "snapshot done")
	if said := p.Run(1, "reset", "--sink", "sqs", "--yes").Stderr(); !strings.Contains(said, "older release") {
		t.Errorf("a reset of one sink under the release said: %s", said)
	}
	if old.Signal(os.Interrupt); old.Wait(t) != 0 {
		t.Fatal("the release did not stop cleanly")
	}

	p.Sinks[1].Lines, p.Sinks[2].Lines = "lanes = 2", `mode = "txn_consistent"`
	p.Write()
	p.Run(0, "reset", "--sink", "sqs", "--yes")
	p.CatchUp()
	expect(map[string]string{"kinesis": "rr", "sqs": "rrrr", "file": "rr"})

	p.Cloud.CreateStream("second", 1)
	if err := os.WriteFile(p.File, bytes.Replace(must(os.ReadFile(p.File)), []byte(`stream = "kinesis"`), []byte(`stream = "second"`), 1), 0o600); err != nil {
		t.Fatal(err)
	}
	p.CatchUp()
	db.Exec(t, "insert into t values (3)")
	p.CatchUp()
	expect(map[string]string{"kinesis": "rr", "second": "rrc", "sqs": "rrrrc", "file": "rrc"})
}
