package rig

import (
	"fmt"
	"strings"
	"testing"
)

// marked reads a history on two lanes: "a1@2" is a row of key a on lane 1 at position 2, "<0@3"
// a begin on lane 0, and ">0@5:3" an end that sweeps below 3 and counts one row.
func marked(history string) (all []Event) {
	for _, text := range strings.Fields(history) {
		var e Event
		e.Sluice.Position, e.SweepBelow, _ = strings.Cut(text[3:], ":")
		e.Source.Table, e.Sluice.ID, e.Sluice.Lane, e.Sluice.Lanes = "t", fmt.Sprint(text[:1], e.Sluice.Position), int(text[1]-'0'), 2
		switch text[0] {
		case '<':
			e.Sluice.Kind = snapshotBegin
		case '>':
			e.Sluice.Kind, e.Rows = snapshotEnd, new(1)
		default:
			e.Op, e.After, e.Sluice.Key = "r", []byte(`{"version":1}`), []byte(text[:1])
		}
		all = append(all, e)
	}
	return all
}

func TestCheckSweptCatchesWhatIsWrong(t *testing.T) {
	truth := &Truth{table: "t", rows: map[string]int{"a": 1}}
	const before = "<0@1 <1@1 a0@2 b1@2 "
	for _, c := range []struct{ name, history, want string }{
		{"swept", before + "<0@3 <1@3 a0@4 >0@5:3 >1@5:3", ""},
		{"begun again, and a late copy", before + "<0@3 <0@4 <1@4 a0@5 >0@6:4 >1@6:4 b1@2", ""},
		{"no sweep", before + "<0@3 <1@3 a0@4 >0@5 >1@5", "version 1 of key b"},
		{"a lane without its end", before + "<0@3 <1@3 a0@4 >1@5:3", "not ended on every lane"},
		{"a lane without its begin", before + "<0@3 a0@4 >0@5:3 >1@5:3", "no begin has reached"},
		{"an early end", before + "<0@3 <1@3 >0@5:3 a0@4 >1@5:3", "in the table all along"},
		{"a late begin", "a0@2 <0@1 <1@1 >0@3:1 >1@3:1", "before any begin"},
		{"a row after the end", "<0@1 <1@1 >0@3 >1@3 a0@2", "after the end"},
		{"a wrong count", "<0@1 <1@1 a0@2 a0@3 >0@4:1 >1@4:1", "counts 1 rows, and 2 came"},
	} {
		err := truth.CheckSwept(marked(c.history), Promise{ExactlyOnce: true})
		if (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.name, err, c.want)
		}
	}
}
