package e2e

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/test/rig"
	"github.com/sluice/sluice/test/testbed"
)

func TestDropInFormatsFromSnapshotAndLog(t *testing.T) {
	t.Parallel()
	for kind, timestamp := range map[testbed.Kind]string{testbed.Postgres: "timestamp(3)", testbed.MySQL: "datetime(3)"} {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			s := newStory(t, testbed.NewDatabase(t, kind), rig.Config{Sinks: []rig.Sink{
				{Type: "kinesis", Name: "debezium", Lines: `format = "debezium"`},
				{Type: "file", Name: "maxwell", Lines: withMarkers + `format = "maxwell"`},
				{Type: "kinesis", Name: "dms", Lines: withMarkers + "format = \"dms\"\nformat_options {\nenable_before_image = true\n}"},
			}}, "create table orders (id int primary key, total decimal(6,2), paid "+timestamp+", doc json, note varchar(9))",
				`insert into orders values (1, 12.5, '2026-03-01 10:00:00.1', '[1]', '')`)
			s.CatchUp()
			s.exec(`insert into orders values (2, 12.5, '2026-03-01 10:00:00.1', '[1]', ''), (3, null, null, null, 'x')`,
				"update orders set id = 4 where id = 3", "delete from orders where id = 2")
			s.CatchUp()

			for sink, counts := range map[string]map[string]int{
				"debezium": {`"total":"BOI=","paid":1772359200100,"doc":"[1]","note":""},"source"`: 2, `"op":"d"`: 2, `"op":"c"`: 3},
				"maxwell": {
					`"total":12.50,"paid":"2026-03-01 10:00:00.100","doc":[1],"note":""},"sluice"`: map[testbed.Kind]int{testbed.Postgres: 2, testbed.MySQL: 3}[kind],
					`"xoffset":0,"data":{"id":2`: 1, `"commit":true`: 3, `"note":"x"},"old":{"id":3}`: 1, `"bootstrap-`: 3,
				},
				"dms": {`"paid":"2026-03-01T10:00:00.100000Z","doc":"[1]"},"metadata"`: map[testbed.Kind]int{testbed.Postgres: 2, testbed.MySQL: 3}[kind],
					`{"data":{"id":4,"note":"x"},"before-image":{"id":3}`: 1, `"operation":"delete"`: 1, `"operation":"load"`: 1},
			} {
				stored := string(bytes.Join(s.Messages(sink), nil))
				for text, want := range counts {
					if got := strings.Count(stored, text); got != want {
						t.Errorf("%s has %s %d times, not %d:\n%s", sink, text, got, want, stored)
					}
				}
				printed := s.Run(0, "tail", "--sink", sink, "--no-follow").Stdout()
				for op, id := range map[string]int{"r": 1, "d": 3, "c": 4} {
					if line := fmt.Sprintf(`{"op":%q,"table":%q,"key":{"id":%d}`, op, s.DB.Table("orders"), id); !strings.Contains(printed, line) {
						t.Errorf("tail of %s lacks %s:\n%s", sink, line, printed)
					}
				}
				s.said(s.Run(0, "verify", "--sink", sink), "equal")
			}
		})
	}
}
