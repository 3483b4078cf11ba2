package jsonformat_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/gateway"
	"github.com/sluice/sluice/internal/format"
	"github.com/sluice/sluice/internal/format/jsonformat"
)

func TestLocalTimesLoseTheirZ(t *testing.T) {
	date := gateway.Column{Kind: gateway.KindDate}
	for _, c := range []struct {
		column        gateway.Column
		data, off, on string
	}{
		{date, "2020-07-17", `"2020-07-17Z"`, `"2020-07-17"`},
		{date, "infinity", `"infinity"`, `"infinity"`},
		{gateway.Column{Kind: gateway.KindTime}, "18:00:22.12", `"18:00:22.12Z"`, `"18:00:22.12"`},
		{gateway.Column{Kind: gateway.KindTimestamp}, "2020-07-17 18:00:22", `"2020-07-17T18:00:22Z"`, `"2020-07-17T18:00:22"`},
		{gateway.Column{Kind: gateway.KindTimestampTZ}, "2020-07-17 18:00:22+00", `"2020-07-17T18:00:22Z"`, `"2020-07-17T18:00:22Z"`},
		{gateway.Column{Kind: gateway.KindArray, Element: &date, Delimiter: ','}, "{2020-07-17,NULL}", `["2020-07-17Z",null]`, `["2020-07-17",null]`},
		{gateway.Column{Kind: gateway.KindText}, "Z", `"Z"`, `"Z"`},
	} {
		c.column.Name = "Z"
		table := &gateway.Table{Engine: gateway.Postgres, Key: []int{0}, Columns: []gateway.Column{c.column}}
		for setting, want := range map[string]string{"": c.off, "true": c.on} {
			codec := jsonformat.New(format.Settings{Options: format.Options{"local_times": setting}})
			line, err := codec.AppendChange(t.Context(), nil, &gateway.Change{Op: gateway.OpRead, Table: table, After: gateway.Row{{Data: []byte(c.data)}}}, format.Route{})
			if err != nil || strings.Count(string(line), `{"Z":`+want+`}`) != 2 {
				t.Errorf("local_times = %q: want %s in the row and the key of %s: %v", setting, want, line, err)
			}
		}
	}
}
